//! Logs to syslog and stderr. If syslog is stuck or absent, logging skips it and does not block.

use std::io::Write;
use std::os::unix::net::UnixDatagram;

use keylist::printable;

const MAX_BYTES: usize = 1500;
const AUTHPRIV: u8 = 10 << 3;
const WARNING: u8 = 4;
const INFO: u8 = 6;

pub fn info(message: &str) {
    write(INFO, message);
}

pub fn warning(message: &str) {
    write(WARNING, message);
}

fn write(severity: u8, message: &str) {
    let message = printable(message);
    let message = &message[..message.floor_char_boundary(MAX_BYTES)];
    // The syslog daemon adds the time.
    let line =
        format!("<{}>keyvouch-helper[{}]: {message}", AUTHPRIV | severity, std::process::id());
    let send = |socket: UnixDatagram| {
        socket.set_nonblocking(true)?;
        socket.send_to(line.as_bytes(), "/dev/log")
    };
    let is_logged = UnixDatagram::unbound().and_then(send).is_ok();
    // Under systemd, stderr also goes to the journal, so avoid logging the line twice.
    if !is_logged || std::env::var_os("JOURNAL_STREAM").is_none() {
        let _ = std::io::stderr().write_all(format!("keyvouch-helper: {message}\n").as_bytes());
    }
}
