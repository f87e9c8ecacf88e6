//! What a node has from its role and from itself together: `vars` and `cmdline`.

use super::{Node, NodeSpec, Profile, Site, Var};
use itertools::Itertools;
use std::collections::BTreeMap;

impl Site {
    /// A node's own replace its role's by name. Tables are not merged.
    pub fn vars_of(&self, spec: &NodeSpec) -> BTreeMap<String, Var> {
        let of_role = self.role_of(spec).into_iter().flat_map(|role| &role.vars);
        let all = of_role.chain(&spec.vars);
        all.map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// What its templates see: those, and over them its deployment's.
    pub fn template_vars(&self, node: &Node) -> BTreeMap<String, Var> {
        let mut vars = self.vars_of(&node.spec);
        vars.extend(node.deployment.iter().flat_map(|it| it.own.vars.clone()));
        vars
    }

    /// Its role's kernel arguments and then its own, as one template.
    pub fn cmdline_of(&self, spec: &NodeSpec) -> Option<String> {
        let of_role = self.role_of(spec).and_then(|role| role.cmdline.as_ref());
        let joined = of_role.into_iter().chain(&spec.cmdline).join(" ");
        Some(joined).filter(|it| !it.trim().is_empty())
    }

    /// The template of all that a node's kernel is given. A rescue system gets only
    /// its own, since the node's may be what keeps it from booting.
    pub fn whole_cmdline(&self, profile: &Profile, node: &Node) -> String {
        match self.cmdline_of(&node.spec) {
            Some(more) if node.suspended.is_none() => format!("{} {more}", profile.cmdline),
            _ => profile.cmdline.clone(),
        }
    }
}

impl Var {
    /// A value that was typed with no quotes. It is a number or a flag only if it
    /// would be printed the same again, so `007` and `1.30` stay text.
    pub fn typed(text: &str) -> Self {
        let number = text.parse().ok().filter(|it: &i64| it.to_string() == text);
        let flag = || text.parse().ok().map(Self::Flag);
        (number.map(Self::Number).or_else(flag)).unwrap_or_else(|| Self::Text(text.to_owned()))
    }

    /// How many lists and tables lie within each other, and one more.
    pub(crate) fn depth(&self) -> usize {
        let inner = match self {
            Self::List(items) => items.iter().map(Self::depth).max(),
            Self::Table(vars) => vars.values().map(Self::depth).max(),
            _ => None,
        };
        1 + inner.unwrap_or(0)
    }
}

/// As the site file writes it.
impl std::fmt::Display for Var {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let value = toml::Value::try_from(self).map_err(|_| std::fmt::Error)?;
        f.write_str(&super::keys::inline(&value))
    }
}
