//! Routes for finding out what happened. Most pass the question on to racks.

use super::{Reply, Shared};
use crate::{
    Region,
    store::{Tx, tables},
};
use axum::Json;
use futures_util::future::join_all;
use rackd_http::{Listing, Nothing, Params, Segment};
use rackd_model::{Mac, Name, Node};
use rackd_protocol::{
    api::{
        Code, Doctor, Error, Finding, Lease, LeaseFilter, Page, Paging, RackFilter, Severity,
        Verdict, Why,
    },
    link::rack::{Answer, Question, Sought, lease_key},
};
use std::{collections::BTreeSet, sync::Arc};

type Answers = Vec<(Name, Result<Answer, Error>)>;

/// Asks one rack, or every rack that has joined.
async fn ask(
    region: &Arc<Region>,
    only: Option<&Name>,
    question: Question,
) -> Result<Answers, Error> {
    let racks: Vec<Name> = match only {
        None => region
            .racks()
            .await?
            .into_iter()
            .map(|it| it.name)
            .collect(),
        Some(only) if region.rack(only).await?.is_some() => vec![only.clone()],
        Some(only) => {
            let fix = how_to_join(region, only).await?;
            return Err(Error::not_found(format!(
                "rack {only} has not joined; {fix}"
            )));
        }
    };
    let answers = join_all(
        racks
            .iter()
            .map(|rack| region.presence.ask(rack, question.clone())),
    )
    .await;
    Ok(racks.into_iter().zip(answers).collect())
}

pub(super) async fn why(
    region: Shared,
    Segment(text): Segment<String>,
    _: Params<Nothing>,
) -> Reply<Why> {
    let bare = text.parse::<Mac>();
    let (node, macs) = match (region.read(move |tx| Ok(tx.find_node(&text)?)).await, bare) {
        (Ok(node), _) => (Some(node.clone()), node.macs().collect()),
        (Err(error), Ok(mac)) if error.code == Code::NotFound => (None, vec![mac]),
        (Err(error), _) => return Err(error),
    };
    let home = node.as_ref().and_then(|node| node.rack.as_ref());
    if let Some(node) = &node
        && let Some(why) = super::pairs::why(&region, node).await?
    {
        let away = Vec::from_iter(home.filter(|home| **home != why.rack).cloned());
        return Ok(Json(with_racks_away(why, &away)));
    }
    if let Some((node, home)) = node.as_ref().zip(home)
        && region.rack(home).await?.is_none()
    {
        let fix = how_to_join(&region, home).await?;
        return Ok(Json(unserved(node, home, &fix)));
    }
    let question = Question::Why { macs };
    let answers = ask(&region, home, question.clone()).await?;
    let away = answers.iter().filter(|(_, answer)| answer.is_err());
    let away = Vec::from_iter(away.map(|(rack, _)| rack.clone()));
    let mut why = with_racks_away(freshest(answers)?, &away);
    if let Some(node) = node
        .as_ref()
        .filter(|node| node.rack.is_some() && why.timeline.is_empty())
    {
        let elsewhere = freshest(ask(&region, None, question).await?)?;
        if !elsewhere.timeline.is_empty() && elsewhere.rack != why.rack {
            why = strayed(node, &why.rack, elsewhere);
        }
    }
    why.conflicts = node.map_or(why.conflicts, |node| node.conflicts);
    Ok(Json(why))
}

/// The answer of the rack that heard the machine last, or else has most to say.
fn freshest(answers: Answers) -> Result<Why, Error> {
    let mut failure =
        Error::unavailable("no rack has joined yet, so nothing can have heard a machine");
    let mut heard = Vec::new();
    for (_, answer) in answers {
        match answer {
            Ok(Answer::Why(why)) => heard.push(why),
            Ok(_) => {}
            Err(error) => failure = error,
        }
    }
    heard
        .into_iter()
        .max_by_key(|why| {
            (
                why.timeline.last().map(|moment| moment.time),
                why.causes
                    .first()
                    .is_some_and(|it| it.code == "rack_firewall"),
                why.code == Why::TIMELINE_LOST,
                why.causes.is_empty(),
                why.cause.len(),
            )
        })
        .ok_or(failure)
}

/// That one rack has not heard a machine shows nothing while another is away.
fn with_racks_away(why: Why, away: &[Name]) -> Why {
    if away.is_empty() || ![Why::NEVER_HEARD, Why::TIMELINE_LOST].contains(&why.code.as_str()) {
        return why;
    }
    let names = Vec::from_iter(away.iter().map(Name::as_str)).join(", ");
    let racks = match away {
        [_] => format!("rack {names} is"),
        _ => format!("racks {names} are"),
    };
    Why {
        verdict: Verdict::Stopped,
        code: "rack_away".to_owned(),
        cause: format!(
            "It is not known whether it was heard: {racks} away, and no other rack has a record \
             of it."
        ),
        inferred: false,
        advice: format!(
            "Ask again once the link is back, or run `rackctl why` on {names}. `rackctl doctor` \
             there checks the link."
        ),
        causes: Vec::new(),
        ..why
    }
}

fn unserved(node: &Node, home: &Name, fix: &str) -> Why {
    Why {
        node: Some(node.name.clone()),
        state: Some(node.state),
        macs: node.macs().collect(),
        rack: home.clone(),
        verdict: Verdict::Stopped,
        stage: rackd_protocol::api::Stage::Discover,
        code: "rack_not_joined".to_owned(),
        cause: format!("Its rack, {home}, has not joined, so nothing serves it."),
        inferred: false,
        advice: format!("To let it join, {fix}."),
        causes: Vec::new(),
        conflicts: node.conflicts.clone(),
        console: Vec::new(),
        timeline: Vec::new(),
    }
}

fn strayed(node: &Node, home: &Name, heard: Why) -> Why {
    Why {
        node: Some(node.name.clone()),
        state: Some(node.state),
        verdict: Verdict::Stopped,
        code: "wrong_subnet".to_owned(),
        cause: format!(
            "It was heard on rack {}, and it belongs to a subnet of rack {home}.",
            heard.rack
        ),
        inferred: false,
        advice: format!(
            "Move its cable to rack {home}, or give it an address on rack {}.",
            heard.rack
        ),
        causes: Vec::new(),
        ..heard
    }
}

/// A new token would void one that is already in a seed or on the rack.
async fn how_to_join(region: &Arc<Region>, rack: &Name) -> Result<String, Error> {
    let key = rack.to_string();
    let open = move |tx: &Tx<'_>| {
        let invitation = tx.get(tables::JOIN_TOKENS, &key)?;
        Ok(invitation.filter(|it| it.spent.is_none() && it.expires > tx.now))
    };
    Ok(match region.read(open).await? {
        Some(open) => format!(
            "start rackd there with the token that it was given, which works until {}; \
             `rackctl enlist rack {rack}` would replace that token",
            open.expires
        ),
        None => format!("run `rackctl enlist rack {rack}`, and start rackd there with the token"),
    })
}

pub(super) async fn doctor(region: Shared, Params(filter): Params<RackFilter>) -> Reply<Doctor> {
    let unreachable = |rack: Name, message: &str, fix: String| Finding {
        rack,
        check: "link".to_owned(),
        severity: Severity::Error,
        message: message.to_owned(),
        fix: Some(fix),
    };
    let answers = ask(&region, filter.rack.as_ref(), Question::Doctor).await?;
    let site = region.read(|tx| Ok(tx.site()?)).await?;
    let mut absent: BTreeSet<_> = site
        .subnets
        .values()
        .flat_map(|subnet| subnet.racks.clone())
        .collect();
    let mut findings = Vec::new();
    for (rack, answer) in answers {
        absent.remove(&rack);
        match answer {
            Ok(Answer::Doctor(found)) => findings.extend(found),
            _ => findings.push(unreachable(
                rack,
                "it does not answer the region",
                "run `rackctl doctor` on that rack".to_owned(),
            )),
        }
    }
    for rack in absent.into_iter().filter(|_| filter.rack.is_none()) {
        let fix = how_to_join(&region, &rack).await?;
        findings.push(unreachable(
            rack,
            "the site gives it subnets, and it has not joined",
            fix,
        ));
    }
    if findings.is_empty() {
        return Err(Error::unavailable(
            "there is no rack to check; `rackctl enlist rack NAME` lets one join",
        ));
    }
    Ok(Json(Doctor { findings }))
}

pub(super) async fn leases(
    region: Shared,
    Listing(mut paging, filter): Listing<LeaseFilter>,
) -> Reply<Page<Lease>> {
    let limit = paging.limit()?;
    let site = region
        .read(|tx| Ok(crate::pairs::site(tx)?))
        .await?
        .unwrap_or_default();
    super::pairs::pass_copy(&site, &mut paging);
    let question = |paging: &Paging| Question::Leases {
        paging: paging.clone(),
        sought: Sought::new(&filter),
    };
    let least = Paging {
        limit: Some(1),
        ..paging.clone()
    };
    let first = question(if filter.rack.is_some() {
        &paging
    } else {
        &least
    });
    let (mut leases, mut unread) = (Vec::new(), Vec::new());
    for (rack, answer) in ask(&region, filter.rack.as_ref(), first).await? {
        match answer {
            Ok(Answer::Leases(page)) => {
                unread.extend(page.next.map(|after| (after, rack)));
                leases.extend(page.items);
            }
            Err(error) if filter.rack.is_some() => return Err(error),
            _ => {}
        }
    }
    // Each rack has told where its leases begin. Only those that can be on this page are
    // asked for more, twice as many in each round.
    unread.sort();
    let mut round = 1;
    while let Some((after, _)) = unread.first()
        && leases.iter().filter(|it| lease_key(it) <= *after).count() < limit
    {
        let (region, question) = (&region, &question);
        let asked = unread
            .drain(..round.min(unread.len()))
            .map(|(after, rack)| async move {
                let rest = Paging {
                    limit: Some(limit),
                    cursor: Some(after),
                };
                (region.presence.ask(&rack, question(&rest)).await, rack)
            });
        for (answer, rack) in join_all(Vec::from_iter(asked)).await {
            if let Ok(Answer::Leases(page)) = answer {
                unread.extend(page.next.map(|after| (after, rack)));
                leases.extend(page.items);
            }
        }
        unread.sort();
        round *= 2;
    }
    // Past that point a lease may be missing.
    let more = !unread.is_empty();
    if let Some((after, _)) = unread.first() {
        let last = after.split('.').next().unwrap_or_default();
        leases.retain(|it| lease_key(it).split('.').next() <= Some(last));
    }
    super::pairs::drop_copies(&site, &mut leases);
    let mut page = paging.cut(leases, lease_key)?;
    if more {
        page.next = page.items.last().map(lease_key);
    }
    Ok(Json(page))
}
