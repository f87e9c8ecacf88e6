//! What tells a node from a machine that forges its MAC, and so how its secrets
//! may reach it. `docs/design/security.md` has the reasons.

use super::{
    Deployment, Digest, Image, Inventory, Label, Name, Node, NodeSpec, Profile, Site, Subnet,
    word_enum,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

word_enum!(
    /// What a machine must show to count as its node.
    Identity, "a kind of identity" {
    /// Its TPM if it has one, and otherwise its MAC. The default.
    Auto = "auto",
    /// A TPM. A machine without one is refused.
    Tpm = "tpm",
    /// Its systems in RAM and its installers get their secrets unencrypted, on its MAC
    /// alone. For a kernel that cannot be started by kexec.
    Mac = "mac",
});

/// What the agent proved of a machine's TPM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tpm {
    /// The SHA-256 of its endorsement key. Null if it has no TPM 2.0 that works.
    pub key: Option<Digest>,
}

/// What starts a deployment's kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starter {
    /// The loader, and its configuration travels in the clear.
    Loader,
    /// The agent, by kexec, once it has proved the TPM.
    Agent,
    /// Neither, until the agent has looked for a TPM, or has found one that is required.
    Undecided,
}

impl Inventory {
    pub fn tpm_key(&self) -> Option<Digest> {
        self.tpm?.key
    }

    fn lacks_tpm(&self) -> bool {
        self.tpm.is_some_and(|tpm| tpm.key.is_none())
    }
}

impl Node {
    /// The key that its agent must prove: the declared one, or else the one that it enlisted with.
    pub fn tpm(&self) -> Option<Digest> {
        let seen = || self.inventory.as_ref()?.tpm_key();
        self.spec.tpm.or_else(seen)
    }

    /// Whether it is known to have none.
    pub fn lacks_tpm(&self) -> bool {
        self.spec.tpm.is_none() && self.inventory.as_ref().is_some_and(|it| it.lacks_tpm())
    }

    /// Why a machine that proves `key` is not this node. It hears the reason, so
    /// that never holds the right key.
    pub fn other_tpm(&self, key: Option<Digest>) -> Option<String> {
        match (self.tpm(), key) {
            (Some(_), None) => Some("it shows no TPM, and the node has one".to_owned()),
            (Some(own), Some(key)) if own != key => Some(format!("it has another TPM, {key}")),
            // Or a neighbour's TPM would lock the node out, and earn its secrets more trust.
            (None, Some(key)) if self.lacks_tpm() => {
                Some(format!("it has the TPM {key}, and the node had none"))
            }
            _ => None,
        }
    }

    /// If its declared key is not the one that its machine has shown: that, with the fix.
    pub fn tpm_mismatch(&self) -> Option<String> {
        let (declared, shown) = (self.spec.tpm?, self.inventory.as_ref()?.tpm?.key);
        let shown = (shown != Some(declared) && !self.is_unverified()).then_some(shown)?;
        Some(format!(
            "its declared tpm is {declared}, and its machine enlisted with {}, so it is refused; \
             correct the tpm or, for a new board, run `rackctl node set {} --forget-hardware`",
            shown.map_or("none".to_owned(), |key| key.to_string()),
            self.name
        ))
    }

    /// Why `report` cannot come from this node's machine.
    pub fn contradiction(&self, report: &Inventory) -> Option<String> {
        let board = self.inventory.as_ref();
        (board.and_then(|known| known.contradiction(report)))
            .or_else(|| self.other_tpm(report.tpm_key()))
    }
}

impl Deployment {
    pub fn has_secrets(&self) -> bool {
        !self.secret_names().is_empty()
    }

    /// Such as `secret join` and `secret image ocp`.
    pub fn secret_names(&self) -> Vec<String> {
        let secrets = self.profile.secrets().map(|name| format!("secret {name}"));
        let images = self.images.iter().filter(|image| image.secret);
        let images = images.map(|image| format!("secret image {}", image.name));
        let keys = self.encrypts.then(|| "the keys of its disks".to_owned());
        // It is where a caller puts a join token.
        let own = (self.own.user_data.iter()).map(|_| "what its user-data holds".to_owned());
        secrets.chain(images).chain(keys).chain(own).collect()
    }
}

impl Site {
    /// For a machine on `subnet`, which may be no node yet.
    pub fn identity_on(&self, spec: Option<&NodeSpec>, subnet: Option<&Subnet>) -> Identity {
        spec.and_then(|spec| spec.identity.or_else(|| self.role_of(spec)?.identity))
            .or_else(|| subnet?.identity)
            .unwrap_or(Identity::Auto)
    }

    pub fn identity(&self, node: &Node) -> Identity {
        let subnet = node.known_ip().and_then(|ip| self.subnet_of(ip));
        self.identity_on(Some(&node.spec), subnet.map(|(_, subnet)| subnet))
    }

    /// Whether it must have a TPM, and is known to have none.
    pub fn refuses(&self, node: &Node) -> bool {
        node.lacks_tpm() && self.identity(node) == Identity::Tpm
    }

    /// For a disk image, which starts from its disk, the answer is the loader.
    pub fn starter(&self, node: &Node, deployment: &Deployment) -> Starter {
        let proved = node.inventory.as_ref().and_then(|it| it.tpm_key());
        match self.identity(node) {
            _ if deployment.profile.boot.is_none() => Starter::Loader,
            Identity::Tpm if proved.is_none() => Starter::Undecided,
            Identity::Mac => Starter::Loader,
            _ if !deployment.has_secrets() || node.lacks_tpm() => Starter::Loader,
            _ if node.tpm().is_some() => Starter::Agent,
            _ => Starter::Undecided,
        }
    }

    /// The node's profiles that hold secrets. `images` tells which of those that
    /// it is not deployed with are secret.
    pub(crate) fn secret_profiles<'a>(
        &'a self,
        node: &'a Node,
        images: &'a BTreeMap<Name, Image>,
    ) -> impl Iterator<Item = &'a Profile> {
        let is_secret = |name: &Name| {
            let deployed = node.deployments().flat_map(|it| &it.images);
            let mut all = deployed.chain(images.get(name));
            all.any(|image| image.secret && image.name == *name)
        };
        node.profiles(self).filter(move |profile| {
            let mut named = profile.image.named().into_iter();
            let mut deployed = node.deployments();
            profile.secrets().next().is_some()
                || named.any(|(_, name)| is_secret(name))
                || deployed.any(|it| it.own.user_data.is_some() && it.profile == **profile)
        })
    }

    /// The accepted ones of `nodes` that get secrets on a MAC alone.
    pub fn exposed<'a>(
        &self,
        nodes: impl IntoIterator<Item = &'a Node>,
        images: &BTreeMap<Name, Image>,
    ) -> BTreeMap<Exposure, Vec<&'a Label>> {
        let mut exposed: BTreeMap<Exposure, Vec<&Label>> = BTreeMap::new();
        for node in nodes {
            if let Some(exposure) = self.exposure(node, images) {
                exposed.entry(exposure).or_default().push(&node.name);
            }
        }
        exposed.values_mut().for_each(|names| names.sort());
        exposed
    }

    /// Why a machine with nothing but the node's MAC would get its secrets, if it would.
    pub fn exposure(&self, node: &Node, images: &BTreeMap<Name, Image>) -> Option<Exposure> {
        let mut profiles = self.secret_profiles(node, images).peekable();
        let layout = self.layout_for(&node.spec, self.default_profile(node));
        (profiles.peek().is_some() || layout.is_some_and(|it| it.1.is_encrypted())).then_some(())?;
        match self.identity(node) {
            Identity::Tpm if node.lacks_tpm() => None,
            _ if node.lacks_tpm() => Some(Exposure::NoTpm),
            Identity::Mac if profiles.any(|it| it.boot.is_some()) => Some(Exposure::Chosen),
            // A machine that enlists through the declared NIC would take its place.
            _ if node.spec.tpm.is_none() && node.is_unverified() => Some(Exposure::Unseen),
            _ => node.tpm().is_none().then_some(Exposure::Unseen),
        }
    }
}

/// What to do about a node that [`Site::refuses`].
pub const TPM_FIX: &str = "turn a TPM 2.0 on in its firmware, run `rackctl node set NODE \
                           --forget-hardware`, and boot it from the network";

/// Why a node gets secrets on its MAC alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exposure {
    NoTpm,
    Unseen,
    Chosen,
}

impl Exposure {
    /// `nodes` is like "node a" or "nodes a, b".
    pub fn message(self, nodes: &str) -> String {
        let reason = match self {
            Self::NoTpm => "for lack of a TPM",
            Self::Unseen => "until an enlistment shows a TPM",
            Self::Chosen => "because of identity = \"mac\"",
        };
        format!("a MAC alone earns the secrets of {nodes}, {reason}")
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::NoTpm => {
                "turn a TPM 2.0 on and run `rackctl node set NODE --forget-hardware`, \
                 or refuse such machines with identity = \"tpm\""
            }
            Self::Unseen => {
                "boot the machine through its declared NIC before you deploy it, or declare its tpm"
            }
            Self::Chosen => "remove that identity once the kernel can be started by kexec",
        }
    }
}

#[cfg(test)]
mod tests;
