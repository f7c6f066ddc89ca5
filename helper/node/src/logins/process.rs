//! Identifies a process in a way that is safe against the reuse of process ids.

use std::os::fd::OwnedFd;
use std::{fs, io};

use keyvouch_lookup::clock::ClockReading;
use nix::unistd::{Gid, getgroups, setgroups};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process, pidfd_send_signal, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::sshd::process::ProcEntry;

const HIDDEN: &str = "/proc hides other processes from the enforcer";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub id: u32,
    /// The start time, in clock ticks since boot.
    started: u64,
    seen: ClockReading,
}

impl ProcessIdentity {
    pub fn new(id: u32, started: u64) -> Self {
        Self { id, started, seen: ClockReading::now() }
    }

    pub fn parent() -> io::Result<Self> {
        let id = std::os::unix::process::parent_id();
        Ok(Self::new(id, ProcEntry::open(id)?.started))
    }

    /// A handle to this exact process, even if its id is reused. `None` once it has exited, and an
    /// error if /proc hides a process with its id.
    fn handle(&self) -> io::Result<Option<OwnedFd>> {
        let Some(id) = self.pid().filter(|_| self.seen.same_boot(&ClockReading::now())) else {
            return Ok(None);
        };
        match ProcEntry::open(self.id) {
            Ok(entry) => Ok((entry.started == self.started).then_some(entry.handle)),
            // It is a zombie.
            Err(_) if fs::File::open(format!("/proc/{}/stat", self.id)).is_ok() => Ok(None),
            Err(_) if test_kill_process(id) == Err(Errno::SRCH) => Ok(None),
            Err(_) => Err(io::Error::other(HIDDEN)),
        }
    }

    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.id.cast_signed())
    }

    /// Whether the process is known to have exited. One that cannot be seen is not.
    pub fn has_exited(&self) -> bool {
        matches!(self.handle(), Ok(None))
    }

    /// Sends SIGTERM, which sshd's monitor (the root process of a connection) passes on to its
    /// child. SIGKILL would leave the connection open.
    pub fn terminate(&self) -> io::Result<()> {
        self.signal(Signal::TERM)
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        let Some((handle, id)) = self.handle()?.zip(self.pid()) else { return Ok(()) };
        let sent = match pidfd_send_signal(handle, signal) {
            // An old kernel lacks the call, and an old systemd's filter refuses it.
            Err(Errno::NOSYS | Errno::PERM) => kill_process(id, signal),
            sent => sent,
        };
        if sent == Err(Errno::SRCH) { Ok(()) } else { Ok(sent?) }
    }
}

/// Makes sure that /proc shows other processes of root's. Under `hidepid` it shows a process with
/// few capabilities only its like, unless it joins the group that the mount exempts.
pub fn see_all() -> io::Result<()> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let mount = mounts.lines().rfind(|line| line.contains(" /proc proc ")).unwrap_or_default();
    let group = mount.split([' ', ',']).find_map(|word| word.strip_prefix("gid=")?.parse().ok());
    let mut groups = getgroups()?;
    if let Some(group) = group.map(Gid::from_raw).filter(|group| !groups.contains(group)) {
        groups.push(group);
        let _ = setgroups(&groups);
    }
    ProcEntry::open(1).map(drop).map_err(|_| io::Error::other(HIDDEN))
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_process_that_took_over_the_id_is_not_signalled() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let real = ProcessIdentity {
            id: child.id(),
            started: ProcEntry::open(child.id()).unwrap().started,
            seen: ClockReading::now(),
        };
        let earlier = ProcessIdentity { started: real.started - 1, ..real.clone() };
        assert!(!real.has_exited() && earlier.has_exited());
        earlier.terminate().unwrap();
        // If `terminate` had signalled the child, it would have died of SIGTERM instead.
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(9));
        assert!(real.has_exited());
    }
}
