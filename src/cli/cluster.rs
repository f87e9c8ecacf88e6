//! `rackctl cluster`.

mod up;

use super::{
    output::{Context, count, note, warn},
    progress::Board,
    table::{cell, columns, fields, joined, plain, table},
};
use anyhow::{Context as _, Result};
use rackd_model::{Label, Name, State};
use rackd_protocol::api::{Checked, ClusterFilter, ClusterState, ClusterView, TakeDown};
use rackd_storage::read_bytes;
use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the site's clusters
    #[command(after_help = "Example:\n  rackctl cluster list --tag stage=prod")]
    List {
        /// Only those with this tag
        #[arg(long)]
        tag: Option<String>,
        /// Only those in this state: down, partial, failed or up
        #[arg(long)]
        state: Option<ClusterState>,
    },
    /// Show a cluster's stages and nodes, and make its checks
    #[command(after_help = "Example:\n  rackctl cluster status k8s")]
    Status { name: Label },
    /// Compose its VMs and deploy it, stage by stage; run again, it resumes
    #[command(after_help = "Example:\n  rackctl cluster up k8s --yes")]
    Up(up::Args),
    /// Release its nodes, destroy its VMs and end their leases
    #[command(after_help = "Example:\n  rackctl cluster down k8s")]
    Down { name: Label },
    /// Write the files that its installer needs, from its templates
    #[command(after_help = "Example:\n  rackctl cluster render ocp --dir install")]
    Render {
        name: Label,
        /// The folder to write them in [default: the cluster's name]
        #[arg(long)]
        dir: Option<PathBuf>,
    },
}

impl Command {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::List { tag, state } => {
                let clusters = context.client()?.clusters(&ClusterFilter { tag, state })?;
                context.show(&clusters[..], list)
            }
            Self::Status { name } => context.show(&context.client()?.cluster(&name, true)?, status),
            Self::Up(args) => context.show(&args.run(context)?, status),
            Self::Down { name } => down(context, &name),
            Self::Render { name, dir } => {
                render(context, &name, &dir.unwrap_or(name.as_str().into()))
            }
        }
    }
}

fn list(clusters: &[ClusterView]) -> String {
    let row = |it: &ClusterView| {
        let deployed = it.nodes.iter().filter(|it| it.state == State::Deployed);
        let needed = it.nodes.iter().filter(|it| !it.released);
        [
            it.name.to_string(),
            it.state.to_string(),
            format!("{} of {}", deployed.count(), needed.count()),
            cell(it.api_vip),
            cell(it.ingress_vip),
            joined(&it.tags, ", "),
        ]
    };
    let header = ["NAME", "STATE", "DEPLOYED", "API", "INGRESS", "TAGS"];
    table(header, clusters.iter().map(row))
}

/// Whom a check asked: "web-1 (10.0.0.5)", or "api (10.0.0.9)".
fn asked(it: &Checked) -> String {
    let whom = (it.node.as_ref()).map_or(it.check.whom().to_string(), Label::to_string);
    whom + &cell(it.ip.map(|ip| format!(" ({ip})")))
}

fn status(cluster: &ClusterView) -> String {
    let head = fields([
        ("name", cluster.name.to_string()),
        ("state", cluster.state.to_string()),
        ("domain", cell(cluster.domain.as_ref())),
        ("api_vip", cell(cluster.api_vip)),
        ("ingress_vip", cell(cluster.ingress_vip)),
        ("tags", joined(&cluster.tags, ", ")),
    ]);
    let stages = (1..).zip(&cluster.stages).map(|(number, it): (u32, _)| {
        let passing = it.checks.iter().filter(|it| it.error.is_none()).count();
        let made = it.checks.len();
        let empty = !(cluster.nodes.iter()).any(|node| it.roles.contains(&node.cluster_role));
        [
            number.to_string(),
            joined(&it.roles, ", "),
            it.state.to_string() + if empty { " (no nodes)" } else { "" },
            joined(&it.ready, ", "),
            cell((made > 0).then(|| format!("{passing} of {made}"))),
        ]
    });
    let stages = table(["STAGE", "ROLES", "STATE", "CHECKS", "PASSING"], stages);
    let nodes = cluster.nodes.iter().map(|it| {
        [
            it.name.to_string(),
            it.cluster_role.to_string(),
            it.state.to_string() + if it.released { " (released)" } else { "" },
            cell(it.ip),
            cell(it.zone.as_ref()),
            cell(it.vm.as_ref().map(|vm| &vm.host)),
            cell(it.cause.as_ref()),
        ]
    });
    let header = ["NODE", "ROLE", "STATE", "IP", "ZONE", "HOST", "CAUSE"];
    let checks = cluster.stages.iter().flat_map(|stage| &stage.checks);
    let failing = checks.filter_map(|it| {
        let error = it.error.as_ref()?;
        Some((
            "failing:",
            format!("{} on {}: {error}", it.check, asked(it)),
        ))
    });
    let problems = cluster.problems.iter().map(|it| ("problem:", it.clone()));
    let warnings = cluster.warnings.iter().map(|it| ("warning:", it.clone()));
    let notes = fields(failing.chain(problems).chain(warnings));
    joined([head, stages, table(header, nodes), notes], "\n")
}

fn down(context: &Context, name: &Label) -> Result<()> {
    let client = context.client()?;
    let request = |dry_run, if_destroys| TakeDown {
        dry_run,
        if_destroys,
    };
    let planned = client.take_down(name, &request(true, None))?.destroys;
    if !planned.is_empty() {
        let rows = planned.iter();
        let rows = rows.map(|(node, losses)| [format!("{node}:"), losses.join("; ")]);
        note("This destroys:");
        (columns(rows).lines()).for_each(|line| note(format_args!("  {line}")));
        let nodes = count(planned.len(), "node");
        context.confirm(&format!("take down cluster {name}, on {nodes}"))?;
    }
    let busy = Board::quiet("Taking it down");
    let taken = client.take_down(name, &request(false, Some(planned)))?;
    drop(busy);
    taken.warnings.iter().for_each(|text| warn(plain(text)));
    context.show(&taken, |_| format!("Cluster {name} is down."))
}

/// Each file appears whole, and only its owner can read it: it may hold secrets.
fn render(context: &Context, name: &Label, dir: &Path) -> Result<()> {
    let files = context.client()?.render_cluster(name)?;
    let mut paths = Vec::new();
    for (file, text) in &files {
        // A name has no slash, so the file stays in its folder.
        file.parse::<Name>()?;
        let path = dir.join(file);
        if path.exists() && !read_bytes(&path, text.len()).is_ok_and(|old| old == text.as_bytes()) {
            context.confirm(&format!("replace {}, which differs", path.display()))?;
        }
        paths.push(path);
    }
    for (path, text) in paths.iter().zip(files.values()) {
        let write = || -> Result<()> {
            fs::create_dir_all(dir)?;
            let mut file = tempfile::NamedTempFile::new_in(dir)?;
            file.write_all(text.as_bytes())?;
            file.persist(path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    context.show(&paths, |paths| {
        joined(paths.iter().map(|it| it.display()), "\n")
    })
}
