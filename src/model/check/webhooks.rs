//! The rules of `[webhook.NAME]`.

use super::Table;
use crate::{CaFile, Problem, Site, WebAddress, Webhook, printable};
use webpki::anchor_from_trusted_cert;

/// Each notes its progress in the database, up to twice a second.
const WEBHOOKS: usize = 16;

pub(super) fn check(site: &Site, problems: &mut Vec<Problem>) {
    let count = site.webhooks.len();
    if count > WEBHOOKS {
        let message = format!("the site has {count} webhooks, and the limit is {WEBHOOKS}");
        problems.push(Problem::new(&["webhook"], message, "remove some"));
        return;
    }
    for (name, hook) in &site.webhooks {
        let mut table = Table {
            kind: "webhook",
            name: name.as_str(),
            problems,
        };
        match hook.url.parse::<WebAddress>() {
            Err(invalid) => {
                let fix = "write it like https://cmdb.example/hooks/rackd; \
                           the receiver knows rackd by its signature";
                table.fault(&["url"], invalid.message, fix);
            }
            Ok(address) if !address.tls && hook.ca.is_some() => {
                let message = "ca has no effect, since the URL is not https";
                table.fault(&["ca"], message, "remove it, or use https");
            }
            Ok(_) => {}
        }
        if hook.secret.secret.as_str().starts_with(Webhook::KEY_PREFIX) {
            let fix = "write the NAME of `rackctl secret set NAME`, and give the key to that";
            table.fault(&["secret"], "this is a key, and not its name", fix);
        }
        if let Some((message, fix)) = hook.ca.as_ref().and_then(unfit) {
            table.fault(&["ca"], message, fix);
        }
        events(&hook.events, &mut table);
    }
}

fn events(events: &[String], table: &mut Table<'_>) {
    if events.len() > Webhook::filters().count() {
        let message = "more kinds are listed than there are";
        return table.fault(&["events"], message, "list each once");
    }
    for (index, kind) in events.iter().enumerate() {
        let shown = printable(kind, 80);
        if let Some(meant) = Webhook::meant(kind) {
            let fix = format!(
                "did you mean {meant}? Write a kind that `rackctl events` shows, or its first word"
            );
            let message = format!("no event has the kind {shown:?}");
            table.fault(&["events", &index.to_string()], message, fix);
        }
    }
}

pub(super) fn unfit(file: &CaFile) -> Option<(String, &'static str)> {
    let sound = |all: Vec<_>| all.iter().all(|it| anchor_from_trusted_cert(it).is_ok());
    let (what, fix) = if file.pem.len() > CaFile::BYTES {
        let what = format!("is larger than the limit of {} KiB", CaFile::BYTES >> 10);
        (what, "keep only the server's own CA")
    } else if file.pem.contains("PRIVATE KEY") {
        let what = "holds a private key, which every viewer could read";
        (what.to_owned(), "keep only the certificates")
    } else if !file.certificates().is_some_and(sound) {
        let fix = "give the CA's certificate as text that starts with -----BEGIN CERTIFICATE-----";
        ("is not a file of PEM certificates".to_owned(), fix)
    } else {
        return None;
    };
    Some((format!("{} {what}", printable(&file.path, 200)), fix))
}
