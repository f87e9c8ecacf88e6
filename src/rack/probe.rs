//! Tells whether a node, or a cluster's virtual address, answers.

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::future::join_all;
use rackd_model::{Readiness, Span, printable};
use rackd_power as power;
use rackd_protocol::link::probe::Probe;
use std::{net::SocketAddrV4, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

/// A busy machine's sshd can take many seconds to greet. The region waits 20 s
/// for the answer.
const TIMEOUT: Duration = Duration::from_secs(15);
/// What is read of an answer. An SSH server may put other lines before its own.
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
            let greeting = line(connect(SSH_PORT).await?, "SSH-").await?;
            greeting.context("what answers is not an SSH server")?;
        }
        Readiness::Https(_, port, path) => {
            // A new cluster's CA is known to nobody, and nothing secret is sent.
            let connector = power::any_certificate()?;
            let secured = connector.connect(ip.into(), connect(port).await?).await;
            let mut stream = secured.context("TLS failed")?;
            let request = format!(
                "GET {path} HTTP/1.1\r\nHost: {ip}:{port}\r\nUser-Agent: rackd\r\nConnection: close\r\n\r\n"
            );
            stream.write_all(request.as_bytes()).await?;
            stream.flush().await?;
            let head = line(stream, "HTTP/").await?;
            let head = head.context("what answers is not an HTTP server")?;
            let status = head.split_once(' ').unwrap_or_default().1;
            let shown = printable(status, QUOTED_CHARS);
            ensure!(status.starts_with('2'), "it answers {shown}");
        }
    }
    Ok(())
}

/// The first line that begins with `start`.
async fn line(stream: impl AsyncRead + Unpin, start: &str) -> Result<Option<String>> {
    let mut lines = BufReader::new(stream.take(HEAD_BYTES)).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        if line.starts_with(start.as_bytes()) {
            return Ok(Some(String::from_utf8_lossy(&line).into_owned()));
        }
    }
    Ok(None)
}
