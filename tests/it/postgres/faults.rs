//! A database that is wrong, away or frozen, and a process that freezes.

use super::{SERVER, copy_key, second_process, server, set_database};
use crate::harness::{Site, assert_contains, mac, wait_for, wait_until};
use nix::{
    sys::signal::{SIGCONT, SIGSTOP, kill},
    unistd::Pid,
};
use rackd_model::State;
use std::net::TcpListener;

#[test]
fn a_database_that_is_empty_or_another_programs_starts_no_new_region() {
    let site = Site::split_stopped();
    let (server, url) = server(&site);
    set_database(&site.region, Some(&url));
    site.region.start().unwrap();
    site.region.stop().unwrap();
    server.sql("postgres", "CREATE DATABASE other").unwrap();
    set_database(&site.region, Some(&url.replace("/postgres?", "/other?")));
    let refusal = || site.rackd(&site.region, "").expect(1).stderr;
    assert_contains(&refusal(), "is empty, and this region has run before");
    server.sql("other", "CREATE TABLE theirs (a INT)").unwrap();
    assert_contains(&refusal(), "another program's tables");
    let tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'";
    assert_eq!(server.sql("other", tables).unwrap(), ["theirs"]);
}

#[test]
fn a_first_host_that_never_answers_is_passed_over() {
    let site = Site::split_stopped();
    let (_server, url) = server(&site);
    let frozen = site
        .region
        .host
        .enter(|| TcpListener::bind("127.0.0.1:5432"));
    let _frozen = frozen.unwrap().unwrap();
    let both = url.replace(SERVER, &format!("127.0.0.1,{SERVER}"));
    // Waiting that out would outlast the start.
    set_database(&site.region, Some(&format!("{both}&connect_timeout=600")));
    site.region.start().unwrap();
    site.ctl()
        .ok(&format!("enlist add --mac {} --name n", mac(1)));
}

#[test]
fn a_host_with_both_roles_boots_machines_while_its_database_is_down() {
    let site = Site::single_stopped();
    let mut server = rackd_testing::postgres::Postgres::new(None);
    server.start();
    set_database(&site.region, Some(&server.url("postgres")));
    let site = site.started().ready();
    server.crash();
    site.region.stop().unwrap();
    let mut rackd = site
        .region
        .host
        .command(env!("CARGO_BIN_EXE_rackd"))
        .unwrap();
    site.region.spawn(&mut rackd).unwrap();
    crate::harness::wait_until("the daemon to be up", || {
        let told = site.ctl().run("node list").stderr;
        told.contains("PostgreSQL") && site.region.log().contains("serving DHCP")
    });
    let client = site.client(mac(1));
    client.lease();
    client.enlist();
    assert_contains(
        &site.ctl().fails("node list"),
        "cannot connect to the PostgreSQL",
    );
    server.start();
    site.wait_for_state(mac(1), State::New);
}

#[test]
fn a_process_that_freezes_in_a_write_loses_its_turn() {
    let site = Site::split_stopped();
    let mut server = rackd_testing::postgres::Postgres::new(None);
    server.start();
    let url = server.url("postgres");
    set_database(&site.region, Some(&url));
    site.region.start().unwrap();
    let second = second_process(&site, &url);
    copy_key(&site.region, &second);
    second.start().unwrap();

    // A slow trigger keeps the first process in its write until it is frozen.
    let sql = |text: &str| server.sql("postgres", text).unwrap();
    sql("CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN PERFORM pg_sleep(3); RETURN NEW; END $$;
         CREATE TRIGGER slow BEFORE INSERT ON nodes FOR EACH ROW EXECUTE FUNCTION slow()");
    let add = |name, number| format!("enlist add --mac {} --name {name}", mac(number));
    let mut stuck = site.ctl().command(&add("undone", 1)).spawn().unwrap();
    wait_until("the write", || {
        !sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").is_empty()
    });
    let frozen = Pid::from_raw(site.region.pid().unwrap().cast_signed());
    kill(frozen, SIGSTOP).unwrap();
    let outcome = site.ctl_of(&second).run(&add("kept", 2));
    kill(frozen, SIGCONT).unwrap();
    outcome.expect(0);
    assert_contains(&second.log(), "has frozen");
    assert!(!stuck.wait().unwrap().success());
    let names = wait_for("the first to be back", || {
        Some(site.ctl().run("node list")).filter(|it| it.code == 0)
    });
    assert!(names.stdout.contains("kept") && !names.stdout.contains("undone"));
}
