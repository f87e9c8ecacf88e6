//! A table's BMC columns, as a node's `power`. A password becomes a secret's value,
//! and no message quotes a cell of these columns.

use super::{Row, cell, heading::Field, layout::Layout, split::Record};
use rackd_model::{Driver, Name, PowerKeys, Problem, Secret, SecretRef, Site};

/// What became of a row's BMC.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Remark {
    AssumedRedfish,
    NoAddress,
    ReportedAddress,
    NoUser,
    NoPassword,
    MarkedPassword,
}

impl Remark {
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::AssumedRedfish => {
                "the BMC is taken to speak Redfish; for IPMI, add a column \"BMC type\""
            }
            Self::NoAddress => "the BMC is left out, since it has no address",
            Self::ReportedAddress => {
                "the BMC has no address, so the one that its machine reports will be used"
            }
            Self::NoUser => {
                "the BMC is left out, since its login has no user; add a column \"BMC user\""
            }
            Self::NoPassword => {
                "the BMC has no password; give it with `rackctl secret set power-NODE`"
            }
            Self::MarkedPassword => {
                "the BMC's password is left out, since a quote or a mark around it may or may \
                 not be part of it; give it with `rackctl secret set power-NODE`"
            }
        }
    }
}

/// `power-NODE`, or by the MAC if there is no name or it is too long for that.
pub(super) fn secret_of(row: &Row) -> Option<SecretRef> {
    let name = |node: String| format!("power-{node}").parse::<Name>().ok();
    let named = row.name.as_ref().and_then(|it| name(it.to_string()));
    let secret = named.or_else(|| name(row.spec.mac.dashed()))?;
    Some(SecretRef { secret })
}

/// Sets the row's `power`, which its role's may complete.
pub(super) fn read(
    row: &mut Row,
    (layout, record): (&Layout, &Record),
    site: &Site,
) -> Result<Vec<Remark>, Problem> {
    let column = |field| layout.columns.get(&field).copied();
    let text = |field| {
        column(field)
            .map(|at| record.cell(at))
            .filter(|it| !cell::is_empty(it))
    };
    let (user, password) = (text(Field::BmcUser), text(Field::BmcPassword));
    if password.is_some_and(|it| it.contains("E+") && cell::is_rounded(it)) {
        let message = "the BMC's password has lost digits in a spreadsheet";
        return Err(Problem::new(
            &[],
            message,
            "format the column as text, and type it again",
        ));
    }
    let written = text(Field::BmcAddress);
    let address = written.and_then(|address| match cell::ip(address) {
        Ok(ip) => ip.map(|ip| ip.to_string()),
        Err(_) => Some(address.to_owned()),
    });
    // A user alone may have been filled down a whole column, over the rows of VMs too.
    if address.is_none() && (password.is_none() || site.vm_keys(&row.spec).is_some()) {
        let given = written.or(user).or(password);
        return Ok(Vec::from_iter(given.map(|_| Remark::NoAddress)));
    }
    let role = site.role_of(&row.spec).and_then(|role| role.power.clone());
    let role = role.filter(|it| matches!(it.driver, Some(Driver::Ipmi | Driver::Redfish)));
    let heading = column(Field::BmcAddress).or(column(Field::BmcPassword));
    let heading = heading.and_then(|at| layout.heading(at));
    let told = match text(Field::BmcType) {
        Some(kind) => Some(driver(kind).ok_or_else(|| {
            Problem::new(
                &[],
                "rackd does not know this type of BMC",
                "write redfish or ipmi",
            )
        })?),
        None if address.as_ref().is_some_and(|it| it.contains("://")) => Some(Driver::Redfish),
        // "IPMI" often heads any BMC, so a role that says otherwise knows better.
        None => (role.as_ref().and_then(|it| it.driver)).or_else(|| driver(&heading?)),
    };
    let mut remarks = Vec::from_iter(told.is_none().then_some(Remark::AssumedRedfish));
    remarks.extend(address.is_none().then_some(Remark::ReportedAddress));
    let driver = told.unwrap_or(Driver::Redfish);
    row.driver_is_guessed = text(Field::BmcType).is_none();
    let mut keys = PowerKeys {
        driver: Some(driver),
        address: address.map(
            |address| match driver == Driver::Ipmi || address.contains("://") {
                true => address,
                false => format!("https://{address}"),
            },
        ),
        user: user.map(str::to_owned),
        ..PowerKeys::default()
    };
    let whole = keys.over(&role.clone().unwrap_or_default());
    let needs_user = driver == Driver::Ipmi && whole.make_user != Some(true);
    if whole.user.is_none() && (needs_user || password.is_some()) {
        return Ok(vec![Remark::NoUser]);
    }
    if password.is_some() || (whole.user.is_some() && whole.password.is_none()) {
        keys.password = secret_of(row);
        let marked = column(Field::BmcPassword).is_some_and(|at| record.unwrapped.contains(&at));
        match password {
            None => remarks.push(Remark::NoPassword),
            Some(_) if marked => remarks.push(Remark::MarkedPassword),
            Some(value) => row.power_secret = Some(Secret::new(value)),
        }
    }
    if let Some(fault) = keys.faults().into_iter().next() {
        let message = format!("the BMC's {}: {}", fault.path.join("."), fault.message);
        return Err(Problem::new(&[], message, fault.fix));
    }
    row.spec.power = Some(Box::new(keys));
    Ok(remarks)
}

/// By a word such as "IPMI 2.0", or a vendor's name for a BMC that speaks Redfish.
fn driver(text: &str) -> Option<Driver> {
    let lower = text.to_lowercase();
    let has = |list: &str| list.split(' ').any(|word| lower.contains(word));
    match (has("redfish drac ilo xcc cimc irmc"), has("ipmi lanplus")) {
        (_, true) => Some(Driver::Ipmi),
        (true, _) => Some(Driver::Redfish),
        _ => None,
    }
}
