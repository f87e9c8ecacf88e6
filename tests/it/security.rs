//! What `docs/design/security.md` promises.

mod audit;
mod confined;
mod floods;
pub mod identity;
mod impostors;
mod keys;
mod mac_alone;
mod secrets;
mod tokens;

use crate::harness::{Client, REGION_IP, REGION_PORT, Site, http, mac};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
};
use std::{
    net::{SocketAddrV4, TcpStream},
    sync::Arc,
};

const REGION: SocketAddrV4 = SocketAddrV4::new(REGION_IP, REGION_PORT);

/// A host on the transit network that calls the region over HTTPS.
pub struct Caller {
    client: Client,
    tls: Arc<ClientConfig>,
}

impl Caller {
    pub fn new(site: &Site, host: u8) -> Self {
        let client = Client::new(&site.scratch, &site.transit, mac(0x7000 + u16::from(host)));
        client.set_address(&format!("198.18.0.{host}/24"));
        let mut roots = RootCertStore::empty();
        let ca = CertificateDer::from_pem_slice(site.ctl().ok("token ca").as_bytes());
        roots.add(ca.unwrap()).unwrap();
        let tls = ClientConfig::builder_with_provider(rackd_protocol::link::trust::crypto());
        let tls = tls.with_safe_default_protocol_versions().unwrap();
        let tls = Arc::new(tls.with_root_certificates(roots).with_no_client_auth());
        Self { client, tls }
    }

    pub fn connect(&self) -> StreamOwned<ClientConnection, TcpStream> {
        let tls = ClientConnection::new(self.tls.clone(), REGION_IP.into());
        StreamOwned::new(tls.unwrap(), self.client.tcp(REGION).unwrap())
    }

    /// `route` is like `GET /v1/status`.
    pub fn call(&self, token: &str, route: &str, body: &str) -> http::Response {
        let (method, path) = route.split_once(' ').unwrap();
        let bearer = format!("Bearer {token}");
        let headers = [("Host", "region"), ("Authorization", &bearer)];
        http::exchange(self.connect(), method, path, &headers, body.as_bytes())
    }
}

pub fn token(site: &Site, flags: &str) -> String {
    let line = format!("token create {flags}");
    site.ctl().ok(&line).trim().to_owned()
}

fn caught_up(site: &Site) {
    let empty = |status: &rackd_protocol::api::RackStatus| status.backlog == 0;
    site.rack.wait_for_rack("an empty outbox", empty).unwrap();
}
