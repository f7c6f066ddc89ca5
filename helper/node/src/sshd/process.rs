//! Reads process details from /proc, and finds the SSH connection that this process runs in.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{fs, io};

use rustix::fs::{Mode, OFlags, openat};

pub struct ProcEntry {
    /// The process's directory in /proc, which refers to the same process even if its id is reused.
    pub handle: OwnedFd,
    pub parent: u32,
    /// The start time, in clock ticks since boot.
    pub started: u64,
}

impl ProcEntry {
    pub fn open(id: u32) -> io::Result<Self> {
        let handle = OwnedFd::from(File::open(format!("/proc/{id}"))?);
        let file = openat(&handle, "stat", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let mut stat = Vec::new();
        io::Read::read_to_end(&mut File::from(file), &mut stat)?;
        let stat = String::from_utf8_lossy(&stat);
        // The process name can contain anything, so parse the fields after its closing bracket.
        let mut fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        let parse = || {
            let is_zombie = matches!(fields.next()?, "Z" | "X");
            let parent = fields.next()?.parse().ok()?;
            // A process whose first thread has ended shows as a zombie while the others run on.
            fields.nth(15).filter(|threads| !is_zombie || !matches!(*threads, "0" | "1"))?;
            Some(Self { handle, parent, started: fields.nth(1)?.parse().ok()? })
        };
        parse().ok_or(io::ErrorKind::NotFound.into())
    }
}

/// A process's arguments. If it has set its own title, that is returned as one argument.
pub fn arguments(id: u32) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.split('\0').filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Splits a title such as `sshd: ann [priv]` into the program's name and the rest.
pub fn title(argument: &str) -> Option<(&str, &str)> {
    argument.split_once(": ").filter(|(name, _)| !name.contains(['/', ' ']))
}

/// The system's uptime when this process's SSH connection began. Sessions that share a connection
/// through ControlMaster all get the same time.
pub fn connection_began() -> Option<Duration> {
    let mut id = std::os::unix::process::parent_id();
    let mut began = None;
    while let Ok(ProcEntry { parent, started, .. }) = ProcEntry::open(id) {
        let arguments = arguments(id).concat();
        match title(&arguments).filter(|(name, _)| name.contains("sshd")).map(|(_, about)| about) {
            Some(listener) if listener.starts_with('/') => break,
            Some(_) => began = Some(Duration::from_millis(started * 10)),
            None => {}
        }
        id = parent;
    }
    began
}
