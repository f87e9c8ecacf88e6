//! The network that `rackctl lab` and most tests stand on.
//!
//! ```text
//! region ── transit, 198.18.0.0/24 ── rack ── admin, 198.19.0.0/24 ── nodes
//!       .1                          .2    .1
//! ```
//!
//! No host has a default route, and the rack does not forward.

use super::{Cable, Daemon, Host, Programs, RackRole, RegionRole, Roles, Sandbox, Switch};
use anyhow::Result;
use std::{
    fs::File, io::Write, net::Ipv4Addr, os::unix::fs::OpenOptionsExt, path::PathBuf, sync::Arc,
};

pub const RACK: &str = "dc0";
pub const REGION_IP: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const REGION_PORT: u16 = 7443;
/// The rack's address on the admin network.
pub const ADMIN_IP: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const RACK_TRANSIT: &str = "198.18.0.2/24";

#[derive(Debug)]
pub struct Layout {
    pub sandbox: Sandbox,
    pub programs: Programs,
    pub transit: Switch,
    pub admin: Switch,
    /// The rack's address on the transit network; its interface is `transit`.
    pub uplink: Cable,
    /// The rack's address on the admin network; its interface is `admin`.
    pub downlink: Cable,
    pub region: Arc<Daemon>,
    /// The same daemon as `region` where one has both roles.
    pub rack: Arc<Daemon>,
}

impl Layout {
    /// A region and a rack on hosts of their own, neither started yet.
    pub fn split(sandbox: &Sandbox, programs: &Programs) -> Result<Self> {
        let (transit, admin) = (sandbox.switch("transit")?, sandbox.switch("admin")?);
        let (region, rack) = (sandbox.host("region")?, sandbox.host("rack")?);
        transit.plug(&region, "transit", None, Some(&format!("{REGION_IP}/24")))?;
        let roles = Roles {
            region: Some(Self::region_role()),
            rack: None,
        };
        let rack_roles = Self::remote_rack(sandbox, RACK);
        Ok(Self {
            uplink: transit.plug(&rack, "transit", None, Some(RACK_TRANSIT))?,
            downlink: plug_admin(&admin, &rack)?,
            region: Arc::new(Daemon::new("region", &region, programs, &roles)?),
            rack: Arc::new(Daemon::new("rack", &rack, programs, &rack_roles)?),
            sandbox: sandbox.clone(),
            programs: programs.clone(),
            transit,
            admin,
        })
    }

    /// One daemon with both roles, at the region's transit address, not started yet.
    pub fn single(sandbox: &Sandbox, programs: &Programs) -> Result<Self> {
        let (transit, admin) = (sandbox.switch("transit")?, sandbox.switch("admin")?);
        let host = sandbox.host("rack")?;
        let roles = Roles {
            region: Some(Self::region_role()),
            rack: Some(Self::rack_role(RACK)),
        };
        let daemon = Arc::new(Daemon::new("rackd", &host, programs, &roles)?);
        Ok(Self {
            uplink: transit.plug(&host, "transit", None, Some(&format!("{REGION_IP}/24")))?,
            downlink: plug_admin(&admin, &host)?,
            region: daemon.clone(),
            rack: daemon,
            sandbox: sandbox.clone(),
            programs: programs.clone(),
            transit,
            admin,
        })
    }

    pub fn region_role() -> RegionRole {
        RegionRole {
            listen: (REGION_IP, REGION_PORT).into(),
        }
    }

    /// A rack beside its region, serving the interface called `admin`.
    pub fn rack_role(name: &str) -> RackRole {
        RackRole {
            name: name.to_owned(),
            admin: vec!["admin".to_owned()],
            ..RackRole::default()
        }
    }

    /// The roles of a rack that reaches the region over the transit network.
    pub fn remote_rack(sandbox: &Sandbox, name: &str) -> Roles {
        Roles {
            region: None,
            rack: Some(RackRole {
                regions: vec![format!("https://{REGION_IP}:{REGION_PORT}")],
                join_token_file: Some(token_path(sandbox, name)),
                ..Self::rack_role(name)
            }),
        }
    }

    /// Asks the region for a join token, and puts it where that rack looks.
    pub fn invite(&self, rack: &str) -> Result<()> {
        invite(&self.sandbox, &self.region, rack)
    }

    /// Starts the daemons, and waits until the rack has joined.
    pub fn start(&self) -> Result<()> {
        self.region.start()?;
        if !Arc::ptr_eq(&self.region, &self.rack) {
            self.invite(RACK)?;
            self.rack.start()?;
        }
        self.rack.wait_until_linked()
    }
}

pub(super) fn invite(sandbox: &Sandbox, region: &Daemon, rack: &str) -> Result<()> {
    let token = region.ctl.run(&["enlist", "rack", rack])?;
    let mut options = File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    let mut file = options.open(token_path(sandbox, rack))?;
    Ok(file.write_all(token.as_bytes())?)
}

fn plug_admin(admin: &Switch, rack: &Host) -> Result<Cable> {
    admin.plug(rack, "admin", None, Some(&format!("{ADMIN_IP}/24")))
}

fn token_path(sandbox: &Sandbox, rack: &str) -> PathBuf {
    sandbox.dir().join(format!("{rack}.join-token"))
}
