//! The kubeadm example's three control nodes, with the real kubeadm, etcd, API server,
//! HAProxy and keepalived. Each node is only namespaces, and its kubelet a stand-in.

use crate::{
    clusters::{
        examples::unpack,
        kubeadm::{self, ask},
    },
    harness::{
        Client, Site, VM_TIMEOUT, assert_contains, images, source_tree, wait_until, wait_within,
    },
};
use rackd_lab::{Process, Signal};
use serde_json::Value;
use std::{collections::BTreeMap, env, fs, path::PathBuf};

const WAITING: &str = "Waiting for the cluster to answer, or for";

struct Node {
    client: Client,
    etc: PathBuf,
    process: Process,
}

impl Node {
    /// Fetches its configuration from the rack, and runs it on an empty disk.
    fn deploy(site: &Site, name: &str) -> Self {
        let (client, etc) = unpack(site, name);
        let folder = format!("{name}-{:08x}", rand::random::<u32>());
        let root = site.scratch.dir().join(&folder);
        fs::create_dir(&root).unwrap();
        fs::rename(etc, root.join("etc")).unwrap();

        let etcd = images::from_packages("etcd-server", "usr/bin/etcd").join("usr/bin");
        let path = format!("{}:{}", etcd.display(), env::var("PATH").unwrap());
        let mut command = client.host.command("unshare").unwrap();
        command.args(["--pid", "--kill-child", "--mount-proc"]);
        command.arg(source_tree().join("tests/it/clusters/files/node.sh"));
        command.arg(&root).arg(kubeadm::programs());
        let process = client.host.spawn(&folder, command.env("PATH", path));
        Self {
            process: process.unwrap(),
            etc: root.join("etc"),
            client,
        }
    }

    fn power_off(&self) {
        self.client.cable.unplug().unwrap();
        self.process.end(Signal::SIGKILL).unwrap();
    }

    #[track_caller]
    fn says(&self, text: &str, times: usize) -> String {
        wait_within(VM_TIMEOUT, &format!("a node to say {text:?}"), || {
            self.process.check().unwrap();
            let log = self.process.log();
            let said = log.matches(text).count() >= times;
            assert!(said || !log.contains("start ended with"), "{log}");
            said.then_some(log)
        })
    }

    #[track_caller]
    fn comes_up(&self) -> String {
        self.says("start ended with 0", 1)
    }

    /// The id of each voting member of etcd, by name, as this node's own member has them.
    fn members(&self, ip: &str) -> BTreeMap<String, String> {
        let mut curl = self.client.host.command("curl").unwrap();
        curl.current_dir(self.etc.join("kubernetes/pki/etcd"));
        curl.args("-fsS --cacert ca.crt --cert peer.crt --key peer.key -d {}".split(' '));
        curl.arg(format!("https://{ip}:2379/v3/cluster/member/list"));
        let list: Value = serde_json::from_str(&rackd_lab::output(&mut curl).unwrap()).unwrap();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let members = list["members"].as_array().unwrap().iter();
        let voting = members.filter(|it| it["isLearner"] != true);
        voting
            .map(|it| (text(&it["name"]), text(&it["ID"])))
            .collect()
    }

    fn holds_the_address(&self) -> bool {
        let addresses = self.client.host.ip("address show dev eth0").unwrap();
        addresses.contains("198.19.0.31/32")
    }
}

#[test]
fn control_nodes_that_are_deployed_again_rejoin_and_found_no_second_cluster() {
    let site = Site::single().ready();
    kubeadm::apply_in_ram(&site);
    kubeadm::set_secrets(&site);
    site.ctl().ok("node deploy --all --yes");
    let answer = |line: &str| {
        let line = format!("--request-timeout=10s {line}");
        wait_within(VM_TIMEOUT, &line, || ask(&site, &line))
    };

    // Nothing is founded until the last control node has said that it is blank.
    let first = Node::deploy(&site, "server-1");
    wait_until("the virtual address", || first.holds_the_address());
    let second = Node::deploy(&site, "server-3");
    first.says(&format!("{WAITING} 198.19.0.15"), 1);
    assert!(!first.etc.join("kubernetes").exists());
    let third = Node::deploy(&site, "server-5");
    for node in [&first, &second, &third] {
        node.comes_up();
    }
    let config = fs::read_to_string(first.etc.join("kubernetes/admin.conf")).unwrap();
    assert_contains(&config, "server: https://198.19.0.31:8443");
    site.write("admin.conf", config);
    let before = second.members("198.19.0.13");
    assert!(before.keys().eq(["server-1", "server-3", "server-5"]));

    // The founder took the address, which must now move.
    answer("create configmap kept --from-literal=word=mine");
    first.power_off();
    let kept = "get configmap kept --output=jsonpath={.data.word}";
    assert_eq!(answer(kept), "mine");

    // As Kubernetes does two hours after an upload.
    answer("--namespace=kube-system delete secret kubeadm-certs");

    // The founder comes back while it cannot reach the cluster.
    for node in [&second, &third] {
        node.client.cable.cut().unwrap();
    }
    let first = Node::deploy(&site, "server-1");
    first.says(WAITING, 2);
    assert!(!first.etc.join("kubernetes").exists());
    for node in [&second, &third] {
        node.client.cable.mend().unwrap();
    }
    assert_contains(&first.comes_up(), "Removing this node's old member");

    // Then one that is not the founder.
    third.power_off();
    let third = Node::deploy(&site, "server-5");
    assert_contains(&third.comes_up(), "Removing this node's old member");

    // Only the two new members are left to answer.
    let after = first.members("198.19.0.11");
    assert!(after.keys().eq(before.keys()), "{after:?}");
    let same = after.keys().filter(|name| after[*name] == before[*name]);
    assert!(same.eq(["server-3"]), "{before:?} became {after:?}");
    second.power_off();
    assert_eq!(answer(kept), "mine");
    answer("label configmap kept --overwrite written=again");
}
