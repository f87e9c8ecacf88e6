//! Lays a declaration out as a site file.

use rackd_model::{
    Declaration, Subnet,
    keys::{self, Shape, Table, inline},
};
use toml::Value;

/// A list longer than this gets a line for each item.
const LINE_CHARS: usize = 80;

/// The keys that a file needs to say it: none that is at its default.
pub fn keys_of(declaration: &Declaration) -> toml::Table {
    let mut root = keys::table(declaration);
    for (name, subnet) in &declaration.site.subnets {
        if subnet.unknown == Subnet::new(Vec::new(), subnet.cidr, subnet.dhcp).unknown
            && let Value::Table(table) = &mut root["subnet"][name.as_str()]
        {
            table.retain(|key, _| key != "unknown");
        }
    }
    // It would be a heading with nothing under it.
    if let Some(Value::Table(ntp)) = root.get_mut("ntp") {
        ntp.entry("serve").or_insert(true.into());
    }
    root
}

/// TOML that loads back to the same declaration, given the profiles' files.
pub fn export(declaration: &Declaration) -> String {
    let (mut top, mut tables) = (String::new(), String::new());
    for (key, value) in &keys_of(declaration) {
        match Table::of::<Declaration>().key(key).map(|key| &key.shape) {
            Some(Shape::Map(..)) => {
                for (name, table) in entries(value) {
                    tables += &section(key, &format!("{key}.{}", keys::key(name)), table);
                }
            }
            Some(Shape::Table(_)) => tables += &section(key, key, value),
            _ => top += &line(key, value),
        }
    }
    (top + &tables).trim_start().to_owned()
}

fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_table().into_iter().flatten()
}

fn section(kind: &str, heading: &str, table: &Value) -> String {
    let (mut text, mut below) = (format!("\n[{heading}]\n"), String::new());
    for (key, value) in entries(table) {
        let each = entries(value);
        match (kind, key.as_str()) {
            ("node" | "role", "nic") => {
                text.extend(each.map(|(name, it)| line(&format!("nic.{}", keys::key(name)), it)));
            }
            ("layout", "volume") => {
                text.extend(
                    each.map(|(name, it)| line(&format!("volume.{}", keys::key(name)), it)),
                );
            }
            ("dns", "records") => {
                below += "\n[dns.records]\n";
                below.extend(each.map(|(name, it)| line(&format!("\"{name}\""), it)));
            }
            ("cluster", _) => text += &format!("{key} = {}\n", inline(value)),
            _ => text += &line(key, value),
        }
    }
    text + &below
}

fn line(key: &str, value: &Value) -> String {
    let text = inline(value);
    match value.as_array() {
        Some(items) if text.len() > LINE_CHARS + "[]".len() => {
            let items = items.iter().map(|item| format!("  {},\n", inline(item)));
            format!("{key} = [\n{}]\n", items.collect::<String>())
        }
        _ => format!("{key} = {text}\n"),
    }
}
