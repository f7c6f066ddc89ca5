//! Identifies a process in a way that is safe against the reuse of process ids.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Signal, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use crate::clock::ClockReading;
use crate::sshd::process::ProcEntry;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub id: u32,
    /// The start time, in clock ticks since boot.
    started: u64,
    seen: ClockReading,
}

impl ProcessIdentity {
    pub fn parent() -> io::Result<Self> {
        let id = std::os::unix::process::parent_id();
        Ok(Self { id, started: ProcEntry::open(id)?.started, seen: ClockReading::now() })
    }

    /// A handle to this exact process, even if its id is reused. `None` once it has exited.
    fn handle(&self) -> Option<OwnedFd> {
        let ProcEntry { handle, started, .. } = ProcEntry::open(self.id).ok()?;
        (started == self.started && self.seen.same_boot(&ClockReading::now())).then_some(handle)
    }

    pub fn is_alive(&self) -> bool {
        self.handle().is_some()
    }

    /// Sends SIGTERM, which sshd's monitor (the root process of a connection) passes on to its
    /// child. SIGKILL would leave the connection open.
    pub fn terminate(&self) -> io::Result<()> {
        self.handle().map_or(Ok(()), |handle| Ok(pidfd_send_signal(handle, Signal::TERM)?))
    }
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
        assert!(real.is_alive() && !earlier.is_alive());
        earlier.terminate().unwrap();
        // If `terminate` had signalled the child, it would have died of SIGTERM instead.
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(9));
        assert!(!real.is_alive());
    }
}
