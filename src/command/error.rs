//! Why a command is refused.

use super::claims::Claim;
use rackd_boot::{cmdline, network, template};
use rackd_model::{Arch, Disk, DiskChoiceError, Label, Misfit, Name, Naming, Refusal, State};
use rackd_protocol::api;
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Node(#[from] Refusal),
    #[error("cannot deploy {0}: {1}")]
    Deploy(Label, Box<DeployError>),
    #[error("cannot rescue {0}: {1}")]
    Rescue(Label, Box<DeployError>),
    #[error("cannot inspect {0}: {1}")]
    Inspect(Label, Box<DeployError>),
    #[error("cannot erase {0}: {1}")]
    Erase(Label, DiskError),
    #[error("what this would destroy on {0} has changed since it was shown; run the command again")]
    DisksChanged(Label),
    #[error("{0} has changed since it was shown: {1}; nothing was done, so look again")]
    Outdated(String, Difference),
    #[error("a name or an address belongs to one node; name exactly one")]
    NotOneNode,
    #[error("the request has {} mistakes", .0.len())]
    Mistakes(Vec<rackd_model::Problem>),
    #[error("{0} exists already; change it instead, or import it into OpenTofu")]
    Exists(String),
}

impl From<Error> for api::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::NotOneNode => Self::invalid(error),
            Error::Mistakes(problems) => problems.into(),
            _ => Self::conflict(error),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    #[error("it is {} with {}; abort or release it first", .0, .1.as_ref().map_or("an OS of its own", Name::as_str))]
    HasOther(State, Option<Name>),
    #[error("it is {0} with other {1}; abort or release it first, or use `node redeploy`")]
    HasOtherConfig(State, &'static str),
    #[error(
        "rack {0} is too old for steps, or for a deployment's own user-data and vars; upgrade it first"
    )]
    OldRack(Name),
    #[error("it is {0}, and runs no deployment of rackd's to replace; see `rackctl node deploy`")]
    NotDeployed(State),
    #[error("{0}: {1}")]
    Ignition(String, rackd_boot::ignition::NoArguments),
    #[error("neither it nor its role has a profile; give one with --profile")]
    NoProfile,
    #[error("the site has no profile {name}; it has [{}]", known.join(", "))]
    UnknownProfile { name: Name, known: Vec<String> },
    #[error(
        "profile {profile} needs the image {image}, which is missing; add it with `{}`",
        rackd_model::Image::command_for(image)
    )]
    MissingImage { profile: Name, image: Name },
    #[error("profile {0}: {1}")]
    ProfileMisfit(Name, Misfit),
    #[error("the image {image} is not for {arch}; give profile {profile} one that is")]
    WrongArch {
        profile: Name,
        image: Name,
        arch: Arch,
    },
    #[error("it is {arch}, and profile {profile} has no image for that")]
    NoImageForArch { profile: Name, arch: Arch },
    #[error(transparent)]
    MachineMisfit(#[from] Misfit),
    #[error("it could be on any of several racks; give it an ip or a rack, or boot it once")]
    UnknownRack,
    #[error("{0}")]
    UnconfirmedRack(String),
    #[error(
        "it runs {has}, its default is {default}, and it is not known whether {has} was chosen for it; say which with --profile"
    )]
    WhichProfile { has: Name, default: Name },
    #[error("{0}")]
    OtherTpm(String),
    #[error(
        "it has no TPM, which identity = \"tpm\" requires; {}",
        rackd_model::TPM_FIX
    )]
    NoTpm,
    #[error("the site has no subnet to boot it on; apply a site file first")]
    NoSubnet,
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("the cmdline of profile {0}: {1}")]
    ProfileCmdline(Name, cmdline::Error),
    #[error("its cmdline: {0}")]
    Cmdline(#[from] cmdline::Error),
    #[error(transparent)]
    NetworkConfig(#[from] network::Unrendered),
    #[error("{path} needs the secret {secret}; run `rackctl secret set {secret}`")]
    MissingSecret { path: String, secret: Name },
    #[error("the image {0} has no tools for layouts; run `rackctl image build enlist` again")]
    NoDiskTools(Name),
    #[error("the image {0} is too old to run steps; run `rackctl image build enlist` again")]
    NoStepTools(Name),
    #[error("there is no step {}; there are {}", .0, .1.join(", "))]
    UnknownStep(Name, Vec<String>),
    #[error("rack {0} is too old for inspections; upgrade it first")]
    NoInspections(Name),
    #[error(transparent)]
    Untypable(#[from] rackd_model::Untypable),
    #[error("cannot read the stored {0}: {1}")]
    Unreadable(String, io::Error),
    #[error("{0}: {1}")]
    Template(String, template::Error),
    #[error(
        "it would need {0}, which this rack does not hold, since none of its nodes uses it; \
         give this command to the region"
    )]
    NotAtRack(Claim),
    #[error(
        "the image {image} or the file of profile {profile} has not reached this rack; \
         `rackctl status` shows what is on its way"
    )]
    NotCached { profile: Name, image: Name },
}

/// Why no grant is made.
#[derive(Debug, thiserror::Error)]
pub enum DiskError {
    #[error(transparent)]
    Hints(#[from] DiskChoiceError),
    #[error(transparent)]
    Layout(#[from] rackd_model::LayoutError),
    #[error("the site has no layout {0}")]
    UnknownLayout(Name),
    #[error(
        "it has the layout {0}, which an installer would not follow; use a disk image, or remove the layout"
    )]
    LayoutForInstaller(Name),
    #[error(
        "layout {0} keeps disks, which an installer could write, and no fixed disk has been reported; \
         let it boot from the network first"
    )]
    UnseenForInstaller(Name),
    #[error(
        "{disk} is not blank, and is not known as the disk that rackd installed it on; \
         to destroy what is there, {fix}"
    )]
    HoldsData { disk: Box<Disk>, fix: &'static str },
    #[error(
        "its disks have never been reported; release it without erasing, and let it boot from the network first"
    )]
    NeverReported,
    #[error(
        "a step writes to disks, and its disks have never been reported; let it boot from the network first"
    )]
    UnseenForSteps,
    #[error("it has no fixed disk")]
    NoFixedDisk,
    #[error(
        "none of its {0} disks is known as the one that rackd installed it on; add --all-disks to erase them all"
    )]
    SystemDiskUnknown(usize),
}

/// How a thing differs from what the author of a change saw.
#[derive(Debug, thiserror::Error)]
pub enum Difference {
    #[error("it is gone")]
    Gone,
    #[error("it has been replaced")]
    Replaced,
    #[error("it was {was}, and is {now}")]
    State { was: String, now: State },
    #[error("it has other settings or another job, and is {0}")]
    Settings(Naming),
}
