//! The link's streams for names and packages.

use super::rack::Position;
use rackd_model::{Digest, Id, Label, Listing, Name, RackEndpoint};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::Ipv4Addr};

/// [`NamesPoll`] → [`Names`], held until there are any.
pub const NAMES: &str = "/link/v1/names";
/// [`NameQuery`] → the node's id and [`Listing`], or null.
pub const LOOK_UP: &str = "/link/v1/look-up";
/// [`PackageWanted`] → the mirror's body and validators, with its status in [`MIRROR_STATUS`].
pub const PACKAGE: &str = "/link/v1/package";
pub const MIRROR_STATUS: &str = "mirror-status";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamesPoll {
    pub have: Option<Position>,
    /// Of the endpoints that the rack has.
    #[serde(rename = "stations")]
    pub endpoints: Option<Digest>,
    pub own: RackEndpoint,
    /// It can look names up, and take a delta of the endpoints.
    #[serde(default)]
    pub asks: bool,
    /// It has been told to look them up.
    #[serde(default)]
    pub on_demand: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Names {
    pub position: Position,
    /// They replace all that the rack has.
    pub whole: bool,
    /// `None` takes a node's name away.
    pub changed: Vec<(Id, Option<Listing>)>,
    /// Every rack's, if any has changed.
    #[serde(rename = "stations")]
    pub endpoints: Option<RackEndpoints>,
    /// In place of `endpoints`, to the `racks` of those that the rack has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta: Option<super::delta::Delta>,
    /// The site has too many names to send them, so the rack looks up those that it is asked for.
    /// Then `whole` and `changed` only bring the answers that it remembers up to date.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_demand: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NameQuery {
    Name(Label),
    Address(Ipv4Addr),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RackEndpoints {
    pub digest: Digest,
    pub racks: BTreeMap<Name, RackEndpoint>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PackageWanted {
    pub url: String,
    /// Of the copy that the rack has.
    pub validators: Validators,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Validators {
    pub etag: Option<String>,
    pub modified: Option<String>,
}

/// A header on a file whose end the mirror showed only by hanging up, as it would if
/// it broke off.
pub const UNFRAMED: &str = "rackd-unframed";
