//! Finding every key that sshd would accept without the helper.

pub mod files;

mod sources;

use std::collections::HashSet;

use anyhow::{Context, Result};
use keylist::scan::{Scan, Stray};
use nix::unistd::User;
use serde::{Deserialize, Serialize};

use crate::clock::wall_clock;
use crate::site::Site;
use crate::sshd::settings::Settings;
use crate::sshd::{Sshd, Survey};

/// Room for the longest key with the longest options.
const LONGEST_LINE: usize = 16 << 10;
/// Accounts that are looked at side by side, so that homes on a dead mount share their wait.
const AT_ONCE: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    File,
    Command,
    Authority,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Live,
    /// It may work: count it when asking who would lose access, but do not rely on it.
    Doubtful,
    Inert,
}

#[derive(Serialize, Deserialize)]
pub struct Found {
    pub stray: Stray,
    pub origin: Origin,
    pub standing: Standing,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub keys: Vec<Found>,
    /// What could not be read, and the kind of source if live keys may be behind it.
    pub gaps: Vec<(Option<Origin>, String)>,
}

impl Findings {
    pub fn of(sshd: &Sshd, survey: &Survey) -> Self {
        let (mut all, wildcards) = (Self::default(), sshd.takes_wildcards());
        let mut answered = Vec::new();
        for accounts in survey.0.chunks(AT_ONCE) {
            std::thread::scope(|scope| {
                let look = |(user, cases): &(User, std::sync::Arc<[Settings]>)| {
                    sources::look(user, cases, wildcards)
                };
                let threads: Vec<_> =
                    accounts.iter().map(|account| scope.spawn(move || look(account))).collect();
                for thread in threads {
                    let (found, answers) =
                        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                    all.keys.extend(found.keys);
                    all.gaps.extend(found.gaps);
                    answered.extend(answers);
                }
            });
        }
        // Failing for an account without keys is usual; failing for all looks like an outage.
        if !answered.is_empty() && !answered.contains(&true) {
            let gap = "the other AuthorizedKeysCommand failed for every account";
            all.gaps.push((Some(Origin::Command), gap.into()));
        }
        let mut seen = HashSet::new();
        all.gaps.retain(|(_, gap)| seen.insert(gap.clone()));
        all
    }

    /// Takes only what looks like a key line, so that a link to some secret copies none of it.
    fn add(
        &mut self,
        user: &User,
        text: &str,
        origin: Origin,
        standing: Standing,
        source: impl Fn(usize) -> String,
    ) {
        let (live, mut overlong) = (standing != Standing::Inert, None);
        for (index, line) in text.lines().enumerate() {
            let line = with_plain_base64(line.trim());
            let has_key = line.split([' ', '\t']).skip(1).any(|word| word.starts_with("AAAA"));
            if line.starts_with('#') || !has_key {
                continue;
            }
            if line.len() > LONGEST_LINE {
                overlong.get_or_insert(index + 1);
                continue;
            }
            let (account, line, source) = (user.name.clone(), line, source(index + 1));
            self.keys.push(Found {
                stray: Stray { account, line, source, live },
                origin,
                standing,
            });
        }
        let gap = |line| (live.then_some(origin), format!("{}: too long a line", source(line)));
        self.gaps.extend(overlong.map(gap));
    }
}

/// sshd skips form feeds and vertical tabs in a key's base64, so they must not hide the key.
fn with_plain_base64(line: &str) -> String {
    let plain = |word: &str| match word.replace(['\x0b', '\x0c'], "") {
        key if key.starts_with("AAAA") => key,
        _ => word.to_owned(),
    };
    line.split_inclusive([' ', '\t']).map(plain).collect()
}

pub fn scan(site: &Site) -> Result<Scan> {
    let sshd = Sshd::find(site.sshd_config())?;
    let mut gaps = Vec::from_iter(sshd.check_is_the_one().err().map(|error| error.to_string()));
    let survey = sshd.survey().unwrap_or_else(|error| {
        gaps.push(format!("Match blocks and sshd's arguments were not considered: {error:#}"));
        Survey::uniform(Settings::from_directives(&sshd.directives))
    });
    let findings = Findings::of(&sshd, &survey);
    gaps.extend(findings.gaps.into_iter().map(|(_, gap)| gap));
    let enrolled = site.visit(|node| Ok(node.enrolment.name.clone()));
    let host = || rustix::system::uname().nodename().to_string_lossy().parse();
    Ok(Scan {
        keyvouch_scan: 1,
        node: enrolled.or_else(|_| host()).context("the host name is no node name; enrol first")?,
        scanned_at: wall_clock(),
        wired: survey.all(Settings::asks_helper),
        reads_krl: survey.all(|settings| settings.reads(&site.krl())),
        strays: findings.keys.into_iter().map(|found| found.stray).collect(),
        gaps,
    })
}
