//! A real NetBox in a namespace, with a PostgreSQL and a Redis of its own.
//!
//! Its migrations take minutes, so the first run keeps their result in
//! `target/netbox-VERSION.sql`. `scripts/test` installs it only for the tests that it names.

use super::{Outcome, Scratch, VM_TIMEOUT, http, programs, wait_until, wait_within};
use rackd_lab::{Host, Process};
use rackd_testing::postgres::Postgres;
use serde_json::Value;
use std::{
    fs::{self, File},
    net::TcpStream,
    process::Command,
};

/// An administrator's, and the value of the secret `netbox`.
pub const TOKEN: &str = "nbt_rackdtestkey.0123456789abcdefghij0123456789abcdefghij";
const PORT: u16 = 8000;

/// It starts empty. Dropping it ends its database, and the sandbox ends the rest.
pub struct NetBox {
    pub url: String,
    server: Process,
    host: Host,
    address: String,
    _database: Postgres,
}

impl NetBox {
    /// It listens on `ip`, which `host` must have.
    pub fn start(scratch: &Scratch, host: &Host, ip: &str) -> Self {
        let bin = programs().rackd.with_file_name("../netbox/bin");
        assert!(
            bin.join("netbox").is_file(),
            "NetBox is missing: scripts/test installs it with need_netbox, which needs micromamba"
        );
        let mut database = Postgres::new(Some(host.namespace()));
        database.configure("listen_addresses = ''\nfsync = off");
        database.start();
        let (root, socket) = (
            scratch.dir().join("netbox"),
            scratch.dir().join("redis.sock"),
        );
        scratch.write(
            "netbox/conf/configuration.py",
            include_str!("files/netbox.py"),
        );
        let program = |name: &str| {
            let mut command = host.command(bin.join(name)).unwrap();
            command.current_dir(&root).env("NETBOX_ROOT", &root);
            command.env("DATABASE_FOLDER", database.folder());
            command.env("REDIS_SOCKET", &socket).env("TOKEN", TOKEN);
            command.env("PYTHONDONTWRITEBYTECODE", "1");
            command
        };
        let mut redis = program("redis-server");
        redis.args(["--port", "0", "--save", "", "--unixsocket"]);
        let redis = host.spawn("redis", redis.arg(&socket)).unwrap();
        wait_until("Redis to listen", || {
            redis.check().unwrap();
            socket.exists()
        });

        let run = |command: &mut Command| Outcome::of(command).expect(0).stdout;
        let version = run(program("netbox").arg("version"));
        let dump = bin.join(format!("../../netbox-{}.sql", version.trim()));
        let (url, lock) = (database.url("postgres"), File::open(&bin).unwrap());
        lock.lock().unwrap();
        if dump.exists() {
            let mut psql = host.command("psql").unwrap();
            psql.args(["--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1"]);
            run(psql.arg("--file").arg(&dump).arg(&url));
        } else {
            run(program("netbox").args(["migrate", "--no-input"]));
            let part = dump.with_extension("part");
            run(host
                .command("pg_dump")
                .unwrap()
                .arg("--file")
                .arg(&part)
                .arg(&url));
            fs::rename(part, dump).unwrap();
        }
        drop(lock);
        let script = include_str!("files/netbox-token.py");
        run(program("netbox").args(["shell", "--command", script]));

        let address = format!("{ip}:{PORT}");
        let mut gunicorn = program("gunicorn");
        gunicorn.args("--preload --threads 4 --timeout 300 --no-control-socket".split(' '));
        gunicorn.args(["--bind", &address, "netbox.wsgi"]);
        let server = host.spawn("netbox", &mut gunicorn).unwrap();
        wait_within(VM_TIMEOUT, "NetBox to listen", || {
            server.check().unwrap();
            host.enter(|| TcpStream::connect(&address).ok()).unwrap()
        });
        Self {
            url: format!("http://{address}"),
            server,
            host: host.clone(),
            address,
            _database: database,
        }
    }

    /// For a site file. Keys that follow it are its own.
    pub fn table(&self) -> String {
        let url = &self.url;
        format!("[netbox]\nurl = '{url}'\ntoken = {{ secret = 'netbox' }}\n")
    }

    /// One request that must succeed. `path` is what follows `/api/`, like `dcim/sites/`.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let stream = self.host.enter(|| TcpStream::connect(&self.address));
        let authorization = format!("Bearer {TOKEN}");
        let headers = [
            ("Host", &*self.address),
            ("Authorization", &*authorization),
            ("Content-Type", "application/json"),
        ];
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let (stream, path) = (stream.unwrap().unwrap(), format!("/api/{path}"));
        let answer = http::exchange(stream, method, &path, &headers, body.as_bytes()).ok();
        match answer.status {
            204 => Value::Null,
            _ => answer.json(),
        }
    }

    /// Makes an object of a kind like `ipam/prefixes`, and returns its id.
    #[track_caller]
    pub fn create(&self, kind: &str, body: Value) -> u64 {
        let made = self.call("POST", &format!("{kind}/"), &body);
        made["id"].as_u64().unwrap()
    }

    /// Every object of a kind that `query` selects, by id.
    #[track_caller]
    pub fn list(&self, kind: &str, query: &str) -> Vec<Value> {
        let mut all = Vec::new();
        loop {
            let path = format!("{kind}/?ordering=id&offset={}&{query}", all.len());
            let page = self.call("GET", &path, &Value::Null);
            all.extend(page["results"].as_array().unwrap().iter().cloned());
            if page["next"].is_null() {
                return all;
            }
        }
    }

    pub fn stop(&self) {
        self.server.end(nix::sys::signal::Signal::SIGINT).unwrap();
    }
}
