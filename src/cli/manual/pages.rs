//! The man pages: one for each command, and three that are written out.

use super::Program;
use clap_mangen::{
    Man,
    roff::{Roff, bold, roman},
};
use std::io;

const SOURCE: &str = concat!("rackd ", env!("CARGO_PKG_VERSION"));
const WRITTEN: [(&str, u8, &str); 3] = [
    ("rackd.toml", 5, include_str!("rackd.toml.5")),
    ("rackd-site.toml", 5, include_str!("rackd-site.toml.5")),
    ("rack-agent", 8, include_str!("rack-agent.8")),
];

pub(super) struct Page {
    pub name: String,
    pub section: u8,
    pub roff: Vec<u8>,
}

pub(super) fn all() -> io::Result<Vec<Page>> {
    let mut pages = Vec::from(WRITTEN.map(|(name, section, text)| Page {
        name: name.to_owned(),
        section,
        roff: (title(name, section) + text).into(),
    }));
    for (program, section, related) in [
        (Program::Rackctl, 1, "rackd(8), rackd-site.toml(5)"),
        (Program::Rackd, 8, "rackctl(1), rackd.toml(5)"),
    ] {
        let mut command = program.command();
        command.build();
        add(&mut pages, &command, section, related)?;
    }
    Ok(pages)
}

/// With no date, so that a build can be repeated.
fn title(name: &str, section: u8) -> String {
    format!(".TH {} {section} \"\" \"{SOURCE}\"\n", name.to_uppercase())
}

/// Adds the page of a command, and those of the commands below it.
fn add(
    pages: &mut Vec<Page>,
    command: &clap::Command,
    section: u8,
    related: &str,
) -> io::Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    let man = Man::new(command.clone()).section(section.to_string());
    let mut roff = title(name, section).into_bytes();
    man.render_name_section(&mut roff)?;
    man.render_synopsis_section(&mut roff)?;
    man.render_options_section(&mut roff)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut roff)?;
    }
    ending(command, related).to_writer(&mut roff)?;
    pages.push(Page {
        name: name.to_owned(),
        section,
        roff,
    });
    let mut shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.try_for_each(|below| add(pages, below, section, &format!("{name}({section})")))
}

/// What follows the options in `--help`, with its examples kept line by line.
fn ending(command: &clap::Command, related: &str) -> Roff {
    let mut roff = Roff::default();
    let help = command.get_after_help().map(ToString::to_string);
    let mut noted = false;
    for paragraph in help.unwrap_or_default().split_terminator("\n\n") {
        if let Some(("Example:" | "Examples:", lines)) = paragraph.split_once('\n') {
            roff.control("SH", ["EXAMPLES"]).control("nf", []);
            for line in lines.lines() {
                roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
            }
            roff.control("fi", []);
            continue;
        }
        match std::mem::replace(&mut noted, true) {
            false => roff.control("SH", ["NOTES"]),
            true => roff.control("PP", []),
        };
        roff.text([roman(paragraph)]);
    }
    roff.control("SH", ["SEE ALSO"]).text([bold(related)]);
    roff.control("PP", []);
    roff.text([roman(
        "The manual starts at /usr/share/doc/rackd/docs/README.md.",
    )]);
    roff
}
