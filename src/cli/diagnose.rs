//! `rackctl why` and `rackctl doctor`.

use super::{
    failure::Printed,
    output::{Context, count},
    table::{cell, columns, fields, joined, relative, table},
};
use anyhow::{Result, ensure};
use rackd_client::NodeRef;
use rackd_model::{Name, Time, printable};
use rackd_protocol::api::{Finding, Severity, Verdict, Why};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl why web-1
  rackctl why 52:54:00:12:00:01 --json")]
pub(crate) struct WhyArgs {
    /// A node's name, or any MAC, even one that never became a node
    node: NodeRef,
}

impl WhyArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        context.show(&context.client()?.why(&self.node)?, |why| {
            story(why, Time::now())
        })
    }
}

pub(crate) fn story(why: &Why, now: Time) -> String {
    let macs = joined(&why.macs, ", ");
    let heading = match (&why.node, why.state) {
        (Some(name), Some(state)) => format!("{name} ({macs}) is {state}"),
        _ => format!("{macs} is not a node"),
    };
    let timeline = match why.timeline.first() {
        None => format!("Rack {} has no record of it.\n", why.rack),
        Some(first) => {
            let several = why.timeline.iter().any(|moment| moment.mac != first.mac);
            let rows = columns(why.timeline.iter().map(|moment| {
                [
                    format!("+{:.1}s", moment.time.since(first.time).as_secs_f64()),
                    moment.stage.to_string(),
                    cell(several.then_some(moment.mac)),
                    cell(moment.fault.then_some("!")),
                    moment.detail.clone(),
                ]
            }));
            let rows = joined(rows.lines().map(|line| format!("  {line}\n")), "");
            format!(
                "Rack {} saw this, from {}:\n{rows}",
                why.rack,
                relative(first.time, now)
            )
        }
    };
    let verdict = match why.verdict {
        Verdict::Healthy => "healthy",
        Verdict::Booting => "still booting",
        Verdict::Stopped => "stopped here",
    };
    let heard = why.timeline.last().map(|last| relative(last.time, now));
    let basis = if why.inferred { "inferred" } else { "seen" };
    let cause = match why.verdict {
        Verdict::Booting => format!("If it goes no further: {}", why.cause),
        _ => why.cause.clone(),
    };
    let conflicts = why.conflicts.iter().map(|it| ("Conflict:", it.clone()));
    let conclusion = fields(
        [
            ("Last heard:", cell(heard)),
            ("Stage:", format!("{} ({verdict})", why.stage)),
            (&format!("Cause ({basis}):"), cause),
            ("Advice:", why.advice.clone()),
        ]
        .into_iter()
        .chain(conflicts),
    );
    let causes = columns((why.causes.iter().zip(1..)).flat_map(|(it, place)| {
        [
            [format!("{place}."), "Cause:".to_owned(), it.cause.clone()],
            [String::new(), "Check:".to_owned(), it.check.clone()],
            [String::new(), "Fix:".to_owned(), it.fix.clone()],
        ]
    }));
    let causes = match why.causes.is_empty() {
        true => causes,
        false => format!("\nWhat fits, the likeliest first:\n{causes}"),
    };
    let shown = |line: &String| format!("  {}\n", printable(line, usize::MAX));
    let console = match joined(why.console.iter().map(shown), "") {
        lines if lines.is_empty() => lines,
        lines => format!("\nIts serial console showed:\n{lines}"),
    };
    format!("{heading}.\n\n{timeline}{console}\n{conclusion}{causes}")
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackctl doctor
  rackctl doctor --rack dc0 --json")]
pub(crate) struct DoctorArgs {
    /// Check only this rack
    #[arg(long)]
    rack: Option<Name>,
}

impl DoctorArgs {
    pub(crate) fn run(self, context: &Context) -> Result<()> {
        let findings = context.client()?.doctor(self.rack.as_ref())?.findings;
        context.show(&findings[..], report)?;
        let errors = findings
            .iter()
            .filter(|it| it.severity == Severity::Error)
            .count();
        ensure!(
            errors == 0,
            Printed(format!("found {}", count(errors, "error")))
        );
        Ok(())
    }
}

fn report(findings: &[Finding]) -> String {
    let rows = findings.iter().map(|finding| {
        let fix = cell(finding.fix.as_ref().map(|fix| format!("Fix: {fix}")));
        [
            finding.rack.to_string(),
            finding.check.clone(),
            finding.severity.to_string(),
            joined([&finding.message, &fix], "  "),
        ]
    });
    table(["RACK", "CHECK", "RESULT", "FINDING"], rows)
}
