//! The rules of `[step.NAME]`.

use super::{Table, is_one_line};
use crate::{Problem, Site, Span, Step, When, limits};

/// Reading a whole large disk takes over a day.
const LONGEST: Span = Span::seconds(7 * 86_400);
const ARGUMENT_BYTES: usize = 4096;

pub(super) fn check(site: &Site, problems: &mut Vec<Problem>) {
    let (count, limit) = (site.steps.len(), limits::STEPS);
    if count > limit {
        let message = format!("the site has {count} steps, and the limit is {limit}");
        return problems.push(Problem::new(&["step"], message, "remove some"));
    }
    for (name, step) in &site.steps {
        let mut table = Table {
            kind: "step",
            name: name.as_str(),
            problems,
        };
        program(name.as_str(), step, &mut table);
        if step.run.is_none() {
            shipped_arguments(name.as_str(), step, &mut table);
        }
        if step.timeout.0.as_secs() == 0 || step.timeout.0 > LONGEST.0 {
            let message = format!("a step takes from 1 second to 7 days, not {}", step.timeout);
            table.fault(&["timeout"], message, "write it like \"30m\"");
        }
        let bytes: usize = step.args.iter().map(|it| it.len() + 1).sum();
        if bytes > ARGUMENT_BYTES || !step.args.iter().all(|it| is_one_line(it)) {
            let message = format!("arguments are lines of text, of {ARGUMENT_BYTES} bytes in all");
            table.fault(&["args"], message, "put longer text in the script");
        }
        if step.writes_disks && step.when.contains(&When::Enlist) {
            let message = "a step that writes needs a grant, and an enlistment has none";
            let fix = "use when = \"inspect\", and run `rackctl node inspect`";
            table.fault(&["when"], message, fix);
        }
    }
}

fn program(name: &str, step: &Step, table: &mut Table<'_>) {
    match &step.run {
        None if !Step::SHIPPED.contains(&name) => {
            let shipped = Step::SHIPPED.join(", ");
            let fix = format!("add run = \"{name}.sh\", or name the step after one of: {shipped}");
            table.fault(&["run"], "run is missing", fix);
        }
        None if step.writes_disks => {
            let message = format!("rackd's own step {name} writes to no disk");
            table.fault(&["writes_disks"], message, "remove it");
        }
        Some(file)
            if file.is_template() || !file.secrets.is_empty() || !file.includes.is_empty() =>
        {
            let fix = "drop .j2 from its name, and give it args";
            table.fault(&["run"], "a step is no template, and gets no secrets", fix);
        }
        Some(file) if file.content.size > limits::CONFIG_BYTES as u64 => {
            let message = format!("it is over the limit of {} MiB", limits::CONFIG_BYTES >> 20);
            table.fault(&["run"], message, "let a script fetch it with wget");
        }
        _ => {}
    }
}

/// A slip here would fail every machine, as if each were faulty.
fn shipped_arguments(name: &str, step: &Step, table: &mut Table<'_>) {
    let (takes, usual) = match name {
        "memory" => ("a number of seconds", "300"),
        "cpu" => ("a number of seconds", "120"),
        "disk-read" => ("a number of GiB, or all", "16"),
        "link-speed" => ("a number of Mbit/s", "1000"),
        "disk-health" if !step.args.is_empty() => {
            return table.fault(&["args"], "disk-health takes no argument", "remove it");
        }
        _ => return,
    };
    let given = step.args.first().map_or(usual, String::as_str);
    let number = given
        .parse::<u32>()
        .ok()
        .filter(|_| !given.starts_with(['0', '+']));
    if step.args.len() > 1 || (number.is_none() && (name, given) != ("disk-read", "all")) {
        let fix = format!("write it like [\"{usual}\"]");
        table.fault(&["args"], format!("{name} takes {takes}"), fix);
    } else if matches!(name, "memory" | "cpu")
        && number.map(u64::from) >= Some(step.timeout.0.as_secs())
    {
        let message = format!(
            "it runs for {given} s, and would be killed after {}",
            step.timeout
        );
        table.fault(&["args"], message, "give it a longer timeout");
    }
}
