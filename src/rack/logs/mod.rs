//! What nodes have printed. It is kept at their rack, cleaned and within bounds.
//!
//! No method may be called with the ledger's view held.

mod clean;
mod files;

use crate::{ledger::Ledger, upkeep::RESERVE};
use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use rackd_model::{Id, Name, Node, Time};
use rackd_protocol::api::{Error, LogFilter, LogLine, LogSource, Page, Paging};
use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

/// The logs of all nodes together.
const ALL_BYTES: u64 = 512 << 20;
/// They are weighed again after this much has been written.
const WEIGH_EVERY: u64 = ALL_BYTES / 8;

pub(crate) struct Logs {
    folder: PathBuf,
    ledger: Arc<Ledger>,
    state: Mutex<State>,
}

struct State {
    last_id: u64,
    unweighed: u64,
}

impl Logs {
    pub(crate) fn open(folder: &Path, ledger: Arc<Ledger>) -> io::Result<Self> {
        let folder = folder.join("logs");
        rackd_storage::private_folder(&folder)?;
        let state = Mutex::new(State {
            last_id: 0,
            unweighed: WEIGH_EVERY,
        });
        Ok(Self {
            folder,
            ledger,
            state,
        })
    }

    /// `text` is whole lines, so that no secret is cut in two.
    pub(crate) fn append(&self, node: &Node, source: LogSource, text: &str) {
        self.append_of(node, source, None, text);
    }

    pub(crate) fn append_of(
        &self,
        node: &Node,
        source: LogSource,
        step: Option<&Name>,
        text: &str,
    ) {
        let lines = clean::lines(text, self.secrets_of(node).iter().map(String::as_str));
        // Leases and facts come first.
        let free = statvfs(&self.folder).map_or(0, |it| it.blocks_available() * it.fragment_size());
        if lines.is_empty() || free < RESERVE {
            return;
        }
        let mut state = self.state.lock();
        let at = Time::now();
        // From the time, so that they go on growing after a restart and sort with a peer's.
        let first = (state.last_id + 1).max(at.0 * 1000);
        state.last_id = first + lines.len() as u64;
        let lines = Vec::from_iter((first..).zip(lines).map(|(id, text)| LogLine {
            id,
            at,
            source,
            step: step.cloned(),
            text,
        }));
        let name = step.map_or(source.to_string(), |step| format!("{source}-{step}"));
        match files::append(&self.folder_of(node.id).join(name), &lines) {
            Ok(bytes) => state.unweighed += bytes,
            Err(error) => tracing::warn!("cannot keep the log of {}: {error}", node.name),
        }
        if state.unweighed >= WEIGH_EVERY {
            state.unweighed = 0;
            drop(state);
            let worth = |id| Some(self.ledger.view().nodes.get(id)?.is_accepted());
            files::make_room(&self.folder, ALL_BYTES - WEIGH_EVERY, worth);
        }
    }

    /// Oldest first. It has no step's lines.
    pub(crate) fn lines(&self, node: Id, source: LogSource) -> Vec<LogLine> {
        let _no_writer = self.state.lock();
        files::read(&self.folder_of(node).join(source.as_str()))
    }

    pub(crate) fn page(
        &self,
        node: Id,
        paging: &Paging,
        filter: &LogFilter,
    ) -> Result<Page<LogLine>, Error> {
        let (limit, after) = (paging.limit()?, paging.after_id()?);
        let mut lines: Vec<_> = {
            let _no_writer = self.state.lock();
            files::within(&self.folder_of(node))
                .flat_map(|file| files::read(&file))
                .collect()
        };
        lines.retain(|line| line.id > after && filter.admits(line));
        lines.sort_by_key(|line| line.id);
        Ok(Page::first(lines, limit, |line| line.id.to_string()))
    }

    fn folder_of(&self, node: Id) -> PathBuf {
        self.folder.join(node.to_string())
    }

    /// All that the node may have been given, and the private part of its URLs.
    fn secrets_of(&self, node: &Node) -> Vec<String> {
        let view = self.ledger.view();
        let named = node
            .secrets(&view.site)
            .filter_map(|name| view.secrets.get(name));
        let boots = node.deployments().filter_map(|it| it.boot.as_ref());
        (named.map(|secret| secret.expose().to_owned()))
            .chain(boots.map(|boot| boot.token.to_string()))
            .collect()
    }
}
