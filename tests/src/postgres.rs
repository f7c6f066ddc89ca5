//! A private PostgreSQL on loopback, which a test can stop, freeze and roll back.

use std::cell::RefCell;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use nix::unistd::User;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::process::{free_address, skip};
use crate::{Daemon, Run, eventually, is_root, scratch, user};

/// No fsync: the tests end processes, never the machine.
const QUICK: &[&str] = &["-F", "-B", "16MB", "-N", "300"];

thread_local! {
    static DEFAULT: RefCell<Option<Postgres>> = const { RefCell::new(None) };
}

pub struct Postgres {
    daemon: Daemon,
    pub address: SocketAddr,
    pub password: String,
    databases: AtomicU32,
    settings: &'static [&'static str],
    directory: TempDir,
}

impl Postgres {
    /// Without PostgreSQL, the test fails in CI and is reported as skipped elsewhere.
    pub fn start_or_skip() -> Option<Self> {
        if PROGRAMS.is_none() {
            skip("PostgreSQL");
        }
        PROGRAMS.is_some().then(|| Self::start(QUICK))
    }

    /// With PostgreSQL's own defaults, so that a commit costs what it does in production.
    pub fn durable() -> Option<Self> {
        PROGRAMS.is_some().then(|| Self::start(&[]))
    }

    /// Runs a test whose services use a PostgreSQL of its own, unless they name another engine.
    pub fn as_default_engine(test: fn()) {
        /// Stops the server even if the test fails.
        struct Stop;
        impl Drop for Stop {
            fn drop(&mut self) {
                DEFAULT.take();
            }
        }
        let Some(postgres) = Self::start_or_skip() else { return };
        DEFAULT.set(Some(postgres));
        let _stop = Stop;
        test();
    }

    /// The URL of a new, empty database, if this test runs under [`Self::as_default_engine`].
    pub fn default_database() -> Option<String> {
        DEFAULT.with_borrow(|postgres| postgres.as_ref().map(Self::database))
    }

    fn start(settings: &'static [&'static str]) -> Self {
        let directory = scratch();
        let home = directory.path().join("postgres");
        Command::new("cp").arg("-a").arg(template()).arg(&home).run().ok();
        let password = fs::read_to_string(home.join("password")).unwrap();
        Self::in_directory(directory, password, settings)
    }

    fn in_directory(
        directory: TempDir,
        password: String,
        settings: &'static [&'static str],
    ) -> Self {
        let address = free_address(&directory);
        let daemon = launch(&directory.path().join("postgres"), address, settings);
        Self { daemon, address, password, databases: AtomicU32::new(0), settings, directory }
    }

    fn home(&self) -> PathBuf {
        self.directory.path().join("postgres")
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://keyvouch:{}@{}/{database}", self.password, self.address)
    }

    /// The URL of a new, empty database.
    pub fn database(&self) -> String {
        // A new server has one already, and making another is slow.
        let name = match self.databases.fetch_add(1, Ordering::SeqCst) {
            0 => return self.url("postgres"),
            number => format!("test{number}"),
        };
        Self::sql(&self.url("postgres"), &format!("CREATE DATABASE {name}"));
        self.url(&name)
    }

    /// Runs SQL in the database at `url`. Returns the rows, one a line.
    pub fn sql(url: &str, text: &str) -> String {
        let arguments = ["-XqAt", "-v", "ON_ERROR_STOP=1", "-c", text, url];
        program("psql", Path::new("/")).args(arguments).run().ok()
    }

    pub fn id(&self) -> u32 {
        self.daemon.id()
    }

    pub fn log(&self) -> String {
        self.daemon.log()
    }

    /// As in a crash: no goodbye to its clients, and no checkpoint.
    pub fn stop(&mut self) {
        self.thaw();
        self.daemon.end(Signal::QUIT);
    }

    /// Starts it again at the same address, stopping it first if it runs.
    pub fn restart(&mut self) {
        self.stop();
        self.daemon = launch(&self.home(), self.address, self.settings);
    }

    /// Its connections stay open, and nothing answers on them.
    pub fn freeze(&mut self) {
        self.signal_all(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        self.signal_all(Signal::CONT);
    }

    /// Each of its children leads a process group of its own.
    fn signal_all(&mut self, signal: Signal) {
        if !self.daemon.is_running() {
            return;
        }
        self.daemon.signal(signal);
        let parent = format!("\nPPid:\t{}\n", self.daemon.id());
        for process in fs::read_dir("/proc").unwrap().flatten() {
            if fs::read_to_string(process.path().join("status")).is_ok_and(|s| s.contains(&parent))
                && let Some(pid) = process.file_name().to_str().and_then(|pid| pid.parse().ok())
            {
                let _ = kill_process(Pid::from_raw(pid).unwrap(), signal);
            }
        }
    }

    /// Makes a standby that gets no commit after this moment.
    pub fn make_standby(&self) {
        let arguments = ["-N", "-c", "fast", "-D", "standby", "-d", &self.url("postgres")];
        program("pg_basebackup", &self.home()).args(arguments).run().ok();
    }

    /// Starts a standby that streams from this server, at an address of its own.
    pub fn streaming_standby(&self) -> Self {
        let directory = scratch();
        let home = directory.path().join("postgres");
        fs::create_dir(&home).unwrap();
        give(&home);
        let arguments = ["-RN", "-c", "fast", "-D", "data", "-d", &self.url("postgres")];
        program("pg_basebackup", &home).args(arguments).run().ok();
        Self::in_directory(directory, self.password.clone(), self.settings)
    }

    /// Puts the standby in its place, which loses every commit since that was made.
    pub fn fail_over(&mut self) {
        self.stop();
        fs::remove_dir_all(self.home().join("data")).unwrap();
        fs::rename(self.home().join("standby"), self.home().join("data")).unwrap();
        self.restart();
    }

    /// Restarts it to accept nothing but TLS, with this certificate and key in PEM.
    pub fn require_tls(&mut self, certificate: &str, key: &str) {
        let data = self.home().join("data");
        write(&data.join("server.crt"), certificate);
        write(&data.join("server.key"), key);
        write(&data.join("postgresql.auto.conf"), "ssl = on\n");
        write(&data.join("pg_hba.conf"), "hostssl all all 127.0.0.0/8 password\n");
        self.restart();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Debian keeps them off `PATH`.
static PROGRAMS: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let places = versions.map(|version| version.path().join("bin"));
    places.chain(std::env::split_paths(&path)).find(|place| place.join("initdb").exists())
});

/// A new data directory and its password, for each server to copy. `initdb` is slow, so only the first
/// test that needs it runs it, and the result is kept beside the test programs.
fn template() -> PathBuf {
    let version = program("initdb", Path::new("/")).arg("--version").run().ok();
    let name = format!("postgres-{:.16}", keylist::Digest::of(version + &user()));
    let template = std::env::current_exe().unwrap().with_file_name(name);
    let lock = fs::File::create(template.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !template.exists() {
        // Another user runs `initdb`, and may not be able to reach the template's folder.
        let home = scratch();
        let password = keylist::Digest::of(format!("{:?}", (&home, std::time::SystemTime::now())));
        give(home.path());
        write(&home.path().join("password"), &format!("{password:.24}"));
        let mut initdb = program("initdb", home.path());
        initdb.args(["-N", "-U", "keyvouch", "-A", "password", "--pwfile=password"]);
        initdb.args(["-E", "UTF8", "--no-locale", "--wal-segsize=4", "data"]).run().ok();
        let unfinished = template.with_extension("new");
        Command::new("cp").arg("-aT").arg(home.path()).arg(&unfinished).run().ok();
        fs::rename(unfinished, &template).unwrap();
    }
    template
}

/// PostgreSQL refuses to run as root.
pub(crate) fn stand_in() -> Option<(u32, u32)> {
    let nobody = is_root().then(|| User::from_name("nobody").unwrap().unwrap())?;
    Some((nobody.uid.as_raw(), nobody.gid.as_raw()))
}

fn give(path: &Path) {
    if let Some((user, group)) = stand_in() {
        chown(path, Some(user), Some(group)).unwrap();
    }
}

fn write(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    give(path);
}

fn program(name: &str, home: &Path) -> Command {
    let mut command = Command::new(PROGRAMS.as_ref().expect("install PostgreSQL").join(name));
    command.env_clear().current_dir(home);
    if let Some((user, group)) = stand_in() {
        command.uid(user).gid(group);
    }
    command
}

fn launch(home: &Path, address: SocketAddr, settings: &[&str]) -> Daemon {
    let (log, mut postgres) = (home.with_file_name("log"), program("postgres", home));
    let _ = fs::remove_file(&log);
    postgres.args(["-D", "data", "-k", ""]).args(settings);
    postgres.args(["-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
    let mut daemon = Daemon::start(&mut postgres, &log);
    eventually("PostgreSQL listens", || {
        assert!(daemon.is_running(), "PostgreSQL did not start");
        daemon.log().contains("ready to accept")
    });
    daemon
}
