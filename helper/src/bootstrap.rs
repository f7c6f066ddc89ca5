//! The bootstrap list on a node: break-glass keys that work from first boot until the first real
//! list, which retires them for good.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keylist::bootstrap::{Bootstrap, Rechecked, SignedBootstrap};
use keylist::list::Grant;
use keylist::trust::{Statement, Trust};
use keylist::{PublicKey, Time};
use serde::{Deserialize, Serialize};

use crate::clock::{Stamp, uptime, wall_clock};
use crate::config::Config;
use crate::lookup::{Answer, Question};
use crate::service::{Service, block_on};
use crate::state::identity::Identity;
use crate::state::memory::Memory;
use crate::state::pace::Failure;
use crate::state::{Lock, State, replace};

const FILE: &str = "bootstrap";
/// At most this much of the list's age is forgotten at a reboot.
const COUNT_EVERY: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Saved {
    signed: SignedBootstrap,
    /// From the last recheck. In this file, so that the list and its root change together.
    chain: Vec<Statement>,
    /// How long the machine had run with the list at `counted`. No clock that can be set counts.
    held_for: Duration,
    counted: Stamp,
}

impl Saved {
    fn held_for(&self) -> Duration {
        let now = Stamp::now();
        let since = now.since(&self.counted).filter(|_| now.same_boot(&self.counted));
        self.held_for.saturating_add(since.unwrap_or_else(uptime))
    }

    fn trust(&self, config: &Config, state: &State) -> Trust {
        let mut trust = Memory::load(state).trust(config);
        let _ = trust.extend(&self.chain);
        trust
    }

    fn save(&self, state: &State, _: &Lock) -> Result<()> {
        replace(&state.path(FILE), &serde_json::to_vec(self)?, 0o600)
    }
}

/// The node's list, verified.
struct Held {
    list: Bootstrap,
    saved: Saved,
}

impl Held {
    /// `None` if the node has none.
    fn load(config: &Config, state: &State) -> Option<Result<Self>> {
        let bytes = fs::read(state.path(FILE)).ok()?;
        let verify = || {
            let saved: Saved = serde_json::from_slice(&bytes).ok().context("it is damaged")?;
            let list = saved.signed.verify(&saved.trust(config, state))?;
            anyhow::Ok(Self { list, saved })
        };
        Some(verify().context("the bootstrap list is not trusted"))
    }

    /// The time, if the list still holds at it. A clock that is behind does not stop it ageing.
    fn now(&self) -> Result<Time> {
        let Bootstrap { issued_at, expires_at, .. } = self.list;
        let now = wall_clock().max(issued_at + self.saved.held_for());
        ensure!(now < expires_at, "the bootstrap list expired at {expires_at}");
        Ok(now)
    }

    fn grants(&self) -> Result<Vec<(PublicKey, Grant)>> {
        let now = self.now()?;
        Ok(self.list.grants().filter(|(_, g)| g.expires_at.is_none_or(|at| at > now)).collect())
    }
}

/// Does `work` on the list, if the node has one.
fn with<T>(path: &Path, work: impl FnOnce(Held, &State) -> Result<T>) -> Option<Result<T>> {
    let config = Config::load(path).ok()?;
    let visit = |state| Ok(Held::load(&config, &state).map(|held| work(held?, &state)));
    State::visit(config.state_dir(), visit).ok()?
}

pub fn answer(config: &Path, question: &Question) -> Option<Answer> {
    let ask =
        |held: Held, _: &State| Ok(held.list.ask(held.now()?, |l, at| question.ask(l, at))?);
    let trouble = Some("this node has had no list yet, and goes by its bootstrap list".into());
    Some(Answer { decisions: with(config, ask)?, trouble })
}

/// The grants that hold now.
pub fn grants(config: &Path) -> Option<Result<Vec<(PublicKey, Grant)>>> {
    with(config, |held, _| held.grants())
}

/// Where a node that has a bootstrap list stands, for a person.
pub fn describe(config: &Path) -> Option<String> {
    let describe = |held: Held, state: &State| {
        let last = Failure::last(state).map(|failure| format!("; last error: {}", failure.error));
        let standing = held.grants().map(|grants| grants.len()).map_or_else(
            |error| error.to_string(),
            |count| format!("break-glass grants that hold until {}: {count}", held.list.expires_at),
        );
        Ok(standing + &last.unwrap_or_default())
    };
    Some(with(config, describe)?.unwrap_or_else(|error| format!("{error:#}")))
}

/// Keeps the list, unless the node is past needing one or has a later one. Says whether it did.
pub fn plant(config: &Config, state: &State, signed: &SignedBootstrap) -> Result<bool> {
    let (lock, memory) = (state.lock()?, Memory::load(state));
    if memory.last_head.is_some() || Identity::load(state)?.enrolment.is_some() {
        return Ok(false);
    }
    // Running a config again must not bring back what a recheck has struck from its list.
    let new = signed.verify(&memory.trust(config))?;
    let is_kept = |Held { list, .. }| {
        (list.cluster, list.labels) == (new.cluster, new.labels) && list.issued_at >= new.issued_at
    };
    if Held::load(config, state).and_then(Result::ok).is_some_and(is_kept) {
        return Ok(false);
    }
    let (chain, held_for, counted) = (Vec::new(), Duration::ZERO, Stamp::now());
    let saved = Saved { signed: signed.clone(), chain, held_for, counted };
    saved.save(state, &lock).map(|()| true)
}

/// Has the service strike from the list whatever was revoked or removed since it was made. This
/// needs no token, so it works on a machine that the service refuses to enrol.
pub fn recheck(config: &Config, state: &State) -> Result<()> {
    let lock = state.lock()?;
    let Some(Held { list, mut saved }) = Held::load(config, state).transpose()? else {
        return Ok(());
    };
    let held_for = saved.held_for();
    if held_for >= saved.held_for.saturating_add(COUNT_EVERY) {
        (saved.held_for, saved.counted) = (held_for, Stamp::now());
        let _ = saved.save(state, &lock);
    }
    let service = Service::new(config, saved.trust(config, state), "none")?;
    let reply: Rechecked = block_on(service.call("bootstrap", &saved.signed))?;
    let mut trust = service.trust();
    trust.extend(&reply.chain)?;
    let rechecked = reply.list.verify(&trust)?;

    // It may only shrink, so replaying an older answer gains nothing.
    let before = Vec::from_iter(list.grants());
    let is_same = (rechecked.issued_at, rechecked.expires_at) == (list.issued_at, list.expires_at);
    let is_within = rechecked.grants().all(|grant| before.contains(&grant));
    ensure!(is_same && is_within, "the service answered with another bootstrap list");
    if reply.list.list != saved.signed.list {
        Saved { signed: reply.list, chain: trust.chain(), ..saved }.save(state, &lock)?;
    }
    Ok(())
}

/// Rechecks the list of a node that is waiting for its first real one. `None` for any other node.
pub fn tend(path: &Path) -> Option<Result<()>> {
    let config = Config::load(path).ok()?;
    let visit = |state: State| Ok(state.path(FILE).exists().then(|| recheck(&config, &state)));
    State::visit(config.state_dir(), visit).ok()?
}

/// For when a real list has been installed. It needs no room on the disk.
pub fn retire(state: &State, _: &Lock) -> Result<()> {
    match fs::remove_file(state.path(FILE)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed
            .and_then(|()| fs::File::open(state.path(""))?.sync_all())
            .context("cannot delete the bootstrap list"),
    }
}
