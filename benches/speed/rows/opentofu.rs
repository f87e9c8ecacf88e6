//! How `tofu plan` grows with the number of nodes.

use crate::{
    cores::{self, Core},
    harness::{Site, Tofu},
    table::{Line, Table},
};
use std::time::Instant;

const NODES: &str = r#"
resource "rackd_node" "all" {
  count = COUNT
  name  = "node-${count.index}"
  mac   = format("52:54:00:00:%02x:%02x", floor(count.index / 256), count.index % 256)
  rack  = "dc0"
}
"#;

pub fn growth(table: &mut Table) {
    let [large, small] = table.alternate([1000, 100], |count| {
        let site = cores::on(Core::Server, Site::split).ready();
        let tofu = Tofu::new(&site, "tofu");
        tofu.write("main.tf", &NODES.replace("COUNT", &count.to_string()));
        ["plan", "apply -auto-approve", "plan -detailed-exitcode"].map(|command| {
            let started = Instant::now();
            tofu.exits(0, command);
            started.elapsed().as_secs_f64()
        })
    });
    for (at, which) in [(0, "new"), (2, "unchanged")] {
        let seconds = |rounds| super::each(rounds, |it: &[f64; 3]| it[at]);
        let line = Line::new(
            format!("`tofu plan` of 1,000 {which} nodes: s"),
            seconds(&large),
        );
        table.add(line.against("100 nodes", seconds(&small)).at_most(12.0));
    }
}
