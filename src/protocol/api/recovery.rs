//! The keys that open a node's encrypted volumes without its TPM.

use rackd_model::{Name, Secret, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A machine's recovery keys.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecoveryKeys {
    /// Those of volumes that are on its disks come first, and then the newest.
    pub keys: Vec<RecoveryKeyView>,
}

/// A passphrase of one LUKS volume. Each attempt at an install makes its own.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecoveryKeyView {
    /// Its name in the layout, or `root`.
    pub volume: Name,
    /// As `cryptsetup luksUUID` prints it.
    pub luks_uuid: String,
    pub created: Time,
    /// The node's last inventory shows this very volume.
    pub on_disk: bool,
    pub key: Secret,
}
