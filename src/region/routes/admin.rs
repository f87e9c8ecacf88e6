//! Routes for racks, secrets and tokens.

use super::{Acting, Reply, Shared};
use crate::{Brings, Region, access, images, store::tables};
use axum::Json;
use rackd_http::{Download, Input, Listing, Nothing, Optional, Params, Segment};
use rackd_model::{Id, Name};
use rackd_protocol::api::{
    AuditEntry, AuditFilter, Ca, Changed, Error, IfVersion, Invite, JoinToken, NewToken, Page,
    RackInfo, RackListFilter, RecoveryKeys, SecretFilter, SecretInfo, SetSecret, TokenFilter,
    TokenInfo, TokenRequest, meets,
};

pub(super) async fn authority(region: Shared, _: Params<Nothing>) -> Reply<Ca> {
    let renew = |region: &Region| Ok(region.web_trust.renew(&region.store, region.authority()?)?);
    let pem = region.with_region(renew).await?;
    Ok(Json(Ca { pem }))
}

pub(super) async fn audit(
    region: Shared,
    Listing(paging, filter): Listing<AuditFilter>,
) -> Reply<Page<AuditEntry>> {
    region
        .read(move |tx| Ok(tx.audit_page(&paging, &filter)?))
        .await
        .map(Json)
}

pub(super) async fn racks(
    region: Shared,
    Listing(paging, filter): Listing<RackListFilter>,
) -> Reply<Page<RackInfo>> {
    let mut racks = region.racks().await?;
    racks.retain(|rack| filter.admits(rack));
    paging.cut(racks, |rack| rack.name.to_string()).map(Json)
}

pub(super) async fn invite(
    region: Shared,
    actor: Acting,
    Segment(rack): Segment<Name>,
    Optional(invite): Optional<Invite>,
) -> Reply<JoinToken> {
    region.invite(actor.0.0, rack, invite).await.map(Json)
}

pub(super) async fn uninvite(
    region: Shared,
    actor: Acting,
    Segment(rack): Segment<Name>,
) -> Reply<bool> {
    region.uninvite(actor.0.0, rack).await.map(Json)
}

pub(super) async fn rack(
    region: Shared,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
) -> Reply<RackInfo> {
    let found = region.rack(&name).await?;
    found.map(Json).ok_or_else(|| crate::racks::missing(&name))
}

pub(super) async fn secret(
    region: Shared,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
) -> Reply<SecretInfo> {
    let found = region.read(move |tx| images::secret(tx, &name)).await?;
    Ok(Json(images::secret_info(&found)))
}

pub(super) async fn remove_rack(
    region: Shared,
    actor: Acting,
    Segment(rack): Segment<Name>,
) -> Reply<RackInfo> {
    region.remove_rack(actor.0.0, rack).await.map(Json)
}

pub(super) async fn secrets(
    region: Shared,
    Listing(paging, filter): Listing<SecretFilter>,
) -> Reply<Page<SecretInfo>> {
    let mut sealed = region.read(|tx| Ok(tx.all(tables::SECRETS)?)).await?;
    sealed.retain(|secret| meets(&filter.name, Some(&secret.name)));
    let secrets = sealed.iter().map(images::secret_info);
    paging
        .cut(secrets, |secret| secret.name.to_string())
        .map(Json)
}

pub(super) async fn put_secret(
    region: Shared,
    actor: Acting,
    Segment(name): Segment<Name>,
    Input(request): Input<SetSecret>,
) -> Reply<Changed<SecretInfo>> {
    region
        .change(actor.0.0, Brings::Nothing, move |tx| {
            images::check_secret_version(tx, &name, request.if_version.as_deref())?;
            images::put_secret(tx, name, &request.value)
        })
        .await
        .map(Json)
}

pub(super) async fn remove_secret(
    region: Shared,
    actor: Acting,
    Segment(name): Segment<Name>,
    Optional(seen): Optional<IfVersion>,
) -> Reply<Changed<SecretInfo>> {
    region
        .change(actor.0.0, Brings::Nothing, move |tx| {
            images::check_secret_version(tx, &name, seen.if_version.as_deref())?;
            images::remove_secret(tx, name)
        })
        .await
        .map(Json)
}

pub(super) async fn recovery_keys(
    region: Shared,
    actor: Acting,
    Segment(node): Segment<String>,
) -> Reply<RecoveryKeys> {
    let read = region.write(actor.0.0, move |tx| crate::recovery::reveal(tx, &node));
    Ok(Json(read.await?.0))
}

pub(super) async fn tokens(
    region: Shared,
    Listing(paging, filter): Listing<TokenFilter>,
) -> Reply<Page<TokenInfo>> {
    let mut tokens = region.read(|tx| Ok(tx.all(tables::TOKENS)?)).await?;
    tokens.retain(|token| filter.admits(token));
    paging
        .cut(tokens, |token| {
            format!("{:015}.{}", token.created.0, token.id)
        })
        .map(Json)
}

pub(super) async fn create_token(
    region: Shared,
    actor: Acting,
    Input(request): Input<TokenRequest>,
) -> Reply<NewToken> {
    Ok(Json(
        region
            .write(actor.0.0, |tx| access::create_token(tx, request))
            .await?
            .0,
    ))
}

pub(super) async fn revoke_token(
    region: Shared,
    actor: Acting,
    Segment(id): Segment<Id>,
) -> Reply<TokenInfo> {
    // It waits for the racks, which remember it for a region that is restored.
    let revoked = region.change(actor.0.0, Brings::Nothing, move |tx| {
        access::revoke_token(tx, id)
    });
    Ok(Json(revoked.await?.result))
}

pub(super) async fn backup(
    region: Shared,
    actor: Acting,
    _: Params<Nothing>,
) -> Result<Download, Error> {
    region.backup(actor.0.0).await.map(Download)
}
