//! nginx serving a file of keys for each account over TLS, and the usual script that fetches one.

use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use keyvouch_tests::{Daemon, Key, Run, eventually, scratch};
use reqwest::blocking::Client;
use rustix::process::Signal;
use tempfile::TempDir;

use super::{FILES, Peer, Unpacked, account};
use crate::measure::printing;

const ACCOUNTS: usize = 100;

pub struct Nginx {
    pub daemon: Daemon,
    pub address: SocketAddr,
    folder: TempDir,
}

impl Nginx {
    pub fn start() -> Peer<Self> {
        Self::with("nginx", "")
    }

    pub fn with_nchan() -> Peer<Self> {
        let module = Unpacked::find("nchan")?.0.join("usr/lib/nginx/modules/ngx_nchan_module.so");
        Self::with("nchan", &format!("load_module {};\n", module.display()))
    }

    fn with(peer: &str, first_lines: &str) -> Peer<Self> {
        Unpacked::find("nginx")?;
        let folder = scratch();
        let write = |name: &str, text: &str, mode| {
            let path = folder.path().join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        };
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let config =
            first_lines.to_owned() + &fs::read_to_string(format!("{FILES}/{peer}.conf")).unwrap();
        write("nginx.conf", &config.replace("ADDRESS", &address.to_string()), 0o644);
        let tls = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
        write("certificate.pem", &tls.cert.pem(), 0o644);
        write("key.pem", &tls.signing_key.serialize_pem(), 0o600);
        fs::create_dir(folder.path().join("keys")).unwrap();
        for number in 0..ACCOUNTS {
            write(&format!("keys/{}", account(number)), &(Key::numbered(number) + "\n"), 0o644);
        }

        let mut daemon = super::start(peer, folder.path());
        eventually("nginx listens", || {
            assert!(daemon.is_running(), "nginx did not start");
            TcpStream::connect(address).is_ok()
        });
        Ok(Self { daemon, address, folder })
    }

    /// Times a one-line curl `AuthorizedKeysCommand` that does not load the system's CA bundle.
    pub fn curl_script(&self) -> Peer<impl Fn(usize) -> f64 + use<>> {
        let found = Command::new("sh").args(["-c", "command -v curl"]).run();
        let curl =
            found.succeeded().then_some(found.stdout.trim()).ok_or("no curl is installed")?;
        let (folder, script) = (self.folder.path(), self.folder.path().join("keys.sh"));
        let text = format!(
            "#!/bin/sh\nexec {curl} -qfsS --max-time 2 --cacert '{}' \"https://{}/$1\"\n",
            folder.join("certificate.pem").display(),
            self.address
        );
        fs::write(&script, text).unwrap();
        fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
        Ok(move |turn| {
            let (mut command, number) = (Command::new(&script), turn % ACCOUNTS);
            printing(command.env_clear().arg(account(number)), &Key::numbered(number))
        })
    }

    pub fn certificate(&self) -> reqwest::Certificate {
        let pem = fs::read(self.folder.path().join("certificate.pem")).unwrap();
        reqwest::Certificate::from_pem(&pem).unwrap()
    }

    /// A request that nginx answers with 304, which this checks first.
    pub fn conditional_request(&self) -> String {
        let http =
            Client::builder().tls_certs_only([self.certificate()]).no_proxy().build().unwrap();
        let (host, path) = (self.address, format!("/{}", account(0)));
        let get = || http.get(format!("https://{host}{path}"));
        let tag = get().send().unwrap().headers()["etag"].to_str().unwrap().to_owned();
        assert_eq!(get().header("if-none-match", &tag).send().unwrap().status(), 304);
        format!("GET {path} HTTP/1.1\r\nhost: {host}\r\nif-none-match: {tag}\r\n\r\n")
    }
}

impl Drop for Nginx {
    /// Sends SIGTERM, since nginx's workers would survive a SIGKILL of their master.
    fn drop(&mut self) {
        self.daemon.end(Signal::TERM);
    }
}
