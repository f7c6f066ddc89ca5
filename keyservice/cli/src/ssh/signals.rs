//! Receives signals on a channel, so that a command can forward them and clean up before it exits.

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;

pub struct Signals(Receiver<Signal>);

impl Signals {
    /// Installs handlers, so that termination signals no longer end the process.
    pub fn catch() -> Result<Self> {
        let wanted = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::CHILD];
        let mut caught = signal_hook::iterator::Signals::new(wanted.map(Signal::as_raw))?;
        let (sender, receiver) = channel();
        std::thread::Builder::new().spawn(move || {
            caught
                .forever()
                .filter_map(Signal::from_named_raw)
                .try_for_each(|signal| sender.send(signal))
        })?;
        Ok(Self(receiver))
    }

    /// Waits up to `timeout` for a termination signal. Returns `None` early if a child exits.
    pub fn next(&self, timeout: Duration) -> Option<Signal> {
        self.0.recv_timeout(timeout).ok().filter(|signal| *signal != Signal::CHILD)
    }

    /// Waits for the whole of `time`, unless a termination signal arrives. Returns that signal.
    pub fn sleep(&self, time: Duration) -> Option<Signal> {
        let start = std::time::Instant::now();
        loop {
            if let Some(signal) = self.next(time.checked_sub(start.elapsed())?) {
                return Some(signal);
            }
        }
    }
}
