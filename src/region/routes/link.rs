//! The region's end of the link.

use super::{Reply, Shared};
use crate::{Region, facts, grants, listen::Peer, pairs, replica, store::Tx, vacated};
use axum::{
    Extension, Json, Router,
    body::{Body, Bytes},
    extract::Request,
    http::{HeaderMap, header},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use rackd_http::{Content, Input, Segment, read_body, respond, with_error_shape};
use rackd_model::{Digest, Id, Listing, Time};
use rackd_protocol::{
    api::{Code, Error},
    link::{
        peer::{MEET, PeerInfo, Peering},
        rack::{self, Answer, Facts, Heartbeat, Join, Joined, News, Poll, Position},
        services::{self, NameQuery, Names, NamesPoll, PackageWanted},
    },
};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};
use tokio::time::{Instant, timeout_at};

/// Anybody may try to join, so that request is kept small.
const JOIN_BYTES: usize = 16 << 10;

type Calling = Extension<Peer>;

/// For one connection.
pub(crate) fn router(region: Arc<Region>) -> Router {
    let echoed = Arc::<AtomicBool>::default();
    let routes = Router::new()
        .route(rack::POLL, post(poll))
        .route(rack::FACTS, post(receive))
        .route(rack::RESYNC, post(resync))
        .route(rack::HEARTBEAT, post(heartbeat))
        .route(rack::ANSWER, post(answer))
        .route(MEET, post(meet))
        .route(rack::RENEW, post(renew))
        .route(services::NAMES, post(names))
        .route(services::LOOK_UP, post(look_up))
        .route(services::PACKAGE, post(package))
        .route(&format!("{}/{{sha256}}", rack::BLOBS), get(blob))
        .route_layer(middleware::from_fn(racks_only))
        .route(rack::JOIN, post(join))
        .route(rack::INSTALLER, get(installer))
        .route(rack::ECHO, post(move |body: Body| echo(echoed, body)));
    with_error_shape(
        routes.with_state(region),
        "the region does not speak this version of the link; upgrade the region first",
    )
}

/// Turns an unknown client away before any of its request is read.
async fn racks_only(peer: Calling, request: Request, next: Next) -> Result<Response, Error> {
    peer.rack()?;
    Ok(next.run(request).await)
}

async fn join(region: Shared, body: Body) -> Reply<Joined> {
    let join: Join = serde_json::from_slice(&read_body(body, JOIN_BYTES).await?)
        .map_err(|error| Error::invalid(format!("the request to join is wrong: {error}")))?;
    region.join(join).await.map(Json)
}

async fn installer(region: Shared, headers: HeaderMap) -> Result<Response, Error> {
    let token = headers.get(rack::TOKEN_HEADER);
    let token = token.and_then(|value| value.to_str().ok()?.parse().ok());
    let token = token.ok_or_else(|| Error::new(Code::Unauthorized, "send a join token"))?;
    let package = region.offered(token).await?;
    send_file(&region, package.sha256, &headers).await
}

async fn renew(
    region: Shared,
    Extension(peer): Calling,
    Input(request): Input<String>,
) -> Reply<Option<Joined>> {
    region.renew(peer, &request).await.map(Json)
}

/// Anybody may ask, so one handshake buys one small answer.
async fn echo(echoed: Arc<AtomicBool>, body: Body) -> Result<Bytes, Error> {
    if echoed.swap(true, Ordering::Relaxed) {
        return Err(Error::new(Code::Forbidden, "a connection gets one echo"));
    }
    read_body(body, rack::ECHO_BYTES).await
}

async fn poll(region: Shared, Extension(peer): Calling, Input(poll): Input<Poll>) -> Reply<News> {
    let in_this_epoch = move |tx: &Tx<'_>| {
        let now = tx.position();
        Ok(poll
            .have
            .is_some_and(|have| have.epoch == now.epoch && have.revision <= now.revision))
    };
    let voided = !region.read(in_this_epoch).await?;
    if voided || poll.first || poll.granted {
        let peer = peer.clone();
        region
            .write("region".to_owned(), move |tx| {
                let rack = peer.verified(tx)?;
                crate::old_racks::note(tx, rack, poll)?;
                grants::void_if_forgotten(tx, rack, poll)
            })
            .await?;
    }
    let line = region.presence.line(peer.rack()?);
    let (mut changes, deadline) = (line.subscribe(), Instant::now() + rack::POLL_HOLD);
    loop {
        let (peer, (wakes, wanted)) = (peer.clone(), changes.borrow_and_update().woken());
        let shared = region.0.clone();
        let look = move |tx: &Tx<'_>| {
            let mut news = News {
                update: replica::update(tx, peer.verified(tx)?, poll, wanted)?,

                forgotten: !poll.have.map_or(Ok(true), |have| tx.has_passed(have))?,
                ..News::default()
            };
            replica::shorten(tx, &shared.catalogs, poll, &mut news)?;
            Ok(news)
        };
        let mut news = region.read(look).await?;
        // The database went back in time while this poll was held.
        if news.forgotten && !voided {
            return Ok(Json(News::default()));
        }
        line.send_if_modified(|line| {
            news.questions = std::mem::take(&mut line.questions);
            false
        });
        if news.update.is_some() || !news.questions.is_empty() {
            return Ok(Json(news));
        }
        let woken = changes.wait_for(|line| line.woken().0 != wakes || !line.questions.is_empty());
        if timeout_at(deadline, woken).await.is_err() {
            return Ok(Json(news));
        }
    }
}

async fn receive(
    region: Shared,
    Extension(peer): Calling,
    Input(batch): Input<Facts>,
) -> Reply<u64> {
    let actor = format!("rack {}", peer.rack()?);
    let receive = region.write(actor, move |tx| {
        facts::receive(tx, peer.verified(tx)?, batch)
    });
    Ok(Json(receive.await?.0))
}

async fn resync(
    region: Shared,
    Extension(peer): Calling,
    Input(resync): Input<rack::Resync>,
) -> Reply<()> {
    let actor = format!("rack {}", peer.rack()?);
    let receive = region.write(actor, move |tx| {
        crate::resync::receive(tx, peer.verified(tx)?, resync)
    });
    receive.await.map(|_| Json(()))
}

async fn heartbeat(
    region: Shared,
    peer: Calling,
    Input(mut heartbeat): Input<Heartbeat>,
) -> Reply<Time> {
    // A position from another history says nothing about this one.
    if let Some(have) = heartbeat.have
        && !region.read(move |tx| Ok(tx.has_passed(have)?)).await?
    {
        heartbeat.have = None;
    }
    let rack = peer.rack()?;
    if let Some(Position { revision, .. }) = heartbeat.have.filter(|_| !heartbeat.alone) {
        let (asking, telling) = (rack.clone(), rack.clone());
        let is_news = move |tx: &Tx<'_>| Ok(vacated::heard(tx, &asking, revision)?.is_some());
        if region.read(is_news).await? {
            let note = move |tx: &mut Tx<'_>| Ok(vacated::acknowledge(tx, &telling, revision)?);
            // With a full disk, the address only stays barred for longer.
            drop(region.write(String::new(), note).await);
        }
    }
    let now = Time::now();
    region.presence.hear(rack, now, heartbeat);
    Ok(Json(now))
}

async fn answer(
    region: Shared,
    peer: Calling,
    Input((id, answer)): Input<(Id, Answer)>,
) -> Reply<()> {
    region.presence.answer(peer.rack()?, id, answer);
    Ok(Json(()))
}

async fn meet(
    region: Shared,
    Extension(peer): Calling,
    Input(card): Input<PeerInfo>,
) -> Reply<Peering> {
    let actor = format!("rack {}", peer.rack()?);
    let meet = region.write(actor, move |tx| pairs::meet(tx, peer.verified(tx)?, card));
    Ok(Json(meet.await?.0))
}

async fn names(
    region: Shared,
    Extension(peer): Calling,
    Input(poll): Input<NamesPoll>,
) -> Reply<Names> {
    region.names(peer, poll).await.map(Json)
}

async fn look_up(
    region: Shared,
    Extension(peer): Calling,
    Input(query): Input<NameQuery>,
) -> Reply<Option<(Id, Listing)>> {
    region.look_up(peer, query).await.map(Json)
}

async fn package(
    region: Shared,
    Extension(peer): Calling,
    Input(wanted): Input<PackageWanted>,
) -> Result<Response, Error> {
    let source = region.read(move |tx| peer.verified(tx).and_then(|_| crate::packages::source(tx)));
    crate::packages::fetch(source.await?, wanted).await
}

async fn blob(
    region: Shared,
    Extension(peer): Calling,
    Segment(sha256): Segment<Digest>,
    headers: HeaderMap,
) -> Result<Response, Error> {
    if !region
        .read(move |tx| replica::may_fetch(tx, peer.verified(tx)?, sha256))
        .await?
    {
        return Err(Error::new(
            Code::Forbidden,
            format!("nothing in this rack's replica needs {sha256}"),
        ));
    }
    send_file(&region, sha256, &headers).await
}

async fn send_file(
    region: &Arc<Region>,
    sha256: Digest,
    headers: &HeaderMap,
) -> Result<Response, Error> {
    region.hold(sha256).await?;
    let (blobs, doubted) = (
        region.blobs.clone(),
        headers.contains_key(header::CACHE_CONTROL),
    );
    let read = move || {
        let sound = match doubted {
            true => blobs.recheck(sha256)?,
            false => blobs.check(sha256)?,
        };
        sound.then(|| blobs.map(sha256)).transpose()
    };
    let content = tokio::task::spawn_blocking(read)
        .await
        .map_err(Error::internal)?
        .map_err(|error| Error::internal(format!("the region cannot read {sha256}: {error}")))?
        .ok_or_else(|| {
            Error::unavailable(format!(
                "the region's copy of {sha256} is damaged; add its image again, or apply the site file that names it"
            ))
        })?;
    Ok(respond(
        headers,
        Content::Bytes(content),
        "application/octet-stream",
        drop,
    ))
}
