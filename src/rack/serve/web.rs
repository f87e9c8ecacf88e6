//! Routes the requests that come by HTTP from the admin network.

use super::{
    BootService, Denial, Visitor,
    config::Private,
    connection::Transport,
    files::Found,
    request::{Refusal, read, read_json},
};
use crate::{
    packages::Packages,
    peer,
    services::TimeServer,
    timeline::{Item, Step, Unproved},
};
use axum::{
    Json,
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use hyper::{Request, body::Incoming};
use percent_encoding::percent_decode_str;
use rackd_boot::Part;
use rackd_http::{Content, Outlet, respond};
use rackd_model::{BootPath, Time};
use rackd_net::tftp::tidy;
use rackd_protocol::link::{
    agent::{
        CHALLENGE_PATH, CLAIM_PATH, ENLIST_PATH, FINISH_PATH, ORDERS_PATH, PROGRESS_PATH,
        TIME_PATH, WAIT_PATH,
    },
    bmc::{BMC_LOGIN_PATH, BMC_OUTCOME_PATH},
    kexec::{LOADED_PATH, START_PATH},
    steps::{LOG_PATH, ROUND_END_PATH, ROUND_PATH, STEP_PATH},
};
use std::{net::SocketAddrV4, sync::Arc};

/// Hands each request to the part that it is for.
pub(crate) struct Web {
    pub boot: Arc<BootService>,
    pub packages: Arc<Packages>,
    pub time: Arc<TimeServer>,
}

impl Web {
    pub(super) async fn answer(
        &self,
        mut visitor: Visitor,
        request: Request<Incoming>,
        transport: Transport,
    ) -> Result<Response, Refusal> {
        let (request, body) = request.into_parts();
        if let Transport::Tls(key) = transport {
            visitor.agent = Some(self.boot.keys.agent(key, &request.headers)?);
        }
        // A mirror may share the rack's address, on another port.
        let port = request.uri.port_u16().unwrap_or(80);
        let named = |host: &str| host.parse().map(|ip| SocketAddrV4::new(ip, port));
        if (request.uri.host()).is_some_and(|host| named(host) != Ok(visitor.server)) {
            return Ok(self.packages.proxy(visitor.ip, &request).await);
        }
        let decoded = percent_decode_str(request.uri.path()).decode_utf8();
        let path = tidy(&decoded.or(Err(Denial::NotFound))?).ok_or(Denial::NotFound)?;
        let private = match BootPath::parse(&path) {
            Some(BootPath::Private { mac, token, part }) => {
                (part.as_str().parse::<Part>().ok()).map(|part| (mac, token, part))
            }
            _ => None,
        };
        let size_only = request.method == Method::HEAD;
        let (boot, reading) = (&self.boot, size_only || request.method == Method::GET);
        match (private, request.method == Method::POST) {
            (Some((mac, token, Part::Report)), _) if reading => {
                Ok(boot.tell_if_over(mac, token).into_response())
            }
            (Some((mac, token, Part::Log)), true) => {
                json(boot.os_printed(&visitor, mac, token, &read(&visitor, body).await?))
            }
            (Some((mac, token, part)), posting) if reading || (part == Part::Report && posting) => {
                boot.notice_second_system(&visitor, mac, token);
                let private = Private {
                    boot,
                    visitor: &visitor,
                    mac,
                    token,
                };
                let answer = match part {
                    Part::Report => private
                        .report(&read(&visitor, body).await?)
                        .await
                        .map(|()| StatusCode::OK.into_response()),
                    _ => private.document(part, size_only).await.map(|document| {
                        let found = Found {
                            content: Content::Bytes(document),
                            item: Some(Item::Config(part)),
                            receipt: None,
                        };
                        self.send(visitor.clone(), &request, found, "application/octet-stream")
                    }),
                };
                if let Err(denial @ (Denial::Forbidden(_) | Denial::NotYet(_))) = &answer {
                    let step = Step::Refused(Item::Config(part), denial.to_string());
                    boot.saw_about(mac, &visitor, step);
                }
                Ok(answer?)
            }
            (None, true) if path == rackd_protocol::link::peer::PEER_PATH[1..] => {
                let ask = read_json(&visitor, body).await?;
                let told = boot.peers.answer(ask, peer::HOLD).await;
                json(told.map_err(|error| Denial::Forbidden(format!("{error:#}"))))
            }
            (None, true) if path.starts_with("rackd/agent/") => match transport {
                Transport::Plain(hold) if path == WAIT_PATH[1..] => {
                    let wait = read_json(&visitor, body).await?;
                    // The connection's task takes the socket, and drops this request.
                    drop(hold.send(Box::new(boot.admit_wait(visitor, wait)?)));
                    std::future::pending().await
                }
                Transport::Plain(_) => {
                    boot.saw(&visitor, Step::Unproved(Unproved::OldAgent));
                    Err(Denial::Unproved(Unproved::OldAgent).into())
                }
                // Boxed, so that every other request's state stays small.
                Transport::Tls(_) => {
                    Box::pin(self.answer_agent(&visitor, &format!("/{path}"), body)).await
                }
            },
            (None, _) if reading && path.starts_with(rackd_power::Medium::PREFIX) => {
                let (medium, kind) = (boot.medium(&path)?, "application/octet-stream");
                Ok(respond(&request.headers, medium, kind, |_| {}))
            }
            (None, _) if reading => {
                let own = path.strip_prefix("files/");
                let mut found = boot.find_file(&visitor, &path, own, size_only)?;
                if let Some(receipt) = found.receipt.take() {
                    receipt.durable().await.map_err(Denial::from)?;
                }
                Ok(self.send(visitor, &request, found, content_type(&path)))
            }
            _ => {
                let allowed = [(header::ALLOW, "GET, HEAD")];
                Ok((StatusCode::METHOD_NOT_ALLOWED, allowed).into_response())
            }
        }
    }

    async fn answer_agent(
        &self,
        visitor: &Visitor,
        path: &str,
        body: Incoming,
    ) -> Result<Response, Refusal> {
        let boot = &self.boot;
        match path {
            CHALLENGE_PATH => {
                json((boot.keys).challenge(visitor.agent()?, &read_json(visitor, body).await?))
            }
            ENLIST_PATH => json(boot.enlist(visitor, read_json(visitor, body).await?).await),
            ORDERS_PATH => json(boot.give_orders(visitor, read_json(visitor, body).await?)),
            CLAIM_PATH => json(boot.claim(visitor, read_json(visitor, body).await?).await),
            PROGRESS_PATH => json(boot.progress(visitor, &read_json(visitor, body).await?)),
            FINISH_PATH => json(boot.finish(visitor, read_json(visitor, body).await?).await),
            START_PATH => json(boot.start(visitor, read_json(visitor, body).await?).await),
            LOADED_PATH => json(boot.loaded(visitor, read_json(visitor, body).await?).await),
            ROUND_PATH => json(
                boot.claim_round(visitor, read_json(visitor, body).await?)
                    .await,
            ),
            STEP_PATH => json(
                boot.step_reported(visitor, read_json(visitor, body).await?)
                    .await,
            ),
            ROUND_END_PATH => json(
                boot.end_round(visitor, read_json(visitor, body).await?)
                    .await,
            ),
            LOG_PATH => json(boot.agent_printed(visitor, &read_json(visitor, body).await?)),
            BMC_LOGIN_PATH => json(
                boot.bmc_login(visitor, read_json(visitor, body).await?)
                    .await,
            ),
            BMC_OUTCOME_PATH => json(
                boot.bmc_outcome(visitor, read_json(visitor, body).await?)
                    .await,
            ),
            TIME_PATH => json(Ok(self.time.clock_for(visitor.ip, *visitor.server.ip()))),
            _ => Err(Refusal(
                StatusCode::NOT_FOUND,
                "this rack does not speak that version of the agent's protocol".to_owned(),
            )),
        }
    }

    fn send(
        &self,
        visitor: Visitor,
        request: &Parts,
        found: Found,
        content_type: &'static str,
    ) -> Response {
        let (boot, size_only) = (self.boot.clone(), request.method == Method::HEAD);
        let source = match request.extensions.get::<Outlet>() {
            Some(outlet) => found.content.through(outlet),
            None => found.content.into(),
        };
        respond(&request.headers, source, content_type, move |sent| {
            if !size_only {
                boot.counts.http_transfers.count(&sent.into());
            }
            match found.item {
                Some(item) if size_only => boot.saw(&visitor, Step::Sized(item)),
                Some(item) => boot.transferred(&visitor, Time::now(), Step::Http(item, sent)),
                None => {}
            }
        })
    }
}

/// UEFI firmware picks how to start a file by its type.
fn content_type(path: &str) -> &'static str {
    let (_, extension) = path.rsplit_once('.').unwrap_or_default();
    match extension.to_ascii_lowercase().as_str() {
        "efi" => "application/efi",
        "iso" => "application/vnd.efi-iso",
        "ipxe" | "grub" | "cfg" | "txt" => "text/plain",
        _ => "application/octet-stream",
    }
}

fn json(answer: Result<impl serde::Serialize, Denial>) -> Result<Response, Refusal> {
    Ok(Json(answer?).into_response())
}
