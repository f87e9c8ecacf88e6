//! Webhooks and readiness, with two processes.

use super::pair;
use crate::{
    harness::{SUBNET, mac, wait_until},
    monitoring::{
        LOCAL, figure, get, get_at_region, listen,
        receiver::{Receiver, caught_up},
        wait_for_figures,
    },
};
use rackd_lab::Daemon;

#[test]
fn one_process_sends_the_webhooks_and_none_is_ready_without_the_database() {
    let (site, second, mut server) = pair();
    listen(&second, LOCAL);
    second.restart().unwrap();
    let receiver = Receiver::on(&site, &site.rack.host, "198.18.0.2:0");
    let table = receiver.table("cmdb", "events = ['node']");
    site.apply(&format!("{SUBNET}{table}"));
    let add = |daemon: &Daemon, number| {
        let ctl = site.ctl_of(daemon);
        ctl.ok(&format!(
            "enlist add --mac {} --name n{number}",
            mac(number)
        ));
    };
    let heard = |daemon: &Daemon| {
        caught_up(&site.ctl_of(daemon));
        let names = receiver.events().into_iter().flat_map(|it| it.node);
        String::from_iter(names.map(|name| name.to_string()))
    };
    let mut both = [&*site.region, &second];
    (1..=4).for_each(|number| add(both[usize::from(number % 2)], number));
    assert_eq!(heard(&second), "n1n2n3n4");
    let sends = |daemon: &&Daemon| daemon.log().contains("sends the events of webhook cmdb");
    both.sort_by_key(sends);
    assert_eq!(both.each_ref().map(sends), [false, true]);

    let [standby, sender] = both;
    sender.kill().unwrap();
    add(standby, 5);
    assert_eq!(heard(standby), "n1n2n3n4n5");
    sender.start().unwrap();

    let ready = |answer: &str| {
        wait_until(&format!("/readyz to answer {answer}"), || {
            let other = get(&second.host, LOCAL, "/readyz");
            get_at_region(&site, "/readyz", None) == answer
                && format!("{}{}", other.text(), other.status) == answer
        });
    };
    ready("ok\n200");
    server.crash();
    ready("unavailable\n503");
    assert_eq!(get_at_region(&site, "/healthz", None), "ok\n200");
    let page = wait_for_figures(&second, &[("rackd_region_ready", 0.0)]);
    assert_eq!(figure(&page, "rackd_region_nodes"), None);
    server.start();
    ready("ok\n200");
    add(&second, 6);
    assert_eq!(heard(&second), "n1n2n3n4n5n6");
}
