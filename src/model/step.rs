//! A `[step.NAME]` table: a program that the agent runs on a machine.

use super::{ConfigFile, Name, Node, Site, Span, word_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

word_enum!(When, "a time for a step" {
    /// Once for each machine, when the agent first has it. No deployment starts before that.
    Enlist = "enlist",
    /// In `rackctl node inspect`.
    Inspect = "inspect",
    /// Before the agent writes a disk image.
    BeforeInstall = "before-install" | "before_install",
    /// After the agent has written a disk image, and before the system starts.
    AfterInstall = "after-install" | "after_install",
});

/// A program that the agent runs on a machine. It passes if it exits with 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// A script for sh or bash, or a static program. The steps that rackd ships need none:
    /// memory, cpu, disk-health, disk-read and link-speed.
    pub run: Option<ConfigFile>,
    /// Its arguments.
    #[schemars(extend("x-file" = { "fix": r#"write each in quotes, like ["600"]"# }))]
    pub args: Vec<String>,
    /// When it runs. With an empty list, it runs only when `node inspect --step` names it.
    #[schemars(extend("x-file" = { "or_one": true }))]
    pub when: Vec<When>,
    /// Only nodes of these roles run it, unless `node inspect --step` names it.
    #[schemars(extend("x-file" = { "or_one": true }))]
    pub roles: Vec<Name>,
    /// After this long it is killed, and has failed.
    pub timeout: Span,
    /// It runs as root, and may write to the disks of a grant. Any other step can only read disks.
    pub writes_disks: bool,
}

impl Default for Step {
    fn default() -> Self {
        Self {
            run: None,
            args: Vec::new(),
            when: vec![When::Inspect],
            roles: Vec::new(),
            timeout: Span::seconds(30 * 60),
            writes_disks: false,
        }
    }
}

impl Step {
    /// Their programs are in `images/files/steps`.
    pub const SHIPPED: [&str; 5] = ["cpu", "disk-health", "disk-read", "link-speed", "memory"];
}

impl Site {
    /// One of its own, or else one that rackd ships.
    pub fn step(&self, name: &Name) -> Option<Step> {
        let shipped = || Step::SHIPPED.contains(&name.as_str()).then(Step::default);
        self.steps.get(name).cloned().or_else(shipped)
    }

    pub fn step_names(&self) -> Vec<String> {
        let names = self.steps.keys().map(Name::as_str).chain(Step::SHIPPED);
        std::collections::BTreeSet::from_iter(names)
            .into_iter()
            .map(String::from)
            .collect()
    }

    /// Those that run on `node` at that time, by name.
    pub fn steps_at<'a>(&'a self, when: When, node: &'a Node) -> impl Iterator<Item = &'a Name> {
        let has_role = |role: &Name| node.spec.role.as_ref() == Some(role);
        let runs = move |step: &Step| {
            step.when.contains(&when) && (step.roles.is_empty() || step.roles.iter().any(has_role))
        };
        (self.steps.iter()).filter_map(move |(name, step)| runs(step).then_some(name))
    }

    /// Those that run around the writing of a disk image, in order.
    pub fn install_steps<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (When, &'a Name)> {
        let at = move |when| self.steps_at(when, node).map(move |name| (when, name));
        at(When::BeforeInstall).chain(at(When::AfterInstall))
    }
}
