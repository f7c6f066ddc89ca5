//! `keyvouch serve`: set up on first use, then serve until told to stop.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};
use url::{Host, Url};

use crate::data_dir::keyring::Keyring;
use crate::data_dir::tls::Certificates;
use crate::data_dir::{DataDir, write_file};
use crate::http;
use crate::ops::{Reach, Service, setup};
use crate::store::Store;

/// Run the service. The first run sets everything up
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch serve
  keyvouch serve --listen 0.0.0.0:7422 --url https://keys.example.com:7422")]
pub struct Serve {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:7422", value_name = "IP:PORT")]
    listen: SocketAddr,
    /// A URL at which nodes and people reach the service; its certificate names the host
    #[arg(long = "url", value_name = "URL", value_parser = https_url)]
    urls: Vec<Url>,
    /// A certificate chain for browsers and API clients. Nodes still get the service's own
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve plain HTTP, because a proxy in front serves TLS at --url
    #[arg(long, conflicts_with = "tls_cert", requires = "urls")]
    behind_tls_proxy: bool,
}

fn https_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text).ok().filter(|url| url.scheme() == "https").ok_or("write https://HOST[:PORT]")
}

impl Serve {
    pub fn run(self, dir: &DataDir) -> Result<()> {
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
        let _claim = dir.claim()?;
        tokio::runtime::Runtime::new()?.block_on(self.serve(dir))
    }

    async fn serve(self, dir: &DataDir) -> Result<()> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let listener = self.bind().with_context(|| {
            format!("cannot listen on {}; choose another --listen", self.listen)
        })?;
        let store = Store::open(&dir.database())
            .await
            .with_context(|| format!("cannot open {}", dir.database().display()))?;
        let owner = store.read().await?.owner().await?;
        if owner.is_none() && !dir.keyring().exists() {
            Keyring::create(dir)?;
        }
        let keyring = Keyring::load(dir)?;
        if owner.as_ref().is_some_and(|owner| *owner != keyring.first_root.to_string()) {
            bail!(
                "the database belongs to other keys than {}; use the two that go together",
                dir.keyring().display()
            );
        }

        let local = local_address(listener.local_addr()?);
        let tls = (!self.behind_tls_proxy).then(|| self.tls(&keyring, local.ip())).transpose()?;
        let local_url = format!("{}://{local}", if tls.is_some() { "https" } else { "http" });
        let mut urls: Vec<_> =
            self.urls.iter().map(|url| url.as_str().trim_end_matches('/').to_owned()).collect();
        if urls.is_empty() {
            urls.push(local_url.clone());
        }
        write_file(&dir.ca_certificate(), &keyring.tls_authority.certificate, 0o644)?;
        let service =
            Arc::new(Service::new(store, keyring, Reach { urls, own_tls: tls.is_some() }).await?);
        if owner.is_none() {
            setup::reset_admin_token(&service, dir).await?;
        }
        write_file(&dir.local_url(), &format!("{local_url}\n"), 0o644)?;
        greet(dir, &local_url, owner.is_none());

        let stop = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("stopping");
            service.stop_waits();
        };
        tokio::select! {
            () = http::serve(listener, tls, service.clone(), stop) => {}
            () = service.keep_house() => {}
        }
        service.close().await;
        Ok(())
    }

    fn bind(&self) -> std::io::Result<tokio::net::TcpListener> {
        let socket = if self.listen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(self.listen)?;
        // A whole fleet reconnects after a restart.
        socket.listen(16_384)
    }

    fn tls(&self, keyring: &Keyring, local: IpAddr) -> Result<rustls::ServerConfig> {
        let mut hosts =
            vec!["localhost".into(), "127.0.0.1".into(), "::1".into(), local.to_string()];
        for host in self.urls.iter().filter_map(Url::host) {
            hosts.push(if let Host::Ipv6(address) = host {
                address.to_string()
            } else {
                host.to_string()
            });
        }
        hosts.sort();
        hosts.dedup();
        let given = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        Certificates::new(keyring.tls_authority.clone(), hosts, given)?.server_config()
    }
}

/// Where this host reaches a socket that may listen on all addresses.
fn local_address(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(ip) if ip.is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

fn greet(dir: &DataDir, url: &str, is_new: bool) {
    let path = dir.path().display();
    let mut text = format!("keyvouch is serving {path} at {url}\n");
    if is_new {
        let is_default = DataDir::locate(None).is_ok_and(|default| default.path() == dir.path());
        let flag = if is_default { String::new() } else { format!(" --data-dir {path}") };
        text += &format!(
            "\nThis is a new service. Keep a copy of that directory: it holds the keys that nodes pin.\n  \
             Admin token    {}\n  TLS authority  {}\n\nNext, on this host:\n  keyvouch{flag} cluster create prod\n",
            dir.admin_token().display(),
            dir.ca_certificate().display(),
        );
    }
    let _ = std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes());
}

/// Replaces the admin token, whether or not the service is running. Returns the file that holds it.
pub fn reset_admin_token(dir: &DataDir) -> Result<PathBuf> {
    let keyring =
        Keyring::load(dir).context("run this on the service's host, with its --data-dir")?;
    dir.become_owner()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let reach = Reach { urls: Vec::new(), own_tls: true };
        let service = Service::new(Store::open(&dir.database()).await?, keyring, reach).await?;
        setup::reset_admin_token(&service, dir).await?;
        service.close().await;
        Ok(dir.admin_token())
    })
}
