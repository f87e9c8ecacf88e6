//! Routes for the site file, images and their files.

use super::{Acting, Reply, Shared};
use crate::{Brings, apply, images, store::tables};
use axum::{Json, body::Body};
use rackd_http::{Input, Listing, Nothing, Optional, Params, Segment};
use rackd_model::{Blob, Image, Name, plan::Plan, version_of};
use rackd_protocol::api::{
    Apply, Changed, Error, IfVersion, ImageFilter, ImageView, LiveSite, Page,
};

pub(super) async fn live(region: Shared, _: Params<Nothing>) -> Reply<LiveSite> {
    region.read(apply::live).await.map(Json)
}

pub(super) async fn plan(region: Shared, Input(request): Input<Apply>) -> Reply<Plan> {
    region.hold_shims().await?;
    let blobs = region.blobs.clone();
    region
        .read(move |tx| Ok(apply::plan(tx, &blobs, &request)?.plan))
        .await
        .map(Json)
}

pub(super) async fn apply(
    region: Shared,
    actor: Acting,
    Input(request): Input<Apply>,
) -> Reply<Changed<Plan>> {
    region.hold_shims().await?;
    let (blobs, request) = (region.blobs.clone(), std::sync::Arc::new(request));
    region
        .change(actor.0.0, Brings::Files, move |tx| {
            apply::apply(tx, &blobs, &request)
        })
        .await
        .map(Json)
}

pub(super) async fn upload(region: Shared, actor: Acting, body: Body) -> Reply<Blob> {
    let (blob, is_new) = region.take_file(body).await?;
    if !is_new {
        return Ok(Json(blob));
    }
    let message = format!("{} bytes uploaded as {}", blob.size, blob.sha256);
    region
        .write(actor.0.0, |tx| {
            Ok(tx.audit("file.uploaded", None, None, message)?)
        })
        .await?;
    Ok(Json(blob))
}

pub(super) async fn images(
    region: Shared,
    Listing(paging, filter): Listing<ImageFilter>,
) -> Reply<Page<ImageView>> {
    let mut images = region.read(|tx| Ok(tx.all(tables::IMAGES)?)).await?;
    images.retain(|image| filter.admits(image));
    let page = paging.cut(images, |image| image.name.to_string())?;
    Ok(Json(page.map(|image| ImageView {
        version: version_of(&image),
        image,
    })))
}

pub(super) async fn image(
    region: Shared,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
) -> Reply<ImageView> {
    let image = region.read(move |tx| images::image(tx, &name)).await?;
    let version = version_of(&image);
    Ok(Json(ImageView { image, version }))
}

/// An image, and no other field.
#[derive(serde::Deserialize, schemars::JsonSchema)]
pub(super) struct NewImage {
    #[serde(flatten)]
    image: Image,
    /// Refuse unless the image that it replaces has this `version`. With `absent`, refuse if
    /// there is one.
    if_version: Option<String>,
    /// Racks must read a newer region's images, so `Image` itself refuses no field.
    #[serde(flatten)]
    #[schemars(skip)]
    fields: std::collections::BTreeMap<String, serde::de::IgnoredAny>,
}

pub(super) async fn put_image(
    region: Shared,
    actor: Acting,
    Segment(name): Segment<Name>,
    Input(NewImage {
        image,
        if_version,
        fields,
    }): Input<NewImage>,
) -> Reply<Changed<Image>> {
    let known = serde_json::to_value(&image).map_err(Error::internal)?;
    // `contents` may be null, and is then not written out. An image that was read from
    // the list has its `version`.
    let is_unknown = |field: &&String| {
        known.get(field).is_none() && !["contents", "version"].contains(&field.as_str())
    };
    if let Some(field) = fields.keys().find(is_unknown) {
        return Err(Error::invalid(format!(
            "this kind of image has no field {:?}; correct it, or leave it out",
            rackd_model::printable(field, 80)
        )));
    }
    if name != image.name {
        return Err(Error::invalid(format!(
            "the path names {name}, and the body {}",
            image.name
        )));
    }
    let blobs = region.blobs.clone();
    region
        .change(actor.0.0, Brings::Files, move |tx| {
            images::check_image_version(tx, &name, if_version.as_deref())?;
            images::put_image(tx, &blobs, image)
        })
        .await
        .map(Json)
}

pub(super) async fn remove_image(
    region: Shared,
    actor: Acting,
    Segment(name): Segment<Name>,
    Optional(seen): Optional<IfVersion>,
) -> Reply<Changed<Image>> {
    let removed = region
        .change(actor.0.0, Brings::Nothing, move |tx| {
            images::check_image_version(tx, &name, seen.if_version.as_deref())?;
            images::remove_image(tx, &name)
        })
        .await?;
    if let Err(error) = region.sweep(removed.result.blobs().collect()).await {
        tracing::warn!(
            "cannot remove the files of image {}: {error}",
            removed.result.name
        );
    }
    Ok(Json(removed))
}
