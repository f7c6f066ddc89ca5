//! Naming a process so that a later one with the same id is never taken for it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, openat};
use rustix::process::{Signal, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use crate::clock::Stamp;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Process {
    pub id: u32,
    /// In clock ticks since the boot.
    started: u64,
    seen: Stamp,
}

impl Process {
    pub fn parent() -> io::Result<Self> {
        let id = std::os::unix::process::parent_id();
        Ok(Self { id, started: open(id)?.1, seen: Stamp::now() })
    }

    /// A handle that stays with this very process; `None` once it has exited.
    fn handle(&self) -> Option<OwnedFd> {
        let (handle, started) = open(self.id).ok()?;
        (started == self.started && self.seen.same_boot(&Stamp::now())).then_some(handle)
    }

    pub fn is_alive(&self) -> bool {
        self.handle().is_some()
    }

    /// SIGTERM, which sshd's monitor passes on. After SIGKILL the connection would live on.
    pub fn terminate(&self) -> io::Result<()> {
        self.handle().map_or(Ok(()), |handle| Ok(pidfd_send_signal(handle, Signal::TERM)?))
    }
}

/// A live process's directory in /proc, and its start time as read through that directory.
fn open(id: u32) -> io::Result<(OwnedFd, u64)> {
    let directory = OwnedFd::from(File::open(format!("/proc/{id}"))?);
    let stat = openat(&directory, "stat", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let stat = io::read_to_string(File::from(stat))?;
    // The process's name may hold anything, so count from its end: the state, then 19 more.
    let mut fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let is_running = !matches!(fields.next(), Some("Z" | "X"));
    let started = fields.nth(18).and_then(|ticks| ticks.parse().ok()).filter(|_| is_running);
    Ok((directory, started.ok_or(io::ErrorKind::NotFound)?))
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_process_that_took_over_the_id_is_not_signalled() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let real =
            Process { id: child.id(), started: open(child.id()).unwrap().1, seen: Stamp::now() };
        let earlier = Process { started: real.started - 1, ..real.clone() };
        assert!(real.is_alive() && !earlier.is_alive());
        earlier.terminate().unwrap();
        // A SIGTERM from above would have come first.
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(9));
        assert!(!real.is_alive());
    }
}
