//! A deployment that stalls fails with its cause.

use super::{declared, expect};
use crate::harness::{Outcome, Pxe, Site, assert_contains, mac, wait_until};
use rackd_model::State;
use rackd_protocol::api::{Stage, Verdict};

#[test]
fn a_stalled_deployment_fails_with_its_cause_and_keeps_it() {
    let (site, client) = declared(Site::split(), "timeout = '15s'");
    let waited = std::thread::scope(|scope| {
        let mut deploy = site.ctl().command("node deploy web-1 --yes --wait");
        let waiting = scope.spawn(move || Outcome::of(&mut deploy));
        wait_until("the rack to know of the deployment", || {
            site.why("web-1").state == Some(State::Deploying)
        });
        client.fetch_loader(Pxe::Uefi);
        waiting.join().unwrap().expect(1)
    });
    let again = site
        .ctl()
        .fails("node wait web-1 --state deployed --timeout 1m");
    for printed in [&waited.stderr, &again] {
        for part in [
            "within 15s",
            "never ran",
            "Secure Boot",
            "secure_boot = true",
        ] {
            assert_contains(
                &printed.split_whitespace().collect::<Vec<_>>().join(" "),
                part,
            );
        }
    }
    assert_contains(&site.node("web-1").cause.unwrap(), "Secure Boot");

    client.boot(Pxe::Bios);
    assert_contains(&client.enlist().message, "Secure Boot");
    let why = expect(
        &site,
        mac(1),
        "loader_never_ran",
        Stage::Loader,
        &["Secure Boot"],
    );
    assert_eq!(
        (why.state, why.verdict),
        (Some(State::Failed), Verdict::Stopped)
    );
    assert_contains(&why.advice, "rackctl node deploy web-1");

    site.rack.restart().unwrap();
    site.rack.wait_until_linked().unwrap();
    assert_contains(&site.why("web-1").cause, "Secure Boot");
}
