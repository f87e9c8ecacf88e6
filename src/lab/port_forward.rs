//! A way into a lab's namespace that adds no interface and no route to the host.

use super::sandbox::NAMESPACES;
use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use std::{
    convert::Infallible,
    fs::File,
    io,
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    path::Path,
    thread,
};

/// Passes each of the listener's connections on to a server inside a namespace.
/// The calling thread moves there, so removing the lab ends the process.
pub fn forward(listener: &TcpListener, namespace: &str, server: SocketAddr) -> Result<Infallible> {
    let enter = || {
        let inside = File::open(Path::new(NAMESPACES).join(namespace))?;
        anyhow::Ok(setns(inside, CloneFlags::CLONE_NEWNET)?)
    };
    enter().with_context(|| format!("cannot enter {namespace}"))?;
    loop {
        let outer = match listener.accept() {
            Ok((outer, _)) => outer,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => return Err(error).context("cannot accept a connection"),
        };
        // The client sees a failure as its connection closing.
        thread::spawn(move || join(&outer, &TcpStream::connect(server)?));
    }
}

fn join(outer: &TcpStream, inner: &TcpStream) -> io::Result<()> {
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let copied = to.set_nodelay(true).and(io::copy(&mut from, &mut to));
        // It also wakes the copy that runs the other way.
        to.shutdown(Shutdown::Both).and(copied.map(drop))
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(outer, inner));
        pass(inner, outer)
    })
}
