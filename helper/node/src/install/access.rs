//! Works out who can log in before and after a change to sshd's configuration.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use keylist::decision::{Decision, Form, Refusal, Subject, decide};
use keylist::list::Grant;
use keylist::{Account, Line, Options, PublicKey};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::clock::wall_clock;
use keyvouch_lookup::config::DEFAULT_STATE_DIR;
use keyvouch_lookup::node_program;

use crate::local_node::LocalNode;
use crate::scan::found::{FoundKey, FoundKeys, KeySource, KeyStatus};
use crate::sshd::EffectiveConfig;
use crate::state::krl;
use crate::{program, users};

/// Every grant that applies on this node now.
pub fn grants(cache: &mut Cache) -> Result<Vec<(PublicKey, Grant)>> {
    Ok(cache.ask(|list, at| {
        let mut held = Vec::new();
        for (fingerprint, record) in list.records()? {
            let names = record.grants.iter().filter_map(|grant| grant.account()?.parse().ok());
            for account in names.collect::<BTreeSet<Account>>() {
                if let Decision::Admit { key, grants } =
                    decide(list, at, &account, &fingerprint.into())?
                {
                    held.extend(grants.into_iter().map(|grant| (key.clone(), grant)));
                }
            }
        }
        Ok(held)
    })?)
}

/// Options that can make sshd skip a line and try the key's next line.
const CONDITIONS: [&str; 2] = ["from", "principals"];

fn has_any(options: &Option<Options>, names: &[&str]) -> bool {
    options.as_ref().is_some_and(|options| names.iter().any(|name| options.has(name)))
}

/// Like [`way_in`], with only the break-glass grants.
pub fn break_glass<'a>(
    grants: &[(PublicKey, Grant)],
    effective: &'a EffectiveConfig,
) -> Result<&'a str, String> {
    way_in(&Vec::from_iter(grants.iter().filter(|(_, g)| g.break_glass).cloned()), effective)
}

/// The authentication methods by which granted keys would get a shell on some account. If none
/// would, the error has any of sshd's objections, to append to a message.
pub fn way_in<'a>(
    grants: &[(PublicKey, Grant)],
    effective: &'a EffectiveConfig,
) -> Result<&'a str, String> {
    let mut by_account = HashMap::<_, Vec<_>>::new();
    for (key, grant) in grants.iter().filter(|(_, g)| !has_any(&g.options, &["command"])) {
        by_account.entry(grant.account.as_str()).or_default().push((key, grant.is_authority()));
    }
    let mut ways = Vec::new();
    let mut objections = BTreeSet::new();
    for (user, settings) in effective.cases() {
        let Some(keys) = by_account.get(&*user.name) else { continue };
        if settings.has_own_command || !settings.gives_shell_to(user) {
            continue;
        }
        let mut accepted = HashSet::new();
        for (key, is_authority) in keys {
            match settings.refusal_of(&(*key).clone().into(), *is_authority) {
                Some(refusal) => objections.insert(refusal),
                None => accepted.insert(key.fingerprint()),
            };
        }
        if !accepted.is_empty() {
            match settings.methods_for(user, accepted.len()) {
                Ok(methods) => ways.push(methods),
                Err(refusal) => _ = objections.insert(refusal),
            }
        }
    }
    let why = || String::from_iter(objections.iter().map(|objection| format!(" ({objection})")));
    ways.into_iter().min_by_key(|methods| methods.len()).ok_or_else(why)
}

/// Looks up a granted key exactly as sshd would, with the same command, user and environment.
pub fn try_lookup(
    local: &LocalNode,
    command: &[String],
    user: &str,
    grants: &[(PublicKey, Grant)],
) -> Result<()> {
    let user = users::named(user).with_context(|| format!("there is no user {user}"))?;
    if local.config.is_some() {
        // The lookup would hide an unreadable config, by using the last good settings.
        program::run_checked(users::command_as(&user).arg("--config").arg(&local.config_path))?;
    }
    // So would it hide a keyvouch-node that it cannot run, while the cache is fresh.
    let mut version = users::command_as(&user);
    program::run_checked(version.arg("--").arg(node_program::own_path()?).arg("--version"))?;
    let sample = grants.iter().find(|(_, grant)| !grant.is_authority()).or(grants.first());
    let key = sample.map(|(key, _)| key.to_string()).unwrap_or_default();
    // A CA's grant does not admit the CA's own key, so pass no key, which prints all of the
    // account's lines.
    let is_authority = sample.is_some_and(|(_, grant)| grant.is_authority());
    let tokens = Vec::from_iter(command.iter().filter(|word| word.starts_with('%')));
    ensure!(
        !is_authority || tokens == ["%u"] || tokens == ["%u", "%t", "%k"],
        "it must end in `%u %t %k`"
    );
    let (kind, base64) = key.split_once(' ').filter(|_| !is_authority).unwrap_or_default();
    let words = command.iter().map(|word| match word.as_str() {
        "%u" => sample.map_or("root", |(_, grant)| grant.account.as_str()),
        "%t" => kind,
        "%k" => base64,
        word => word,
    });
    let mut lookup = users::command_as(&user);
    lookup.arg("--").args(words.filter(|word| !word.is_empty()));
    let ran = program::run(&mut lookup, std::time::Duration::from_secs(120))?;
    let reason = ran.stderr.trim().to_owned();
    ensure!(ran.output()?.contains(&key), "it did not print a granted key: {reason}");
    Ok(())
}

/// A key line that has not expired.
struct KeyLine<'a> {
    line: Line<'a>,
    options: Option<Options>,
}

impl<'a> KeyLine<'a> {
    /// Returns an error if the line cannot be parsed, and `None` if it has expired.
    fn of(found: &'a FoundKey) -> Result<Option<Self>> {
        let line = Line::parse(&found.stray.line)?;
        let (options, expiry) =
            line.options.map(Options::with_expiry).transpose()?.unwrap_or_default();
        // sshd reads a time without a zone as local time, not as UTC, so allow a day's margin.
        let day = std::time::Duration::from_secs(86_400);
        let has_expired = expiry.is_some_and(|expiry| expiry.at + day < wall_clock());
        Ok((!has_expired).then_some(Self { line, options }))
    }

    fn subject(&self) -> Subject {
        let mut subject = Subject::from(&self.line.offer);
        if has_any(&self.options, &["cert-authority"]) {
            subject.form = Form::Certificate { authority: subject.key, rsa_bits: None };
        }
        subject
    }
}

fn describe(found: &FoundKey) -> String {
    let key = Line::parse(&found.stray.line).map_or("a key".into(), |line| {
        format!("{} {}", line.offer.fingerprint(), line.comment).trim_end().to_owned()
    });
    format!("{}: {key} ({})", found.stray.account, found.stray.source)
}

/// Why this key would lose access if only the helper were asked, or `None` if it would not.
fn loss(found: &FoundKey, cache: Option<&mut Cache>) -> Result<Option<String>> {
    let Some(key_line) = KeyLine::of(found)? else { return Ok(None) };
    let account = found.stray.account.parse()?;
    let cache = cache.context("the node has no list")?;
    // sshd uses the first matching line, so an older forced command overrides a later shell grant.
    let is_as_permissive = |grants: &[Grant]| {
        let is_same = |grant: &&Grant| grant.options == key_line.options;
        let first = grants.iter().find(|g| is_same(g) || !has_any(&g.options, &CONDITIONS));
        first.is_some_and(|grant| is_same(&grant) || !has_any(&grant.options, &["command"]))
    };
    Ok(match cache.ask(|list, at| decide(list, at, &account, &key_line.subject()))? {
        Decision::Admit { grants, .. } if is_as_permissive(&grants) => None,
        Decision::Admit { .. } => Some("its grant has other limits than its line".into()),
        Decision::Refuse(Refusal::Revoked) => None,
        Decision::Refuse(refusal) => Some(refusal.to_string()),
    })
}

/// Describes each key that would lose access once `disabled_sources` are off, and each unreadable
/// place in those sources that may hold more keys.
pub fn losses(
    findings: &FoundKeys,
    disabled_sources: &[KeySource],
    mut cache: Option<&mut Cache>,
) -> Vec<String> {
    let live = findings.keys.iter().filter(|found| found.stray.live);
    let (lost, staying): (Vec<_>, Vec<_>) =
        live.partition(|found| disabled_sources.contains(&found.origin));
    let identity = |found: &'_ FoundKey| (found.stray.account.clone(), found.stray.line.clone());
    let staying = staying.into_iter().filter(|found| found.status == KeyStatus::Live);
    let staying: HashSet<_> = staying.map(identity).collect();
    // sshd never reaches a line after an unconditional one for the same key, so skip such lines.
    let mut shadowed = HashSet::new();
    let is_reached = |found: &&FoundKey| {
        let Ok(Some(key_line)) = KeyLine::of(found) else { return true };
        let is_authority = has_any(&key_line.options, &["cert-authority"]);
        let key = (found.stray.account.clone(), key_line.subject().key, is_authority);
        let always_passes =
            found.status == KeyStatus::Live && !has_any(&key_line.options, &CONDITIONS);
        if always_passes { shadowed.insert(key) } else { !shadowed.contains(&key) }
    };
    let mut losses = Vec::new();
    for found in
        lost.into_iter().filter(is_reached).filter(|found| !staying.contains(&identity(found)))
    {
        let reason =
            loss(found, cache.as_deref_mut()).unwrap_or_else(|error| Some(format!("{error:#}")));
        losses.extend(reason.map(|reason| format!("{}: {reason}", describe(found))));
    }
    let is_relevant = |origin: &Option<KeySource>| {
        origin.is_some_and(|origin| disabled_sources.contains(&origin))
    };
    let gaps = findings.gaps.iter().filter(|(origin, _)| is_relevant(origin));
    losses.extend(gaps.map(|(_, gap)| format!("perhaps others: {gap}")));
    losses
}

#[derive(Default)]
pub struct RemainingAccess {
    /// Accounts in which someone can still get a shell.
    pub accounts: BTreeSet<String>,
    /// Revoked keys that would work again without keyvouch's KRL.
    pub unblocked: Vec<String>,
}

/// The access that would remain without the helper, under the settings in `effective`.
pub fn remaining(
    findings: &FoundKeys,
    effective: &EffectiveConfig,
    local: Option<&LocalNode>,
) -> RemainingAccess {
    let mut remaining = RemainingAccess::default();
    let mut cache = local.and_then(|local| local.cache().ok());
    let krl = local.map_or(Path::new(DEFAULT_STATE_DIR).join(krl::FILE), LocalNode::krl);
    let in_krl = keylist::krl::keys(&std::fs::read(krl).unwrap_or_default());
    let unread = findings.gaps.iter().filter(|(origin, _)| *origin == Some(KeySource::File));
    let unread = unread.filter(|_| !in_krl.is_empty());
    remaining.unblocked.extend(unread.map(|(_, gap)| format!("perhaps some: {gap}")));
    let mut keys = HashMap::<_, HashSet<_>>::new();
    let with_shell = || effective.cases().filter(|(user, _)| users::has_shell(user));
    for found in findings.keys.iter().filter(|found| found.stray.live) {
        let Ok(Some(key_line)) = KeyLine::of(found) else { continue };
        let key = key_line.subject().key;
        let list = cache.as_mut().and_then(|cache| cache.list().ok());
        if in_krl.contains(&key) || list.is_some_and(|mut list| list.is_revoked(&key) == Ok(true)) {
            remaining.unblocked.push(describe(found));
        } else if found.status == KeyStatus::Live && !has_any(&key_line.options, &["command"]) {
            keys.entry(&found.stray.account).or_default().insert(key);
        }
    }
    let by_key = with_shell().filter(|(user, settings)| {
        let are_enough = |keys: &HashSet<_>| settings.methods_for(user, keys.len()).is_ok();
        keys.get(&user.name).is_some_and(are_enough) && settings.gives_shell_to(user)
    });
    remaining.accounts.extend(by_key.map(|(user, _)| user.name.clone()));
    let by_password = with_shell().filter(|(user, settings)| {
        settings.accepts_password_for(user) && users::has_password(user)
    });
    remaining.accounts.extend(by_password.map(|(user, _)| format!("{} (by password)", user.name)));
    remaining
}
