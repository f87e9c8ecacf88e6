//! Reads the program that each step names.

use super::{
    configs::{Configs, unreadable},
    read_bytes,
};
use rackd_model::{Blob, Problem, Site, limits, printable};
use std::path::Path;

pub(super) fn read(folder: &Path, site: &mut Site, configs: &mut Configs) {
    for (name, step) in &mut site.steps {
        let Some(file) = &mut step.run else {
            continue;
        };
        let (keys, path) = (["step", name.as_str(), "run"], folder.join(&file.path));
        match read_bytes(&path, limits::CONFIG_BYTES).map(runnable) {
            Ok(Ok(bytes)) => {
                file.content = Blob::of(&bytes);
                configs.files.insert(file.content, bytes);
            }
            Ok(Err(problem)) => {
                let problem = problem.in_file(path.display().to_string());
                configs.in_files.push(problem.at((1, 1)));
            }
            Err(error) => configs.problems.push(unreadable(&keys, &path, &error)),
        }
    }
}

/// Linux starts no script that has a byte-order mark or Windows' line ends. Any other file
/// stays as it is, since a script may carry an archive.
fn runnable(bytes: Vec<u8>) -> Result<Vec<u8>, Problem> {
    if bytes.starts_with(b"\x7fELF") {
        return Ok(bytes);
    }
    let (text, _, is_binary) = encoding_rs::UTF_8.decode(&bytes);
    let first = text
        .split_inclusive(['\n', '\r'])
        .next()
        .unwrap_or_default();
    let Some(command) = first.strip_prefix("#!") else {
        let fix = "make #!/bin/sh or #!/bin/bash its first line";
        return Err(Problem::new(
            &[],
            "this is no script and no Linux program",
            fix,
        ));
    };
    let command = command.trim_start().trim_start_matches("/usr/bin/env ");
    let program = command.split_whitespace().next().unwrap_or_default();
    if !matches!(
        program
            .trim_start_matches("/usr")
            .trim_start_matches("/bin/"),
        "sh" | "bash"
    ) {
        let message = format!("steps have no {}", printable(program, 80));
        return Err(Problem::new(
            &[],
            message,
            "write it for sh or bash, or build a static program",
        ));
    }
    if !bytes.starts_with(b"#!") || first.ends_with('\r') {
        return Ok(text.replace("\r\n", "\n").replace('\r', "\n").into_bytes());
    }
    match text.split('\n').position(|line| line.ends_with('\r')) {
        Some(place) if !is_binary => {
            let message = format!(
                "line {} ends as on Windows, and the first does not",
                place + 1
            );
            Err(Problem::new(
                &[],
                message,
                "save it with one kind of line end",
            ))
        }
        _ => Ok(bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_from_windows_runs_and_an_archive_in_one_is_left_alone() {
        let clean = b"#!/usr/bin/env bash\necho ok\n";
        let windows = "\u{feff}#!/usr/bin/env bash\r\necho ok\r\n";
        let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [windows.into(), windows[3..].into(), wide] {
            assert_eq!(runnable(saved).unwrap(), clean);
        }
        let archive = b"#!/bin/sh\nexit\n\r\n\xff".to_vec();
        assert_eq!(runnable(archive.clone()).unwrap(), archive);
        for (text, message) in [
            ("echo ok", "no script"),
            ("#!/bin/sh\nexit 0\r\n", "line 2 ends as on Windows"),
            ("#!/usr/bin/env python3\n", "no python3"),
        ] {
            assert!(runnable(text.into()).unwrap_err().message.contains(message));
        }
    }
}
