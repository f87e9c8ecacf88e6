//! Which of a rack's certificates count, and how they are renewed.
//!
//! The region's record names the certificate that the rack joined with, and each
//! renewal names that one too. So a region that is restored still knows a rack
//! that renewed since the backup. Once one is used, those that end sooner are void.

use super::{
    Region,
    authority::Request,
    listen::Peer,
    store::{RackRecord, Tx, tables},
};
use rackd_model::{Digest, Name, Time};
use rackd_protocol::{
    api::{Code, Error},
    link::rack::Joined,
};
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

const LIFE: Duration = Duration::from_secs(365 * 86_400);
/// So a rack can be away for eleven months, whenever it leaves.
const RENEW_AFTER: Duration = Duration::from_secs(30 * 86_400);
/// The start of 2025. A clock before it is surely wrong, and gives no end to a
/// certificate, which would pass as soon as the clock is set.
const PLAUSIBLE: Time = Time(1_735_689_600_000);
/// The start of 4096, which a certificate with no end carries.
const NEVER: Time = Time(67_090_118_400_000);
/// How often a connection that nothing has woken is looked at again.
const REVIEW_INTERVAL: Duration = Duration::from_secs(30);

/// What a certificate that the region's CA signed says.
#[derive(Clone)]
pub(crate) struct Credential {
    rack: String,
    /// The SHA-256 of the certificate that its rack joined with.
    lineage: Digest,
    renewed: bool,
    expires: Option<Time>,
}

impl Credential {
    pub(crate) fn of(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let unit = certificate.subject().iter_organizational_unit().next();
        let first = unit.and_then(|unit| unit.as_str().ok()?.parse().ok());
        let end = Time(u64::try_from(certificate.validity().not_after.timestamp()).ok()? * 1000);
        let name = certificate.subject().iter_common_name().next()?;
        Some(Self {
            rack: name.as_str().ok()?.to_owned(),
            lineage: first.unwrap_or_else(|| Digest::of(der)),
            renewed: first.is_some(),
            expires: (end < NEVER).then_some(end),
        })
    }
}

/// The end of a certificate that is made now.
pub(crate) fn end_from(now: Time) -> Option<Time> {
    (now >= PLAUSIBLE).then(|| now + LIFE)
}

impl Region {
    pub(super) async fn identify(
        self: &Arc<Self>,
        credential: Option<Credential>,
    ) -> Result<Peer, Error> {
        let Some(credential) = credential else {
            let refusal = Error::new(Code::Unauthorized, "a rack must join first");
            return Ok(Peer::Anonymous { refusal });
        };
        let (certificate, expires) = (Some(credential.lineage), credential.expires);
        let rack = credential.rack.clone();
        let record = self
            .read(move |tx| Ok(tx.get(tables::RACKS, &rack)?))
            .await?;
        let Some(record) = record.filter(|it| it.certificate == certificate) else {
            return Ok(Peer::Anonymous { refusal: revoked() });
        };
        let peer = Peer::Rack {
            name: record.name.clone(),
            certificate,
            expires,
        };
        if let Err(refusal) = peer.counts(&record, Time::now()) {
            return Ok(Peer::Anonymous { refusal });
        }
        if let Some(end) = expires.filter(|_| expires > record.expires) {
            let (peer, actor) = (peer.clone(), format!("rack {}", record.name));
            let adopt = move |tx: &mut Tx<'_>| {
                let record = RackRecord {
                    expires,
                    ..peer.record(tx)?
                };
                let name = &record.name;
                tx.put(tables::RACKS, name.as_str(), &record)?;
                if credential.renewed {
                    let message = format!("rack {name} has a new certificate, until {end}");
                    tx.event("rack.renewed", Some(name), message)?;
                }
                Ok(())
            };
            self.write(actor, adopt).await?;
        }
        Ok(peer)
    }

    /// A certificate for a new key, if one is due. It stores nothing, so an answer
    /// that is lost costs nothing.
    pub(super) async fn renew(
        self: &Arc<Self>,
        peer: Peer,
        request: &str,
    ) -> Result<Option<Joined>, Error> {
        let record = self.read(move |tx| peer.record(tx)).await?;
        let due = |end: &Time| record.expires.is_none_or(|old| old + RENEW_AFTER <= *end);
        let Some(end) = end_from(Time::now().max(record.joined)).filter(due) else {
            return Ok(None);
        };
        let (request, first) = (Request::parse(request)?, record.certificate);
        let authority = self.authority()?;
        let made = authority.rack_certificate(&record.name, &request, first, Some(end))?;
        let certificate = made.pem();
        Ok(Some(Joined { certificate }))
    }

    /// Ends when a rack's certificate no longer counts.
    pub(super) async fn until_revoked(self: &Arc<Self>, rack: &Name, peer: &Peer) {
        let mut line = self.presence.line(rack).subscribe();
        loop {
            let (seen, peer) = (line.borrow_and_update().woken(), peer.clone());
            let checked = self.read(move |tx| peer.record(tx)).await;
            if checked.is_err_and(|error| error.code == Code::Unauthorized) {
                return;
            }
            // Either a change or the interval ends the wait.
            drop(timeout(REVIEW_INTERVAL, line.wait_for(|it| it.woken() != seen)).await);
        }
    }
}

impl Peer {
    /// The rack in the region's own process, which needs no certificate.
    pub(crate) fn own(name: Name) -> Self {
        Self::Rack {
            name,
            certificate: None,
            expires: None,
        }
    }

    pub(crate) fn rack(&self) -> Result<&Name, Error> {
        match self {
            Self::Rack { name, .. } => Ok(name),
            Self::Anonymous { refusal } => Err(refusal.clone()),
        }
    }

    /// Checked in each transaction, so that removing a rack takes hold at once.
    pub(crate) fn verified(&self, tx: &Tx<'_>) -> Result<&Name, Error> {
        self.record(tx).and_then(|_| self.rack())
    }

    fn record(&self, tx: &Tx<'_>) -> Result<RackRecord, Error> {
        let record = tx.get(tables::RACKS, self.rack()?.as_str())?;
        let record = record.ok_or_else(revoked)?;
        self.counts(&record, tx.now).map(|()| record)
    }

    fn counts(&self, record: &RackRecord, now: Time) -> Result<(), Error> {
        match self {
            Self::Rack {
                certificate,
                expires,
                ..
            } if *certificate == record.certificate && *expires >= record.expires => {
                expires.filter(|end| *end <= now).map_or(Ok(()), |end| {
                    let message = format!(
                        "this rack's certificate ended at {end}, and the region's clock says {now}; \
                         correct that clock, or put a new token from `rackctl enlist rack {}` in join_token_file",
                        record.name
                    );
                    Err(Error::new(Code::Unauthorized, message))
                })
            }
            _ => Err(revoked()),
        }
    }
}

fn revoked() -> Error {
    let message = "the region has removed or replaced this rack; to join again, \
                   put a new token from `rackctl enlist rack` in join_token_file";
    Error::new(Code::Unauthorized, message)
}
