//! A private PostgreSQL server in a temporary folder, run by `nobody`. It ends
//! with the thread that started it.

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, geteuid},
};
use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::{Duration, Instant},
};

pub const PASSWORD: &str = "hunter2-of-the-database";
const NOBODY: u32 = 65534;

pub struct Postgres {
    folder: tempfile::TempDir,
    programs: PathBuf,
    namespace: Option<String>,
    server: Option<Child>,
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
}

/// The installed programs, or else a copy of the unpacked ones that `nobody` can reach.
fn programs(folder: &Path) -> PathBuf {
    let newest = |usr: &Path| {
        let versions = fs::read_dir(usr.join("lib/postgresql")).ok()?.flatten();
        let folders = versions.map(|version| version.path().join("bin"));
        folders.filter(|bin| bin.join("initdb").exists()).max()
    };
    let path = std::env::var_os("PATH").unwrap();
    let unpacked = std::env::split_paths(&path)
        .filter(|bin| bin.ends_with("unpacked/usr/bin"))
        .map(|bin| bin.with_file_name("postgres"))
        .find(|tree| tree.exists());
    if let Some(tree) = unpacked {
        succeed(
            Command::new("cp")
                .arg("-R")
                .arg(tree.join("usr"))
                .arg(folder),
        );
    }
    newest(&folder.join("usr"))
        .or_else(|| newest(Path::new("/usr")))
        .expect("initdb is missing: run scripts/test, or install the package postgresql")
}

impl Postgres {
    /// It listens on a Unix socket only, until `configure` says otherwise.
    pub fn new(namespace: Option<&str>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let postgres = Self {
            programs: programs(folder.path()),
            folder,
            namespace: namespace.map(str::to_owned),
            server: None,
        };
        postgres.own(postgres.folder.path(), 0o755);
        let password = postgres.write("password", PASSWORD);
        let options = "-D data -U rackd -E UTF8 --no-locale --no-sync -A scram-sha-256 --pwfile";
        succeed(
            postgres
                .command("initdb")
                .args(options.split(' '))
                .arg(password),
        );
        postgres.write(
            "data/pg_hba.conf",
            "local all all trust\nhostssl all all all scram-sha-256\n",
        );
        postgres.configure("listen_addresses = ''");
        postgres
    }

    pub fn configure(&self, settings: &str) {
        let folder = self.folder.path().display();
        let small = "shared_buffers = 16MB\ndynamic_shared_memory_type = mmap";
        let text = format!("unix_socket_directories = '{folder}'\n{small}\n{settings}\n");
        self.write("data/postgresql.conf", &text);
    }

    /// Writes a file that only the server can read.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        self.own(&path, 0o600);
        path
    }

    fn own(&self, path: &Path, mode: u32) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        chown(path, geteuid().is_root().then_some(NOBODY), None).unwrap();
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("env");
        if let Some(namespace) = &self.namespace {
            command.args(["ip", "netns", "exec", namespace]);
        }
        command.args(["setpriv", "--pdeathsig=QUIT"]);
        if geteuid().is_root() {
            command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]);
            command.arg("--clear-groups");
        }
        command.arg(self.programs.join(program));
        command.current_dir(self.folder.path()).env("LC_ALL", "C");
        command
    }

    pub fn start(&mut self) {
        let log = self.folder.path().join("log");
        let mut command = self.command("postgres");
        command
            .args(["-D", "data"])
            .stderr(fs::File::create(&log).unwrap());
        let server = self.server.insert(command.spawn().unwrap());
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let said = fs::read_to_string(&log).unwrap();
            if said.contains("ready to accept connections") {
                return;
            }
            assert!(
                server.try_wait().unwrap().is_none() && Instant::now() < deadline,
                "{said}"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Ends it with no checkpoint, as a crash would.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take()
            && matches!(server.try_wait(), Ok(None))
        {
            kill(Pid::from_raw(server.id().cast_signed()), Signal::SIGQUIT).unwrap();
            server.wait().unwrap();
        }
    }

    /// Replaces one folder of the stopped server with a copy of another.
    pub fn copy(&self, from: &str, to: &str) {
        let [from, to] = [from, to].map(|name| self.folder.path().join(name));
        if to.exists() {
            fs::remove_dir_all(&to).unwrap();
        }
        succeed(Command::new("cp").arg("-a").args([from, to]));
    }

    /// It holds the socket.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Through the socket.
    pub fn url(&self, database: &str) -> String {
        let folder = self.folder.path().display();
        format!("postgres://rackd@/{database}?host={folder}")
    }

    /// Runs SQL, and returns the first value of each row.
    pub fn sql(&self, database: &str, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.unwrap().block_on(async {
            let url = self.url(database);
            let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
            tokio::spawn(connection);
            let first = |message| match message {
                tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
                _ => None,
            };
            Ok(client
                .simple_query(sql)
                .await?
                .into_iter()
                .filter_map(first)
                .collect())
        })
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
