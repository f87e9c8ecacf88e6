//! `rackctl cluster`.

mod up;

use super::{
    output::{Context, count, note, warn},
    progress::Board,
    table::{cell, columns, fields, joined, plain, table_of},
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
    let deployed = |it: &ClusterView| {
        let deployed = it.nodes.iter().filter(|it| it.state == State::Deployed);
        let needed = it.nodes.iter().filter(|it| !it.released);
        format!("{} of {}", deployed.count(), needed.count())
    };
    table_of! { for cluster in clusters;
        "NAME" => cluster.name,
        "STATE" => cluster.state,
        "DEPLOYED" => deployed(cluster),
        "API" => cell(cluster.api_vip),
        "INGRESS" => cell(cluster.ingress_vip),
        "TAGS" => joined(&cluster.tags, ", "),
    }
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
    let passing = |checks: &[Checked]| {
        let passing = checks.iter().filter(|it| it.error.is_none()).count();
        cell((!checks.is_empty()).then(|| format!("{passing} of {}", checks.len())))
    };
    let filled =
        |roles: &[_]| (cluster.nodes.iter()).any(|node| roles.contains(&node.cluster_role));
    let stages = table_of! { for (number, stage) in (1_u32..).zip(&cluster.stages);
        "STAGE" => number,
        "ROLES" => joined(&stage.roles, ", "),
        "STATE" => stage.state.to_string() + if filled(&stage.roles) { "" } else { " (no nodes)" },
        "CHECKS" => joined(&stage.ready, ", "),
        "PASSING" => passing(&stage.checks),
    };
    let nodes = table_of! { for node in &cluster.nodes;
        "NODE" => node.name,
        "ROLE" => node.cluster_role,
        "STATE" => node.state.to_string() + if node.released { " (released)" } else { "" },
        "IP" => cell(node.ip),
        "ZONE" => cell(node.zone.as_ref()),
        "HOST" => cell(node.vm.as_ref().map(|vm| &vm.host)),
        "CAUSE" => cell(node.cause.as_ref()),
    };
    let checks = cluster.stages.iter().flat_map(|stage| &stage.checks);
    let failing = checks.filter_map(|it| Some(("failing:", failure(it)?)));
    let problems = cluster.problems.iter().map(|it| ("problem:", it.clone()));
    let warnings = cluster.warnings.iter().map(|it| ("warning:", it.clone()));
    let notes = fields(failing.chain(problems).chain(warnings));
    joined([head, stages, nodes, notes], "\n")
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

/// Why a check does not pass, if it does not.
fn failure(it: &Checked) -> Option<String> {
    let error = it.error.as_ref()?;
    Some(format!("{} on {}: {error}", it.check, asked(it)))
}
