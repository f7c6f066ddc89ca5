//! The refresh that a lookup asks for when its cache is too old, or refuses the key.

use std::sync::mpsc::Sender;

use anyhow::{Result, anyhow};
use keylist::decision::Decision;

use super::FetchedList;
use crate::clock::ClockReading;
use crate::lookup::question::{CachedAnswer, Question};
use crate::node::Node;
use crate::refresh;
use crate::service::block_on;
use crate::state::throttle::{self, RefreshFailure};

/// The refresh thread's messages to the lookup, which may have to answer before the refresh ends.
pub enum Progress {
    Asking,
    Decided(Vec<Decision>),
    Finished(Result<()>),
}

pub fn refresh(
    node: &Node,
    question: &Question,
    started: &ClockReading,
    to: &Sender<Progress>,
) -> Result<()> {
    let lock = node.state.lock()?;
    // The previous lock holder may have just refreshed the cache, or failed to.
    let cached = CachedAnswer::consult(node, question);
    if cached.is_fresh_and_admits() || cached.was_fetched_after(started) {
        return Ok(());
    }
    if let Some(failure) = RefreshFailure::recent(&node.state) {
        return Err(anyhow!(failure.error));
    }
    if cached.is_fresh() && !throttle::allow_miss(&node.state, &lock) {
        return Ok(());
    }

    let before = cached.cache.as_ref().map(|cache| cache.head.generation);
    let _ = to.send(Progress::Asking);
    block_on(async {
        let service = refresh::connect(node)?;
        let decide = async {
            let mut fetched = FetchedList::fetch(node, &service, &lock, cached.cache).await?;
            let decisions = fetched.ask(|list, at| question.ask(list, at)).await?;
            let _ = to.send(Progress::Decided(decisions));
            Ok(fetched)
        };
        let fetched =
            decide.await.inspect_err(|error| RefreshFailure::record(&node.state, error))?;
        // Do not record a failure to save: on a full disk, each lookup must ask the service again.
        let cache = fetched.install().await?;
        if before != Some(cache.head.generation) {
            refresh::send_report(node, &service).await;
        }
        Ok(())
    })
}
