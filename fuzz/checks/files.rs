//! The files that operators write or bring.

use rackd_daemon::Config;
use rackd_sitefile as sitefile;
use rackd_storage::archive;
use rackd_table as table;
use std::{collections::HashSet, fs};
use tempfile::TempDir;

fn folder(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    folder
}

/// Whether a TOML file could name a path outside its folder, which must not be opened.
fn may_stray(bytes: &[u8]) -> bool {
    let leaves = |pair: &[u8]| matches!(pair, [b'"' | b'\'' | b'\n', b'/'] | b"..");
    bytes.contains(&b'\\') || bytes.contains(&0) || bytes.windows(2).any(leaves)
}

/// What is accepted must come back the same from its export.
pub fn site_file(bytes: &[u8]) -> bool {
    if may_stray(bytes) {
        return false;
    }
    let folder = folder(&[("site.toml", bytes), ("user-data", b"#cloud-config\n{}\n")]);
    let path = folder.path().join("site.toml");
    let declaration = match sitefile::load(&path) {
        Ok(loaded) => loaded.declaration,
        Err(mistakes) => return mistakes.to_string().is_empty(),
    };
    fs::write(&path, sitefile::export(&declaration)).unwrap();
    assert_eq!(sitefile::load(&path).unwrap().declaration, declaration);
    true
}

/// The first byte says whether it is user-data, a template of it, or Ignition.
pub fn user_data(bytes: &[u8]) -> bool {
    let (key, name, content) = match bytes {
        [b'j', content @ ..] => ("cloud_init", "file.j2", content),
        [b'i', content @ ..] => ("ignition", "file", content),
        [_, content @ ..] => ("cloud_init", "file", content),
        [] => return false,
    };
    let site = format!("[profile.p]\nimage = 'live'\nboot = 'always'\n{key} = '{name}'");
    let folder = folder(&[("site.toml", site.as_bytes()), (name, content)]);
    let loaded = sitefile::load(&folder.path().join("site.toml"));
    loaded.map_err(|mistakes| mistakes.to_string()).is_ok()
}

pub fn host_file(bytes: &[u8]) -> bool {
    !may_stray(bytes) && {
        let folder = folder(&[("rackd.toml", bytes)]);
        Config::load(&folder.path().join("rackd.toml")).is_ok()
    }
}

pub fn node_table(bytes: &[u8]) -> bool {
    match table::read(bytes) {
        Ok(table) => {
            let macs: HashSet<_> = table.rows.iter().map(|row| row.spec.mac).collect();
            assert_eq!(macs.len(), table.rows.len(), "two rows have one MAC");
            true
        }
        Err(errors) => {
            assert!(!errors.is_empty());
            for error in errors {
                let shown = error.to_string();
                assert!(!shown.contains(char::is_control), "{shown:?}");
            }
            false
        }
    }
}

/// The frame of a backup. What is read whole can be written and read again.
pub fn backup(bytes: &[u8]) -> bool {
    let copy = || {
        let mut copy = Vec::new();
        let (mut reader, mut writer) = (
            archive::Reader::new(bytes)?,
            archive::Writer::new(&mut copy)?,
        );
        while let Some((kind, piece)) = reader.piece()? {
            writer.put(kind, &piece)?;
        }
        writer.finish()?;
        std::io::Result::Ok(copy)
    };
    let check = |copy: Vec<u8>| archive::Reader::new(&copy[..]).unwrap().verify().unwrap();
    copy().map(check).is_ok()
}
