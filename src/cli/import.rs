//! `rackctl enlist import`.

use super::{
    describe,
    failure::refusal,
    output::{Context, count, note, settled, some_of, warn},
    progress::Board,
    table::{joined, plain},
};
use anyhow::{Context as _, Result, anyhow};
use rackd_client::Client;
use rackd_model::{Problem, Problems, limits::SITE_BYTES};
use rackd_protocol::api::{Declare, Declared, DeclaredNode, Error};
use rackd_storage::read_bytes;
use rackd_table as table;
use rackd_table::Row;
use std::{
    collections::BTreeSet,
    io::ErrorKind,
    path::{Path, PathBuf},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl enlist import nodes.csv --dry-run
  rackctl enlist import nodes.csv
  rackctl enlist import /etc/dnsmasq.conf
  rackctl enlist import maas-machines.json maas-power.json")]
pub(crate) struct Args {
    /// A table with a MAC in each row, or files of dnsmasq, ISC dhcpd, Kea, MAAS or NetBox
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Show the nodes as they would be, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub(crate) fn run(mut self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let files = self
            .files
            .iter()
            .map(|file| read(file).with_context(|| format!("cannot read {}", file.display())));
        let contents = files.collect::<Result<Vec<_>>>()?;
        let live = client.site()?.declaration;
        let mut table = table::read_files(&contents, &mut self.files, &live.site)
            .map_err(|errors| self.mistakes(errors.into_iter()))?;
        table.yield_to(&live.nodes);
        for text in &table.notes {
            note(plain(text));
        }
        if !table.unused_columns.is_empty() {
            let names = table.unused_columns.iter().map(|name| plain(name));
            note(format_args!("Unused columns: {}", joined(names, ", ")));
        }
        if !table.left_out.is_empty() {
            note("Not carried over:");
        }
        for text in &table.left_out {
            note(format_args!("  {}", plain(text)));
        }
        let declared = |row: &Row| DeclaredNode {
            name: row.name.clone(),
            spec: row.spec.clone(),
            adopt: row.adopt,
            old_ips: row.further_ips.clone(),
            power_secret: row.power_secret.clone(),
        };
        let request = Declare {
            nodes: table.rows.iter().map(declared).collect(),
            dry_run: self.dry_run,
            ..Declare::default()
        };
        let busy = Board::quiet("Importing");
        let changed = client.declare(&request).map_err(|error| {
            if error.problems.is_empty() {
                return error;
            }
            let placed = error.problems.into_iter().map(|it| in_row(it, &table.rows));
            self.mistakes(placed)
        })?;
        drop(busy);
        let Declared {
            nodes,
            created,
            updated,
        } = settled(changed);
        context.show(&nodes[..], describe::nodes)?;
        unset_secrets(&client, &table.rows);
        let same = nodes.len().saturating_sub(created + updated);
        let lead = if self.dry_run {
            "Would import"
        } else {
            "Imported"
        };
        note(format_args!(
            "{lead} {}: {created} new, {updated} changed, {same} unchanged.",
            count(nodes.len(), "node")
        ));
        Ok(())
    }

    fn mistakes(&self, problems: impl Iterator<Item = Problem>) -> Error {
        let input = |one: &Problem| one.place().cell.as_ref()?.input;
        let named = problems.map(|one| {
            let file = &self.files[input(&one).unwrap_or_default() as usize];
            one.in_file(file.display())
        });
        let mut all: Vec<_> = named.collect();
        all.sort_by_key(|one| (input(one), one.place().line));
        refusal(Problems(all), "nothing was imported")
    }
}

/// Names the secrets that the rows' power needs, and that nobody has set.
fn unset_secrets(client: &Client, rows: &[Row]) {
    let lacking = rows.iter().filter(|row| row.power_secret.is_none());
    let named = lacking.filter_map(|row| Some(&row.spec.power.as_ref()?.password.as_ref()?.secret));
    let mut names: BTreeSet<_> = named.collect();
    if !names.is_empty() {
        for secret in client.secrets().unwrap_or_default() {
            names.remove(&secret.name);
        }
    }
    if !names.is_empty() {
        warn(format_args!(
            "power needs `rackctl secret set` for {}",
            some_of(names)
        ));
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    read_bytes(path, SITE_BYTES).map_err(|error| match error.kind() {
        ErrorKind::FileTooLarge => anyhow!("{error}: split it"),
        _ => error.into(),
    })
}

/// The region names a node by its index in the request: `nodes`, 3, `ip`.
fn in_row(mut problem: Problem, rows: &[Row]) -> Problem {
    let row = (problem.path.get(1)).and_then(|index| rows.get(index.parse::<usize>().ok()?));
    problem.cell_mut().column = (problem.path.get(2)).map(|key| match key.as_str() {
        "power_secret" => "BMC password".to_owned(),
        _ => key.clone(),
    });
    (problem.in_row(row.map(|row| row.line))).in_input(row.and_then(|row| row.file))
}
