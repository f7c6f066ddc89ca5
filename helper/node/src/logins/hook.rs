//! pam_exec's session hook, which sshd runs as root after a client has authenticated. It uses no
//! network, waits for no lock or flush, and never fails a login.

use std::env;
use std::net::IpAddr;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use keylist::decision::{Decision, Subject, decide};
use keylist::protocol::LoginEvent;
use keylist::{Account, Name, Offer, Selector};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::clock::{ClockReading, wall_clock};
use keyvouch_lookup::config::Config;
use keyvouch_lookup::ledger::with_holder;
use keyvouch_lookup::log;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::random::random;
use keyvouch_lookup::state::StateDir;

use super::connection::{Connection, ConnectionRecords};
use super::process::ProcessIdentity;
use super::spool;

/// The hook gives up after this long. Only a hung disk should be that slow.
const DEADLINE: Duration = Duration::from_secs(1);

pub fn run(config: &Path) -> ExitCode {
    let config = config.to_owned();
    let (done, result) = std::sync::mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || done.send(record(&config)));
    if let Err(error) = result.recv_timeout(DEADLINE).context("it took too long").flatten() {
        log::warning(&format!("a login was not recorded: {error:#}"));
    }
    ExitCode::SUCCESS
}

fn record(config: &Path) -> Result<()> {
    let config = Config::load(config)?;
    let records = ConnectionRecords::open(&config)?;
    let monitor = ProcessIdentity::parent()?;
    // When a session closes, this is its own record. When one opens, any record is a leftover from
    // a killed process that had the same id.
    let earlier = records.get(monitor.id);
    match env::var("PAM_TYPE").as_deref() {
        Ok("open_session") => {
            earlier.map(|earlier| records.close(&config, earlier));
            open(&config, &records, monitor)
        }
        Ok("close_session") => {
            earlier.map_or(Ok(()), |connection| records.close(&config, connection))
        }
        _ => anyhow::bail!("`hook` belongs in the `session` lines of sshd's PAM file"),
    }
}

fn open(config: &Config, records: &ConnectionRecords, monitor: ProcessIdentity) -> Result<()> {
    let mut logins = Vec::new();
    let mut subjects = Vec::new();
    let methods = env::var("SSH_AUTH_INFO_0").unwrap_or_default();
    for key in methods.lines().filter_map(|method| method.strip_prefix("publickey ")) {
        let mut words = key.split(' ');
        match Offer::parse(words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
            Ok(offer) => {
                logins.push(login(&offer)?);
                subjects.push(Subject::from(&offer));
            }
            Err(error) => log::warning(&format!("a login's key was not recorded: {error}")),
        }
    }
    if logins.is_empty() {
        return Ok(());
    }
    // Save the record first, so that a revocation ends the connection even if the disk hangs below.
    let mut connection =
        Connection { monitor, opened: ClockReading::now(), logins, is_approved: false };
    let _ = records.put(&connection);
    // If the cache cannot be read, the login is still recorded, without a grant.
    let _ = StateDir::as_owner(config.state_dir(), |state| {
        let mut cache = Node::from_state(config.clone(), state.clone())
            .and_then(|node| Cache::open(&node))
            .ok();
        for (login, subject) in connection.logins.iter_mut().zip(&subjects) {
            cache.as_mut().map(|cache| attribute(config, login, subject, cache));
            spool::add(&state, login);
        }
        Ok(())
    });
    records.put(&connection)
}

fn login(offer: &Offer) -> Result<LoginEvent> {
    Ok(LoginEvent {
        id: format!("{:.24}", random()?).parse()?,
        account: env::var_os("PAM_USER").unwrap_or_default().to_string_lossy().into_owned(),
        fingerprint: offer.fingerprint(),
        authority: offer.authority(),
        grant: None,
        source: env::var("PAM_RHOST").ok(),
        started_at: wall_clock(),
        ended_at: None,
        cut: None,
    })
}

/// Fills in the grant that sshd used for the login, and its start time by the service's clock.
fn attribute(
    config: &Config,
    login: &mut LoginEvent,
    subject: &Subject,
    cache: &mut Cache,
) -> Option<()> {
    login.started_at = cache.age().map_or(login.started_at, |age| cache.head.issued_at + age);
    let account: Account = login.account.parse().ok()?;
    let Decision::Admit { grants, .. } = cache
        .ask(|list, at| with_holder(config, &account, at, |at| decide(list, at, &account, subject)))
        .ok()?
    else {
        login.grant = just_expired(cache, &account, subject);
        return None;
    };
    let source = login.source.as_deref().unwrap_or_default();
    let taken =
        grants.iter().find(|grant| grant.options.as_ref().is_none_or(|o| o.allows_source(source)));
    // With `UseDNS`, PAM gives a host name but sshd may have matched the address, so guess the
    // first grant. If PAM gives an address that no grant allows, the login used a key file.
    let guess = grants.first().filter(|_| source.parse::<IpAddr>().is_err());
    login.grant = taken.or(guess).map(|grant| grant.id.clone());
    Some(())
}

/// Finds a grant that expired between sshd's lookup and this hook. A login must name its short
/// grant, or revoking the person who requested that grant would not end the connection.
fn just_expired(cache: &mut Cache, account: &Account, subject: &Subject) -> Option<Name> {
    const MAX_DELAY: Duration = Duration::from_secs(600);
    let found = cache.ask(|list, at| {
        let grants = list.record(&subject.key)?.into_iter().flat_map(|record| record.grants);
        let expired = grants.filter_map(|stored| stored.parse()).filter(|grant| {
            let is_here = |node: &keylist::head::Node| {
                Selector::includes(&grant.nodes, &node.name, &node.labels)
            };
            let gap = grant.expires_at.and_then(|expiry| at.now.since(expiry));
            let is_recent = gap.is_some_and(|gap| gap < MAX_DELAY);
            grant.account == *account && at.node.is_some_and(is_here) && is_recent
        });
        Ok(expired.max_by_key(|grant| grant.expires_at))
    });
    found.ok()?.map(|grant| grant.id)
}
