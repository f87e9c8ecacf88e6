//! Why a node, as it stands, does not allow an operator's step.

use super::{Label, Mac, Name, State};
use std::net::Ipv4Addr;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is {1}: run `rackctl enlist accept {0}` first")]
    NotAccepted(Label, State),
    #[error("{0} is {1}: only a waiting machine can be rejected; use `node delete`")]
    AlreadyAccepted(Label, State),
    #[error("{0} is {1}: wait, or stop it with `node abort`")]
    Busy(Label, State),
    #[error("{0} is deployed: it has finished; use `node release`")]
    Finished(Label),
    #[error("{0} is rescue: end that with `node rescue --exit`")]
    InRescue(Label),
    #[error("{0} is {1}; abort or release it first")]
    InService(Label, State),
    #[error("{0} is {1}; abort or release it before its VM is destroyed")]
    VmInService(Label, State),
    #[error(
        "layout {1} keeps or preserves disks of {0}, which would be destroyed with its VM; if \
         their data may go, take keep and preserve out of [layout.{1}], and apply that first"
    )]
    VmKeepsDisks(Label, Name),
    #[error("{0} is protected; to lift that, run `rackctl node set {0} --protected false`")]
    Protected(Label),
    #[error("{0} is protected; to lift that, set protected = false under [node.{0}]")]
    ProtectedInFile(Label),
    #[error("{0} has protected = false, and adopting protects it; take that setting out first")]
    DeclaredUnprotected(Label),
    #[error("the site file declares {0}; edit [node.{0}] there, and apply it")]
    ChangeInFile(Label),
    #[error(
        "the site file declares {0}; edit the file to take [node.{0}] out, and apply it with --prune"
    )]
    DeleteInFile(Label),
    #[error("{0} has a grant to write to that hardware; abort it first")]
    HasGrant(Label),
    #[error(
        "the system that {0} had may still be using {1}; let it boot from the network, or if it \
         is off for good, run `rackctl node set {0} --unset old_ips`"
    )]
    OldAddress(Label, Ipv4Addr),
    #[error(
        "{0} has failed the step {1}; mend it and run `rackctl node inspect {0} --step {1}`, or let \
         it go on with `rackctl node overrule {0}`"
    )]
    FailedStep(Label, Name),
    #[error(
        "{0} has not run a step {1}, and is not about to; `rackctl node show {0}` lists its steps"
    )]
    NoSuchResult(Label, Name),
    #[error(transparent)]
    Allocation(#[from] super::NotYours),
    #[error("{mac} is {name}, which is {in_use}, and this would {change}")]
    Redeclared {
        mac: Mac,
        name: Label,
        in_use: &'static str,
        change: Disruption,
    },
}

/// What a declaration may not do to a node that is in use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Disruption {
    #[error("rename it to {0}")]
    Rename(Label),
    #[error("change its address")]
    Readdress,
    #[error("lift its protection")]
    Unprotect,
}
