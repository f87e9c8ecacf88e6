//! Routes that talk to NetBox.

use super::{Acting, Reply, Shared};
use crate::netbox;
use axum::Json;
use rackd_http::{Input, Listing};
use rackd_protocol::api::{
    Changed, Error, NetBoxAddress, NetBoxAddressFilter, NetBoxAddressKey, NetBoxPlan, NetBoxSync,
    NetBoxWriteBack, Page,
};

/// What is begun in NetBox is finished, and recorded here, even if the caller has gone.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Reply<T> {
    tokio::spawn(work).await.map_err(Error::internal)?.map(Json)
}

pub(super) async fn sync(
    region: Shared,
    actor: Acting,
    Input(request): Input<NetBoxSync>,
) -> Reply<Changed<NetBoxPlan>> {
    to_the_end(netbox::sync(region.0, actor.0.0, request)).await
}

pub(super) async fn write_back(
    region: Shared,
    actor: Acting,
    Input(request): Input<NetBoxWriteBack>,
) -> Reply<NetBoxPlan> {
    to_the_end(netbox::write_back(region.0, actor.0.0, request)).await
}

pub(super) async fn allocate(
    region: Shared,
    actor: Acting,
    Input(key): Input<NetBoxAddressKey>,
) -> Reply<NetBoxAddress> {
    to_the_end(netbox::allocate(region.0, actor.0.0, key)).await
}

pub(super) async fn release(
    region: Shared,
    actor: Acting,
    Input(key): Input<NetBoxAddressKey>,
) -> Reply<Vec<NetBoxAddress>> {
    to_the_end(netbox::release(region.0, actor.0.0, key)).await
}

pub(super) async fn addresses(
    region: Shared,
    Listing(paging, filter): Listing<NetBoxAddressFilter>,
) -> Reply<Page<NetBoxAddress>> {
    let all = netbox::list(region.0, filter).await?;
    let key = |it: &NetBoxAddress| format!("{:020}", it.netbox_id);
    Ok(Json(paging.cut(all, key)?))
}
