//! The `[webhook.NAME]` tables, read and written.

use super::{
    configs::unreadable,
    export::{Writer, quoted},
    keys::text,
    read_bytes,
    reader::Keys,
};
use rackd_model::{CaFile, Name, Problem, SecretRef, Site, Webhook, limits};
use std::path::Path;

/// The CA's content is filled in by [`read_files`].
pub(super) fn webhook(mut keys: Keys, _: &str) -> Option<Webhook> {
    keys.require("url", "\"https://cmdb.example/hooks/rackd\"");
    keys.require("secret", "{ secret = \"NAME\" }");
    let hook = Webhook {
        url: keys.text("url", text).unwrap_or_default(),
        secret: super::power::secret(&mut keys, "secret").unwrap_or(SecretRef {
            secret: Name::fixed("unread"),
        }),
        events: keys.list("events", text),
        ca: keys.text("ca", text).map(|path| CaFile {
            path,
            pem: String::new(),
        }),
    };
    if let Some(list) = keys.peek("events")
        && list.get_ref().as_array().is_some_and(|it| it.is_empty())
    {
        let fix = "name a kind, like \"node.state\", or remove events to get them all";
        keys.fault(&["events"], list.span().start, "the list is empty", fix);
    }
    keys.finish();
    Some(hook)
}

pub(super) fn read_files(folder: &Path, site: &mut Site) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (name, hook) in &mut site.webhooks {
        let Some(file) = &mut hook.ca else {
            continue;
        };
        let path = folder.join(&file.path);
        // The site's own rules refuse one that is merely too large.
        match read_bytes(&path, limits::CONFIG_BYTES) {
            Ok(bytes) => file.pem = encoding_rs::UTF_8.decode(&bytes).0.into_owned(),
            Err(error) => {
                problems.push(unreadable(&["webhook", name.as_str(), "ca"], &path, &error));
                hook.ca = None;
            }
        }
    }
    problems
}

pub(super) fn write(out: &mut Writer, hook: &Webhook) {
    out.text("url", Some(&hook.url));
    out.bare("secret", Some(&hook.secret));
    out.list("events", hook.events.iter().map(quoted));
    out.text("ca", hook.ca.as_ref().map(|file| &file.path));
}
