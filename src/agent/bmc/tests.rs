//! A scripted BMC, with the habits that the emulator lacks.

use super::*;
use rackd_model::{Id, Secret};
use std::cell::RefCell;

/// Channel 1 is its link to the host, and 3 its network. `?` is a slot whose name it
/// refuses to tell, `!` one that it fails to read, and `+` ends an enabled user's name.
fn answer(names: &[&str], code: Code, data: &[u8]) -> Vec<u8> {
    let name = |slot: u8| names[usize::from(slot) - 1];
    match (code, data) {
        (GET_DEVICE_ID, _) => vec![0, 0x20, 1, 0x87, 0x10, 2],
        (GET_CHANNEL_INFO, [1 | 3]) => vec![0, data[0], ETHERNET],
        (GET_CHANNEL_INFO, _) => vec![0xcc],
        (GET_LAN_PARAMETER, [1, 3, ..]) => vec![0, 0x11, 169, 254, 0, 17],
        (GET_LAN_PARAMETER, [_, 3, ..]) => vec![0, 0x11, 10, 12, 8, 11],
        (GET_LAN_PARAMETER, [_, 4, ..]) => vec![0, 0x11, 2],
        (GET_LAN_PARAMETER, _) => vec![0, 0x11, 2, 0, 0, 0, 0, data[0]],
        (GET_USER_ACCESS, _) => {
            let state = if name(data[1]).ends_with('+') {
                0x40
            } else {
                0x80
            };
            vec![0, names.len() as u8, state, 1, 0x14]
        }
        (GET_USER_NAME, _) => match name(data[0]) {
            "?" => vec![0xcc],
            "!" => vec![0xff],
            name => [vec![0], padded(name.trim_matches('+'), 16)].concat(),
        },
        (SET_USER_PASSWORD, [0..0x80, 2, ..]) => vec![0xcc],
        _ => vec![0],
    }
}

fn login() -> BmcLogin {
    BmcLogin {
        id: Id::random(),
        password: Secret::new("Abcdefg1-2345678"),
        privilege: Privilege::Administrator,
    }
}

/// The slots that were written to.
fn make(names: &[&str]) -> (Result<()>, Vec<u8>) {
    let written = RefCell::new(Vec::new());
    let bmc = Ipmi(|code: Code, data: &[u8]| -> Result<Vec<u8>> {
        match code {
            SET_USER_NAME | SET_USER_PASSWORD => written.borrow_mut().push(data[0] & 0x3f),
            SET_USER_ACCESS | SET_PAYLOAD_ACCESS => {
                assert_eq!(data[0] & 0xf, 3);
                written.borrow_mut().push(data[1]);
            }
            _ => {}
        }
        Ok(answer(names, code, data))
    });
    let result = bmc.make_user(&login());
    let mut slots = written.take();
    slots.dedup();
    (result, slots)
}

#[test]
fn the_address_is_that_of_the_channel_on_the_network() {
    let bmc = Ipmi(|code: Code, data: &[u8]| -> Result<Vec<u8>> { Ok(answer(&[], code, data)) });
    let expected = Bmc {
        ip: Some(Ipv4Addr::new(10, 12, 8, 11)),
        mac: Some(Mac([2, 0, 0, 0, 0, 3])),
        dhcp: true,
        firmware: Some("7.10".to_owned()),
    };
    assert_eq!(bmc.describe().unwrap(), expected);
}

#[test]
fn only_its_own_slot_or_a_free_one_is_written() {
    for (names, slot) in [
        (&["", "root", "", ""][..], 3),
        (&["", "", "rackd2", "?"], 4),
        (&["", "root", "+", "(Empty User)"], 4),
        (&["", "root", "", "ops", "rackd"], 5),
    ] {
        let (result, slots) = make(names);
        result.unwrap();
        assert_eq!(slots, [slot], "{names:?}");
    }
    for (names, cause) in [
        (&["", "root", "ops"][..], "no free slot"),
        (&["", "root", "", "!"], "the name of user 4"),
    ] {
        let (result, slots) = make(names);
        assert!(result.unwrap_err().to_string().contains(cause));
        assert!(slots.is_empty());
    }
}

#[test]
fn a_command_that_fails_is_not_taken_for_an_answer() {
    let failing = |names: &'static [&str], lost: Code, start: &'static [u8]| {
        Ipmi(move |code: Code, data: &[u8]| -> Result<Vec<u8>> {
            anyhow::ensure!(
                code != lost || !data.starts_with(start),
                "the BMC is silent"
            );
            Ok(answer(names, code, data))
        })
    };
    assert!(failing(&[], GET_CHANNEL_INFO, &[3]).describe().is_err());
    assert!(failing(&[], GET_LAN_PARAMETER, &[3]).describe().is_err());
    let unread = failing(&["", "root", "+", ""], GET_USER_ACCESS, &[3, 3]);
    assert_eq!(unread.slot(3).unwrap(), (4, false));

    let remake = |names| failing(names, SET_USER_ACCESS, &[]).make_user(&login());
    remake(&["", "root", "rackd+"]).unwrap();
    assert!(remake(&["", "root", "rackd"]).is_err());
}
