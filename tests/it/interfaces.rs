//! The interface watcher and its helpers, against a real kernel.

use crate::harness::{Client, Scratch, mac, wait_for, wait_until};
use rackd_lab::Host;
use rackd_net::interfaces::{self, Interface, Program, Transport};
use std::net::Ipv4Addr;
use tokio::runtime;

/// The interface of `host` that is called `name`.
pub fn interface(host: &Host, name: &str) -> Interface {
    let list = || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(interfaces::list()).unwrap()
    };
    let all = host.enter(list).unwrap();
    all.into_iter().find(|it| it.name == name).unwrap()
}

#[test]
fn the_watcher_follows_links_and_addresses_even_through_an_overrun() {
    let scratch = Scratch::new();
    let host = scratch.host("rack").unwrap();
    let story = || {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let mut watch = runtime.block_on(interfaces::watch()).unwrap();
        let mut until = |commands: &str, holds: &dyn Fn(&[Interface]) -> bool| {
            host.ip(&format!("-batch {}", scratch.write("batch", commands)))
                .unwrap();
            let seen = async {
                tokio::time::timeout(crate::harness::TIMEOUT, watch.wait_for(|all| holds(all)))
                    .await
                    .map(drop)
            };
            runtime.block_on(seen).expect(commands);
        };
        let by_mac =
            |all: &[Interface]| interfaces::select(&[mac(1).to_string().parse().unwrap()], all);
        let is = |name: &'static str, up| move |all: &[Interface]| matches!(&by_mac(all)[..], [it] if it.name == name && it.up == up);
        until(
            &format!("link add one address {} type veth peer name two", mac(1)),
            &is("one", false),
        );
        until(
            "link set one name admin\nlink set admin up\nlink set two up",
            &is("admin", true),
        );
        // Nothing reads the socket meanwhile, and it holds far fewer events.
        let add = |n| format!("address add 198.18.{}.{}/32 dev admin\n", n / 250, n % 250);
        until(&(0..3000).map(add).collect::<String>(), &|all| {
            by_mac(all)[0].addresses.len() == 3000
        });
        until(
            "link add br0 up type bridge\nlink set admin master br0",
            &is("br0", true),
        );
        until("link delete br0\nlink delete admin", &|all| all.len() == 1);
    };
    host.enter(story).unwrap();
}

#[test]
fn a_neighbour_is_known_once_it_has_answered() {
    let scratch = Scratch::new();
    let switch = scratch.switch("net").unwrap();
    let [near, far] = [1, 2].map(|n| Client::new(&scratch, &switch, mac(n)));
    near.set_address("198.18.0.1/24");
    far.set_address("198.18.0.2/24");
    let [there, absent] = [2, 3].map(|n| Ipv4Addr::new(198, 18, 0, n));
    let look = |name, ip| near.host.enter(|| interfaces::neighbour(name, ip)).unwrap();
    assert_eq!(look("eth0", there), None);
    for ip in [there, absent] {
        near.udp().send_to(b"", (ip, 9)).unwrap();
    }
    assert_eq!(wait_for("ARP", || look("eth0", there)), mac(2));
    assert_eq!((look("eth0", absent), look("lo", there)), (None, None));
}

#[test]
fn the_program_on_a_port_is_named() {
    let scratch = Scratch::new();
    let host = scratch.host("rack").unwrap();
    let mut command = host.command("dnsmasq").unwrap();
    command.args([
        "--no-daemon",
        "--conf-file=/dev/null",
        "--no-resolv",
        "--port=5300",
    ]);
    let dnsmasq = host.spawn("dnsmasq", &mut command).unwrap();
    let holder = |transport, port| {
        host.enter(|| interfaces::port_holder(transport, port))
            .unwrap()
    };
    let (pid, name) = (dnsmasq.pid(), "dnsmasq".into());
    let expected = Some(Program::Process { pid, name });
    for transport in [Transport::Udp, Transport::Tcp] {
        wait_until("dnsmasq to listen", || holder(transport, 5300) == expected);
        assert_eq!(holder(transport, 5301), None);
    }
}
