//! Logs to syslog and stderr. If syslog is stuck or absent, logging skips it and does not block.

use std::io::Write;
use std::os::unix::net::UnixDatagram;

use keylist::printable;
use syslog::{Facility, Formatter3164, LogFormat, Severity};

const MAX_BYTES: usize = 1500;

pub fn info(message: &str) {
    write(Severity::LOG_INFO, message);
}

pub fn warning(message: &str) {
    write(Severity::LOG_WARNING, message);
}

fn write(severity: Severity, message: &str) {
    let message = printable(message);
    let message = &message[..message.floor_char_boundary(MAX_BYTES)];
    let formatter = Formatter3164 {
        facility: Facility::LOG_AUTHPRIV,
        hostname: None,
        process: "keyvouch-helper".into(),
        pid: std::process::id(),
    };
    let mut datagram = Vec::new();
    let is_logged = formatter.format(&mut datagram, severity, message).is_ok()
        && UnixDatagram::unbound().is_ok_and(|socket| {
            socket
                .set_nonblocking(true)
                .and_then(|()| socket.send_to(&datagram, "/dev/log"))
                .is_ok()
        });
    // Under systemd, stderr also goes to the journal, so avoid logging the line twice.
    if !is_logged || std::env::var_os("JOURNAL_STREAM").is_none() {
        let _ = std::io::stderr().write_all(format!("keyvouch-helper: {message}\n").as_bytes());
    }
}
