//! The routes for clusters.

use super::{Client, Result, with_query};
use rackd_model::{Label, limits};
use rackd_protocol::api::{
    Advance, ClusterFilter, ClusterQuery, ClusterView, PowerReport, Rendered, TakeDown, TakenDown,
};
use reqwest::Method;

impl Client {
    pub fn clusters(&self, filter: &ClusterFilter) -> Result<Vec<ClusterView>> {
        self.list("/v1/clusters", filter)
    }

    pub fn cluster(&self, name: &Label, check: bool) -> Result<ClusterView> {
        let path = format!("/v1/clusters/{name}");
        self.get(&with_query(&path, &ClusterQuery { check })?)
    }

    pub fn advance_cluster(&self, name: &Label, request: &Advance) -> Result<ClusterView> {
        let path = format!("/v1/clusters/{name}/advance");
        self.for_machines().send(Method::POST, &path, request)
    }

    pub fn take_down(&self, name: &Label, request: &TakeDown) -> Result<TakenDown> {
        let path = format!("/v1/clusters/{name}/down");
        self.for_machines().send(Method::POST, &path, request)
    }

    pub fn render_cluster(&self, name: &Label) -> Result<Rendered> {
        self.bare(Method::POST, &format!("/v1/clusters/{name}/render"))
    }

    /// The region stops a cluster's machines in batches, and bounds each.
    fn for_machines(&self) -> Self {
        let batches = limits::CLUSTER_NODES.div_ceil(PowerReport::NODES) as u32;
        self.with_timeout(PowerReport::WITHIN * batches)
    }
}
