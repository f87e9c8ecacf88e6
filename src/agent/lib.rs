//! The agent: it runs on a node from RAM, tells the rack what the machine
//! holds, and follows the rack's orders for as long as the machine is on.

mod backlog;
mod bmc;
mod client;
mod clock;
mod console;
mod devices;
mod drivers;
mod identity;
pub mod inventory;
pub mod job;
mod network;
mod orders;
pub mod settings;
mod watch;

pub use drivers::fetch_drivers;
pub use job::Download;

use anyhow::{Context, Result, ensure};
use client::Rack;
use console::Console;
use devices::Devices;
use nix::sys::reboot::{RebootMode, reboot};
use orders::{Conversation, Step};
use rackd_protocol::link::agent::{Ability, ENLIST_PATH, Enlistment, Order};
use settings::Settings;
use std::{convert::Infallible, fs, path::Path, time::Duration};
use tokio::time::timeout;

/// How long a first stage waits for its network. A switch port can take a minute to forward.
const FIRST_STAGE: Duration = Duration::from_secs(180);

/// Returns only if the agent cannot work at all. Outside the enlist image that
/// is at once, before it has touched anything.
pub fn run() -> Result<Infallible> {
    let cmdline = fs::read_to_string("/proc/cmdline").context("cannot read /proc/cmdline")?;
    ensure!(
        is_enlist_image(),
        "this is not the enlist image booted by a rack, so nothing was done: \
         run `rackctl image build enlist`, and boot the machine from the network"
    );
    let mut console = Console::open();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let Err(error) = runtime.block_on(serve(&cmdline, &mut console));
    console.say(&format!("{error:#}"));
    Err(error.context("stopped"))
}

/// Only a rack's boot script passes those arguments, and only its images have that program.
fn is_enlist_image() -> bool {
    let booted = fs::read_to_string("/proc/cmdline").is_ok_and(|line| Settings::are_in(&line));
    booted && Path::new(devices::LOAD_DRIVERS).exists()
}

async fn serve(cmdline: &str, console: &mut Console) -> Result<Infallible> {
    let Settings { rack, mac } = Settings::parse(cmdline)?;
    let version = env!("CARGO_PKG_VERSION");
    console.say(&format!("version {version}, booted from {mac}"));

    let mut peer = Settings::peer(cmdline);
    let mut dhcp = if drivers::await_network() {
        let Ok(dhcp) = timeout(FIRST_STAGE, network::join(mac, console)).await else {
            console.say("no network with this NIC's driver alone; the next boot gets all drivers");
            return leave(None, console);
        };
        let dhcp = dhcp?;
        drivers::begin([rack].into_iter().chain(peer).map(|it| it.address))?;
        dhcp
    } else {
        network::Dhcp::start(&network::find(mac, console).await?)?
    };
    let mut watch = watch::Watch::start(mac);
    devices::settle(console).await?;

    let mut rack = Rack::new(rack);
    let mut conversation = Conversation::default();
    let mut reported = Devices::default();
    let mut jump = false;
    loop {
        dhcp.wait_for_address(console).await?;
        let present = Devices::scan().await?;
        let answer = match conversation.next(present != reported || watch.has_news()) {
            Step::Enlist => {
                watch.before_report().await;
                let inventory = inventory::take(Path::new("/"), mac)?;
                if present != reported {
                    console.describe(&inventory);
                }
                reported = present;
                console.say(&format!("enlisting at {rack}"));
                let can = Ability::ALL.to_vec();
                rack.post(
                    ENLIST_PATH,
                    &Enlistment {
                        mac,
                        inventory,
                        can,
                    },
                )
                .await
            }
            Step::Poll(last) => rack.wait(mac, last).await,
            Step::MakeBmcUser => bmc::make_user(&rack, mac, &mut |line| console.say(line)).await,
            Step::Move(to) => {
                peer = Some(rack.turn_to(to));
                continue;
            }
            Step::Work(grant) => {
                clock::correct(&rack, console).await;
                let ending = job::work(&rack, mac, grant, console).await?;
                // A later order to reboot may be meant for another system.
                let answer = ending.answer.as_ref();
                jump = ending.kernel_loaded && answer.is_ok_and(|it| it.order == Order::Reboot);
                ending.answer
            }
            Step::Steps(job) => {
                job::steps::round(&rack, mac, job, &mut |line| console.say(line)).await?
            }
            Step::Start(deployment) => match job::start(&rack, mac, deployment, console).await? {
                Ok(()) => return leave(Some("the profile's kernel"), console),
                Err(failure) => Err(failure),
            },
            Step::Reboot => return leave(jump.then_some("the installed kernel"), console),
        };
        if let (Err(client::Failure::Unavailable(_)), Some(other)) = (&answer, peer) {
            peer = Some(rack.turn_to(other));
            conversation.start_over();
        }
        let is_node = answer.as_ref().is_ok_and(|it| it.name.is_some());
        let reaction = conversation.hear(answer);
        for line in &reaction.lines {
            console.say(line);
        }
        if is_node {
            backlog::send(&rack, mac).await;
        }
        tokio::time::sleep(reaction.pause.mul_f32(rand::random_range(0.75..=1.0))).await;
    }
}

/// Jumps to the kernel that is `loaded`, or else restarts through the firmware.
fn leave(loaded: Option<&str>, console: &mut Console) -> Result<Infallible> {
    if let Some(kernel) = loaded {
        console.say(&format!("starting {kernel}"));
        console.drain();
        let Err(error) = reboot(RebootMode::RB_KEXEC);
        console.say(&format!("warning: kexec failed: {error}"));
    }
    console.say("rebooting");
    console.drain();
    reboot(RebootMode::RB_AUTOBOOT).context("cannot reboot")
}
