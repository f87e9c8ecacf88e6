//! What a rack can tell an operator by itself: on its own socket, or through
//! the region.

use super::{Rack, commands};
use axum::{
    Json, Router,
    extract::State,
    routing::{MethodRouter, get, post},
};
use rackd_http::{Listing, Nothing, Params, Segment, with_error_shape};
use rackd_model::{Name, Node, Time};
use rackd_protocol::{
    api::{Doctor, Error, Lease, LeaseFilter, NodeFilter, NodeView, Page, Paging, RackFilter, Why},
    link::rack::{Answer, Question, Sought, lease_key},
};
use std::sync::Arc;

type Shared = State<Arc<Rack>>;
type Reply<T> = Result<Json<T>, Error>;

impl Rack {
    /// The API of a host that is only a rack.
    pub fn api(self: &Arc<Self>, status: MethodRouter<Arc<Self>>) -> Router {
        let routes = Router::new()
            .route("/v1/status", status)
            .route("/v1/nodes", get(nodes))
            .route("/v1/nodes/{node}", get(node))
            .route("/v1/actions/accept", post(commands::accept))
            .route("/v1/actions/deploy", post(commands::deploy))
            .route("/v1/actions/abort", post(commands::abort))
            .route("/v1/power/status", post(super::power::status))
            .route("/v1/actions/power", post(super::power::switch))
            .route("/v1/why/{node}", get(why))
            .route("/v1/doctor", get(doctor))
            .route("/v1/leases", get(leases));
        with_error_shape(
            routes.with_state(self.clone()),
            "this host is only a rack; give that command to its region",
        )
    }

    pub(super) async fn answer(self: &Arc<Self>, question: Question) -> Answer {
        match question {
            Question::Why { macs } => Answer::Why(self.why(&macs)),
            Question::Doctor => Answer::Doctor(self.doctor().await),
            Question::Leases { paging, sought } => self
                .leases(&paging, &sought)
                .map_or_else(|error| Answer::Refused(error.message), Answer::Leases),
            Question::Power {
                nodes,
                order,
                actor,
            } => Answer::Power(self.obey(nodes, order, Some(actor)).await),
            Question::Probe { probes } => Answer::Probed(super::probe::all(probes).await),
            Question::ForgetLeases { macs } => {
                self.dhcp.forget(&macs);
                Answer::Forgotten
            }
            Question::Overview => Answer::Overview(self.overview().await),
            Question::Unknown => {
                Answer::Refused("it is older than the region; upgrade it".to_owned())
            }
        }
    }

    fn leases(&self, paging: &Paging, sought: &Sought) -> Result<Page<Lease>, Error> {
        let live = self.dhcp.leases().list(Time::now());
        let view = self.ledger.view();
        let describe = |lease: rackd_net::dhcp::Lease| Lease {
            node: lease
                .client
                .mac()
                .and_then(|mac| view.nodes.by_mac(mac))
                .map(|node| node.name.clone()),
            mac: lease.client.to_string(),
            ip: lease.ip,
            expires: lease.expires,
            subnet: view.subnet_of(lease.ip).map(|(name, _)| name.clone()),
            rack: view.rack.clone(),
        };
        // They come in the order of their keys, so only one page is described.
        let after = |lease: &rackd_net::dhcp::Lease| {
            lease_key(&describe(lease.clone())).as_str() <= paging.cursor()
        };
        let start = live.partition_point(after);
        paging.cut(
            live.into_iter()
                .skip(start)
                .map(describe)
                .filter(|lease| sought.admits(lease))
                .take(paging.limit()? + 1),
            lease_key,
        )
    }

    pub(super) fn find(&self, text: &str) -> Result<Arc<Node>, Error> {
        commands::find(&self.ledger.view(), text)
    }

    fn is_meant(&self, rack: Option<&Name>) -> Result<(), Error> {
        match rack.filter(|rack| **rack != self.settings.name) {
            Some(other) => Err(Error::not_found(format!(
                "this is rack {}; ask the region about {other}",
                self.settings.name
            ))),
            None => Ok(()),
        }
    }
}

async fn nodes(
    rack: Shared,
    Listing(paging, filter): Listing<NodeFilter>,
) -> Reply<Page<NodeView>> {
    // A search takes a while, and DHCP can end up waiting for the view.
    let (site, mut admitted) = {
        let view = rack.ledger.view();
        (
            view.site.clone(),
            Vec::from_iter(view.nodes.iter().cloned()),
        )
    };
    admitted.retain(|node| filter.admits(node, &site));
    let page = paging.cut(admitted, |node| node.name.to_string())?;
    Ok(Json(page.map(|node| NodeView::new(&node, &site))))
}

async fn node(rack: Shared, Segment(text): Segment<String>, _: Params<Nothing>) -> Reply<NodeView> {
    let node = rack.find(&text)?;
    Ok(Json(NodeView::new(&node, &rack.ledger.view().site)))
}

async fn why(rack: Shared, Segment(text): Segment<String>, _: Params<Nothing>) -> Reply<Why> {
    let macs = match (rack.find(&text), text.parse()) {
        (Ok(node), _) => node.macs().collect(),
        (Err(_), Ok(mac)) => vec![mac],
        (Err(error), Err(_)) => return Err(error),
    };
    Ok(Json(rack.why(&macs)))
}

async fn doctor(rack: Shared, Params(filter): Params<RackFilter>) -> Reply<Doctor> {
    rack.is_meant(filter.rack.as_ref())?;
    Ok(Json(Doctor {
        findings: rack.doctor().await,
    }))
}

async fn leases(rack: Shared, Listing(paging, filter): Listing<LeaseFilter>) -> Reply<Page<Lease>> {
    rack.is_meant(filter.rack.as_ref())?;
    rack.leases(&paging, &Sought::new(&filter)).map(Json)
}
