//! Whom a lease belongs to.

use derive_more::Display;
use rackd_model::Mac;
use std::sync::Arc;

/// Firmware, loader and OS send different client ids from one NIC, so an id
/// counts only where there is no MAC.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    Display,
)]
#[serde(rename_all = "snake_case")]
pub enum Client {
    Mac(Mac),
    /// The client id of a link that is not Ethernet, such as InfiniBand.
    #[display("id:{}", hex::encode(_0))]
    Id(Arc<[u8]>),
}

impl Client {
    pub fn mac(&self) -> Option<Mac> {
        match self {
            Self::Mac(mac) => Some(*mac),
            Self::Id(_) => None,
        }
    }
}
