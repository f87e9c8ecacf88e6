//! Reads what an image's boot loader would start: an entry after the Boot Loader
//! Specification, or the first in `grub.cfg`. GRUB's language is not run, so
//! what depends on it is an error and never a guess.

use super::tree::Tree;
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;

/// GRUB's variables that distributions leave empty on a first boot.
const EMPTY: [&str; 4] = [
    "vt_handoff",
    "tuned_params",
    "tuned_initrd",
    "extra_cmdline",
];

/// Its paths count from the top of the file system that holds the menu.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub kernel: String,
    pub initrds: Vec<String>,
    pub cmdline: String,
}

type Variables = BTreeMap<String, String>;

/// None if this file system has no menu.
pub fn default_entry(tree: &Tree) -> Result<Option<Entry>> {
    for boot in ["", "/boot"] {
        let grub = |file: &str| {
            let read = |folder| tree.text(&format!("{boot}/{folder}/{file}"));
            read("grub").or_else(|| read("grub2"))
        };
        let mut variables: Variables = EMPTY.map(|name| (name.into(), String::new())).into();
        let saved = grub("grubenv").unwrap_or_default();
        let saved = saved.lines().filter_map(|line| line.split_once('='));
        variables.extend(saved.map(|(name, value)| (name.into(), value.into())));
        // Fedora CoreOS runs Ignition only while this file exists.
        let first = tree.has(&format!("{boot}/ignition.firstboot"));
        let first = if first { "ignition.firstboot" } else { "" };
        variables.insert("ignition_firstboot".into(), first.into());

        let folder = format!("{boot}/loader/entries");
        let names = tree.names(&folder);
        let ids = names.iter().filter_map(|name| name.strip_suffix(".conf"));
        let saved = variables.get("saved_entry").map(String::as_str);
        let entry = match ids.max_by_key(|id| (Some(*id) == saved, numbers(id))) {
            Some(id) => {
                let text = tree.text(&format!("{folder}/{id}.conf"));
                Some(specified(&text.unwrap_or_default(), &variables)?)
            }
            None => scripted(&grub("grub.cfg").unwrap_or_default(), &variables)?,
        };
        if entry.is_some() {
            return Ok(entry);
        }
    }
    Ok(None)
}

/// Orders the entries of one system by version. A rescue entry comes first.
fn numbers(id: &str) -> (bool, Vec<u64>) {
    let runs = id.split(|c: char| !c.is_ascii_digit());
    (!id.contains("rescue"), runs.flat_map(str::parse).collect())
}

fn commands(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.lines().map(str::trim);
    lines.map(|line| line.split_once([' ', '\t']).unwrap_or((line, "")))
}

fn specified(text: &str, variables: &Variables) -> Result<Entry> {
    let all = |key: &str| -> Result<Vec<String>> {
        let values = commands(text).filter(|(name, _)| *name == key);
        let values = values.map(|(_, value)| expand(value, variables));
        Ok(values.collect::<Result<Vec<_>>>()?.concat())
    };
    Ok(Entry {
        kernel: all("linux")?
            .pop()
            .context("its boot entry has no kernel")?,
        initrds: all("initrd")?,
        cmdline: all("options")?.join(" "),
    })
}

fn scripted(text: &str, variables: &Variables) -> Result<Option<Entry>> {
    let is = |command: &str, stem| matches!(command.strip_prefix(stem), Some("" | "efi" | "16"));
    let mut lines = commands(text);
    let mut default = "0";
    let line = loop {
        match lines.next() {
            None => return Ok(None),
            Some((command, line)) if is(command, "linux") => break line,
            Some(("set", line)) => default = line.strip_prefix("default=").unwrap_or(default),
            Some(_) => {}
        }
    };
    let default = match default.trim_matches(['"', '\'']) {
        "${saved_entry}" => variables.get("saved_entry").map_or("", String::as_str),
        other => other,
    };
    ensure!(
        matches!(default, "" | "0"),
        "its grub.cfg does not start the first entry"
    );
    let mut rest = lines.take_while(|(command, _)| *command != "}" && !is(command, "linux"));
    let initrds = rest.find(|(command, _)| is(command, "initrd"));
    let initrds = initrds.map_or("", |(_, line)| line);
    ensure!(
        !format!("{line}{initrds}").contains(['\'', '"', '\\', ';']),
        "its grub.cfg quotes the kernel's arguments"
    );
    let mut words = expand(line, variables)?.into_iter();
    Ok(Some(Entry {
        kernel: words.next().context("its grub.cfg names no kernel")?,
        initrds: expand(initrds, variables)?,
        cmdline: words.collect::<Vec<_>>().join(" "),
    }))
}

/// The words of `text`, with each `$name` and `${name}` replaced.
fn expand(text: &str, variables: &Variables) -> Result<Vec<String>> {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let bare = || {
            let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            piece.split_at(end.unwrap_or(piece.len()))
        };
        let braced = piece.strip_prefix('{').and_then(|it| it.split_once('}'));
        let (name, rest) = braced.unwrap_or_else(bare);
        let Some(value) = variables.get(name) else {
            bail!("its boot entry uses ${name}, which only GRUB knows");
        };
        expanded.extend([value, rest]);
    }
    Ok(expanded.split_whitespace().map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The default entry of a file system with these files, on one line.
    fn entry_of(files: &[(&str, &str)]) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let tree = Tree::open(folder.path())?;
        for (path, text) in files {
            tree.write(path, text.as_bytes(), false)?;
        }
        let entry = default_entry(&tree)?.context("no menu")?;
        let initrds = entry.initrds.join("+");
        Ok(format!("{}|{initrds}|{}", entry.kernel, entry.cmdline))
    }

    #[test]
    fn the_first_kernel_in_grub_cfg_is_taken_with_its_own_initrds() {
        let menu = "set default=\"${next_entry}\"\nset default=\"0\"\nmenuentry 'A' {\n\
                    \tlinux\t/boot/k1 root=PARTUUID=1 ro  $vt_handoff\n\tinitrd\t/u /i1\n}\n\
                    menuentry 'B' {\nlinux /k2 single\ninitrd /i2\n}";
        let entry = |menu: &str| entry_of(&[("/boot/grub/grub.cfg", menu)]).unwrap();
        assert_eq!(entry(menu), "/boot/k1|/u+/i1|root=PARTUUID=1 ro");
        let bare = menu.replace("initrd\t/u /i1", "");
        assert_eq!(entry(&bare), "/boot/k1||root=PARTUUID=1 ro");
    }

    #[test]
    fn the_saved_or_newest_entry_is_taken_with_grubs_variables() {
        let mut files = vec![
            (
                "/loader/entries/os-6.9.conf",
                "linux /old\noptions ${kernelopts} b",
            ),
            ("/loader/entries/os-7-rescue.conf", "linux /rescue"),
            (
                "/loader/entries/os-6.10.conf",
                "linux /new\ninitrd /i $tuned_initrd\noptions a $ignition_firstboot\noptions b",
            ),
        ];
        assert_eq!(entry_of(&files).unwrap(), "/new|/i|a b");
        files.push(("/ignition.firstboot", ""));
        assert_eq!(entry_of(&files).unwrap(), "/new|/i|a ignition.firstboot b");
        files.push((
            "/grub2/grubenv",
            "saved_entry=os-6.9\nkernelopts=root=/a\n###",
        ));
        assert_eq!(entry_of(&files).unwrap(), "/old||root=/a b");
    }

    #[test]
    fn what_only_grub_could_tell_is_not_guessed() {
        for (menu, words) in [
            ("linux /k root=$where", "$where"),
            ("set default=2\nlinux /k", "first entry"),
            ("linux /k 'a b'", "quotes"),
            ("configfile /elsewhere", "no menu"),
        ] {
            let error = entry_of(&[("/grub/grub.cfg", menu)]).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }
    }
}
