//! Finds every key that sshd would accept without the helper.

pub mod files;
pub mod found;

mod sources;

use std::collections::HashSet;

use anyhow::{Context, Result};
use keylist::scan::{MOST_ACCOUNTS, Scan};
use keyvouch_lookup::clock::wall_clock;
use nix::unistd::User;

use self::found::{FoundKeys, KeySource};
use crate::install::pam;
use crate::local_node::LocalNode;
use crate::sshd::settings::{REVOKED, SshdSettings};
use crate::sshd::{EffectiveConfig, Sshd};
use crate::users;

/// How many accounts are scanned in parallel, so that timeouts on a dead mount overlap.
const PARALLEL_ACCOUNTS: usize = 16;

/// Searches every source of keys of every account.
pub fn find_keys(sshd: &Sshd, effective: &EffectiveConfig) -> FoundKeys {
    let mut all = FoundKeys::default();
    let wildcards = sshd.supports_wildcards();
    let mut answered = Vec::new();
    for accounts in effective.0.chunks(PARALLEL_ACCOUNTS) {
        std::thread::scope(|scope| {
            let collect = |(user, cases): &(User, std::sync::Arc<[SshdSettings]>)| {
                sources::collect(user, cases, wildcards)
            };
            let threads: Vec<_> =
                accounts.iter().map(|account| scope.spawn(move || collect(account))).collect();
            for thread in threads {
                let (found, answers) =
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                all.keys.extend(found.keys);
                all.gaps.extend(found.gaps);
                answered.extend(answers);
            }
        });
    }
    // Another key command often fails for an account that has no keys, which is harmless. If it
    // fails for every account, it is probably down and its keys were missed.
    if !answered.is_empty() && !answered.contains(&true) {
        let gap = "the other AuthorizedKeysCommand failed for every account";
        all.gaps.push((Some(KeySource::Command), gap.into()));
    }
    let mut seen = HashSet::new();
    all.gaps.retain(|(_, gap)| seen.insert(gap.clone()));
    all
}

pub fn scan(local: &LocalNode) -> Result<Scan> {
    let sshd = Sshd::find(local.sshd_config())?;
    let unused = sshd.check_config_in_use().err();
    // An admin who names the file may know of an sshd that is started for each connection.
    let is_in_use = unused.is_none() || local.chosen_sshd_config().is_some();
    let mut gaps = unused.map_or_else(|| sshd.others(), |error| vec![error.to_string()]);
    let effective = sshd.effective_config().unwrap_or_else(|error| {
        gaps.push(format!("Match blocks and sshd's arguments were not considered: {error:#}"));
        EffectiveConfig::uniform(SshdSettings::from_directives(&sshd.directives))
    });
    let findings = find_keys(&sshd, &effective);
    gaps.extend(findings.gaps.into_iter().map(|(_, gap)| gap));
    let unloaded = sshd.unloaded(REVOKED, &effective);
    gaps.extend(
        unloaded
            .map(|line| format!("sshd has not been reloaded since {} changed", line.location())),
    );
    let enrolled = local.with_node(|node| Ok(crate::refresh::own_name(node)));
    let host = || rustix::system::uname().nodename().to_string_lossy().parse();
    Ok(Scan {
        keyvouch_scan: 1,
        node: enrolled
            .or_else(|_| host())
            .context("the host name is not a valid node name; enrol first")?,
        scanned_at: wall_clock(),
        wired: is_in_use && effective.all(SshdSettings::is_wired),
        reads_krl: is_in_use
            && unloaded.is_none()
            && effective.all(|settings| settings.reads(&local.krl())),
        refused_key_types: keylist::key_types()
            .filter(|name| {
                effective.all(|settings| settings.refusal_of_type(name, false).is_some())
            })
            .map(String::from)
            .collect(),
        records_logins: Some(is_in_use && has_hook(&sshd, &effective)),
        accounts: users::complete_list()
            .filter(|names| names.len() <= MOST_ACCOUNTS && !local.manages_accounts()),
        strays: findings.keys.into_iter().map(|found| found.stray).collect(),
        gaps,
    })
}

/// Looks at PAM's files as the running sshd sees them, since it may have mounts of its own.
fn has_hook(sshd: &Sshd, effective: &EffectiveConfig) -> bool {
    let root =
        sshd.listeners.first().map(|one| format!("/proc/{}/root", one.id)).unwrap_or_default();
    let read = |path: std::path::PathBuf| std::fs::read(format!("{root}{}", path.display())).ok();
    let program = sshd.program();
    let settings = effective.cases().next().map(|(_, settings)| settings);
    let text =
        settings.and_then(|settings| pam::places(program.as_deref(), settings).find_map(read));
    effective.all(SshdSettings::uses_pam) && text.is_some_and(|text| pam::has_hook(&text))
}
