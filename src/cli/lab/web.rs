//! `rackctl lab web`: the lab's web console, on this host's loopback.

use super::status::lab_command;
use crate::output::Context;
use anyhow::{Context as _, Result};
use rackd_client::Client;
use rackd_daemon::Config;
use rackd_lab::{Daemon, Sandbox, forward};
use rackd_model::{Name, Span};
use rackd_protocol::api::{TokenRequest, TokenRole};
use serde_json::json;
use std::{
    net::{Ipv4Addr, TcpListener},
    path::Path,
};

/// A working day.
const TOKEN_LIFE: Span = Span::seconds(12 * 60 * 60);

pub(super) fn run(context: &Context, dir: &Path, port: u16) -> Result<()> {
    let survey = Sandbox::survey(dir)?.unwrap_or_default();
    let mut namespaces = survey.namespaces.iter();
    let namespace = namespaces
        .find(|name| name.splitn(3, '-').nth(2) == Some("region"))
        .filter(|_| survey.running.get("region") == Some(&true))
        .with_context(|| {
            let lab = lab_command(dir);
            format!("the lab's region is not running: run `{lab} up`")
        })?;
    let config = Config::load(&dir.join("region/rackd.toml"))?;
    let settings = config.region.context("the lab's region has no [region]")?;
    let mut region = settings.listen;
    if region.ip().is_unspecified() {
        region.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    // The region's certificate names the name that a browser asks for, but not its address.
    let url = format!("https://localhost:{}/", listener.local_addr()?.port());
    let made = Client::socket(Daemon::socket_path(dir, "region")).create_token(&TokenRequest {
        role: TokenRole::Admin,
        name: Some(Name::fixed("lab-web")),
        expires_in: Some(TOKEN_LIFE),
        tag: None,
    })?;
    let token = made.token.expose();
    context.show(&json!({ "url": url, "token": token }), |_| {
        format!(include_str!("web.txt"), url = url, token = token)
    })?;
    match forward(&listener, namespace, region)? {}
}
