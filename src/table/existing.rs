//! What an import must not replace on a node that exists.

use super::Table;
use rackd_model::{Label, NodeSpec};
use std::collections::{BTreeMap, HashMap};

impl Table {
    /// Keeps the nodes' disk hints, which decide what a deployment overwrites, and
    /// their power settings where a row only guesses.
    pub fn yield_to(&mut self, nodes: &BTreeMap<Label, NodeSpec>) {
        let by_mac: HashMap<_, _> = nodes.iter().map(|it| (it.1.mac, it)).collect();
        for row in &mut self.rows {
            let Some((name, old)) = by_mac.get(&row.spec.mac) else {
                continue;
            };
            let differs = |new: &mut _| old.disk.as_ref().is_some_and(|old| old != new);
            if row.spec.disk.take_if(differs).is_some() {
                let kept = format!("of {name}: the boot disk, since the node has another `disk`");
                self.left_out.push(kept);
            }
            let (Some(new), Some(old)) = (&mut row.spec.power, &old.power) else {
                continue;
            };
            let other_driver = old.driver.is_some() && old.driver != new.driver;
            if other_driver && row.driver_is_guessed {
                (row.spec.power, row.power_secret) = (None, None);
                self.left_out.push(format!(
                    "of {name}: the BMC, since the node has another driver; add a column \"BMC type\""
                ));
            } else if !other_driver && row.power_secret.is_none() && old.password.is_some() {
                new.password = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn a_row_keeps_the_disk_the_driver_and_the_secret_that_a_node_has() {
        let mac = "52:54:00:00:00:01";
        let power =
            json!({ "driver": "ipmi", "address": "10.9.0.1", "password": { "secret": "own" } });
        let node = json!({ "mac": mac, "disk": { "serial": "CHOSEN" }, "power": power });
        let nodes: BTreeMap<Label, NodeSpec> = from_value(json!({ "a": node })).unwrap();
        let import = |headings: &str, cells: &str| {
            let text = format!("name,mac,{headings}\na,{mac},{cells}\n");
            let mut table = crate::read(text.as_bytes()).unwrap();
            table.rows[0].spec.disk = from_value(json!({ "serial": "OTHER" })).unwrap();
            table.yield_to(&nodes);
            assert_eq!(table.rows[0].spec.disk, None);
            (table.rows.remove(0).spec.power, table.left_out.len())
        };
        assert_eq!(import("BMC IP", "10.9.0.2"), (None, 2));
        let (moved, _) = import("IPMI IP,IPMI user", "10.9.0.2,root");
        let moved = moved.unwrap();
        assert_eq!(
            (moved.address.as_deref(), moved.password),
            (Some("10.9.0.2"), None)
        );
        assert!(import("BMC IP,BMC type", "10.9.0.2,redfish").0.is_some());
    }
}
