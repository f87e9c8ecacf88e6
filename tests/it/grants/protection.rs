//! Only an order that names a machine and says so lifts its protection.

use crate::harness::{SUBNET, Site, assert_contains, mac};
use rackd_protocol::api::AuditEntry;

fn node(name: &str, number: u16, more: &str) -> String {
    format!("[node.{name}]\nmac = '{}'\n{more}\n", mac(number))
}

#[test]
fn a_site_file_lifts_protection_only_by_saying_so() {
    let site = Site::single().ready();
    let file = |db, web, more| format!("{SUBNET}{}{}", node("web", web, ""), node("db", db, more));
    site.apply(&file(1, 2, "protected = true"));
    site.write("short.toml", file(1, 2, ""));
    let told = site.ctl().run("apply short.toml --yes").expect(0);
    assert_contains(&(told.stdout + &told.stderr), "the protection of node db");

    site.write("swapped.toml", file(2, 1, "protected = true"));
    assert_contains(
        &site.ctl().fails("apply swapped.toml --yes"),
        "is db, which is protected",
    );
    site.write("empty.toml", "");
    assert_contains(&site.ctl().fails("apply empty.toml --prune --yes"), "db");
    let db = site.node("db");
    assert!(db.protected && db.macs == [mac(1)]);

    site.apply(&file(1, 2, "protected = false"));
    assert!(!site.node("db").protected);
}

#[test]
fn commands_that_do_not_name_a_protected_machine_leave_it_alone() {
    let site = Site::single().ready();
    let ctl = site.ctl();
    let add = |name, host| {
        format!(
            "enlist add --mac {} --name {name} --ip 198.19.0.{host}",
            mac(1)
        )
    };
    ctl.ok(&add("old", 11));
    ctl.ok(&add("db", 11));
    let audit: Vec<AuditEntry> = ctl.json("audit");
    assert_contains(&audit.last().unwrap().message, "old");
    ctl.ok("node set db --role db --protected true");

    assert_contains(&ctl.fails(&add("web", 11)), "would rename it to web");
    assert_contains(&ctl.fails(&add("db", 12)), "would change its address");
    site.write("nodes.csv", format!("name,mac\nweb,{}\n", mac(1)));
    assert_contains(
        &ctl.fails("enlist import nodes.csv --yes"),
        "is db, which is protected",
    );

    // As when the variable with the node's name is empty.
    ctl.run("node set --role db --protected false").expect(2);
    ctl.run("node set --where role=db --protected false")
        .expect(2);
    ctl.run("node set --all --unset protected").expect(2);
    let db = site.node("db");
    assert!(db.protected && db.ip == Some([198, 19, 0, 11].into()));
}
