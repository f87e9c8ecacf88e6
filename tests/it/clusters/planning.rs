//! What `plan` and other commands refuse, for a cluster's sake.

use super::{PROFILE, TEMPLATE, node};
use crate::harness::{SUBNET, Site, assert_contains, mac};
use rackd_model::State;
use rackd_protocol::api::ClusterView;

#[test]
fn a_cluster_is_checked_against_the_nodes_that_the_region_knows() {
    let site = Site::single().ready();
    site.write("node.j2", TEMPLATE);
    let file = |cluster: &str| {
        let head = format!("domain = 'lab.example'{SUBNET}{PROFILE}[role.m]\nprofile = 'live'\n");
        format!("{head}[cluster.k8s]\napi_vip = '198.19.0.30'\n{cluster}")
    };
    let plan = |text: &str| {
        site.write("try.toml", text);
        site.ctl().run("plan try.toml")
    };
    let refused = |text: &str, part| assert_contains(&plan(text).expect(1).stderr, part);
    let add = |number: u16, flags: &str| {
        let line = format!("enlist add --mac {} --name n{number} {flags}", mac(number));
        site.ctl().run(&line)
    };
    let members = || {
        let cluster: ClusterView = site.ctl().json("cluster status k8s");
        Vec::from_iter(cluster.nodes.iter().map(|it| it.name.to_string()))
    };
    let three = file("roles.control = { role = 'm', count = 3 }");
    site.apply(&three);
    assert_contains(&site.ctl().fails("cluster up k8s --yes"), "has 0 of its 3");
    assert_contains(
        &add(9, "--ip 198.19.0.30").expect(1).stderr,
        "api_vip of cluster k8s",
    );

    for number in 1..=3 {
        add(
            number,
            &format!("--role m --zone a --ip 198.19.0.{}", 10 + number),
        )
        .expect(0);
    }
    assert_contains(
        &plan(&three).expect(0).stdout,
        "loses its quorum with zone a",
    );
    add(4, "--role m --zone b").expect(0);
    assert_eq!(members(), ["n1", "n2", "n4"]);
    let member = site.node("n4");
    assert_eq!(member.cluster.unwrap().as_str(), "k8s");
    assert_eq!(member.cluster_role.unwrap().as_str(), "control");
    refused(
        &file("roles.control = 'm'"),
        "4 control nodes is an even number",
    );
    refused(&three.replace("0.30", "0.13"), "node n3 has 198.19.0.13");
    let twice = "\n[cluster.x]\napi_vip = '198.19.0.31'\nroles.worker = 'm'
        [cluster.y]\napi_vip = '198.19.0.32'\nroles.worker = 'm'";
    refused(
        &(three.clone() + twice),
        "n3 would be both worker in cluster x",
    );

    // It has 8 threads, 16 GiB and one disk of 500 GiB.
    let client = site.client(mac(1));
    client.lease();
    client.enlist();
    site.wait_for_state("n1", State::Ready);
    let least = |min: &str| {
        file(&format!(
            "roles.control = {{ nodes = ['n1'], min = {{ {min} }} }}"
        ))
    };
    plan(&least("cpus = 8, memory = '16GiB', disks = ['500GiB']")).expect(0);
    refused(&least("cpus = 9"), "node n1, with 8 of 9 CPUs");
    refused(&least("memory = '17GiB'"), "16GiB of 17GiB of memory");
    refused(
        &least("disks = ['1GiB', '400GiB']"),
        "1 of 2 disks of 1GiB or more",
    );
    let unseen = least("cpus = 1").replace("n1", "n2");
    assert_contains(
        &plan(&unseen).expect(0).stdout,
        "cannot check its minimum for node n2",
    );

    // Once it runs, a better spread moves nobody, and a deployed node cannot leave.
    site.ctl().ok("node deploy n1 --yes");
    add(5, "--role m --zone c").expect(0);
    assert_eq!(members(), ["n1", "n2", "n4"]);
    assert_contains(
        &site.ctl().fails("node set n1 --role other"),
        "while deployed",
    );
    refused(&unseen, "while deployed");
    site.ctl().ok("node deploy n2 --yes");
    // One of them leaves the cluster as it is released, and is still seen to.
    let told = site.ctl().run("cluster down k8s --yes").expect(0).stderr;
    let mut warned = told.lines().filter(|line| line.contains("no power driver"));
    assert_contains(warned.next().unwrap(), "nodes n1, n2");
    assert_eq!(members(), ["n1", "n4", "n5"]);

    site.write("node.j2", "{{ cluster.vars.typo }}");
    refused(&three, "for a sample control node of cluster k8s");
    refused(
        &(three + "\n" + &node("z", 20, "ip = '198.19.0.30'")),
        "api_vip of cluster k8s",
    );
}
