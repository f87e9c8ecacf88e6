//! The local socket. Whoever may open it is an administrator.

use anyhow::{Context, bail};
use axum::{Router, extract::Request, middleware::map_request};
use nix::unistd::{Uid, User};
use rackd_http::{accept, serve_api};
use rackd_rack::Operator;
use rackd_region::Caller;
use std::{
    fs::{self, Permissions},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
};
use tokio::net::{UnixListener, UnixStream};

/// Removes its file when dropped.
pub(crate) struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    pub(crate) fn bind(path: &Path) -> anyhow::Result<Self> {
        let bind = || {
            if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
                fs::create_dir_all(folder)?;
                fs::set_permissions(folder, Permissions::from_mode(0o750))?;
            }
            if let Ok(existing) = fs::symlink_metadata(path) {
                if !existing.file_type().is_socket() {
                    bail!("something else is there; choose another path");
                }
                if std::os::unix::net::UnixStream::connect(path).is_ok() {
                    bail!("another daemon is listening there; stop it, or choose another path");
                }
                fs::remove_file(path)?;
            }
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o660))?;
            Ok(Self {
                listener,
                path: path.to_owned(),
            })
        };
        bind().with_context(|| format!("cannot listen on the socket {}", path.display()))
    }

    pub(crate) async fn serve(self, api: Router) {
        loop {
            let (stream, _) = accept(|| self.listener.accept()).await;
            let caller = Caller::Local {
                user: user_of(&stream),
            };
            tokio::spawn(serve_api(stream, api.clone(), caller));
        }
    }
}

/// Tells a rack's routes who is at the socket.
pub(crate) fn name_operators(api: Router) -> Router {
    api.layer(map_request(async |mut request: Request| {
        if let Some(Caller::Local { user }) = request.extensions().get().cloned() {
            request.extensions_mut().insert(Operator(user));
        }
        request
    }))
}

fn user_of(stream: &UnixStream) -> String {
    let Ok(peer) = stream.peer_cred() else {
        return "unknown".to_owned();
    };
    User::from_uid(Uid::from_raw(peer.uid()))
        .ok()
        .flatten()
        .map_or(peer.uid().to_string(), |user| user.name)
}

impl Drop for Socket {
    fn drop(&mut self) {
        // If it stays, the next start finds it dead and replaces it.
        let _ = fs::remove_file(&self.path);
    }
}
