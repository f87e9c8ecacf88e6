//! Fetches from the site's mirrors for the racks, and from nowhere else. The
//! region keeps no copy.

use axum::{
    body::{Body, Bytes},
    http::header,
    response::Response,
};
use rackd_http::{Turns, web_client};
use rackd_model::Mirror;
use rackd_protocol::{
    api::{Code, Error},
    link::services::{MIRROR_STATUS, PackageWanted, UNFRAMED},
};
use std::{
    io::{self, Read},
    sync::LazyLock,
};
use tokio::{
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
};

const REDIRECTS: usize = 5;
const PIECE: usize = 64 << 10;

/// Each fetch holds a thread of the pool that the database uses too.
static TURNS: Semaphore = Semaphore::const_new(320);
static AT_MIRROR: Turns = Turns::new(64);
static CLIENT: LazyLock<ureq::Agent> = LazyLock::new(|| {
    let config = web_client().max_redirects(0).http_status_as_error(false);
    config.build().into()
});

pub async fn fetch(mirrors: Vec<Mirror>, wanted: PackageWanted) -> Result<Response, Error> {
    let file = Mirror::locate(&mirrors, &wanted.url)
        .ok_or_else(|| forbidden("this is under none of the site's mirrors".to_owned()))?;
    let turn = (AT_MIRROR.take(file.origin()).await, TURNS.acquire().await);
    let asked = spawn_blocking(move || ask(&mirrors, file, &wanted).map(|answer| (answer, turn)));
    let (answer, turn) = asked.await.map_err(Error::internal)??;
    let (head, body) = answer.into_parts();
    let response = Response::builder().header(MIRROR_STATUS, head.status.as_u16());
    if head.status != 200 {
        return response.body(Body::empty()).map_err(Error::internal);
    }
    let passed = [header::ETAG, header::LAST_MODIFIED].into_iter();
    let mut response = passed.fold(response, |response, name| match head.headers.get(&name) {
        Some(value) => response.header(name, value),
        None => response,
    });
    if let Some(size) = body.content_length() {
        response = response.header(header::CONTENT_LENGTH, size);
    } else if !head.headers.contains_key(header::TRANSFER_ENCODING) {
        response = response.header(UNFRAMED, "yes");
    }
    let (sender, mut pieces) = mpsc::channel::<io::Result<Bytes>>(2);
    spawn_blocking(move || {
        let (mut reader, mut buffer, _turn) = (body.into_reader(), vec![0; PIECE], turn);
        loop {
            let piece = match reader.read(&mut buffer) {
                Ok(0) => return,
                read => read.map(|length| Bytes::copy_from_slice(&buffer[..length])),
            };
            let failed = piece.is_err();
            if sender.blocking_send(piece).is_err() || failed {
                return;
            }
        }
    });
    let pieces = futures_util::stream::poll_fn(move |context| pieces.poll_recv(context));
    response
        .body(Body::from_stream(pieces))
        .map_err(Error::internal)
}

fn forbidden(message: String) -> Error {
    Error::new(Code::Forbidden, message)
}

/// Every hop is checked against the list, whatever the rack has checked.
fn ask(
    mirrors: &[Mirror],
    mut file: Mirror,
    wanted: &PackageWanted,
) -> Result<Response<ureq::Body>, Error> {
    for _ in 0..=REDIRECTS {
        let mut request = CLIENT.get(file.to_string());
        for (name, value) in [
            (header::IF_NONE_MATCH, &wanted.validators.etag),
            (header::IF_MODIFIED_SINCE, &wanted.validators.modified),
        ] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        let answer = request.call().map_err(|error| {
            Error::unavailable(format!("the region cannot reach {}: {error}", file.host()))
        })?;
        let location = answer.headers().get(header::LOCATION);
        let location = location.filter(|_| answer.status().is_redirection());
        let Some(location) = location.map(|it| file.join(it.to_str().unwrap_or("?"))) else {
            return Ok(answer);
        };
        let next =
            Mirror::locate(mirrors, &location).filter(|next| next.is_tls() || !file.is_tls());
        file = next.ok_or_else(|| {
            let shown = location.split('?').next().unwrap_or_default();
            forbidden(format!("the mirror redirects to {shown}, which is not listed under [packages] or drops https"))
        })?;
    }
    Err(Error::unavailable(format!(
        "the mirror redirects more than {REDIRECTS} times"
    )))
}
