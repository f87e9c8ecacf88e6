//! Tells whether a node, or a cluster's virtual address, answers.

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::future::join_all;
use hyper::ext::ReasonPhrase;
use rackd_model::{Readiness, Span, printable};
use rackd_power as power;
use rackd_protocol::link::probe::Probe;
use std::{net::SocketAddrV4, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::TcpStream,
    time::timeout,
};

/// A busy machine's sshd can take many seconds to greet. The region waits 20 s
/// for the answer.
const TIMEOUT: Duration = Duration::from_secs(15);
/// What is read of a greeting. An SSH server may put other lines before its own.
const HEAD_BYTES: u64 = 4096;
const QUOTED_CHARS: usize = 80;
const SSH_PORT: u16 = 22;

/// Why each one failed, if it did.
pub(super) async fn all(probes: Vec<Probe>) -> Vec<Option<String>> {
    join_all(probes.into_iter().take(Probe::BATCH).map(failure)).await
}

async fn failure(probe: Probe) -> Option<String> {
    match timeout(TIMEOUT, one(probe)).await {
        Ok(ended) => ended.err().map(|error| format!("{error:#}")),
        Err(_) => Some(format!("no answer within {}", Span::rounded(TIMEOUT))),
    }
}

async fn one(Probe { ip, check }: Probe) -> Result<()> {
    let connect = |port| TcpStream::connect(SocketAddrV4::new(ip, port));
    match check {
        Readiness::Report => bail!("only the region knows of reports"),
        Readiness::Tcp(_, port) => drop(connect(port).await?),
        Readiness::Ssh => {
            let greeting = connect(SSH_PORT).await?.take(HEAD_BYTES);
            let mut lines = BufReader::new(greeting).split(b'\n');
            let other = "what answers is not an SSH server";
            while !lines
                .next_segment()
                .await?
                .context(other)?
                .starts_with(b"SSH-")
            {}
        }
        Readiness::Https(_, port, path) => {
            // A new cluster's CA is known to nobody, and nothing secret is sent.
            let client = rackd_fetch::direct(power::any_certificate()?).user_agent("rackd");
            let url = format!("https://{ip}:{port}{path}");
            let answer = client.build()?.get(url).send().await;
            let answer = answer.map_err(|error| rackd_fetch::root_cause(&error))?;
            let status = match answer.extensions().get::<ReasonPhrase>() {
                Some(reason) => format!(
                    "{} {}",
                    answer.status().as_u16(),
                    String::from_utf8_lossy(reason.as_bytes())
                ),
                None => answer.status().to_string(),
            };
            let status = printable(&status, QUOTED_CHARS);
            ensure!(answer.status().is_success(), "it answers {status}");
        }
    }
    Ok(())
}
