//! Reads a profile's `network_config`, and tries it as a rack would.

use super::{
    cloud_config,
    configs::{Configs, Content, Trial, unreadable},
    read_bytes,
};
use rackd_boot::{
    network,
    template::{Context, Template},
};
use rackd_model::{Name, Problem, Profile, Site, limits};
use std::{collections::BTreeSet, path::Path};

impl Configs {
    /// Fills in the file's text.
    pub(super) fn network(
        &mut self,
        folder: &Path,
        site: &Site,
        (name, profile): (&Name, &mut Profile),
        trials: &[Trial],
    ) {
        let Some(file) = &mut profile.network_config else {
            return;
        };
        let path = folder.join(&file.path);
        // The site's own rules refuse one that is merely too large.
        let read = read_bytes(&path, limits::CONFIG_BYTES)
            .and_then(|bytes| String::from_utf8(bytes).map_err(std::io::Error::other));
        match read {
            Ok(text) => file.text = text,
            Err(error) => {
                let keys = ["profile", name.as_str(), "network_config"];
                return self.problems.push(unreadable(&keys, &path, &error));
            }
        }
        let content = Content::other(&path, file.text.as_bytes());
        if let Some(fault) = unquoted_mac(&file.text) {
            return self
                .in_files
                .push(content.place(fault, file.text.as_bytes()));
        }
        if !file.is_template() {
            let placed = |fault| content.place(fault, file.text.as_bytes());
            return self.in_files.extend(fault(&file.text).map(placed));
        }
        let (source, includes) = (file.text.clone(), Default::default());
        let template = Template { source, includes };
        let first = trials.iter().find_map(|(node, whom)| {
            match network::render(file, Context::sample(site, node, &BTreeSet::new())) {
                Ok(output) => {
                    fault(&output).map(|it| content.place_in_output(it, &template, &output, whom))
                }
                Err(network::Unrendered { error, .. }) => {
                    let fix =
                        "it cannot include files, and its variables are node, cluster, subnet, \
                               subnets, domain and ssh_keys";
                    let mut problem = Problem::new(&[], format!("{} ({whom})", error.message), fix);
                    if let Some(line) = error.line {
                        problem = problem.at((line, 1));
                    }
                    Some(content.place(problem, file.text.as_bytes()))
                }
            }
        });
        self.in_files.extend(first);
    }
}

/// YAML 1.1 takes 52:54:00:12:00:01 for a number in base 60. A template may make one such
/// for some nodes only, so its text is looked at, and not its output.
fn unquoted_mac(text: &str) -> Option<Problem> {
    let is_unquoted = |line: &str, key: &str| {
        let value = line.split_once(key).map_or("", |it| it.1.trim_start());
        let digits = value.split([' ', ',', '}']).next().unwrap_or_default();
        let is_number = digits
            .split(':')
            .all(|it| it.parse::<u8>().is_ok_and(|it| it < 60));
        !line.trim_start().starts_with('#')
            && (is_number || (value.starts_with("{{") && !value.contains("tojson")))
    };
    let mut lines = text.lines();
    let at = lines.position(|line| {
        ["macaddress:", "mac_address:"]
            .iter()
            .any(|key| is_unquoted(line, key))
    })?;
    let message = "cloud-init reads a MAC that has only digits as a number";
    Some(Problem::new(&[], message, "put it in double quotes").at((at + 1, 1)))
}

/// cloud-init would set up no network with such a file.
fn fault(text: &str) -> Option<Problem> {
    let (faults, keys) = cloud_config::walk(text.as_bytes(), false);
    let broken = faults.into_iter().find(|it| !it.place().warning);
    let known = ["version", "network"].iter().any(|key| keys.contains(*key));
    broken.or_else(|| {
        let fix = "start it with `version: 2`, as cloud-init's network-config does";
        (!known).then(|| Problem::new(&[], "the network-config has no version", fix))
    })
}
