//! `fetch`: the refresh that a lookup asks for. [`keyvouch_lookup::fetch`] is the other end.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use keylist::{Digest, Fingerprint};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::fetch::Message;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::Lock;
use keyvouch_lookup::state::throttle::{Cause, RefreshFailure};

use crate::refresh;
use crate::refresh::FetchedList;
use crate::service::block_on;

#[derive(clap::Args)]
pub struct Fetch {
    nonce: Digest,
    /// The keys whose pages the lookup needs. With none, it needs every page
    keys: Vec<Fingerprint>,
}

impl Fetch {
    pub fn run(self, config: &Path) -> Result<ExitCode> {
        let error = self.refresh(config).err().map(|error| format!("{error:#}"));
        send(&Message::Finished { error })?;
        Ok(ExitCode::SUCCESS)
    }

    fn refresh(&self, config: &Path) -> Result<()> {
        let lock = Lock::from_stdin()?;
        let node = &Node::open(config)?;
        let old = Cache::open(node).ok();
        let before = old.as_ref().map(|old| old.head.generation);
        send(&Message::Asking)?;
        block_on(async {
            let service = refresh::connect(node)?;
            let fetch = async {
                let mut fetched =
                    FetchedList::fetch(node, &service, &lock, old, self.nonce).await?;
                anyhow::Ok((fetched.for_lookup(&self.keys).await?, fetched))
            };
            let record = |error: &_| RefreshFailure::record(&node.state, Cause::Outage, error);
            let (list, fetched) = fetch.await.inspect_err(record)?;
            // Install the list even if the lookup has gone.
            let _ = send(&list);
            let cache = fetched.install().await?;
            if before != Some(cache.head.generation) {
                refresh::send_report(node, &service).await;
            }
            Ok(())
        })
    }
}

fn send(message: &Message) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(std::io::stdout().write_all(&line)?)
}
