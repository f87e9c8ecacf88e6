//! What a plan says about how nodes' secrets reach them.

use super::{Current, Findings, nodes::Changes, some};
use crate::{Site, TPM_FIX};
use std::collections::HashMap;

pub(super) fn check(current: Current<'_>, site: &Site, changes: &Changes, found: &mut Findings) {
    let nodes = changes.laid_over(current);
    let (mut refused, mut doubted) = (Vec::new(), Vec::new());
    let mut owners = HashMap::new();
    for node in &nodes {
        let name = &node.name;
        (found.warnings).extend(node.tpm_mismatch().map(|it| format!("node {name}: {it}")));
        if let Some(key) = node.tpm().filter(|_| node.is_accepted())
            && let Some(other) = owners.insert(key, name)
        {
            (found.warnings).push(format!("nodes {other} and {name} have the same TPM; correct a declared tpm, or delete the node that is there twice"));
        }
        if node.is_accepted() && site.refuses(node) {
            refused.push(&node.name);
        }
        let powered = || site.named_power_secret(&node.spec).is_some();
        let configured = || site.secret_profiles(node, current.images).next().is_some();
        if node.rack_doubt().is_some() && (powered() || configured()) {
            doubted.push(&node.name);
        }
    }
    for (exposure, nodes) in site.exposed(nodes, current.images) {
        let message = exposure.message(&some("node", &nodes));
        (found.warnings).push(format!("{message}; {}", exposure.fix()));
    }
    if !refused.is_empty() {
        found.warnings.push(format!(
            "identity = \"tpm\" refuses {}, for lack of a TPM; {TPM_FIX}",
            some("node", &refused)
        ));
    }
    if !doubted.is_empty() {
        found.warnings.push(format!(
            "no rack is sent the secrets of {}, since the site does not say which rack that is; \
             give each a rack or an ip",
            some("node", &doubted)
        ));
    }
}
