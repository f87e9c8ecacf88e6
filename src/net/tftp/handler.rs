//! Answers async-tftp's question of what a request may read. The crate holds
//! one lock while it asks, so nothing here waits.

use super::{
    Ending, Opener, Refusal, Request, Transfer,
    limits::{Limits, MAX_OPEN},
    reader::Reader,
    tap::Tap,
    tidy,
};
use async_tftp::packet::Error;
use rackd_model::Time;
use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::{Arc, atomic::AtomicBool},
};

/// What the transfers on one address share.
pub(crate) struct Listener {
    pub address: Ipv4Addr,
    pub interface: String,
    pub opener: Arc<Opener>,
    pub limits: Arc<Limits>,
    pub tap: Tap,
    pub stopping: AtomicBool,
}

pub(super) struct Handler(pub Arc<Listener>);

impl async_tftp::server::Handler for Handler {
    type Reader = Reader;
    type Writer = futures_lite::io::Sink;

    async fn read_req_open(
        &mut self,
        client: &SocketAddr,
        path: &Path,
    ) -> Result<(Reader, Option<u64>), Error> {
        let (&SocketAddr::V4(client), Some(path)) = (client, path.to_str().and_then(tidy)) else {
            return Err(Error::PermissionDenied);
        };
        let listener = &self.0;
        if listener.tap.wants_text(client) {
            let fix = "only the mode octet is served; set the client to binary";
            return Err(Error::Msg(fix.to_owned()));
        }
        let request = Request {
            client,
            server: listener.address,
            interface: listener.interface.clone(),
            path,
        };
        let opened = (listener.opener)(&request).map_err(|refusal| match refusal {
            Refusal::NotFound => Error::FileNotFound,
            Refusal::Denied => Error::PermissionDenied,
        })?;
        let length = opened.body.length();
        let Some(permit) = listener.limits.admit(*client.ip(), opened.known) else {
            (opened.done)(Transfer {
                ending: Ending::Busy,
                started: Time::now(),
                length,
                sent: 0,
                block_size: None,
            });
            return Err(Error::Msg(format!(
                "busy: no share left of the {MAX_OPEN} transfers that may be open"
            )));
        };
        Ok((
            Reader::new(listener.clone(), client, opened, permit),
            // curl refuses a `tsize` of 0, and an option may go unanswered.
            (length > 0).then_some(length),
        ))
    }

    async fn write_req_open(
        &mut self,
        _: &SocketAddr,
        _: &Path,
        _: Option<u64>,
    ) -> Result<Self::Writer, Error> {
        Err(Error::PermissionDenied)
    }
}
