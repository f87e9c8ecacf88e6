//! `ipmitool` and `ipmi_sim`, with a network between them that loses a reply.

use super::{done, ipmi_simulator, node, set_secret};
use crate::harness::{SUBNET, Site, bmc::PASSWORD};
use rackd_protocol::api::Power;
use std::{net::UdpSocket, thread, time::Duration};

/// Which replies of a session answer the privilege level and the command itself.
const LOST: [usize; 2] = [5, 10];

#[test]
fn a_lost_reply_is_no_wrong_password_and_is_tried_again() {
    let site = Site::single();
    ipmi_simulator(&site, &site.rack.host);
    set_secret(&site, "bmc", PASSWORD);
    let login = "driver = 'ipmi', user = 'admin', password = { secret = 'bmc' }, cipher_suite = 3";
    for lost in LOST {
        let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
        let (front, back) = site.rack.host.enter(|| (bind(), bind())).unwrap();
        let keys = format!("{login}, address = '{}'", front.local_addr().unwrap());
        site.apply(&format!("{SUBNET}{}", node("a", 1, &keys)));
        let relay = thread::spawn(move || {
            let (mut packet, mut replies) = ([0; 2000], 0);
            back.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
            // Until the second session's eleven replies have passed.
            while replies < lost + 1 + 11 {
                let (length, client) = front.recv_from(&mut packet).unwrap();
                back.send_to(&packet[..length], "127.0.0.1:623").unwrap();
                let Ok(length) = back.recv(&mut packet) else {
                    continue;
                };
                replies += 1;
                if replies != lost {
                    front.send_to(&packet[..length], client).unwrap();
                }
            }
        });
        assert_eq!(done(&site, "power status a"), (Power::Off, false));
        crate::harness::wait_until("a second session", || relay.is_finished());
    }
}
