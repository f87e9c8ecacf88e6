//! The rules for `[profile.*]` and `[role.*]`.

use super::{Table, is_one_line};
use crate::{
    BootMode, ConfigFile, ConfigKind, Evidence, Name, Problem, Profile, Site, Span, limits,
};

/// Linux opens no longer path.
const PATH_BYTES: usize = 4096;
/// Profiles that a fix names before the list stops being a help.
const LISTED: usize = 8;

pub(super) fn check(site: &Site, problems: &mut Vec<Problem>) {
    for (name, profile) in &site.profiles {
        let mut table = Table {
            kind: "profile",
            name: name.as_str(),
            problems,
        };
        if profile.image.named().is_empty() {
            let fix = "write image = \"NAME\", with a name from `rackctl image list`";
            table.fault(&["image"], "no image is named", fix);
        }
        if profile.timeout < Span::seconds(1) {
            let message = "every deployment would fail at once with this timeout";
            table.fault(&["timeout"], message, "allow time for a boot, like 30m");
        }
        super::layouts::keys(
            site,
            profile.disk.as_ref(),
            profile.layout.as_ref(),
            &mut table,
        );
        cmdline(profile, &mut table);
        evidence(profile, &mut table);
        network_config(profile, &mut table);
        if let Some(file) = &profile.config {
            config(file, &profile.cmdline, &mut table);
        }
    }
    for (name, role) in &site.roles {
        let mut table = Table {
            kind: "role",
            name: name.as_str(),
            problems,
        };
        super::layouts::keys(site, role.disk.as_ref(), role.layout.as_ref(), &mut table);
        reference(site, role.profile.as_ref(), &mut table);
        super::planes::role(site, role, &mut table);
        let (cmdline, description) = (role.cmdline.as_deref(), role.description.as_deref());
        super::vars::check(cmdline, &role.vars, description, &mut table);
    }
}

/// Checks the `profile` key of a role or a node.
pub(super) fn reference(site: &Site, profile: Option<&Name>, table: &mut Table) {
    let Some(name) = profile.filter(|name| !site.profiles.contains_key(*name)) else {
        return;
    };
    let mut fix = format!("add [profile.{name}] to the site file");
    if (1..=LISTED).contains(&site.profiles.len()) {
        let known: Vec<_> = site.profiles.keys().map(Name::as_str).collect();
        fix += &format!(", or use one of: {}", known.join(", "));
    }
    table.fault(&["profile"], format!("there is no profile {name}"), fix);
}

/// Checks the form of any `cmdline`.
pub(super) fn line(text: &str, table: &mut Table) {
    let limit = limits::CMDLINE_BYTES;
    if text.len() > limit {
        let message = format!("it has {} bytes, and the limit is {limit}", text.len());
        let fix = "move settings into the profile's configuration file";
        table.fault(&["cmdline"], message, fix);
    }
    if !is_one_line(text) {
        let message = "it holds a line break or another control character";
        let fix = "write it as one line; in a \"\"\" string, end each line with a backslash";
        table.fault(&["cmdline"], message, fix);
    }
}

fn cmdline(profile: &Profile, table: &mut Table) {
    let text = &profile.cmdline;
    line(text, table);
    if profile.boot == Some(BootMode::Always) && text.contains("coreos.inst.install_dev") {
        let message = "with boot = \"always\", coreos.inst.install_dev would wipe the disk \
                       at every network boot";
        let fix = "set boot = \"once\", or remove the argument so that the system runs from RAM";
        table.fault(&["cmdline"], message, fix);
    }
}

fn evidence(profile: &Profile, table: &mut Table) {
    let kind = profile.config.as_ref().map(|file| file.kind);
    let (message, fix) = match (profile.deployed_when, kind) {
        (Some(Evidence::Report), Some(ConfigKind::Other))
            if profile.config.as_ref().is_some_and(ConfigFile::is_template) =>
        {
            return;
        }
        (Some(Evidence::Report), None | Some(ConfigKind::Other)) => (
            "only a system with cloud-init or Ignition can report, or one whose .j2 file posts to {{ report_url }}",
            "add cloud_init or ignition, or remove deployed_when",
        ),
        (Some(Evidence::Config), None) => (
            "the profile has no configuration for a node to fetch",
            "add cloud_init, ignition or config, or remove deployed_when",
        ),
        _ => return,
    };
    table.fault(&["deployed_when"], message, fix);
}

fn network_config(profile: &Profile, table: &mut Table) {
    let Some(file) = &profile.network_config else {
        return;
    };
    let limit = limits::NETWORK_CONFIG_BYTES;
    let (message, fix) = if profile.config_kind() != Some(ConfigKind::CloudInit) {
        let fix = "add cloud_init; with Ignition, put the network's files in its config";
        ("only cloud-init reads a network_config".to_owned(), fix)
    } else if file.path.is_empty() || file.path.len() > PATH_BYTES || !is_one_line(&file.path) {
        let fix = "write a path relative to the site file";
        ("this is not a file's name".to_owned(), fix)
    } else if file.text.len() > limit {
        let message = format!("the file is larger than the limit of {} KiB", limit >> 10);
        (message, "shorten it; a .j2 template can loop")
    } else {
        return;
    };
    table.fault(&["network_config"], message, fix);
}

/// For a declaration that was never a file, and so has not been through the reader.
pub(super) fn includes(file: &ConfigFile, keys: &[&str], table: &mut Table) {
    let sizes = file.includes.values().map(|it| it.size);
    let message = if file.includes.len() > limits::INCLUDES {
        format!(
            "it includes more than the limit of {} files",
            limits::INCLUDES
        )
    } else if sizes.fold(0, u64::saturating_add) > limits::CONFIG_BYTES as u64 {
        format!(
            "it includes more than the limit of {} MiB",
            limits::CONFIG_BYTES >> 20
        )
    } else if (file.includes.keys()).any(|it| it.len() > PATH_BYTES || !is_one_line(it)) {
        "it includes something that is not a file's name".to_owned()
    } else if !file.is_template() && !file.includes.is_empty() {
        "only a template can include files".to_owned()
    } else {
        return;
    };
    table.fault(keys, message, "correct `includes`");
}

fn config(file: &ConfigFile, cmdline: &str, table: &mut Table) {
    let keys = [file.kind.as_str()];
    if file.path.is_empty() || file.path.len() > PATH_BYTES || !is_one_line(&file.path) {
        let fix = "write a path relative to the site file";
        table.fault(&keys, "this is not a file's name", fix);
    }
    if file.content.size > limits::CONFIG_BYTES as u64 {
        let message = format!(
            "the file is larger than the limit of {} MiB",
            limits::CONFIG_BYTES >> 20
        );
        table.fault(&keys, message, "put large content in the image");
    }
    includes(file, &keys, table);
    if !file.is_template() && !file.secrets.is_empty() {
        let message = "only a template can use secrets";
        table.fault(&keys, message, "end the file's name with .j2");
    }
    if file.kind == ConfigKind::Other && !cmdline.contains("config_url") {
        let message = "nothing tells the node where this file is";
        let fix = "add the system's own argument to cmdline, like talos.config={{ config_url }}";
        table.fault(&keys, message, fix);
    }
}
