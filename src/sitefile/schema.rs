//! The site file's JSON Schema: the model's, changed where the file's shape
//! differs. `tests/it/api/schemas.rs` holds its keys to those that are read.

use rackd_model::{
    ClusterStage, Declaration, DhcpMode, Driver, Profile, Subnet, Webhook, schema::of_toml,
    services::Packages,
};
use serde_json::{Value, json};

pub fn schema() -> Value {
    of_toml::<Declaration>("site.toml", reshape)
}

fn reshape(root: &mut Value) {
    let mut types = root["definitions"].take();
    root["description"] = "A site: its networks, what its machines boot, and the machines.".into();
    root["properties"] = top_level(root, &mut types);
    subnet(&mut types["Subnet"]);
    profile(&mut types["Profile"]);
    cluster(&mut types);
    services(&mut types);
    webhook(&mut types["Webhook"]["properties"]);
    // A VM needs no MAC, and its role may be what makes it one.
    remove(&mut types["NodeSpec"], "required");
    let driver = &mut types["Host"]["properties"]["driver"];
    remove(driver, "$ref");
    driver["enum"] = json!([Driver::Libvirt, Driver::Proxmox]);
    root["definitions"] = types;
}

fn top_level(root: &mut Value, types: &mut Value) -> Value {
    let mut keys = remove(types, "Site")["properties"].take();
    keys["node"] = root["properties"]["nodes"].take();
    for table in ["subnet", "profile", "role", "host", "cluster", "webhook"] {
        keys[table] = remove(&mut keys, &format!("{table}s"));
    }
    if let Value::Object(services) = remove(types, "Services")["properties"].take() {
        for (name, service) in services {
            keys[name] = service;
        }
    }
    remove(&mut keys, "services");
    remove(&mut keys, "members");
    keys
}

fn subnet(table: &mut Value) {
    let usual = Subnet::new(Vec::new(), Default::default(), DhcpMode::Serve);
    table["required"] = json!(["cidr", "dhcp"]);
    let keys = &mut table["properties"];
    keys["rack"] = remove(keys, "racks");
    or_one(&mut keys["rack"]);
    keys["lease"]["default"] = json!(usual.lease);
    keys["secure_boot"]["default"] = json!(usual.secure_boot);
}

fn profile(table: &mut Value) {
    table["required"] = json!(["image"]);
    let keys = &mut table["properties"];
    for (key, file) in [
        ("cloud_init", "A file of cloud-init's user-data."),
        ("ignition", "An Ignition config of spec 2 or 3."),
        (
            "config",
            "Any other file, which `cmdline` must pass on as `config_url`.",
        ),
    ] {
        let description = format!(
            "{file} Its path is relative to the site file, and one that ends in `.j2` is a \
             template. A profile has one such file at most."
        );
        keys[key] = json!({ "type": "string", "description": description });
    }
    keys["kexec"]["default"] = json!(false);
    keys["timeout"]["default"] = json!(Profile::DEFAULT_TIMEOUT);
}

fn cluster(types: &mut Value) {
    let table = &mut types["Cluster"];
    table["required"] = json!(["roles"]);
    table["properties"]["render"]["items"] = json!({ "type": "string" });
    for selector in entries(&mut table["properties"]["roles"]) {
        *selector = json!({
            "description": "A node role, to take all its nodes, or a table that chooses.",
            "anyOf": [{ "$ref": "#/definitions/Name" }, selector],
        });
    }
    let stage = &mut types["ClusterStage"];
    stage["required"] = json!(["roles"]);
    stage["properties"]["timeout"]["default"] = json!(ClusterStage::DEFAULT_TIMEOUT);
}

fn services(types: &mut Value) {
    for server in ["Dns", "Ntp"] {
        remove(&mut types[server], "required");
        types[server]["properties"]["serve"]["default"] = json!(true);
    }
    entries(&mut types["Dns"]["properties"]["records"]).for_each(or_one);
    types["Packages"]["required"] = json!(["mirrors"]);
    types["Packages"]["properties"]["cache"]["default"] = json!(Packages::DEFAULT_CACHE);
}

fn webhook(keys: &mut Value) {
    let ca = "A PEM file of the only CAs to trust. Its path is relative to the site file.";
    keys["ca"] = json!({ "type": "string", "description": ca });
    let events = &mut keys["events"];
    remove(events, "default");
    events["minItems"] = json!(1);
    events["items"]["enum"] = Webhook::filters().collect();
}

/// Lets one item stand for a list of it.
fn or_one(list: &mut Value) {
    let (kind, item) = (remove(list, "type"), remove(list, "items"));
    list["anyOf"] = json!([item, { "type": kind, "items": item }]);
}

/// The schemas of the values in a table whose keys are the user's.
fn entries(table: &mut Value) -> impl Iterator<Item = &mut Value> {
    let patterns = table["patternProperties"].as_object_mut();
    patterns.into_iter().flat_map(|it| it.values_mut())
}

fn remove(object: &mut Value, key: &str) -> Value {
    let removed = object.as_object_mut().and_then(|keys| keys.remove(key));
    removed.unwrap_or_default()
}
