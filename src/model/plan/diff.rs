//! A plan as the API gives it, and as a diff for people to review.

use super::changes::list;
use crate::word_enum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

/// What a declaration changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// The revision that the plan was made against.
    pub revision: u64,
    pub changes: Vec<Change>,
    /// For each node whose disks its next deployment would lay out differently.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<DiskPlan>,
    pub warnings: Vec<String>,
}

/// What a layout would make of a node's disks. Applying writes to none of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiskPlan {
    pub node: crate::Label,
    pub layout: crate::Name,
    /// One line for each disk of its last inventory.
    pub disks: Vec<String>,
}

word_enum!(Action, "an action" {
    Add = "add",
    Change = "change",
    Remove = "remove",
});

word_enum!(Kind, "a part of a site" {
    /// The keys outside every table.
    Site = "site",
    Subnet = "subnet",
    Reservation = "reservation",
    Layout = "layout",
    Profile = "profile",
    Role = "role",
    Step = "step",
    Host = "host",
    Cluster = "cluster",
    Webhook = "webhook",
    Node = "node",
});

/// One part of the site that is added, changed or removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub action: Action,
    pub kind: Kind,
    /// For a node that is renamed, its new name.
    pub name: String,
    pub fields: Vec<Field>,
}

/// One value that differs. A side on which it is not set is null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Field {
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Plan {
    /// Such as "2 to add, 1 to change, 0 to remove".
    pub fn summary(&self) -> String {
        let count = |action: &Action| {
            let changes = self.changes.iter();
            let count = changes.filter(|change| change.action == *action).count();
            format!("{count} to {action}")
        };
        list(Action::ALL.iter().map(count)).unwrap_or_default()
    }
}

/// The changes, the warnings and a last line that sums up.
impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for change in &self.changes {
            writeln!(f, "{change}")?;
        }
        for DiskPlan {
            node,
            layout,
            disks,
        } in &self.disks
        {
            writeln!(f, "When {node} is next deployed, with layout {layout}:")?;
            disks
                .iter()
                .try_for_each(|disk| writeln!(f, "      {disk}"))?;
            writeln!(f)?;
        }
        for warning in &self.warnings {
            writeln!(f, "warning: {warning}")?;
        }
        if self.changes.is_empty() {
            write!(f, "No changes (revision {}).", self.revision)
        } else {
            write!(f, "Plan: {} (revision {}).", self.summary(), self.revision)
        }
    }
}

/// Each line starts with `+`, `-` or `~`, so that a terminal can colour it.
impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.action {
            Action::Add => '+',
            Action::Change => '~',
            Action::Remove => '-',
        };
        match self.kind {
            Kind::Site => writeln!(f, "{sign} site")?,
            kind => writeln!(f, "{sign} {kind} {}", self.name)?,
        }
        let width = self.fields.iter().map(|field| field.key.len()).max();
        let width = width.unwrap_or_default();
        for Field { key, before, after } in &self.fields {
            for (sign, value) in [('-', before), ('+', after)] {
                if let Some(value) = value {
                    writeln!(f, "{sign}     {key:width$} = {value}")?;
                }
            }
        }
        Ok(())
    }
}
