//! Runs `ipmitool` and `virsh`.

use super::{Error, Result};
use rackd_model::Span;
use rackd_protocol::api::PowerFault;
use std::{io::ErrorKind, process::Stdio, time::Duration};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::timeout,
};

/// A libvirtd that has just started first probes every emulator.
const LIMIT: Duration = Duration::from_secs(90);
/// The capabilities of a host with every emulator take a fiftieth of this.
const OUTPUT_BYTES: u64 = 8 << 20;

pub(crate) struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

/// `package` is Debian's for the program.
pub(crate) async fn run(command: &mut Command, input: &str, package: &str) -> Result<Output> {
    let program = command.as_std().get_program().display().to_string();
    // Their messages are read, so they must not be translated.
    command.env("LC_ALL", "C").env_remove("NOTIFY_SOCKET");
    command.stdin(Stdio::piped()).kill_on_drop(true);
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::unconfigured(format!(
            "{program} is missing; install the package {package} on the rack"
        )),
        _ => Error::refused(format!("the rack cannot run {program}: {error}")),
    })?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A program that stops reading says why itself.
            stdin.write_all(input.as_bytes()).await.ok();
        }
    };
    let all = async { tokio::join!(feed, text(stdout), text(stderr), child.wait()) };
    let ((), stdout, stderr, status) = timeout(LIMIT, all).await.map_err(|_| {
        let message = format!("{program} got no answer within {}", Span::rounded(LIMIT));
        Error::new(PowerFault::Timeout, message)
    })?;
    Ok(Output {
        success: status.is_ok_and(|status| status.success()),
        stdout,
        stderr,
    })
}

async fn text(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // What was read before a failure is still worth having.
        pipe.take(OUTPUT_BYTES).read_to_end(&mut bytes).await.ok();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
