//! The bodies of the public API, shared by the servers and by `rackctl`.
//! Their doc comments become the OpenAPI document. Fields may be added, never changed.

mod actions;
mod allocation;
mod audit;
mod bmc;
mod clusters;
mod diagnosis;
mod error;
mod filters;
mod logs;
mod netbox;
mod nodes;
mod overview;
mod paging;
mod power;
mod recovery;
mod resources;
#[cfg(feature = "axum")]
mod response;
mod serial;
mod site;
mod status;
mod steps;

pub use actions::{
    Accept, Declare, Declared, DeclaredNode, Deploy, Redeploy, Release, Rescue, Selection, SetNodes,
};
pub use allocation::{Allocate, Allocation, Spread};
pub use audit::{AuditEntry, AuditFilter};
pub use bmc::BmcView;
pub use clusters::{
    Advance, Checked, ClusterFilter, ClusterNode, ClusterQuery, ClusterState, ClusterView,
    Rendered, StageState, StageView, TakeDown, TakenDown,
};
pub use diagnosis::{
    Cause, Doctor, Finding, Lease, Moment, RackFilter, Severity, Stage, Verdict, Why,
};
pub use error::{Code, Envelope, Error};
pub use filters::{
    ImageFilter, LeaseFilter, NodeFilter, RackListFilter, Search, SecretFilter, TokenFilter, meets,
};
pub use logs::{LogFilter, LogLine, LogSource};
pub use netbox::{
    NetBoxAddress, NetBoxAddressFilter, NetBoxAddressKey, NetBoxField, NetBoxPlan, NetBoxSync,
    NetBoxWriteBack,
};
pub use nodes::{Destroys, NodeView, Versions};
pub use overview::{BootFilter, BootGroup, BootingMachine, RackOverview};
pub use paging::{BadLimit, Page, Paging};
pub use power::{Power, PowerFault, PowerReport, SetPower, Switch};
pub use recovery::{RecoveryKeyView, RecoveryKeys};
pub use resources::{ABSENT, Create, Edited, Remove, Replace, Resource, collection};
pub use serial::{
    ConsoleExchange, ConsoleOutput, ConsoleScreen, ConsoleSession, ConsoleState, OpenConsole,
    StyledText,
};
pub use site::{
    Apply, Ca, Changed, Event, EventFilter, IfVersion, ImageView, Invite, JoinToken, LiveSite,
    NewToken, SecretInfo, SetSecret, StreamQuery, TokenInfo, TokenRequest, TokenRole,
};
pub use status::{
    InterfaceStatus, Link, RackInfo, RackStatus, RegionStatus, Status, Transfer, WebhookState,
    WebhookStatus,
};
pub use steps::{Inspect, Overrule};

/// The default path of the local socket.
pub const DEFAULT_SOCKET: &str = "/run/rackd/rackd.sock";
