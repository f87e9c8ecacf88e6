//! How racks join, are recognised, and are removed.

use super::{
    Region,
    authority::Request,
    credentials::end_from,
    store::{self, Invitation, RackRecord, Tx, tables},
};
use rackd_model::{Blob, Digest, Id, Name, Secret};
use rackd_protocol::{
    api::{self, Code, Error, RackInfo},
    link::{
        rack::{Join, Joined},
        trust::JoinToken,
    },
};
use std::{sync::Arc, time::Duration};

/// Long enough to carry a token to a data centre after a weekend.
const TOKEN_LIFE: Duration = Duration::from_secs(7 * 86_400);

impl Region {
    pub(super) async fn racks(self: &Arc<Self>) -> Result<Vec<RackInfo>, Error> {
        let records = self.read(|tx| Ok(tx.all(tables::RACKS)?)).await?;
        Ok(records.into_iter().map(|it| self.describe(it)).collect())
    }

    pub(super) async fn rack(self: &Arc<Self>, name: &Name) -> Result<Option<RackInfo>, Error> {
        let name = name.clone();
        let record = self.read(move |tx| Ok(tx.get(tables::RACKS, name.as_str())?));
        Ok(record.await?.map(|it| self.describe(it)))
    }

    fn describe(&self, record: RackRecord) -> RackInfo {
        let line = self.presence.line(&record.name);
        let line = line.borrow();
        let (heard, heartbeat) = (line.heard.as_ref(), line.heartbeat());
        RackInfo {
            name: record.name,
            connected: line.connected(),
            joined: record.joined,
            certificate_expires: record.expires,
            last_seen: heard.map(|(time, _)| *time).or(record.last_seen),
            version: heartbeat.map(|it| it.version.clone()).or(record.version),
            backlog: heartbeat.map_or(0, |it| it.backlog),
            transfer: line.transfer(),
        }
    }

    /// Records the rack that shares this process, which needs no token.
    pub async fn adopt_own_rack(self: &Arc<Self>, name: Name) -> Result<(), Error> {
        let adopt = move |tx: &mut Tx<'_>| match tx.get(tables::RACKS, name.as_str())? {
            Some(RackRecord {
                certificate: None, ..
            }) => Ok(()),
            Some(_) => Err(Error::conflict(format!(
                "another host has joined as rack {name}; give [rack] another name, or remove that rack first"
            ))),
            None => Ok(enrol(tx, name, None)?),
        };
        self.write("region".to_owned(), adopt).await.map(drop)
    }

    pub(super) async fn invite(
        self: &Arc<Self>,
        actor: String,
        rack: Name,
        api::Invite { package, reuse }: api::Invite,
    ) -> Result<api::JoinToken, Error> {
        let blobs = self.blobs.clone();
        let mut token = JoinToken {
            rack,
            secret: Id::random(),
            authority: Digest::of(&self.authority()?.der),
        };
        let connected = self.presence.line(&token.rack).borrow().connected();
        let invite = move |tx: &mut Tx<'_>| {
            let rack = token.rack.clone();
            let record = tx.get(tables::RACKS, rack.as_str())?;
            if connected && record.is_some_and(|record| record.certificate.is_none()) {
                return Err(Error::conflict(format!(
                    "rack {rack} runs in the region's own process, and needs no token"
                )));
            }
            if let Some(package) = package
                && !tx.has_file(&blobs, package)?
            {
                return Err(Error::invalid("upload the package to /v1/blobs first"));
            }
            let (mut expires, mut what) = (tx.now + TOKEN_LIFE, "made");
            let last = tx.get(tables::JOIN_TOKENS, rack.as_str())?;
            if let Some(last) = last.filter(|it| reuse && it.is_good(tx.now)) {
                let kept = last.kept.as_ref().ok_or_else(|| {
                    Error::conflict(format!(
                        "rack {rack} has a token from `rackctl enlist rack`, which this would void; \
                         let it join, or revoke that with DELETE /v1/racks/{rack}/join-token"
                    ))
                })?;
                token.secret = tx.unseal(kept)?.expose().parse().map_err(Error::internal)?;
                (expires, what) = (last.expires, "given again");
            }
            let kept = reuse.then(|| tx.seal(rack.clone(), &Secret::new(token.secret.to_string())));
            let invitation = Invitation {
                kept: kept.transpose()?,
                hash: Digest::of(&token.secret.0),
                expires,
                spent: None,
                package,
            };
            tx.put(tables::JOIN_TOKENS, rack.as_str(), &invitation)?;
            let message = format!("a join token for rack {rack} was {what}");
            tx.event("rack.invited", Some(&rack), message)?;
            Ok(api::JoinToken {
                rack,
                token: token.text(),
                expires,
            })
        };
        Ok(self.write(actor, invite).await?.0)
    }

    /// Returns whether the rack had a token that was still good.
    pub(super) async fn uninvite(
        self: &Arc<Self>,
        actor: String,
        rack: Name,
    ) -> Result<bool, Error> {
        let revoke = move |tx: &mut Tx<'_>| {
            let last = tx.get(tables::JOIN_TOKENS, rack.as_str())?;
            if !last.is_some_and(|it| it.is_good(tx.now)) {
                return Ok(false);
            }
            tx.delete(tables::JOIN_TOKENS, rack.as_str())?;
            let message = format!("the join token for rack {rack} was revoked");
            tx.event("rack.uninvited", Some(&rack), message)?;
            Ok(true)
        };
        Ok(self.write(actor, revoke).await?.0)
    }

    /// The package that was given with a token which is still good.
    pub(super) async fn offered(self: &Arc<Self>, token: JoinToken) -> Result<Blob, Error> {
        let refusal = format!(
            "this token brings no package, or was used, replaced or has expired; \
             run `rackctl enlist rack {} --cloud-init` again",
            token.rack
        );
        let look = move |tx: &Tx<'_>| {
            let invitation = tx.get(tables::JOIN_TOKENS, token.rack.as_str())?;
            let own = invitation.filter(|it| it.hash == Digest::of(&token.secret.0));
            Ok(own.and_then(|it| it.offers(tx.now)))
        };
        let package = self.read_for_unknown(look).await?;
        package.ok_or_else(|| Error::new(Code::Unauthorized, refusal))
    }

    /// Spends a token. The certificate replaces any that the rack had before.
    pub(super) async fn join(self: &Arc<Self>, join: Join) -> Result<Joined, Error> {
        let (region, request) = (self.clone(), Arc::new(Request::parse(&join.request)?));
        let actor = format!("rack {}", join.rack);
        let spend = move |tx: &mut Tx<'_>| {
            let rack = join.rack;
            let refuse = |why: &str| {
                let message =
                    format!("the join token {why}; get another with `rackctl enlist rack {rack}`");
                Error::new(Code::Unauthorized, message)
            };
            let mut invitation = tx
                .get(tables::JOIN_TOKENS, rack.as_str())?
                .filter(|invitation| invitation.hash == Digest::of(&join.secret.0))
                .ok_or_else(|| refuse("is not known here, or a newer one replaced it"))?;
            match invitation.spent {
                Some((key, certificate)) if key == request.key() => {
                    return Ok(Joined { certificate });
                }
                Some(_) => return Err(refuse("has been used")),
                None if invitation.expires <= tx.now => return Err(refuse("has expired")),
                None => {}
            }
            let end = end_from(tx.now);
            let certificate = region
                .authority()?
                .rack_certificate(&rack, &request, None, end)?;
            invitation.spent = Some((request.key(), certificate.pem()));
            tx.put(tables::JOIN_TOKENS, rack.as_str(), &invitation)?;
            // Cuts off a host that had the name before.
            tx.concerns(Some(&rack));
            enrol(tx, rack, Some(Digest::of(certificate.der())))?;
            Ok(Joined {
                certificate: certificate.pem(),
            })
        };
        Ok(self.write(actor, spend).await?.0)
    }

    pub(super) async fn note_link(
        self: &Arc<Self>,
        rack: Name,
        kind: &'static str,
        what: &'static str,
    ) -> Result<(), Error> {
        tracing::info!("rack {rack} {what}");
        let heard = self.presence.line(&rack).borrow().heard.clone();
        let actor = format!("rack {rack}");
        let note = move |tx: &mut Tx<'_>| {
            if let (Some(mut record), Some((time, heartbeat))) =
                (tx.get(tables::RACKS, rack.as_str())?, heard)
            {
                (record.last_seen, record.version) = (Some(time), Some(heartbeat.version));
                tx.put(tables::RACKS, rack.as_str(), &record)?;
            }
            Ok(tx.event(kind, Some(&rack), format!("rack {rack} {what}"))?)
        };
        self.write(actor, note).await.map(drop)
    }

    /// Revokes a rack's certificate and any token for it. Its subnets and nodes
    /// stay, for whichever host joins under that name next.
    pub(super) async fn remove_rack(
        self: &Arc<Self>,
        actor: String,
        rack: Name,
    ) -> Result<RackInfo, Error> {
        let connected = self.presence.line(&rack).borrow().connected();
        let remove = move |tx: &mut Tx<'_>| {
            let record = tx.get(tables::RACKS, rack.as_str())?;
            let record = record.ok_or_else(|| missing(&rack))?;
            if connected && record.certificate.is_none() {
                return Err(Error::conflict(format!(
                    "rack {rack} runs in the region's own process; take [rack] out of rackd.toml and restart first"
                )));
            }
            Ok(self::remove(tx, &record).map(|()| record)?)
        };
        let record = self.write(actor, remove).await?.0;
        Ok(RackInfo {
            connected: false,
            ..self.describe(record)
        })
    }
}

pub(super) fn missing(rack: &Name) -> Error {
    Error::not_found(format!(
        "no rack {rack} has joined; see `rackctl rack list`"
    ))
}

pub(super) fn remove(tx: &mut Tx<'_>, record: &RackRecord) -> Result<(), store::Error> {
    let rack = &record.name;
    revoke(tx, rack)?;
    tx.delete(tables::RACKS, rack.as_str())?;
    tx.delete(tables::JOIN_TOKENS, rack.as_str())?;
    tx.delete(tables::ENDPOINTS, rack.as_str())?;
    // Wakes its connections, which then find that they are no longer welcome.
    tx.concerns(Some(rack));
    tx.event("rack.removed", Some(rack), format!("rack {rack} removed"))
}

/// The certificate that the rack has now, if any.
fn revoke(tx: &mut Tx<'_>, rack: &Name) -> Result<(), store::Error> {
    let certificate = tx
        .get(tables::RACKS, rack.as_str())?
        .and_then(|it| it.certificate);
    certificate.map_or(Ok(()), |it| super::revoked::note(tx, it))
}

pub(super) fn enrol(
    tx: &mut Tx<'_>,
    name: Name,
    certificate: Option<Digest>,
) -> Result<(), store::Error> {
    revoke(tx, &name)?;
    let record = RackRecord {
        name,
        joined: tx.now,
        certificate,
        expires: None,
        last_seen: None,
        version: None,
    };
    tx.put(tables::RACKS, record.name.as_str(), &record)?;
    let message = format!("rack {} joined", record.name);
    tx.event("rack.joined", Some(&record.name), message)
}
