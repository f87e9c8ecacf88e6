//! IPMI 2.0 over the network, through `ipmitool`.

use super::{Error, Result, driver::Driver, error::quote, program};
use rackd_model::{Firmware, IpmiAddress, IpmiOptions, Node, Privilege, Secret};
use rackd_protocol::api::{Power, PowerFault};
use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};
use tokio::process::Command;

/// Recent BMCs offer only the first, and old ones only the second.
const CIPHER_SUITES: [u16; 2] = [17, 3];
/// The protocol has no room for more.
const PASSWORD_BYTES: usize = 20;

pub(crate) struct Ipmi<'a> {
    address: &'a IpmiAddress,
    user: &'a str,
    password: &'a Secret,
    uefi: bool,
    privilege: Privilege,
    /// The one that is set, or that has worked.
    suite: OnceLock<u16>,
    /// A reply has been late, so the next ones get more time.
    slow: AtomicBool,
}

impl<'a> Ipmi<'a> {
    pub(crate) fn new(
        address: &'a IpmiAddress,
        (user, password): (&'a str, &'a Secret),
        options: IpmiOptions,
        node: &Node,
    ) -> Result<Self> {
        if password.expose().len() > PASSWORD_BYTES || password.expose().contains('\0') {
            return Err(Error::unconfigured(format!(
                "an IPMI password is text of at most {PASSWORD_BYTES} bytes; set the secret again"
            )));
        }
        let firmware = node.inventory.as_ref().map(|it| it.firmware);
        Ok(Self {
            address,
            user,
            password,
            uefi: options.firmware.or(firmware) != Some(Firmware::Bios),
            privilege: options.privilege.unwrap_or(Privilege::Administrator),
            suite: options.cipher_suite.map(OnceLock::from).unwrap_or_default(),
            slow: AtomicBool::new(false),
        })
    }

    /// An `ipmitool` that lacks only what to do, with a login that has just worked.
    pub(crate) async fn logged_in(&self) -> Result<Command> {
        self.state().await?;
        Ok(self.login(self.suite.get().copied().unwrap_or(CIPHER_SUITES[0])))
    }

    fn login(&self, suite: u16) -> Command {
        let mut command = Command::new("ipmitool");
        // Only -v tells a wrong password from silence. -E keeps the password
        // out of the process list.
        command.args(["-v", "-E", "-I", "lanplus"]);
        command.args(match self.slow.load(Ordering::Relaxed) {
            true => ["-N", "5", "-R", "2"],
            false => ["-N", "2", "-R", "1"],
        });
        command.args(["-C", &suite.to_string()]);
        command.args(["-L", &self.privilege.as_str().to_ascii_uppercase()]);
        command.args(["-H", &self.address.host, "-U", self.user]);
        command.arg("-p").arg(self.address.port.to_string());
        command.env("IPMI_PASSWORD", self.password.expose());
        command.env_remove("IPMITOOL_PASSWORD");
        command
    }

    fn command(&self, suite: u16, words: &[&str]) -> Command {
        let mut command = self.login(suite);
        command.arg("chassis").args(words);
        command
    }

    fn boot_words(&self) -> &'static [&'static str] {
        // Never `persistent`, which ipmitool 1.8.18 cannot combine with `efiboot`.
        match self.uefi {
            true => &["bootdev", "pxe", "options=efiboot"],
            false => &["bootdev", "pxe"],
        }
    }

    /// Runs a chassis command, which has worked only if it prints `expected`.
    async fn chassis(&self, words: &[&str], expected: &str) -> Result<String> {
        let (address, mut said, mut lost, mut busy) = (self.address, String::new(), false, None);
        for &suite in self
            .suite
            .get()
            .map_or(&CIPHER_SUITES[..], std::slice::from_ref)
        {
            let output = program::run(&mut self.command(suite, words), "", "ipmitool").await?;
            if output.success && output.stdout.contains(expected) {
                self.suite.get_or_init(|| suite);
                return Ok(output.stdout);
            }
            said = output.stderr + &output.stdout;
            match Trouble::of(&said) {
                Trouble::Denied => {
                    let message = format!(
                        "{address} refused the user {} or its password; check both, \
                         and that the user is an {}",
                        self.user,
                        self.privilege.max(Privilege::Operator)
                    );
                    return Err(Error::new(PowerFault::Denied, message));
                }
                Trouble::Silent => {
                    let cause = "nothing answers IPMI, which may be turned off in the BMC";
                    return Err(Error::unreachable(address, cause));
                }
                // Some BMCs answer a suite that they lack in one of these ways, so the next is tried.
                Trouble::Busy => busy = Some(self.failure(&said).busy(Duration::ZERO)),
                Trouble::Lost => lost = true,
                Trouble::Other => {}
            }
            if !said.contains("Unable to establish") {
                break;
            }
        }
        if let Some(error) = busy {
            return Err(error);
        }
        if lost {
            self.slow.store(true, Ordering::Relaxed);
            let message = format!("{address} left a request unanswered");
            let error = Error::new(PowerFault::Timeout, self.failure(&said).after(message));
            return Err(error.transient(true));
        }
        Err(self.failure(&said))
    }

    fn failure(&self, said: &str) -> Error {
        let lines: Vec<_> = said.lines().filter(|it| !it.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(2)..].join("; ");
        let last = quote(&last, [self.password.expose()]);
        Error::refused(format!("ipmitool failed at {}: {last}", self.address))
    }
}

/// Why ipmitool failed.
#[derive(Debug, PartialEq, Eq)]
enum Trouble {
    Denied,
    /// No reply came at all.
    Silent,
    Busy,
    /// One reply did not come in time.
    Lost,
    Other,
}

impl Trouble {
    fn of(said: &str) -> Self {
        let has = |signs: &[&str]| signs.iter().any(|sign| said.contains(sign));
        // After these it gives a colon and the BMC's reason, if there was a reply.
        let steps = ["Set Session Privilege Level", "Unable to get Chassis"];
        let more = ["Unable to set Chassis", "Error setting Chassis"];
        let is_step = |line: &str| steps.iter().chain(&more).any(|it| line.starts_with(it));
        let mut lines = said.lines();
        let unanswered = lines.clone().any(|it| is_step(it) && !it.contains(':'));
        if has(&["HMAC is invalid", "unauthorized", "nsufficient privilege"]) {
            Self::Denied
        } else if has(&["busy", "resources", "present state", "nitialization in"]) {
            Self::Busy
        } else if unanswered || has(&["imeout"]) {
            Self::Lost
        } else if lines.any(|it| it.starts_with(steps[0])) {
            Self::Denied
        } else if has(&[
            "Get Auth Capabilities error",
            "Address lookup",
            "not open socket",
        ]) {
            Self::Silent
        // It says the last of these when it has asked again in the words of IPMI 1.5.
        } else if has(&["no response", "No response", "does not support IPMI v2"]) {
            Self::Lost
        } else {
            Self::Other
        }
    }
}

impl Driver for Ipmi<'_> {
    async fn state(&self) -> Result<Power> {
        let said = self.chassis(&["power", "status"], "Power is o").await?;
        Ok(match said.contains("Power is on") {
            true => Power::On,
            false => Power::Off,
        })
    }

    async fn switch(&self, to: Power) -> Result<()> {
        let words = ["power", to.as_str()];
        self.chassis(&words, "Chassis Power Control")
            .await
            .map(drop)
    }

    async fn boot_from_network(&self) -> Result<()> {
        // Some versions exit with 0 after the BMC has refused.
        let expected = "Set Boot Device to pxe";
        self.chassis(self.boot_words(), expected).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackd_model::{Id, Label, Mac, NodeSpec, Origin, Site};

    #[test]
    fn only_a_refusal_is_taken_for_a_wrong_password() {
        let level = "Set Session Privilege Level to ADMINISTRATOR failed";
        for (said, trouble) in [
            (
                format!("{level}\nError: Unable to establish"),
                Trouble::Lost,
            ),
            (format!("{level}: Unknown (0x80)"), Trouble::Denied),
            (format!("{level}: Node busy"), Trouble::Busy),
            ("> RAKP 2 HMAC is invalid".into(), Trouble::Denied),
            (
                "Error setting Chassis Boot Parameter 5".into(),
                Trouble::Lost,
            ),
            ("Unable to get Chassis Power Status".into(), Trouble::Lost),
            (
                "Set Chassis Power Control to Up/On failed: Invalid".into(),
                Trouble::Other,
            ),
            ("insufficient resources for session".into(), Trouble::Busy),
        ] {
            assert_eq!(Trouble::of(&said), trouble, "{said}");
        }
    }

    #[test]
    fn the_password_is_in_no_argument_and_a_machine_never_seen_boots_as_uefi() {
        let spec = NodeSpec::new(Mac([2, 0, 0, 0, 0, 1]));
        let name = Label::for_mac(spec.mac);
        let node = Node::declared(Id::random(), name, spec, Origin::File, &Site::default());
        let (address, password) = ("198.18.0.9".parse().unwrap(), Secret::new("hunter2"));
        let ipmi = Ipmi::new(&address, ("admin", &password), Default::default(), &node).unwrap();
        let command = ipmi.command(17, ipmi.boot_words());
        let words = command.as_std().get_args().map(|it| it.to_str().unwrap());
        let line = words.collect::<Vec<_>>().join(" ");
        assert!(line.contains(" -E ") && !line.contains("hunter2"), "{line}");
        assert!(line.ends_with("chassis bootdev pxe options=efiboot"));

        let options = IpmiOptions {
            firmware: Some(Firmware::Bios),
            privilege: Some(Privilege::Operator),
            ..IpmiOptions::default()
        };
        let ipmi = Ipmi::new(&address, ("admin", &password), options, &node).unwrap();
        assert_eq!(ipmi.boot_words(), ["bootdev", "pxe"]);
        assert!(format!("{:?}", ipmi.command(3, &[])).contains(r#""-C" "3" "-L" "OPERATOR""#));
    }
}
