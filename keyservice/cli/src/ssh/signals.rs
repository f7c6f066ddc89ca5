//! Receives signals on a channel, so that a command can forward them and clean up before it exits.

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

pub struct Signals(Receiver<Signal>);

impl Signals {
    /// Installs handlers, so that termination signals no longer end the process.
    pub fn catch() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (sender, receiver) = channel();
        for wanted in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::CHILD] {
            let _entered = runtime.enter();
            let mut stream = signal(SignalKind::from_raw(wanted.as_raw()))?;
            let sender = sender.clone();
            runtime.spawn(async move {
                while stream.recv().await.is_some() && sender.send(wanted).is_ok() {}
            });
        }
        std::thread::Builder::new()
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(Self(receiver))
    }

    /// Waits up to `timeout` for a termination signal. Returns `None` early if a child exits.
    pub fn next(&self, timeout: Duration) -> Option<Signal> {
        self.0.recv_timeout(timeout).ok().filter(|signal| *signal != Signal::CHILD)
    }

    /// Like [`Self::next`], but keeps waiting when a child exits.
    pub fn sleep(&self, time: Duration) -> Option<Signal> {
        let start = std::time::Instant::now();
        loop {
            if let Some(signal) = self.next(time.checked_sub(start.elapsed())?) {
                return Some(signal);
            }
        }
    }
}
