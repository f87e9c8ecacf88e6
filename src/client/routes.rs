//! A method for each route of `docs/openapi.json`.

use super::{Client, NodeRef, Result, exchange::Upload, with_query};
use rackd_model::{Blob, Id, Image, Name, Secret, plan::Plan};
use rackd_protocol::api::{
    Accept, Allocate, Apply, AuditEntry, AuditFilter, Ca, Changed, Declare, Declared, Deploy,
    Doctor, Event, EventFilter, ImageView, Inspect, Invite, JoinToken, Lease, LeaseFilter,
    LiveSite, LogFilter, LogLine, NewToken, NodeFilter, NodeView, Overrule, Page, RackInfo,
    RecoveryKeys, Release, Rescue, SecretInfo, Selection, SetNodes, SetSecret, Status, TokenInfo,
    TokenRequest, Why,
};
use reqwest::Method;
use serde::Serialize;
use std::io::Read;

type Nodes = Changed<Vec<NodeView>>;

impl Client {
    pub fn status(&self) -> Result<Status> {
        self.get("/v1/status")
    }

    pub fn site(&self) -> Result<LiveSite> {
        self.get("/v1/site")
    }

    pub fn plan(&self, request: &Apply) -> Result<Plan> {
        self.send(Method::POST, "/v1/site/plan", request)
    }

    /// The declaration's files must have been uploaded.
    pub fn apply(&self, request: &Apply) -> Result<Changed<Plan>> {
        self.send(Method::POST, "/v1/site/apply", request)
    }

    pub fn nodes(&self, filter: &NodeFilter) -> Result<Vec<NodeView>> {
        self.list("/v1/nodes", filter)
    }

    pub fn node(&self, node: &NodeRef) -> Result<NodeView> {
        self.get(&format!("/v1/nodes/{node}"))
    }

    pub fn recovery_keys(&self, node: &NodeRef) -> Result<RecoveryKeys> {
        self.bare(Method::POST, &format!("/v1/nodes/{node}/recovery-keys"))
    }

    pub fn declare(&self, request: &Declare) -> Result<Changed<Declared>> {
        self.send(Method::POST, "/v1/actions/declare", request)
    }

    pub fn accept(&self, request: &Accept) -> Result<Nodes> {
        self.act("accept", request)
    }

    pub fn set(&self, request: &SetNodes) -> Result<Nodes> {
        self.act("set", request)
    }

    pub fn allocate(&self, request: &Allocate) -> Result<Nodes> {
        self.act("allocate", request)
    }

    pub fn deploy(&self, request: &Deploy) -> Result<Nodes> {
        self.act("deploy", request)
    }

    pub fn reject(&self, nodes: &Selection) -> Result<Nodes> {
        self.act("reject", nodes)
    }

    pub fn abort(&self, nodes: &Selection) -> Result<Nodes> {
        self.act("abort", nodes)
    }

    pub fn adopt(&self, nodes: &Selection) -> Result<Nodes> {
        self.act("adopt", nodes)
    }

    pub fn rescue(&self, request: &Rescue) -> Result<Nodes> {
        self.act("rescue", request)
    }

    pub fn release(&self, request: &Release) -> Result<Nodes> {
        self.act("release", request)
    }

    pub fn delete(&self, nodes: &Selection) -> Result<Nodes> {
        self.act("delete", nodes)
    }

    pub fn inspect(&self, request: &Inspect) -> Result<Nodes> {
        self.act("inspect", request)
    }

    pub fn overrule(&self, request: &Overrule) -> Result<Nodes> {
        self.act("overrule", request)
    }

    /// One page of the lines that come after the one numbered `after`.
    pub fn logs(&self, node: &NodeRef, filter: &LogFilter, after: u64) -> Result<Page<LogLine>> {
        self.page(
            &format!("/v1/nodes/{node}/logs"),
            filter,
            Some(&after.to_string()),
        )
    }

    fn act(&self, action: &str, request: &impl Serialize) -> Result<Nodes> {
        self.send(Method::POST, &format!("/v1/actions/{action}"), request)
    }

    pub fn why(&self, node: &NodeRef) -> Result<Why> {
        self.get(&format!("/v1/why/{node}"))
    }

    pub fn doctor(&self, rack: Option<&Name>) -> Result<Doctor> {
        self.get(&with_query("/v1/doctor", &[("rack", rack)])?)
    }

    pub fn leases(&self, filter: &LeaseFilter) -> Result<Vec<Lease>> {
        self.list("/v1/leases", filter)
    }

    /// One page of the events that come after the one numbered `after`.
    pub fn events(&self, filter: &EventFilter, after: Option<u64>) -> Result<Page<Event>> {
        let cursor = after.map(|id| id.to_string());
        self.page("/v1/events", filter, cursor.as_deref())
    }

    /// One page of the audit log, newest first.
    pub fn audit(&self, filter: &AuditFilter, cursor: Option<&str>) -> Result<Page<AuditEntry>> {
        self.page("/v1/audit", filter, cursor)
    }

    /// Streams a file to the region. To show progress, wrap `source`.
    pub fn upload(&self, source: &mut dyn Read, size: Option<u64>) -> Result<Blob> {
        let upload = Upload {
            content_type: "application/octet-stream",
            size,
            source,
        };
        self.exchange(Method::POST, "/v1/blobs", Some(upload))
    }

    pub fn images(&self) -> Result<Vec<Image>> {
        self.list("/v1/images", &())
    }

    pub fn image(&self, name: &Name) -> Result<ImageView> {
        self.get(&format!("/v1/images/{name}"))
    }

    pub fn put_image(&self, image: &Image, if_version: Option<String>) -> Result<Changed<Image>> {
        #[derive(Serialize)]
        struct NewImage<'a> {
            #[serde(flatten)]
            image: &'a Image,
            #[serde(skip_serializing_if = "Option::is_none")]
            if_version: Option<String>,
        }
        let path = format!("/v1/images/{}", image.name);
        self.send(Method::PUT, &path, &NewImage { image, if_version })
    }

    pub fn remove_image(&self, name: &Name) -> Result<Changed<Image>> {
        self.bare(Method::DELETE, &format!("/v1/images/{name}"))
    }

    pub fn racks(&self) -> Result<Vec<RackInfo>> {
        self.list("/v1/racks", &())
    }

    pub fn join_token(&self, rack: &Name, invite: &Invite) -> Result<JoinToken> {
        let path = format!("/v1/racks/{rack}/join-token");
        self.send(Method::POST, &path, invite)
    }

    pub fn rack(&self, name: &Name) -> Result<RackInfo> {
        self.get(&format!("/v1/racks/{name}"))
    }

    /// Whether there was one that was still good.
    pub fn revoke_join_token(&self, rack: &Name) -> Result<bool> {
        self.bare(Method::DELETE, &format!("/v1/racks/{rack}/join-token"))
    }

    pub fn remove_rack(&self, rack: &Name) -> Result<RackInfo> {
        self.bare(Method::DELETE, &format!("/v1/racks/{rack}"))
    }

    pub fn secrets(&self) -> Result<Vec<SecretInfo>> {
        self.list("/v1/secrets", &())
    }

    pub fn secret(&self, name: &Name) -> Result<SecretInfo> {
        self.get(&format!("/v1/secrets/{name}"))
    }

    pub fn set_secret(
        &self,
        name: &Name,
        value: Secret,
        if_version: Option<String>,
    ) -> Result<Changed<SecretInfo>> {
        let path = format!("/v1/secrets/{name}");
        self.send(Method::PUT, &path, &SetSecret { value, if_version })
    }

    pub fn remove_secret(&self, name: &Name) -> Result<Changed<SecretInfo>> {
        self.bare(Method::DELETE, &format!("/v1/secrets/{name}"))
    }

    pub fn tokens(&self) -> Result<Vec<TokenInfo>> {
        self.list("/v1/tokens", &())
    }

    pub fn create_token(&self, request: &TokenRequest) -> Result<NewToken> {
        self.send(Method::POST, "/v1/tokens", request)
    }

    pub fn revoke_token(&self, id: Id) -> Result<TokenInfo> {
        self.bare(Method::DELETE, &format!("/v1/tokens/{id}"))
    }

    /// Streams a backup into `sink`. Only its checksum shows that it is whole.
    pub fn backup(&self, sink: &mut dyn std::io::Write) -> Result<()> {
        self.anywhere(&Method::GET, "/v1/backup", None, Some(sink))
            .map(drop)
    }

    /// The region's CA certificate, as PEM.
    pub fn ca(&self) -> Result<String> {
        self.get("/v1/ca").map(|Ca { pem }| pem)
    }
}
