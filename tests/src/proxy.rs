//! PgBouncer and nginx, each with its defaults, in front of a test's server.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;

use tempfile::TempDir;

use crate::postgres::stand_in;
use crate::process::free_address;
use crate::{Daemon, Postgres, Run, Service, eventually, scratch, skip};

const RUN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/run.sh");

pub struct Proxy {
    pub address: SocketAddr,
    _daemon: Daemon,
    _directory: TempDir,
}

impl Proxy {
    /// PgBouncer in session mode.
    pub fn pgbouncer_or_skip(postgres: &Postgres) -> Option<Self> {
        let (directory, mut command) = unpacked("pgbouncer")?;
        let address = free_address(&directory);
        let config = format!(
            "[databases]\n* = host={} port={}\n[pgbouncer]\nlisten_addr = {}\nlisten_port = {}\nunix_socket_dir =\nauth_file = users\n",
            postgres.address.ip(),
            postgres.address.port(),
            address.ip(),
            address.port()
        );
        fs::write(directory.path().join("config"), config).unwrap();
        fs::write(
            directory.path().join("users"),
            format!("\"keyvouch\" \"{}\"\n", postgres.password),
        )
        .unwrap();
        if let Some((user, group)) = stand_in() {
            command.uid(user).gid(group);
        }
        Some(Self::start(command.arg("config"), address, directory))
    }

    /// nginx, which takes plain HTTP and adds `X-Forwarded-For`, with the client's port.
    pub fn nginx_or_skip(upstream: &str) -> Option<Self> {
        let (directory, command) = unpacked("nginx")?;
        let address = free_address(&directory);
        Some(Self::nginx((directory, command), address, "", &[upstream]))
    }

    /// The same, but it ends TLS, and sends requests in turn to the replicas that `start` makes for its URL.
    pub fn nginx_ending_tls_or_skip<const N: usize>(
        start: impl FnOnce(&str) -> [Service; N],
    ) -> Option<(Self, [Service; N])> {
        let (directory, command) = unpacked("nginx")?;
        let address = free_address(&directory);
        let made = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
        let pem = made.cert.pem() + &made.signing_key.serialize_pem();
        fs::write(directory.path().join("tls.pem"), pem).unwrap();
        let replicas = start(&format!("https://{address}"));
        let tls = "ssl; ssl_certificate tls.pem; ssl_certificate_key tls.pem";
        let urls = replicas.each_ref().map(|replica| replica.url.as_str());
        Some((Self::nginx((directory, command), address, tls, &urls), replicas))
    }

    fn nginx(
        (directory, mut command): (TempDir, Command),
        address: SocketAddr,
        tls: &str,
        urls: &[&str],
    ) -> Self {
        let folders = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"]
            .map(|name| format!("{name}_temp_path .;"));
        let servers = urls.iter().map(|url| url.replace("http://", "server ") + ";");
        let config = format!(
            "daemon off; master_process off; user {}; pid pid; events {{}}
             http {{ access_log off; {} upstream keyvouch {{ {} }} server {{ listen {address} {tls}; location / {{
                proxy_pass http://keyvouch; proxy_bind 127.0.0.2; proxy_set_header X-Forwarded-For $remote_addr:$remote_port;
             }} }} }}",
            crate::user(),
            folders.join(" "),
            String::from_iter(servers)
        );
        fs::write(directory.path().join("config"), config).unwrap();
        Self::start(command.args(["-e", "stderr", "-p", ".", "-c", "config"]), address, directory)
    }

    fn start(command: &mut Command, address: SocketAddr, directory: TempDir) -> Self {
        let mut daemon = Daemon::start(command, &directory.path().join("log"));
        eventually("the proxy listens", || {
            assert!(daemon.is_running(), "the proxy did not start");
            TcpStream::connect(address).is_ok()
        });
        Self { address, _daemon: daemon, _directory: directory }
    }
}

/// A folder with a copy of the program, which any user can reach, and the command that runs it there.
fn unpacked(name: &str) -> Option<(TempDir, Command)> {
    let (ran, directory) = (Command::new(RUN).args(["unpack", name]).run(), scratch());
    if !ran.succeeded() {
        skip(name);
        return None;
    }
    let root = directory.path().join("root");
    Command::new("cp").args(["-a", ran.stdout.trim()]).arg(&root).run().ok();
    let mut command = Command::new(root.join("usr/sbin").join(name));
    let libraries = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    command.current_dir(&directory).env("LD_LIBRARY_PATH", libraries);
    Some((directory, command))
}
