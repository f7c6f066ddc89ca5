//! Finding the PostgreSQL server that takes writes, and keeping a replica's connections on it.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, PgConnection};
use url::Url;

use super::fault::DatabaseFault;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the settings for each host that the URL names, as in `postgres://me@a,b:6432/name`.
pub(super) fn hosts(url: &str) -> Result<Vec<PgConnectOptions>> {
    let (scheme, rest) = url.split_once("://").context("its URL must begin with postgres://")?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    hosts.split(',').map(|host| options(&format!("{scheme}://{user}{host}{rest}"))).collect()
}

fn options(url: &str) -> Result<PgConnectOptions> {
    let mut url = Url::parse(url).map_err(|error| {
        anyhow!("its URL has an {error}; write postgres://USER:PASSWORD@HOST:PORT/NAME, and percent-encode the password")
    })?;
    let mut given = Vec::from_iter(url.query_pairs().into_owned());
    // The service always looks for the primary.
    given.retain(|(name, _)| name != "target_session_attrs");
    url.query_pairs_mut().clear().extend_pairs(&given);
    let given = |wanted| given.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
    ensure!(
        !given("host").is_some_and(|hosts| hosts.contains(',')),
        "its URL names several hosts in `host=`; write postgres://USER@ONE,TWO/NAME"
    );
    let options = PgConnectOptions::from_url(&url)?.extra_float_digits(None);

    let host = given("hostaddr").map_or(options.get_host(), String::as_str);
    let is_local = options.get_socket().is_some()
        || host.starts_with('/')
        || host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let has_mode =
        given("sslmode").or(given("ssl-mode")).is_some() || std::env::var_os("PGSSLMODE").is_some();
    Ok(if is_local || has_mode { options } else { options.ssl_mode(PgSslMode::VerifyFull) })
}

/// Returns the index of the first host that takes writes, or else of one that answers.
pub(super) async fn choose(hosts: &[PgConnectOptions]) -> Result<usize> {
    let mut found = Err(anyhow!("its URL names no host"));
    for (index, host) in hosts.iter().enumerate() {
        let ask = async {
            let mut connection = host.connect().await.map_err(|error| explain(error, host))?;
            let server = Server::of(&mut connection).await?;
            connection.close().await?;
            anyhow::Ok(server)
        };
        let answer = tokio::time::timeout(CONNECT_TIMEOUT / hosts.len() as u32, ask).await;
        match answer.context("it does not answer").flatten() {
            Ok(server) if server.fault().is_none() => return Ok(index),
            Ok(_) => found = Ok(index),
            Err(error) => found = found.or(Err(error)),
        }
    }
    found
}

fn explain(error: sqlx::Error, host: &PgConnectOptions) -> anyhow::Error {
    let is_about_tls = match &error {
        sqlx::Error::Io(error) => error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()),
        error => matches!(error, sqlx::Error::Tls(_)),
    };
    match host.get_ssl_mode() {
        PgSslMode::VerifyFull if is_about_tls => anyhow!(
            "its server cannot be verified ({error}); add `sslrootcert=FILE` to the URL, or accept the risk with another `sslmode`"
        ),
        _ => error.into(),
    }
}

/// What a server says of itself.
pub(super) struct Server {
    is_standby: bool,
    is_read_only: bool,
    /// Tells one server from another.
    started: String,
}

impl Server {
    pub async fn of(connection: &mut PgConnection) -> sqlx::Result<Self> {
        let query = sqlx::query_as(
            "SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on',
                CAST(pg_postmaster_start_time() AS TEXT)",
        );
        let (is_standby, is_read_only, started) = query.fetch_one(connection).await?;
        Ok(Self { is_standby, is_read_only, started })
    }

    fn fault(&self) -> Option<DatabaseFault> {
        self.is_standby
            .then_some(DatabaseFault::Standby)
            .or(self.is_read_only.then_some(DatabaseFault::ReadOnly))
    }

    /// Fails unless this server takes writes, and is the `first` that a set of pools has reached.
    /// After a failover, an old primary may go on answering beside the new one.
    pub fn check(&self, first: &OnceLock<String>) -> Result<(), DatabaseFault> {
        let is_first = || *first.get_or_init(|| self.started.clone()) == self.started;
        match self.fault() {
            Some(DatabaseFault::Standby) => Err(DatabaseFault::Standby),
            _ if !is_first() => Err(DatabaseFault::OtherServer),
            fault => fault.map_or(Ok(()), Err),
        }
    }
}
