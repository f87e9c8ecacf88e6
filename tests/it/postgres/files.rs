//! A file that came through one process is there for all.

use super::pair;
use crate::harness::{SUBNET, http, images, mac};
use rackd_protocol::api::Apply;
use rackd_sitefile as sitefile;
use std::{fs, os::unix::net::UnixStream};

const TEMPLATE: &str = "this is {{ cluster.name }}";

#[test]
fn a_clusters_template_is_applied_and_rendered_at_a_process_that_never_saw_it() {
    let (site, second, _server) = pair();
    second.stop().unwrap();
    let blob = images::upload(&site, TEMPLATE.as_bytes());
    second.start().unwrap();
    let copy = (second.state_dir()).join(format!("region/blobs/{}", blob.sha256));
    assert!(!copy.exists());

    site.write("name.j2", TEMPLATE);
    let cluster = "[cluster.c]\nroles = { x = 'x' }\nrender = ['name.j2']";
    let node = format!(
        "[node.n]\nmac = '{}'\nip = '198.19.0.11'\nrole = 'x'",
        mac(1)
    );
    let file = site.write("site.toml", format!("{SUBNET}{cluster}\n{node}"));
    let apply = Apply {
        declaration: sitefile::load(file.as_ref()).unwrap().declaration,
        prune: false,
        take_over: false,
        if_revision: None,
    };
    let post = |path, body: &[u8]| {
        let stream = UnixStream::connect(&second.ctl.socket).unwrap();
        http::exchange(stream, "POST", path, &[("Host", "localhost")], body).ok()
    };
    post("/v1/site/apply", &serde_json::to_vec(&apply).unwrap());
    // It may have copied the file ahead of need by now.
    let _ = fs::remove_file(copy);
    let rendered = post("/v1/clusters/c/render", b"").text();
    assert_eq!(rendered, r#"{"name":"this is c"}"#);
}
