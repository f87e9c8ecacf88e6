//! What a rack can tell an operator by itself: on its own socket, or through
//! the region.

use crate::{
    commands::{self, Commands},
    doctor,
    ledger::Ledger,
    logs::Logs,
    overview::Overview,
    power::{self, PowerControl},
    serial::{self, Consoles},
    why::Diagnostics,
};
use axum::{
    Json, Router,
    extract::State,
    routing::{get, post},
};
use itertools::Itertools;
use rackd_http::{Listing, Nothing, Params, Segment};
use rackd_model::{Name, Node, Time};
use rackd_net::dhcp;
use rackd_protocol::{
    api::{
        Doctor, Error, Lease, LeaseFilter, LogFilter, LogLine, NodeFilter, NodeView, Page, Paging,
        RackFilter, Why,
    },
    link::rack::{Answer, Question, Sought, lease_key},
};
use std::sync::Arc;
use tokio::task::block_in_place;

type Shared = State<Arc<Queries>>;
type Reply<T> = Result<Json<T>, Error>;

/// The API of a host that is only a rack.
pub(crate) fn routes(queries: Arc<Queries>, commands: Arc<Commands>) -> Router {
    Router::new()
        .route("/v1/actions/accept", post(commands::accept))
        .route("/v1/actions/deploy", post(commands::deploy))
        .route("/v1/actions/abort", post(commands::abort))
        .with_state(commands)
        .route("/v1/power/status", post(power::status))
        .route("/v1/actions/power", post(power::switch))
        .with_state(queries.power.clone())
        .route("/v1/nodes/{node}/console", post(serial::routes::open))
        .route(
            "/v1/nodes/{node}/console/exchange",
            post(serial::routes::exchange),
        )
        .with_state(queries.consoles.clone())
        .route("/v1/nodes", get(nodes))
        .route("/v1/nodes/{node}", get(node))
        .route("/v1/nodes/{node}/logs", get(logs))
        .route("/v1/why/{node}", get(why))
        .route("/v1/doctor", get(doctor))
        .route("/v1/leases", get(leases))
        .with_state(queries)
}

pub(crate) struct Queries {
    pub ledger: Arc<Ledger>,
    pub dhcp: Arc<dhcp::Server>,
    pub diagnostics: Arc<Diagnostics>,
    pub doctor: Arc<doctor::Doctor>,
    pub overview: Arc<Overview>,
    pub consoles: Arc<Consoles>,
    pub power: Arc<PowerControl>,
    pub logs: Arc<Logs>,
}

impl Queries {
    pub(super) async fn answer(&self, question: Question) -> Answer {
        match question {
            Question::Why { macs } => Answer::Why(self.diagnostics.why(&macs).await),
            Question::Doctor => Answer::Doctor(self.doctor.examine().await),
            Question::Leases { paging, sought } => self
                .leases(&paging, &sought)
                .map_or_else(|error| Answer::Refused(error.message), Answer::Leases),
            Question::Power {
                nodes,
                order,
                actor,
            } => Answer::Power(self.power.obey(nodes, order, Some(actor)).await),
            Question::OpenConsole { node, actor, force } => {
                Answer::ConsoleOpened(self.consoles.open(node, actor, force))
            }
            Question::Console {
                node,
                actor,
                exchange,
            } => Answer::Console(self.consoles.exchange(node, &actor, &exchange).await),
            Question::Probe { probes } => Answer::Probed(super::probe::all(probes).await),
            Question::ForgetLeases { macs } => {
                self.dhcp.forget(&macs);
                Answer::Forgotten
            }
            Question::Overview => Answer::Overview(self.overview.get().await),
            Question::Boots { paging, filter } => (self.overview.boots(&paging, &filter).await)
                .map_or_else(|error| Answer::Refused(error.message), Answer::Boots),
            Question::Logs {
                node,
                paging,
                filter,
            } => block_in_place(|| self.logs.page(node, &paging, &filter))
                .map_or_else(|error| Answer::Refused(error.message), Answer::Logs),
            Question::Unknown => {
                Answer::Refused("it is older than the region; upgrade it".to_owned())
            }
        }
    }

    fn leases(&self, paging: &Paging, sought: &Sought) -> Result<Page<Lease>, Error> {
        let live = self.dhcp.leases().list(Time::now());
        let view = self.ledger.view();
        let describe = |lease: dhcp::Lease| Lease {
            node: (lease.client.mac()).and_then(|mac| Some(view.nodes.by_mac(mac)?.name.clone())),
            reservation: (lease.client.mac())
                .and_then(|mac| Some(view.site.reservations.by_mac(mac)?.0.clone())),
            mac: lease.client.to_string(),
            ip: lease.ip,
            expires: lease.expires,
            subnet: view.subnet_of(lease.ip).map(|(name, _)| name.clone()),
            rack: view.rack.clone(),
        };
        // They come in the order of their keys, so only one page is described.
        let after =
            |lease: &dhcp::Lease| lease_key(&describe(lease.clone())).as_str() <= paging.cursor();
        let start = live.partition_point(after);
        let rest = live.into_iter().skip(start).map(describe);
        let admitted = rest.filter(|lease| sought.admits(lease));
        paging.cut(admitted.take(paging.limit()? + 1), lease_key)
    }

    fn find(&self, text: &str) -> Result<Arc<Node>, Error> {
        commands::find(&self.ledger.view(), text)
    }

    fn is_meant(&self, rack: Option<&Name>) -> Result<(), Error> {
        match rack.filter(|rack| **rack != self.ledger.rack) {
            Some(other) => Err(Error::not_found(format!(
                "this is rack {}; ask the region about {other}",
                self.ledger.rack
            ))),
            None => Ok(()),
        }
    }
}

async fn nodes(
    queries: Shared,
    Listing(paging, filter): Listing<NodeFilter>,
) -> Reply<Page<NodeView>> {
    // A search takes a while, and DHCP can end up waiting for the view.
    let (site, images, mut admitted) = {
        let view = queries.ledger.view();
        (
            view.site.clone(),
            view.images.clone(),
            view.nodes.iter().cloned().collect_vec(),
        )
    };
    admitted
        .retain(|node| node.name.as_str() > paging.cursor() && filter.admits(node, &site, &images));
    // One more than a page shows that another follows. The rest need no sorting.
    let limit = paging.limit()?;
    if admitted.len() > limit {
        admitted.select_nth_unstable_by(limit, |a, b| a.name.as_str().cmp(b.name.as_str()));
        admitted.truncate(limit + 1);
    }
    let page = paging.cut(admitted, |node| node.name.to_string())?;
    Ok(Json(
        page.map(|node| NodeView::compared(&node, &site, &images)),
    ))
}

async fn node(
    queries: Shared,
    Segment(text): Segment<String>,
    _: Params<Nothing>,
) -> Reply<NodeView> {
    let node = queries.find(&text)?;
    let view = queries.ledger.view();
    Ok(Json(NodeView::compared(&node, &view.site, &view.images)))
}

async fn logs(
    queries: Shared,
    Segment(text): Segment<String>,
    Listing(paging, filter): Listing<LogFilter>,
) -> Reply<Page<LogLine>> {
    let node = queries.find(&text)?;
    block_in_place(|| queries.logs.page(node.id, &paging, &filter)).map(Json)
}

async fn why(queries: Shared, Segment(text): Segment<String>, _: Params<Nothing>) -> Reply<Why> {
    let macs = match (queries.find(&text), text.parse()) {
        (Ok(node), _) => node.macs().collect(),
        (Err(_), Ok(mac)) => vec![mac],
        (Err(error), Err(_)) => return Err(error),
    };
    Ok(Json(queries.diagnostics.why(&macs).await))
}

async fn doctor(queries: Shared, Params(filter): Params<RackFilter>) -> Reply<Doctor> {
    queries.is_meant(filter.rack.as_ref())?;
    Ok(Json(Doctor {
        findings: queries.doctor.examine().await,
    }))
}

async fn leases(
    queries: Shared,
    Listing(paging, filter): Listing<LeaseFilter>,
) -> Reply<Page<Lease>> {
    queries.is_meant(filter.rack.as_ref())?;
    queries.leases(&paging, &Sought::new(&filter)).map(Json)
}
