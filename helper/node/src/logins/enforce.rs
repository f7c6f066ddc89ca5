//! The enforcer, which ends the connections of revoked keys. Because it runs as root, it has no
//! network access and takes process ids only from the hook's records.

use std::convert::Infallible;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use keylist::Selector;
use keylist::decision::{Decision, Form, Refusal, Subject, decide, revocation};
use keylist::head::EndConnections;
use keylist::list::Grant;
use keylist::protocol::{Cut, LoginEvent};
use keyvouch_lookup::cache::{Cache, HEAD, unsaved};
use keyvouch_lookup::config::Config;
use keyvouch_lookup::log;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::StateDir;

use super::connection::{Connection, ConnectionRecords};
use super::health::Health;
use super::process;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How often connections are reviewed even without a change, since grants expire and processes die.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(path: &Path) -> Result<Infallible> {
    let mut config = Config::load(path)?;
    let records = ConnectionRecords::open(&config)?;
    let mut health = Health::default();
    let mut seen = None;
    let mut reviewed = Instant::now();
    loop {
        let list = StateDir::as_owner(config.state_dir(), |state| {
            Ok([HEAD, unsaved::FILE].map(|name| state.path(name).metadata().ok()?.modified().ok()))
        });
        let now = Some((records.modified(), list.ok()));
        if now != seen || reviewed.elapsed() >= REVIEW_INTERVAL {
            seen = now;
            reviewed = Instant::now();
            config = Config::load(path).unwrap_or(config);
            let sight = process::see_all().map_err(Into::into);
            let trouble = review(&config, &records).and(sight).err();
            health.set(config.state_dir(), trouble.map(|error| format!("{error:#}")));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Closes the records of ended connections, and ends those that must go. Fails if it cannot end one.
fn review(config: &Config, records: &ConnectionRecords) -> Result<()> {
    let (gone, mut open): (Vec<_>, Vec<_>) =
        records.all().into_iter().partition(|c| c.monitor.has_exited());
    gone.into_iter().for_each(|connection| _ = records.close(config, connection));
    if open.is_empty() {
        return Ok(());
    }
    // If the list cannot be read, no connection is ended.
    let verdicts = StateDir::as_owner(config.state_dir(), |state| {
        let mut cache = Cache::open(&Node::from_state(config.clone(), state)?)?;
        let mut judge = |connection: &mut Connection| {
            let was_approved = connection.is_approved;
            let mut logins = connection.logins.iter();
            (
                logins.find_map(|login| verdict(&mut cache, login, &mut connection.is_approved)),
                was_approved,
            )
        };
        Ok(Vec::from_iter(open.iter_mut().map(&mut judge)))
    });
    let mut result = Ok(());
    for (mut connection, (cut, was_approved)) in
        open.into_iter().zip(verdicts.context("it cannot read the list")?)
    {
        if connection.is_approved && !was_approved {
            let _ = records.put(&connection);
        }
        let Some(cut) = cut else { continue };
        if let [login @ LoginEvent { cut: None, .. }, ..] = &connection.logins[..] {
            let why = match cut {
                Cut::Revoked => "the key is revoked",
                Cut::ApprovalEnded => "its approval has ended",
                Cut::Ungranted => "its grant is gone",
            };
            log::info(&format!(
                "ending the connection of {} as {}: {why}",
                login.fingerprint, login.account
            ));
            // Save the reason first, since the PAM hook reports it when the connection closes.
            connection.logins.iter_mut().for_each(|login| login.cut = Some(cut));
            let _ = records.put(&connection);
        }
        let monitor = connection.monitor;
        let ended = monitor.terminate();
        result = result.and(ended.with_context(|| format!("cannot end process {}", monitor.id)));
    }
    result
}

/// Why the login's connection must end, if it must. It sets `is_approved` if the list says so.
fn verdict(cache: &mut Cache, login: &LoginEvent, is_approved: &mut bool) -> Option<Cut> {
    let which = cache.head.settings.end_connections;
    let certificate = |authority| Form::Certificate { authority, rsa_bits: None };
    let subject =
        Subject { key: login.fingerprint, form: login.authority.map_or(Form::Plain, certificate) };
    if which != EndConnections::Never
        && cache.ask(|list, _| revocation(list, &subject)).ok()?.is_some()
    {
        return Some(Cut::Revoked);
    }
    let grant = login.grant.as_ref()?;
    let (record, now) =
        cache.ask(|list, at| Ok((list.record(&login.fingerprint)?, at.now))).ok()?;
    let mut listed = record.iter().flat_map(|record| &record.grants).filter_map(|g| g.parse());
    let listed = listed.find(|listed| listed.id == *grant);
    // An approval is for a time, so it ends its connections whatever the cluster's setting.
    // A restore can drop its grant from the list, so the connection's record remembers it.
    let until = listed.as_ref().and_then(Grant::approved_until);
    *is_approved |= until.is_some();
    match listed {
        None if *is_approved => return Some(Cut::ApprovalEnded),
        Some(listed) if until.is_some_and(|end| end <= now || listed.is_marked("revoked")) => {
            return Some(Cut::ApprovalEnded);
        }
        _ if which == EndConnections::Never => return None,
        Some(listed) if listed.is_marked("revoked") => return Some(Cut::Revoked),
        _ if which != EndConnections::Ungranted => return None,
        // When a short grant expires, it stops new logins but does not end open ones.
        Some(listed) if listed.is_marked("short") => {
            let node = &cache.head.node;
            if Selector::includes(&listed.nodes, &node.name, &node.labels) {
                return None;
            }
        }
        _ => {}
    }
    let account = login.account.parse().ok()?;
    let ask =
        cache.ask(|list, at| Ok((decide(list, at, &account, &subject)?, at.is_break_glass_only())));
    let is_gone = match ask.ok()? {
        // An outage or this node's removal must not end connections.
        (_, true) | (Decision::Refuse(Refusal::NotUnderstood | Refusal::Weak { .. }), _) => false,
        (Decision::Admit { grants, .. }, _) => grants.iter().all(|held| held.id != *grant),
        (Decision::Refuse(_), _) => true,
    };
    is_gone.then_some(Cut::Ungranted)
}
