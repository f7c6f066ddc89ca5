//! Who can get in, before and after a change.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, ensure};
use keylist::decision::{Decision, Form, Refusal, Subject, decide};
use keylist::list::Grant;
use keylist::{Account, Line, Options, PublicKey};

use crate::cache::Cache;
use crate::clock::wall_clock;
use crate::scan::{Findings, Found, Origin, Standing};
use crate::site::Site;
use crate::sshd::Survey;
use crate::{accounts, program};

/// Every grant that holds on this node now.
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

/// Options by which sshd may pass over a line, and go on to the key's next one.
const CONDITIONS: [&str; 2] = ["from", "principals"];

fn has_any(options: &Option<Options>, names: &[&str]) -> bool {
    options.as_ref().is_some_and(|options| names.iter().any(|name| options.has(name)))
}

/// Whether there is a break-glass key for an account that sshd lets in to a shell.
pub fn has_break_glass(grants: &[(PublicKey, Grant)], survey: &Survey) -> bool {
    grants.iter().any(|(_, grant)| grant.break_glass && gives_shell(grant, survey))
}

/// The same for a key of any kind.
pub fn has_way_in(grants: &[(PublicKey, Grant)], survey: &Survey) -> bool {
    grants.iter().any(|(_, grant)| gives_shell(grant, survey))
}

fn gives_shell(grant: &Grant, survey: &Survey) -> bool {
    let mut cases = survey.cases().filter(|(user, _)| user.name == grant.account.as_str());
    !has_any(&grant.options, &["command"])
        && cases.any(|(user, settings)| settings.gives_shell_to(user))
}

/// Looks a granted key up exactly as sshd will: this command, as its user, in its environment.
pub fn try_lookup(
    command: &[String],
    user: &str,
    sample: Option<&(PublicKey, Grant)>,
) -> Result<()> {
    let user = accounts::named(user).with_context(|| format!("there is no user {user}"))?;
    let key = sample.map(|(key, _)| key.to_string()).unwrap_or_default();
    let (kind, base64) = key.split_once(' ').unwrap_or_default();
    let words = command.iter().map(|word| match word.as_str() {
        "%u" => sample.map_or("root", |(_, grant)| grant.account.as_str()),
        "%t" => kind,
        "%k" => base64,
        word => word,
    });
    let mut lookup = accounts::command_as(&user);
    lookup.arg("--").args(words.filter(|word| !word.is_empty()));
    let ran = program::run(&mut lookup, std::time::Duration::from_secs(120))?;
    let reason = ran.stderr.trim().to_owned();
    // sshd offers a certificate where the grant is a CA's, so that one is refused for its form.
    let is_answer = ran.output()?.contains(&key) || reason.contains("`cert-authority`");
    ensure!(is_answer, "it did not print a granted key: {reason}");
    Ok(())
}

/// A key line that sshd would still take.
struct Working<'a> {
    line: Line<'a>,
    options: Option<Options>,
}

impl<'a> Working<'a> {
    /// An error if the line is not understood, and `None` if it has expired.
    fn of(found: &'a Found) -> Result<Option<Self>> {
        let line = Line::parse(&found.stray.line)?;
        let (options, expiry) =
            line.options.map(Options::with_expiry).transpose()?.unwrap_or_default();
        // sshd reads a time without a zone in its own, which is at most a day away.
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

fn describe(found: &Found) -> String {
    let key = Line::parse(&found.stray.line).map_or("a key".into(), |line| {
        format!("{} {}", line.offer.fingerprint(), line.comment).trim_end().to_owned()
    });
    format!("{}: {key} ({})", found.stray.account, found.stray.source)
}

/// Why the helper would not let this key in as it gets in now.
fn loss(found: &Found, cache: Option<&mut Cache>) -> Result<Option<String>> {
    let Some(working) = Working::of(found)? else { return Ok(None) };
    let (account, cache) = (found.stray.account.parse()?, cache.context("the node has no list")?);
    // sshd takes the first line that passes, so an older forced command hides a later shell.
    let is_as_open = |grants: &[Grant]| {
        let is_same = |grant: &&Grant| grant.options == working.options;
        let first = grants.iter().find(|g| is_same(g) || !has_any(&g.options, &CONDITIONS));
        first.is_some_and(|grant| is_same(&grant) || !has_any(&grant.options, &["command"]))
    };
    Ok(match cache.ask(|list, at| decide(list, at, &account, &working.subject()))? {
        Decision::Admit { grants, .. } if is_as_open(&grants) => None,
        Decision::Admit { .. } => Some("its grant has other limits than its line".into()),
        Decision::Refuse(Refusal::Revoked) => None,
        Decision::Refuse(refusal) => Some(refusal.to_string()),
    })
}

/// Whoever gets in now and would not once these sources of keys are closed, and whatever keeps
/// that from being known.
pub fn losses(
    findings: &Findings,
    closing: &[Origin],
    mut cache: Option<&mut Cache>,
) -> Vec<String> {
    let live = findings.keys.iter().filter(|found| found.stray.live);
    let (going, staying): (Vec<_>, Vec<_>) =
        live.partition(|found| closing.contains(&found.origin));
    let identity = |found: &'_ Found| (found.stray.account.clone(), found.stray.line.clone());
    let staying = staying.into_iter().filter(|found| found.standing == Standing::Live);
    let staying: HashSet<_> = staying.map(identity).collect();
    // A line behind one that always passes is never reached, and so loses nothing.
    let mut settled = HashSet::new();
    let is_reached = |found: &&Found| {
        let Ok(Some(working)) = Working::of(found) else { return true };
        let is_authority = has_any(&working.options, &["cert-authority"]);
        let key = (found.stray.account.clone(), working.subject().key, is_authority);
        let always_passes =
            found.standing == Standing::Live && !has_any(&working.options, &CONDITIONS);
        if always_passes { settled.insert(key) } else { !settled.contains(&key) }
    };
    let mut losses = Vec::new();
    for found in
        going.into_iter().filter(is_reached).filter(|found| !staying.contains(&identity(found)))
    {
        let reason =
            loss(found, cache.as_deref_mut()).unwrap_or_else(|error| Some(format!("{error:#}")));
        losses.extend(reason.map(|reason| format!("{}: {reason}", describe(found))));
    }
    let is_relevant =
        |origin: &Option<Origin>| origin.is_some_and(|origin| closing.contains(&origin));
    let gaps = findings.gaps.iter().filter(|(origin, _)| is_relevant(origin));
    losses.extend(gaps.map(|(_, gap)| format!("perhaps others: {gap}")));
    losses
}

#[derive(Default)]
pub struct Remaining {
    /// Accounts with a shell that someone can still get in to.
    pub accounts: BTreeSet<String>,
    /// Revoked keys that only keyvouch's KRL holds back.
    pub revived: Vec<String>,
}

/// What is left without the helper, under the settings in `survey`.
pub fn remaining(findings: &Findings, survey: &Survey, site: Option<&Site>) -> Remaining {
    let (mut remaining, mut cache) =
        (Remaining::default(), site.and_then(|site| site.cache().ok()));
    let with_shell = || survey.cases().filter(|(user, _)| accounts::has_shell(user));
    for found in findings.keys.iter().filter(|found| found.stray.live) {
        let Ok(Some(working)) = Working::of(found) else { continue };
        let key = working.subject().key;
        let list = cache.as_mut().and_then(|cache| cache.list().ok());
        if list.is_some_and(|mut list| list.is_revoked(&key).unwrap_or(false)) {
            remaining.revived.push(describe(found));
        } else if found.standing == Standing::Live
            && !has_any(&working.options, &["command"])
            && with_shell()
                .any(|(user, s)| user.name == found.stray.account && s.gives_shell_to(user))
        {
            remaining.accounts.insert(found.stray.account.clone());
        }
    }
    let by_password = with_shell().filter(|(user, settings)| {
        settings.takes_password_of(user) && accounts::has_password(user)
    });
    remaining.accounts.extend(by_password.map(|(user, _)| format!("{} (by password)", user.name)));
    remaining
}
