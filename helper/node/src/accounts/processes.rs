//! Ends the processes of stopped accounts, and whatever runs below them, as through sudo.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::Signal;

use crate::logins::process::ProcessIdentity;
use crate::program;
use crate::sshd::process::ProcEntry;

/// How often to look again for processes that were started meanwhile.
const ROUNDS: usize = 50;
const NOGROUP: u32 = 65_534;

#[derive(Default)]
pub struct Reaper {
    /// The UIDs that have had [`sweep`] since they were stopped.
    swept: HashSet<u32>,
}

struct Seen {
    id: u32,
    parent: u32,
    started: u64,
    /// Its real UID. Daemons take on a user's effective UID for a moment, so that proves nothing.
    uid: u32,
}

impl Reaper {
    /// Returns how many processes it has ended.
    pub fn end(&mut self, stopped: &[u32]) -> Result<usize> {
        let stopped = HashSet::from_iter(stopped.iter().copied().filter(|uid| *uid != 0));
        self.swept.retain(|uid| stopped.contains(uid));
        if stopped.is_empty() {
            return Ok(0);
        }
        // A killed process may be stuck on a dead mount, but it runs none of its own code again.
        let mut killed = HashSet::new();
        for _ in 0..ROUNDS {
            let (mut doomed, in_containers) = find(&stopped)?;
            doomed.retain(|process| killed.insert((process.id, process.started)));
            for Seen { id, started, .. } in &doomed {
                let sent = ProcessIdentity::new(*id, *started).signal(Signal::KILL);
                sent.with_context(|| format!("cannot end process {id}"))?;
            }
            for uid in stopped.difference(&in_containers).filter(|uid| self.swept.insert(**uid)) {
                sweep(*uid);
            }
            if doomed.is_empty() {
                return Ok(killed.len());
            }
        }
        bail!("a stopped account's processes keep coming back")
    }
}

/// How many processes [`Reaper::end`] would end.
pub fn count(stopped: &[u32]) -> Result<usize> {
    Ok(find(&stopped.iter().copied().collect())?.0.len())
}

/// Has the kernel kill all of a user's processes at once, since one that keeps forking can dodge a
/// search of /proc.
fn sweep(uid: u32) {
    let mut kill = Command::new("/bin/sh");
    kill.args(["-c", "kill -s KILL -- -1"]).env_clear().current_dir("/").uid(uid).gid(NOGROUP);
    let _ = program::run(&mut kill, Duration::from_secs(1));
}

/// The processes to end, parents first, and the UIDs that some container of root's uses too.
fn find(stopped: &HashSet<u32>) -> Result<(Vec<Seen>, HashSet<u32>)> {
    let mut doomed = Vec::new();
    let mut children = HashMap::<_, Vec<_>>::new();
    let mut in_containers = HashSet::new();
    for entry in fs::read_dir("/proc").context("cannot list processes")? {
        let Some(process) = entry?.file_name().to_str().and_then(|id| see(id.parse().ok()?)) else {
            continue;
        };
        if !stopped.contains(&process.uid) {
            children.entry(process.parent).or_default().push(process);
        } else if is_in_container(process.id) {
            in_containers.insert(process.uid);
            children.entry(process.parent).or_default().push(process);
        } else {
            doomed.push(process);
        }
    }
    let mut next = 0;
    while let Some(parent) = doomed.get(next) {
        let below = children.remove(&parent.id);
        doomed.extend(below.into_iter().flatten());
        next += 1;
    }
    Ok((doomed, in_containers))
}

fn see(id: u32) -> Option<Seen> {
    let ProcEntry { parent, started, .. } = ProcEntry::open(id).ok()?;
    let status = fs::read(format!("/proc/{id}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let uid =
        status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_whitespace().next()?;
    Some(Seen { id, parent, started, uid: uid.parse().ok()? })
}

/// Whether root has given the process a PID namespace, as a pod has. Its UID is then just a number.
/// A user can make such a namespace only inside a user namespace of their own.
fn is_in_container(id: u32) -> bool {
    let is_ours = |kind: &str| {
        let of = |process: &str| fs::read_link(format!("/proc/{process}/ns/{kind}")).ok();
        Some(of(&id.to_string())? == of("self")?)
    };
    is_ours("pid") == Some(false) && is_ours("user") == Some(true)
}
