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
use crate::sshd::settings::SshdSettings;
use crate::sshd::{Sshd, Survey};

/// Room for the longest key with the longest options.
const MAX_LINE_BYTES: usize = 16 << 10;
/// How many accounts are scanned in parallel, so that timeouts on a dead mount overlap.
const PARALLEL_ACCOUNTS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    File,
    Command,
    Authority,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Live,
    /// The key may work. It counts as access that could be lost, but not as access that remains.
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
    /// What could not be read. The origin is set if that source may contain live keys.
    pub gaps: Vec<(Option<Origin>, String)>,
}

impl Findings {
    pub fn of(sshd: &Sshd, survey: &Survey) -> Self {
        let mut all = Self::default();
        let wildcards = sshd.supports_wildcards();
        let mut answered = Vec::new();
        for accounts in survey.0.chunks(PARALLEL_ACCOUNTS) {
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
        // A command often fails for an account without keys. Failing for all suggests an outage.
        if !answered.is_empty() && !answered.contains(&true) {
            let gap = "the other AuthorizedKeysCommand failed for every account";
            all.gaps.push((Some(Origin::Command), gap.into()));
        }
        let mut seen = HashSet::new();
        all.gaps.retain(|(_, gap)| seen.insert(gap.clone()));
        all
    }

    /// Adds only lines that look like keys, so that a symlink to a secret file leaks nothing.
    fn add(
        &mut self,
        user: &User,
        text: &str,
        origin: Origin,
        standing: Standing,
        source: impl Fn(usize) -> String,
    ) {
        let live = standing != Standing::Inert;
        let mut overlong = None;
        for (index, line) in text.lines().enumerate() {
            let line = with_plain_base64(line.trim());
            let has_key = line.split([' ', '\t']).skip(1).any(|word| word.starts_with("AAAA"));
            if line.starts_with('#') || !has_key {
                continue;
            }
            if line.len() > MAX_LINE_BYTES {
                overlong.get_or_insert(index + 1);
                continue;
            }
            let stray = Stray { account: user.name.clone(), line, source: source(index + 1), live };
            self.keys.push(Found { stray, origin, standing });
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
    let mut gaps = Vec::from_iter(sshd.check_config_in_use().err().map(|error| error.to_string()));
    let survey = sshd.survey().unwrap_or_else(|error| {
        gaps.push(format!("Match blocks and sshd's arguments were not considered: {error:#}"));
        Survey::uniform(SshdSettings::from_directives(&sshd.directives))
    });
    let findings = Findings::of(&sshd, &survey);
    gaps.extend(findings.gaps.into_iter().map(|(_, gap)| gap));
    let enrolled = site.with_node(|node| Ok(node.enrolment.name.clone()));
    let host = || rustix::system::uname().nodename().to_string_lossy().parse();
    Ok(Scan {
        keyvouch_scan: 1,
        node: enrolled
            .or_else(|_| host())
            .context("the host name is not a valid node name; enrol first")?,
        scanned_at: wall_clock(),
        wired: survey.all(SshdSettings::asks_helper),
        reads_krl: survey.all(|settings| settings.reads(&site.krl())),
        strays: findings.keys.into_iter().map(|found| found.stray).collect(),
        gaps,
    })
}
