//! Runs `ipmitool` or `virsh` on a terminal of its own. virsh demands one, and on a pipe
//! ipmitool holds back the line that says that it is connected.

use super::{Ends, Opened, SerialError, SerialFault, SerialPort};
use nix::{
    fcntl::OFlag,
    pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt},
    sys::{
        signal::{Signal, kill},
        termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr},
    },
    unistd::Pid,
};
use std::{
    fs::{File, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    process::Stdio,
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, Interest, unix::AsyncFd},
    process::{Child, ChildStderr, Command},
    task::JoinHandle,
    time::timeout,
};

/// One read, and the end of its standard error that is kept.
const BYTES: usize = 4096;
/// For logging out of a BMC that may not answer.
const LEAVING: Duration = Duration::from_secs(5);

/// What differs between the programs.
pub(crate) struct Habits {
    /// How the last line before the node's output begins.
    pub greeting: &'static str,
    /// How long after that line it may yet turn out to have failed.
    pub doubt: Duration,
    /// Its escape key, which is left out of what is typed.
    pub escape: Option<char>,
}

struct Running {
    child: Child,
    terminal: AsyncFd<PtyMaster>,
    stderr: JoinHandle<String>,
}

/// `explain` is given its standard error once it has ended.
pub(crate) async fn open(
    command: Command,
    habits: Habits,
    explain: impl FnOnce(&str) -> SerialError + Send + 'static,
) -> Opened {
    let program = command.as_std().get_program().display().to_string();
    let mut running = Running::start(command).map_err(|error| {
        let message = format!("the rack cannot run {program} on a terminal: {error}");
        SerialError::new(SerialFault::Passing, message)
    })?;
    if !running.says(habits.greeting).await
        || timeout(habits.doubt, running.child.wait()).await.is_ok()
    {
        return Err(explain(&running.stop().await));
    }
    Ok(SerialPort::start(move |ends| async move {
        running.relay(ends, habits.escape).await;
        explain(&running.stop().await)
    }))
}

/// Both ends of a new terminal that changes no byte.
fn raw_terminal() -> io::Result<(PtyMaster, File)> {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
    let ours = posix_openpt(flags)?;
    grantpt(&ours)?;
    unlockpt(&ours)?;
    let mut options = OpenOptions::new();
    options.read(true).write(true);
    options.custom_flags(OFlag::O_NOCTTY.bits());
    let theirs = options.open(ptsname_r(&ours)?)?;
    let mut settings = tcgetattr(&theirs)?;
    cfmakeraw(&mut settings);
    tcsetattr(&theirs, SetArg::TCSANOW, &settings)?;
    Ok((ours, theirs))
}

async fn end_of(stderr: Option<ChildStderr>) -> String {
    let mut kept = Vec::new();
    if let Some(mut stderr) = stderr {
        while let Ok(1..) = stderr.read_buf(&mut kept).await {
            kept.drain(..kept.len().saturating_sub(BYTES));
        }
    }
    String::from_utf8_lossy(&kept).into_owned()
}

impl Running {
    fn start(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = raw_terminal()?;
        // Their messages are read, so they must not be translated.
        command.env("LC_ALL", "C").env_remove("NOTIFY_SOCKET");
        command.stdin(theirs.try_clone()?).stdout(theirs);
        let mut child = command.stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        // SAFETY: a `PtyMaster` owns its descriptor, which stays open until it is dropped.
        let terminal = unsafe { AsyncFd::register(ours) }?;
        Ok(Self {
            terminal,
            stderr: tokio::spawn(end_of(child.stderr.take())),
            child,
        })
    }

    async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = |mut terminal: &PtyMaster| terminal.read(buffer);
        self.terminal.async_io(Interest::READABLE, read).await
    }

    async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let write = move |mut terminal: &PtyMaster| terminal.write(bytes);
            bytes = &bytes[self.terminal.async_io(Interest::WRITABLE, write).await?..];
        }
        Ok(())
    }

    /// Reads to the end of the line that begins so, and no further.
    async fn says(&self, greeting: &str) -> bool {
        let (mut line, mut byte) = (Vec::new(), [0]);
        while let Ok(1) = self.read(&mut byte).await {
            match byte[0] {
                b'\n' if line.starts_with(greeting.as_bytes()) => return true,
                b'\n' => line.clear(),
                other if line.len() < greeting.len() => line.push(other),
                _ => {}
            }
        }
        false
    }

    async fn relay(&self, Ends { output, mut keys }: Ends, escape: Option<char>) {
        let printing = async {
            let mut buffer = vec![0; BYTES];
            while let Ok(length @ 1..) = self.read(&mut buffer).await {
                if output.send(buffer[..length].to_vec()).await.is_err() {
                    return;
                }
            }
        };
        let typing = async {
            while let Some(mut text) = keys.recv().await {
                text.retain(|key| Some(key) != escape);
                if self.write(text.as_bytes()).await.is_err() {
                    return;
                }
            }
        };
        tokio::select! {
            () = printing => {}
            () = typing => {}
            () = output.closed() => {}
        }
    }

    /// Returns its standard error.
    async fn stop(mut self) -> String {
        // At this signal ipmitool logs out, which frees the port. At the end of its input it
        // would turn the port off, even if somebody else had taken it over meanwhile.
        if let Some(id) = self.child.id() {
            kill(Pid::from_raw(id.cast_signed()), Signal::SIGINT).ok();
        }
        drop(self.terminal);
        let (child, stderr) = (&mut self.child, self.stderr);
        let ended = async {
            child.wait().await.ok();
            stderr.await.unwrap_or_default()
        };
        timeout(LEAVING, ended).await.unwrap_or_default()
    }
}
