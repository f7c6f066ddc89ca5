//! What /proc says of a process, and which SSH connection this one runs in.

use std::fs;
use std::time::Duration;

/// The words of its command line, or as one word the title that it gave itself.
pub fn arguments(id: u32) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.split('\0').filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Its parent, and how long after the boot it started; `None` once it has exited.
pub fn lineage(id: u32) -> Option<(u32, Duration)> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<_> = stat.rsplit(") ").next()?.split(' ').collect();
    let ticks: u64 = fields.get(19).filter(|_| fields[0] != "Z")?.parse().ok()?;
    Some((fields[1].parse().ok()?, Duration::from_millis(ticks * 10)))
}

/// How long after the boot the SSH connection above this process began. A session that shares an
/// older connection, as under ControlMaster, so counts as that old.
pub fn connection_began() -> Option<Duration> {
    let (mut id, mut began) = (std::os::unix::process::parent_id(), None);
    while let Some((parent, started)) = lineage(id) {
        let title = arguments(id).concat();
        let about = title.strip_prefix("sshd: ").or(title.strip_prefix("sshd-session: "));
        match about {
            Some(listener) if listener.starts_with('/') => break,
            Some(_) => began = Some(started),
            None => {}
        }
        id = parent;
    }
    began
}
