//! A Debian repository in a namespace that only the region reaches.

use crate::harness::{Site, images::noise};
use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use rackd_http::serve_api;
use rackd_lab::{output, tool};
use rackd_model::Digest;
use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
};

pub const URL: &str = "http://198.18.9.2/debian";

pub struct Mirror {
    pub root: PathBuf,
    /// Such as `200 /debian/Release`.
    log: Arc<Mutex<Vec<String>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Mirror {
    pub fn start(site: &Site) -> Self {
        let outside = site.scratch.switch("outside").unwrap();
        let host = site.scratch.host("mirror").unwrap();
        outside
            .plug(&site.region.host, "out", None, Some("198.18.9.1/24"))
            .unwrap();
        outside
            .plug(&host, "eth0", None, Some("198.18.9.2/24"))
            .unwrap();
        let listener = host
            .enter(|| TcpListener::bind("198.18.9.2:80"))
            .unwrap()
            .unwrap();
        listener.set_nonblocking(true).unwrap();
        let (root, log) = (
            site.scratch.dir().join("mirror"),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let shared = (root.clone(), log.clone());
        let router = Router::new().fallback(move |request: Request| {
            let response = answer(&shared.0, &request);
            shared.1.lock().unwrap().push(format!(
                "{} {}",
                response.status().as_u16(),
                request.uri()
            ));
            async { response }
        });
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve_api(stream, router.clone(), ()));
            }
        });
        fs::create_dir_all(root.join("debian")).unwrap();
        Self {
            root,
            log,
            _runtime: runtime,
        }
    }

    /// Makes this version of `greeting` the only package, and returns its file.
    pub fn publish(&self, version: &str) -> Vec<u8> {
        let (tree, folder) = (self.root.join("tree"), self.root.join("debian"));
        let control = format!(
            "Package: greeting\nVersion: {version}\nArchitecture: all\n\
             Maintainer: Nobody <nobody@example.com>\nDescription: a test\n"
        );
        fs::create_dir_all(tree.join("DEBIAN")).unwrap();
        fs::write(tree.join("DEBIAN/control"), &control).unwrap();
        fs::write(tree.join("greeting"), noise(version, 600_000)).unwrap();
        let name = format!("greeting_{version}_all.deb");
        let mut build = Command::new(tool("dpkg-deb").unwrap());
        output(
            build
                .args(["-Znone", "--nocheck", "-b"])
                .arg(tree)
                .arg(folder.join(&name)),
        )
        .unwrap();
        let package = fs::read(folder.join(&name)).unwrap();
        let (size, sum) = (package.len(), Digest::of(&package));
        let index = format!("{control}Filename: ./{name}\nSize: {size}\nSHA256: {sum}\n");
        let (size, sum) = (index.len(), Digest::of(index.as_bytes()));
        let release =
            format!("Date: Sat, 01 Jan 2022 00:00:00 UTC\nSHA256:\n {sum} {size} Packages\n");
        fs::write(folder.join("Packages"), index).unwrap();
        fs::write(folder.join("Release"), release).unwrap();
        package
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().unwrap())
    }
}

/// A file that holds `-> URL` redirects, and one that holds `stall` never ends.
fn answer(root: &Path, request: &Request) -> Response {
    let path = request.uri().path().replace("%2B", "+");
    let Ok(content) = fs::read(root.join(&path[1..])) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let etag = format!("\"{}\"", Digest::of(&content));
    if let Some(target) = content.strip_prefix(b"-> ") {
        (StatusCode::FOUND, [(header::LOCATION, target)]).into_response()
    } else if content == b"stall" {
        use futures_util::{StreamExt, stream};
        let start = stream::iter([std::io::Result::Ok(content)]);
        Body::from_stream(start.chain(stream::pending())).into_response()
    } else if request
        .headers()
        .get(header::IF_NONE_MATCH)
        .is_some_and(|it| *it == etag)
    {
        StatusCode::NOT_MODIFIED.into_response()
    } else {
        ([(header::ETAG, etag)], content).into_response()
    }
}
