//! The routes for NetBox.

use super::{Client, Result, TIMEOUT};
use rackd_protocol::api::{
    Changed, NetBoxAddress, NetBoxAddressFilter, NetBoxAddressKey, NetBoxPlan, NetBoxSync,
    NetBoxWriteBack,
};
use reqwest::Method;

impl Client {
    pub fn netbox_sync(&self, request: &NetBoxSync) -> Result<Changed<NetBoxPlan>> {
        (self.for_netbox()).send(Method::POST, "/v1/netbox/sync", request)
    }

    pub fn netbox_write_back(&self, request: &NetBoxWriteBack) -> Result<NetBoxPlan> {
        (self.for_netbox()).send(Method::POST, "/v1/netbox/write-back", request)
    }

    pub fn netbox_addresses(&self, filter: &NetBoxAddressFilter) -> Result<Vec<NetBoxAddress>> {
        self.for_netbox().list("/v1/netbox/addresses", filter)
    }

    /// The same key gives the same address again.
    pub fn netbox_allocate(&self, key: &NetBoxAddressKey) -> Result<NetBoxAddress> {
        (self.for_netbox()).send(Method::POST, "/v1/netbox/allocate", key)
    }

    /// Returns what was released, which is nothing the second time.
    pub fn netbox_release(&self, key: &NetBoxAddressKey) -> Result<Vec<NetBoxAddress>> {
        (self.for_netbox()).send(Method::POST, "/v1/netbox/release", key)
    }

    fn for_netbox(&self) -> Self {
        self.with_timeout(NetBoxPlan::WITHIN + TIMEOUT)
    }
}
