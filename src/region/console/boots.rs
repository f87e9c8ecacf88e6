//! Lists all the machines of a group of boots. The overview has only a few.

use crate::Region;
use axum::{Json, extract::State};
use futures_util::future::try_join_all;
use rackd_http::Listing;
use rackd_protocol::{
    api::{BootFilter, BootingMachine, Error, Page, meets},
    link::rack::{Answer, Question},
};
use std::sync::Arc;

pub(super) async fn list(
    region: State<Arc<Region>>,
    Listing(paging, filter): Listing<BootFilter>,
) -> Result<Json<Page<BootingMachine>>, Error> {
    paging.limit()?;
    let mut racks = region.racks().await?;
    racks.retain(|rack| rack.connected && meets(&filter.rack, Some(&rack.name)));
    let question = Question::Boots {
        paging: paging.clone(),
        filter,
    };
    let asked = (racks.iter()).map(|rack| region.presence.ask(&rack.name, question.clone()));
    let (mut machines, mut more) = (Vec::new(), false);
    for answer in try_join_all(asked).await? {
        if let Answer::Boots(page) = answer {
            more |= page.next.is_some();
            machines.extend(page.items);
        }
    }
    let key = |machine: &BootingMachine| machine.mac.to_string();
    let mut page = paging.cut(machines, key)?;
    if more {
        page.next = page.items.last().map(key);
    }
    Ok(Json(page))
}
