//! `keyvouch serve`: set up on first use, then serve until told to stop.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;
use keyvouch_core::audit::log::AuditLog;
use keyvouch_core::bootstrap::helpers::Helpers;
use keyvouch_core::service::{Endpoints, Service};
use keyvouch_core::setup;
use keyvouch_core::signing::keyring::Keyring;
use keyvouch_core::signing::tls::Certificates;
use keyvouch_data_dir::{DataDir, Location, write_file};
use keyvouch_web as http;
use keyvouch_web::ServerSettings;
use tokio::net::TcpSocket;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use url::{Host, Url};

use super::database::{DatabaseArgs, block_on, open, open_unwritable};

/// Run the service. The first run sets everything up
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch serve
  keyvouch serve --listen 0.0.0.0:7422 --url https://keys.example.com:7422
  keyvouch serve --audit-log /mnt/safe/audit.jsonl")]
pub struct ServeCommand {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:7422", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// A URL at which nodes and people reach the service. Its host goes in the TLS certificate
    #[arg(long = "url", value_name = "URL", value_parser = https_url)]
    urls: Vec<Url>,
    #[command(flatten)]
    database: DatabaseArgs,
    /// Refuse an empty database instead of setting it up. Use this for a replica with no persistent
    /// data directory, which cannot tell a lost database from a new one
    #[arg(long)]
    existing: bool,
    /// A TLS certificate chain for browsers and API clients, reloaded on SIGHUP. Nodes are still
    /// served the certificate from the service's own authority
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key for --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP, because a proxy in front serves TLS at --url
    #[arg(long, conflicts_with = "tls_cert", requires = "urls")]
    behind_tls_proxy: bool,
    /// Trust the X-Forwarded-For header of proxies at this address or network
    #[arg(long = "trusted-proxy", value_name = "NETWORK", value_parser = network)]
    trusted_proxies: Vec<IpNet>,
    /// A keyvouch-helper binary for new machines to download, such as one for another architecture.
    /// Its keyvouch-node must lie beside it. The pair beside this program is offered without this flag
    #[arg(long = "helper", value_name = "FILE")]
    helpers: Vec<PathBuf>,
    /// Keep an export of the audit trail current in this file, for `restore --replay`. Put it on
    /// another disk than the database
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
    /// The format of the log on stderr
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub(super) fn https_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text).ok().filter(|url| url.scheme() == "https").ok_or("write https://HOST[:PORT]")
}

pub(super) fn without_slash(url: &Url) -> String {
    url.as_str().trim_end_matches('/').to_owned()
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .or(Err("write ADDRESS or ADDRESS/BITS"))
}

impl ServeCommand {
    pub fn run(self, dir: &DataDir) -> Result<()> {
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
        // Otherwise tracing reports a failed write to stderr with `eprintln!`, which panics.
        let log = log.log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => log.init(),
            LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
        }
        let location = self.database.locate(dir)?;
        let _lock = dir.create_and_lock(&location)?;
        block_on(self.serve(dir, &location))
    }

    async fn serve(self, dir: &DataDir, location: &Location) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let sighup = signal(SignalKind::hangup())?;
        let listener = self.bind().with_context(|| {
            format!("cannot listen on {}; choose another --listen", self.listen)
        })?;
        let helpers = Helpers::new(dir, &self.helpers)?;
        let mut audit_log = self.audit_log.as_deref().map(AuditLog::open).transpose()?;
        // A replica on a standby starts, and is ready once it finds a primary.
        let unwritable = open_unwritable(dir, location).await?;
        let is_writable = unwritable.is_none();
        let (store, keyring) = match unwritable {
            Some(opened) => opened,
            None => open(dir, location, !self.existing).await?,
        };

        let local = local_address(listener.local_addr()?);
        let certificates = (!self.behind_tls_proxy)
            .then(|| self.certificates(&keyring, local.ip()))
            .transpose()?
            .map(Arc::new);
        let local_url =
            format!("{}://{local}", if certificates.is_some() { "https" } else { "http" });
        let mut urls: Vec<_> = self.urls.iter().map(without_slash).collect();
        if urls.is_empty() {
            urls.push(local_url.clone());
        }
        let endpoints = Endpoints { urls, own_tls: certificates.is_some() };
        let service =
            Arc::new(Service::new(store, keyring, endpoints).with_helper_binaries(helpers));
        let is_new = is_writable && setup::start(&service, dir).await?;
        if let Some(log) = audit_log.as_mut().filter(|_| is_writable) {
            log.check(&service).await?;
        }
        dir.save_database(location)?;
        dir.save_ca_certificate(&service.keyring().tls_authority.certificate)?;
        write_file(&dir.local_url(), &format!("{local_url}\n"), 0o644)?;
        print_banner(dir, &local_url, is_new);

        let stop = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("stopping");
            service.fleet.stop_waits();
        };
        let settings = ServerSettings {
            certificates: certificates.clone(),
            trusted_proxies: self.trusted_proxies,
        };
        let (stop_log, log_stopped) = oneshot::channel::<()>();
        let own = service.clone();
        let keep_log = audit_log.map(|log| {
            tokio::spawn(async move { log.keep(&own, async { _ = log_stopped.await }).await })
        });
        let serve = async {
            let served = http::serve(listener, settings, service.clone(), stop).await;
            service.stop_asking_provider().await;
            served
        };
        tokio::select! {
            served = serve => served?,
            () = service.run_background_tasks() => {}
            () = reload_files(dir, &service, certificates.as_deref(), sighup) => {}
        }
        // A database that hangs must not keep the process from ending.
        let close = async {
            drop(stop_log);
            if let Some(keep_log) = keep_log {
                let _ = keep_log.await;
            }
            service.close().await;
        };
        let _ = tokio::time::timeout(Duration::from_secs(10), close).await;
        Ok(())
    }

    fn bind(&self) -> std::io::Result<tokio::net::TcpListener> {
        let socket = if self.listen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(self.listen)?;
        // The backlog is large because every node reconnects at once after a restart.
        socket.listen(16_384)
    }

    fn certificates(&self, keyring: &Keyring, local: IpAddr) -> Result<Certificates> {
        let mut hosts =
            vec!["localhost".into(), "127.0.0.1".into(), "::1".into(), local.to_string()];
        hosts.extend(self.urls.iter().filter_map(Url::host).map(|host| match host {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        }));
        hosts.sort();
        hosts.dedup();
        let files = self.tls_cert.clone().zip(self.tls_key.clone());
        Certificates::new(keyring.tls_authority.clone(), hosts, files)
    }
}

/// Reloads rotated keys as soon as they are written, and the `--tls-cert` certificate on SIGHUP.
async fn reload_files(
    dir: &DataDir,
    service: &Service,
    certificates: Option<&Certificates>,
    mut sighup: Signal,
) {
    let mut last_error = None;
    loop {
        if tokio::time::timeout(Duration::from_millis(500), sighup.recv()).await.is_ok() {
            match certificates.map_or(Ok(()), Certificates::reload) {
                Ok(()) => tracing::info!("reloaded the certificate"),
                Err(error) => tracing::error!("keeping the old certificate: {error:#}"),
            }
        }
        let reload_keys = async {
            let keyring = Keyring::load(dir)?;
            if keyring.rank() > service.keyring().rank() {
                setup::check_owner(&service.keyring().first_root.to_string(), &keyring)?;
                if let Some(certificates) = certificates {
                    certificates.set_authority(&keyring.tls_authority)?;
                }
                service.set_keyring(keyring);
            }
            service.announce_keys().await?;
            dir.save_ca_certificate(&service.keyring().tls_authority.certificate)
        };
        let error = reload_keys.await.err().map(|error| format!("{error:#}"));
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            tracing::error!("cannot load new keys: {error}");
        }
        last_error = error;
    }
}

/// Replaces a wildcard listen address with loopback, so that this host can connect to it.
fn local_address(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

fn print_banner(dir: &DataDir, url: &str, is_new: bool) {
    let path = dir.path().display();
    let mut text = format!("keyvouch is serving {path} at {url}\n");
    if is_new {
        let is_default = DataDir::locate(None).is_ok_and(|default| default.path() == dir.path());
        let flag = if is_default { String::new() } else { format!(" --data-dir {path}") };
        text += &format!(
            "\nThis is a new service. Back it up with `keyvouch backup`: nodes pin its keys.\n  \
             Admin token    {}\n  TLS authority  {}\n\nNext, on this host:\n  keyvouch{flag} cluster create prod\n",
            dir.admin_token().display(),
            dir.ca_certificate().display(),
        );
    }
    let _ = std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes());
}
