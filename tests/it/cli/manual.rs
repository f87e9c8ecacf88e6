//! Completions in the real shells, and man pages in the real `man`.

use super::alone;
use crate::harness::{Outcome, assert_contains};
use rackd_lab::{output, tool};
use std::{fs, process::Command};

/// Calls the function that the script gave to `complete`, as bash does at a tab.
const BASH: &str = r#"source "$0"
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    $(complete -p "$1" | sed 's/.*-F \([^ ]*\).*/\1/') "$1" "${@: -1}" "${@: -2:1}"
    printf '%s\n' "${COMPREPLY[@]}""#;
const FISH: &str = "source $argv[1]; complete --do-complete $argv[2] | cut -f1";
/// zsh completes only on a terminal.
const ZSH: &str = r#"zmodload zsh/zpty && zpty shell zsh -fi
    zpty -w shell "autoload compinit && compinit -uD && source $0"
    zpty -w shell "$1"$'\t\C-a'"echo \$((6 * 7)): "$'\C-e'" :done"
    zpty -r shell seen '*42: *:done*' && print -r -- $seen"#;

#[test]
fn each_shell_completes_commands_flags_and_words() {
    let (folder, ctl) = alone();
    assert!(!ctl.ok("completions bash").contains("relay"));
    for (line, word) in [
        ("rackctl enl", "enlist"),
        ("rackctl node power cy", "cycle"),
        ("rackctl enlist rack dc0 --clo", "--cloud-init"),
        ("rackctl node list --state deploye", "deployed"),
        ("rackctl lab up --di", "--dir"),
        ("rackd move", "move-to-postgres"),
    ] {
        let words = Vec::from_iter(line.split(' '));
        let shell = |name: &str, flags: &[&str], code: &str, arguments: &[&str]| {
            let script = folder.path().join(name);
            fs::write(&script, ctl.ok(&format!("completions {name} {}", words[0]))).unwrap();
            let mut command = Command::new("timeout");
            command.arg("60").arg(tool(name).unwrap()).args(flags);
            command.args(["-c", code]).arg(script).args(arguments);
            output(command.env("HOME", folder.path()).env("TERM", "vt100")).unwrap()
        };
        assert_eq!(shell("bash", &[], BASH, &words).trim(), word);
        assert_eq!(shell("fish", &["--no-config"], FISH, &[line]).trim(), word);
        let whole = format!("42: {} {word} :done", words[..words.len() - 1].join(" "));
        assert_contains(&shell("zsh", &["-f"], ZSH, &[line]), &whole);
    }
}

#[test]
fn man_shows_each_command_with_its_flags_and_examples() {
    let (folder, ctl) = alone();
    ctl.ok("man-pages man");
    let man = |page: &str| {
        let mut man = Command::new(tool("man").unwrap());
        man.args(["--warnings", "--manpath=man", page]);
        man.env("LC_ALL", "C").env("MANWIDTH", "120");
        let shown = Outcome::of(man.current_dir(&folder)).expect(0);
        assert_eq!(shown.stderr, "", "{page}");
        shown.stdout
    };
    assert_contains(&man("rackctl"), "rackctl-enlist(1)");
    assert_contains(&man("rackctl"), "Exit status: 0 done");
    assert_contains(&man("rackd"), "--config");
    assert_contains(&man("rack-agent"), "from RAM");
    let page = man("rackctl-enlist-rack");
    assert_contains(&page, "--transit-address");
    assert_contains(&page, "rackctl enlist rack dc0 > join-token\n");
    assert!(!folder.path().join("man/man1/rackctl-lab-relay.1").exists());

    // The examples that the pages of the two files show are valid.
    let example = |page: &str, from: &str, to: &str| {
        let page = man(page);
        let text = &page[page.find(from).unwrap()..];
        let path = folder.path().join("example.toml");
        fs::write(&path, &text[..text.find(to).unwrap()]).unwrap();
        path
    };
    example("rackd-site.toml", "domain =", "FILES");
    ctl.ok("check example.toml");
    rackd_daemon::Config::load(&example("rackd.toml", "[rack]\n", "A rack whose")).unwrap();
}
