//! Runs every command and route on a site, and on one with ten times the nodes, subnets,
//! racks and cluster members. A cost that is a product of any two shows as a hundredfold.
//! The cost is the CPU time of the region, its database, the first rack and `rackctl`.

mod steps;

use super::{
    each,
    estate::{Engine, Estate},
};
use crate::{
    cores,
    harness::{Outcome, images},
    load::dhcp::mac,
    table::{Line, Table},
};
use rackd_model::Arch;
use std::{fmt::Write, thread, time::Duration};
use steps::{Action, Step};

const TARGET: f64 = 12.0;
/// For what a change sets off, such as gathering names.
const SETTLE: Duration = Duration::from_millis(300);
/// A step has ended once less than this is used in that time.
const QUIET: Duration = Duration::from_millis(30);
/// In the larger site. A fifth of the nodes are the largest cluster that there can be.
const NODES: u32 = 25_000;
const SUBNETS: u32 = 4000;
const RACKS: u32 = 100;
const ROLES: [&str; 5] = ["member", "pooled", "spare", "old", "filed"];

pub fn over_racks(table: &mut Table) {
    sweep(table, Engine::Sqlite, RACKS);
}

pub fn on_one_rack(table: &mut Table) {
    sweep(table, Engine::Sqlite, 1);
}

pub fn on_postgres(table: &mut Table) {
    sweep(table, Engine::Postgres, RACKS);
}

fn sweep(table: &mut Table, engine: Engine, racks: u32) {
    let (steps, shrink) = (steps::all(), table.shrink);
    let sizes = [1, 10].map(|part| [NODES, SUBNETS, racks].map(|it| (it / shrink / part).max(1)));
    let [large, small] = table.alternate(sizes, |size| measure(engine, size, &steps));
    let [nodes, subnets, racks] = sizes[0];
    let site = format!(
        "{nodes} nodes, {subnets} subnets, {racks} racks{}",
        engine.note()
    );
    let lines = steps.iter().enumerate().map(|(at, step)| {
        let cost = |rounds| each(rounds, |it: &Vec<f64>| it[at]);
        let line = Line::new(format!("{}, {site}: CPU ms", step.title), cost(&large));
        line.against("a tenth", cost(&small)).at_most(TARGET)
    });
    table.add_worst(lines.collect());
}

fn measure(engine: Engine, size: [u32; 3], steps: &[Step]) -> Vec<f64> {
    let mut estate = Estate::new(engine);
    estate.link(size[2]);
    furnish(&estate, size);
    let site = &estate.site;
    let used = || {
        let rack = cores::exact_time(site.rack.pid().unwrap());
        estate.region_time() + rack + cores::children_time()
    };
    let (mut token, mut surprises) = (String::new(), Vec::new());
    let costs = steps.iter().map(|step| {
        let before = used();
        let said = |it: Outcome| (it.code == 0, it.code > 1, it.stderr + &it.stdout);
        let (succeeded, broke, text) = match &step.action {
            Action::AtRegion(words) => said(
                site.ctl()
                    .with_input(&words.replace("{id}", &token), "a secret"),
            ),
            Action::AtRack(words) => said(site.ctl_of(&site.rack).run(words)),
            Action::Request([method, path, body]) => {
                let answer = site.api(method, path, body.as_bytes());
                (answer.status < 300, answer.status >= 500, answer.text())
            }
        };
        if !matches!(&step.action, Action::Request([method, ..]) if method == "GET") {
            let mut last = Duration::ZERO;
            while used().saturating_sub(last) > QUIET {
                last = used();
                thread::sleep(SETTLE);
            }
        }
        let cost = used().saturating_sub(before);
        if succeeded == step.fails || broke {
            surprises.push(format!("{}: {text:.400}", step.title));
        }
        if step.title.starts_with("`token create") {
            let id = text
                .split("\"id\": \"")
                .nth(1)
                .and_then(|it| it.split('"').next());
            token = id.unwrap_or_default().to_owned();
        }
        cost.as_secs_f64() * 1e3
    });
    let costs = costs.collect();
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    costs
}

/// Applies the subnets, and writes the files that the steps name.
fn furnish(estate: &Estate, [nodes, subnets, racks]: [u32; 3]) {
    let site = &estate.site;
    images::add_fakes(site);
    images::put(site, &images::fake_system(site, "rescue", Arch::Amd64));
    site.write("kernel", images::program("spare", 5000));

    site.write(
        "hosts.j2",
        "{% for it in cluster.members %}{{ it.ip }} {{ it.fqdn }}\n{% endfor %}",
    );
    site.write(
        "user-data.j2",
        "#cloud-config\nbootcmd: [echo {{ subnets.s0.cidr }} \
         {% if cluster is defined %}{{ cluster.roles.worker[0].fqdn }}{% endif %}]\n",
    );
    let network = |number: u32| format!("10.{}.{}", number / 250, number % 250);
    let (mut file, mut table) = (
        steps::read("benches/speed/rows/sweep.toml"),
        "name,mac,ip,role,profile\n".to_owned(),
    );
    for number in 0..subnets {
        let (rack, network) = (number % racks, network(number));
        let keys = format!("rack = 'dc{rack}'\ncidr = '{network}.0/24'\ndhcp = 'serve'");
        writeln!(file, "[subnet.s{number}]\n{keys}\nunknown = 'ignore'").unwrap();
    }
    site.apply(&file);
    for number in 0..nodes {
        let ip = format!(
            "{}.{}",
            network(number / 5 % subnets),
            10 + number % 5 + number / 5 / subnets * 5
        );
        let (mac, role) = (mac((1 << 24) | number), ROLES[number as usize % 5]);
        match role {
            "filed" => writeln!(
                file,
                "[node.n{number}]\nmac = '{mac}'\nip = '{ip}'\nrole = '{role}'"
            ),
            _ => writeln!(table, "n{number},{mac},{ip},{role},live"),
        }
        .unwrap();
    }
    site.write("site.toml", file);
    site.write("nodes.csv", table);
}
