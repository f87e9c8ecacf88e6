//! A table's BMC columns.

use super::*;
use rackd_model::{PowerKeys, Role};

fn import(text: &str) -> Result<Table, Vec<Problem>> {
    let power: PowerKeys = serde_json::from_value(serde_json::json!({
        "driver": "ipmi", "user": "ops", "password": { "secret": "bmc" },
    }))
    .unwrap();
    let mut site = Site::default();
    let role = Role {
        power: Some(power),
        ..Role::default()
    };
    site.roles.insert("metal".parse().unwrap(), role);
    let text = text.replace('@', "52:54:00:00:00:0");
    read_files(&[text], &mut Vec::new(), &site)
}

#[test]
fn bmc_columns_become_power_and_a_password_a_secret() {
    let login = r#", user = "root", password = { secret = "power-a" } }"#;
    let ipmi = r#"{ driver = "ipmi", address = "10.9.0.1""#;
    let redfish = r#"{ driver = "redfish", address = "https://10.9.0.1""#;
    for (headings, cells, power, secret, note) in [
        (
            "IPMI IP,IPMI User Name,IPMI Password",
            "10.9.0.1,root,hunter2",
            [ipmi, login],
            true,
            "",
        ),
        (
            "iDRAC,iDRAC user,idrac_pass",
            "10.9.0.1/24,root,hunter2",
            [redfish, login],
            true,
            "",
        ),
        (
            "power_type,power_address,power_user,power_pass",
            "ipmi,10.9.0.1,root,hunter2",
            [ipmi, login],
            true,
            "",
        ),
        (
            "BMC URL,BMC login",
            "https://10.9.0.1,root",
            [redfish, login],
            false,
            "secret set",
        ),
        (
            "IPMI,BMC user,BMC password",
            "10.9.0.1,root,'hunter2",
            [ipmi, login],
            false,
            "secret set",
        ),
        (
            "BMC IP",
            "10.9.0.1",
            [redfish, " }"],
            false,
            "taken to speak Redfish",
        ),
        ("BMC IP,role", "10.9.0.1,metal", [ipmi, " }"], false, ""),
        (
            "IPMI address,BMC password",
            "10.9.0.1,hunter2",
            ["", ""],
            false,
            "no user",
        ),
        (
            "IPMI user,IPMI password",
            "root,hunter2",
            [r#"{ driver = "ipmi""#, login],
            true,
            "its machine reports",
        ),
        (
            "iDRAC IP,iDRAC user,iDRAC password",
            "DHCP,root,hunter2",
            [r#"{ driver = "redfish""#, login],
            true,
            "its machine reports",
        ),
        ("BMC IP,BMC user", ",root", ["", ""], false, "no address"),
        (
            "Mgmt IP,Password,BMC,Power",
            "10.9.0.1,hunter2,@9,750.5",
            ["", ""],
            false,
            "not read",
        ),
    ] {
        let table = import(&format!("name,mac,{headings}\na,@1,{cells}")).unwrap();
        let row = &table.rows[0];
        let keys = row.spec.power.as_ref().map(ToString::to_string);
        assert_eq!(keys.unwrap_or_default(), power.concat(), "{headings}");
        assert_eq!(
            row.power_secret,
            secret.then(|| Secret::new("hunter2")),
            "{headings}"
        );
        let notes = table.notes.join("\n");
        assert!(
            notes.contains(note) && notes.is_empty() == note.is_empty(),
            "{headings}: {notes}"
        );
        assert!(!format!("{table:?}").contains("hunter2"));
    }
}

#[test]
fn no_mistake_shows_a_password_or_stores_it_in_a_node() {
    for (text, cause) in [
        (
            "mac,BMC IP,BMC user,BMC password\n@1,10.9.0.1,hunter2",
            "fewer cells",
        ),
        (
            "BMC IP,ip,BMC password,mac\n10.9.0.1,hunter2,@1",
            "fewer cells",
        ),
        (
            "mac,BMC user,BMC IP,BMC password,notes\n@1,10.9.0.1,hunter2,x",
            "fewer cells",
        ),
        ("mac,BMC URL\n@1,https://root:hunter2/[", "address"),
        (
            "mac,BMC IP,BMC type\n@1,10.9.0.1,hunter2",
            "redfish or ipmi",
        ),
    ] {
        let errors = format!("{:?}", import(text).expect_err(text));
        assert!(
            errors.contains(cause) && !errors.contains("hunter2"),
            "{errors}"
        );
    }
}
