//! Routes for racks, secrets and tokens.

use super::{Acting, Reply, Shared};
use crate::{
    api::{
        AuditEntry, AuditFilter, Changed, Invite, JoinToken, NewToken, Page, RackInfo, SecretInfo,
        SetSecret, TokenInfo, TokenRequest,
    },
    http::{Input, Listing, Nothing, Optional, Params, Segment},
    model::{Id, Name},
    region::{Brings, access, images, store::tables},
};
use axum::{Json, http::header, response::IntoResponse};
use std::collections::BTreeMap;

pub async fn authority(region: Shared, _: Params<Nothing>) -> Json<BTreeMap<&'static str, String>> {
    Json([("pem", region.authority.pem.clone())].into())
}

pub async fn audit(
    region: Shared,
    Listing(paging, filter): Listing<AuditFilter>,
) -> Reply<Page<AuditEntry>> {
    region
        .read(move |tx| tx.audit_page(&paging, &filter))
        .await
        .map(Json)
}

pub async fn racks(region: Shared, Listing(paging, _): Listing) -> Reply<Page<RackInfo>> {
    paging
        .cut(region.racks().await?, |rack| rack.name.to_string())
        .map(Json)
}

pub async fn invite(
    region: Shared,
    actor: Acting,
    Segment(rack): Segment<Name>,
    Optional(invite): Optional<Invite>,
) -> Reply<JoinToken> {
    region.invite(actor.0.0, rack, invite).await.map(Json)
}

pub async fn remove_rack(
    region: Shared,
    actor: Acting,
    Segment(rack): Segment<Name>,
) -> Reply<RackInfo> {
    region.remove_rack(actor.0.0, rack).await.map(Json)
}

pub async fn secrets(region: Shared, Listing(paging, _): Listing) -> Reply<Page<SecretInfo>> {
    let sealed = region.read(|tx| tx.all(tables::SECRETS)).await?;
    let secrets = sealed.into_iter().map(|secret| SecretInfo {
        name: secret.name,
        updated: secret.updated,
    });
    paging
        .cut(secrets, |secret| secret.name.to_string())
        .map(Json)
}

pub async fn put_secret(
    region: Shared,
    actor: Acting,
    Segment(name): Segment<Name>,
    Input(request): Input<SetSecret>,
) -> Reply<Changed<SecretInfo>> {
    region
        .change(actor.0.0, Brings::Nothing, move |tx| {
            images::put_secret(tx, name, &request.value)
        })
        .await
        .map(Json)
}

pub async fn remove_secret(
    region: Shared,
    actor: Acting,
    Segment(name): Segment<Name>,
) -> Reply<Changed<SecretInfo>> {
    region
        .change(actor.0.0, Brings::Nothing, |tx| {
            images::remove_secret(tx, name)
        })
        .await
        .map(Json)
}

pub async fn tokens(region: Shared, Listing(paging, _): Listing) -> Reply<Page<TokenInfo>> {
    let tokens = region.read(|tx| tx.all(tables::TOKENS)).await?;
    paging
        .cut(tokens, |token| {
            format!("{:015}.{}", token.created.0, token.id)
        })
        .map(Json)
}

pub async fn create_token(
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

pub async fn revoke_token(
    region: Shared,
    actor: Acting,
    Segment(id): Segment<Id>,
) -> Reply<TokenInfo> {
    Ok(Json(
        region
            .write(actor.0.0, move |tx| access::revoke_token(tx, id))
            .await?
            .0,
    ))
}

pub async fn backup(region: Shared, actor: Acting, _: Params<Nothing>) -> impl IntoResponse {
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    region.backup(actor.0.0).await.map(|body| (headers, body))
}
