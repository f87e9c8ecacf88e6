//! The machine's own BMC, by the commands of IPMI 2.0: where it is on the network, and
//! the one user that the agent may make in it.

mod device;
#[cfg(test)]
mod tests;

use super::client::{Failure, Rack};
use anyhow::{Context, Result, bail};
use derive_more::Display;
use rackd_model::{BMC_USER, Bmc, Mac, Privilege};
use rackd_protocol::link::{
    agent::Orders,
    bmc::{BMC_LOGIN_PATH, BMC_OUTCOME_PATH, BmcLogin, BmcOutcome},
};
use std::{net::Ipv4Addr, path::Path, process::Command, thread, time::Duration};

/// A network function, and a command within it.
type Code = (u8, u8);

const GET_DEVICE_ID: Code = (0x06, 0x01);
const GET_CHANNEL_INFO: Code = (0x06, 0x42);
const SET_USER_ACCESS: Code = (0x06, 0x43);
const GET_USER_ACCESS: Code = (0x06, 0x44);
const SET_USER_NAME: Code = (0x06, 0x45);
const GET_USER_NAME: Code = (0x06, 0x46);
const SET_USER_PASSWORD: Code = (0x06, 0x47);
const SET_PAYLOAD_ACCESS: Code = (0x06, 0x4c);
const GET_LAN_PARAMETER: Code = (0x0c, 0x02);

const ETHERNET: u8 = 4;
/// Completion codes: busy, timed out, and still starting.
const PASSING: [u8; 3] = [0xc0, 0xc3, 0xd2];
/// How some BMCs answer for the name of a slot that is empty.
const NO_SUCH_USER: [u8; 2] = [0xcb, 0xcc];
const TRIES: usize = 3;
/// The first is the anonymous user's, and the second is kept for the vendor's.
const RESERVED_SLOTS: u8 = 2;

#[derive(Debug, Display)]
#[display("the BMC answers with the code {_0:#04x}")]
struct Refusal(u8);

impl std::error::Error for Refusal {}

/// Whether the BMC has said no for good. Any other error says nothing of what was asked about.
fn is_refusal(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<Refusal>()).is_some_and(|it| !PASSING.contains(&it.0))
}

/// It gives a command with its data, and returns the completion code and the answer.
struct Ipmi<F>(F);

/// Where there is no BMC, a driver refuses to load, which is no fault.
pub(crate) fn load_drivers() {
    let drivers = ["ipmi_si", "ipmi_ssif", "ipmi_devintf"];
    drop(Command::new("modprobe").arg("-qa").args(drivers).output());
}

/// It only reads.
pub(crate) fn describe() -> Option<Bmc> {
    let is_there = Path::new(device::DEVICE).exists();
    is_there.then(|| Ipmi(device::exchange).describe().ok())?
}

/// Follows the rack's order to make the user.
pub(crate) async fn make_user(
    rack: &Rack,
    mac: Mac,
    say: &mut dyn FnMut(&str),
) -> Result<Orders, Failure> {
    let login: BmcLogin = rack.post(BMC_LOGIN_PATH, &mac).await?;
    let id = login.id;
    let made = tokio::task::spawn_blocking(move || Ipmi(device::exchange).make_user(&login));
    let made = made.await.unwrap_or_else(|error| Err(error.into()));
    let failure = made.err().map(|error| format!("{error:#}"));
    say(&match &failure {
        Some(cause) => format!("warning: cannot make the BMC's user: {cause}"),
        None => format!("the BMC has the user {BMC_USER}"),
    });
    let outcome = BmcOutcome { mac, id, failure };
    rack.post(BMC_OUTCOME_PATH, &outcome).await
}

fn padded(text: &str, bytes: usize) -> Vec<u8> {
    let zeros = std::iter::repeat(0);
    text.bytes().chain(zeros).take(bytes).collect()
}

impl<F: Fn(Code, &[u8]) -> Result<Vec<u8>>> Ipmi<F> {
    /// The first `N` bytes of the answer.
    fn ask<const N: usize>(&self, code: Code, data: &[u8]) -> Result<[u8; N]> {
        let mut answer = (self.0)(code, data)?;
        for _ in 1..TRIES {
            if answer.first().is_some_and(|it| PASSING.contains(it)) {
                thread::sleep(Duration::from_secs(1));
                answer = (self.0)(code, data)?;
            }
        }
        match answer.split_first() {
            Some((&0, rest)) => (rest.first_chunk().copied()).context("the BMC's answer is short"),
            Some((&code, _)) => Err(Refusal(code).into()),
            None => bail!("the BMC's answer is empty"),
        }
    }

    /// `None` if the BMC has no such thing.
    fn ask_for<const N: usize>(&self, code: Code, data: &[u8]) -> Result<Option<[u8; N]>> {
        match self.ask(code, data) {
            Err(error) if is_refusal(&error) => Ok(None),
            answer => answer.map(Some),
        }
    }

    fn tell(&self, code: Code, data: &[u8]) -> Result<()> {
        self.ask::<0>(code, data).map(drop)
    }

    /// The channel that has an address, or else the first. A link-local address is that of
    /// the link to the host, or of a BMC that got no lease.
    fn network(&self) -> Result<Option<(u8, Bmc)>> {
        let mut first = None;
        for channel in 1..=11_u8 {
            let info = self.ask_for::<2>(GET_CHANNEL_INFO, &[channel])?;
            if info.is_none_or(|[_, medium]| medium & 0x7f != ETHERNET) {
                continue;
            }
            // Each answer starts with the parameter's revision.
            let parameter = |number: u8| [channel, number, 0, 0];
            let Some([_, ip @ ..]) = self.ask_for::<5>(GET_LAN_PARAMETER, &parameter(3))? else {
                continue;
            };
            let source = self.ask_for::<2>(GET_LAN_PARAMETER, &parameter(4))?;
            let mac = self.ask_for::<7>(GET_LAN_PARAMETER, &parameter(5))?;
            let ip = Ipv4Addr::from(ip);
            let found = Bmc {
                ip: (!ip.is_unspecified() && !ip.is_link_local()).then_some(ip),
                mac: mac.map(|[_, mac @ ..]| Mac(mac)),
                dhcp: source.is_some_and(|[_, source]| source & 0xf == 2),
                firmware: None,
            };
            if found.ip.is_some() {
                return Ok(Some((channel, found)));
            }
            first = first.or(Some((channel, found)));
        }
        Ok(first)
    }

    fn describe(&self) -> Result<Bmc> {
        let [_, _, major, minor] = self.ask::<4>(GET_DEVICE_ID, &[])?;
        Ok(Bmc {
            // The minor number is two decimal digits, one in each half.
            firmware: Some(format!("{}.{minor:02x}", major & 0x7f)),
            ..self.network()?.unwrap_or_default().1
        })
    }

    /// The slot that has the agent's user, or else the first that is free.
    fn slot(&self, channel: u8) -> Result<(u8, bool)> {
        let access = |slot: u8| self.ask::<3>(GET_USER_ACCESS, &[channel, slot]);
        let [most, _, fixed] = access(1).context("cannot count its users")?;
        let mut free = None;
        for slot in 2..=most & 0x3f {
            let is_absent = |error: &anyhow::Error| {
                (error.downcast_ref::<Refusal>()).is_some_and(|it| NO_SUCH_USER.contains(&it.0))
            };
            let name = match self.ask::<16>(GET_USER_NAME, &[slot]) {
                Err(error) if is_absent(&error) => [0; 16],
                other => other.with_context(|| format!("cannot read the name of user {slot}"))?,
            };
            let name = name.split(|byte| matches!(*byte, 0 | 0xff)).next();
            let name = name.unwrap_or_default();
            if name == BMC_USER.as_bytes() {
                return Ok((slot, true));
            }
            // A user may log in with no name. iLO has words of its own for an empty slot.
            let is_enabled =
                || access(slot).map_or_else(|it| !is_absent(&it), |[_, state, _]| state >> 6 == 1);
            if free.is_none()
                && slot > RESERVED_SLOTS.max(fixed & 0x3f)
                && (name == b"(Empty User)" || (name.is_empty() && !is_enabled()))
            {
                free = Some(slot);
            }
        }
        Ok((free.context("it has no free slot for a user")?, false))
    }

    /// In the order that Dell's BMCs insist on. Each command names this one slot.
    fn make_user(&self, login: &BmcLogin) -> Result<()> {
        let (channel, _) = self.network()?.context("it has no network channel")?;
        let (slot, is_named) = self.slot(channel)?;
        if !is_named {
            let name = [vec![slot], padded(BMC_USER, 16)].concat();
            (self.tell(SET_USER_NAME, &name)).context("cannot name the user")?;
        }
        let password = |slot: u8, operation: u8, text: &str, bytes: usize| {
            let data = [vec![slot, operation], padded(text, bytes)].concat();
            self.tell(SET_USER_PASSWORD, &data)
        };
        let text = login.password.expose();
        // Some take only the form with 20 bytes.
        (password(slot, 2, text, 16).or_else(|_| password(slot | 0x80, 2, text, 20)))
            .context("cannot set the password")?;
        let level: u8 = match login.privilege {
            Privilege::User => 2,
            Privilege::Operator => 3,
            Privilege::Administrator => 4,
        };
        // With IPMI messages, and with link authentication where the BMC has it.
        let allow = |bits: u8| self.tell(SET_USER_ACCESS, &[bits | channel, slot, level, 0]);
        let admit = || {
            password(slot, 1, "", 16).context("cannot enable the user")?;
            // Supermicro wants the level alone before that.
            drop(allow(0));
            (allow(0xb0).or_else(|_| allow(0x90))).context("cannot let the user log in")
        };
        // The old password is gone by now, so a user that can log in must count as made.
        let can_log_in = || {
            let access = self.ask::<4>(GET_USER_ACCESS, &[channel, slot]);
            access.is_ok_and(|[_, state, _, bits]| state >> 6 != 2 && bits & 0x10 != 0)
        };
        match admit() {
            Err(error) if !(is_named && can_log_in()) => return Err(error),
            _ => {}
        }
        // Serial over LAN, which not every BMC has.
        drop(self.tell(SET_PAYLOAD_ACCESS, &[channel, slot, 0x02, 0, 0, 0]));
        Ok(())
    }
}
