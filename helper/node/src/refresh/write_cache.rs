//! Writes a new list to the cache: fetches the changed pages, flushes them, then switches the head.

use std::fs;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use keylist::head::VerifiedHead;
use keylist::list::List;
use keyvouch_lookup::cache::pack::PREFIX;
use keyvouch_lookup::cache::{Cache, HEAD, PackLocation, SavedHead};
use keyvouch_lookup::clock::ClockReading;
use keyvouch_lookup::state::{Lock, StateDir};

use super::pack_writer::PackWriter;
use super::transfer::{CANNOT_WRITE, PageToFetch, Transfer};
use crate::service::Download;
use crate::state::replace;

/// A pack is rewritten once it exceeds twice its list's size plus this many bytes.
const SLACK: u64 = 256 * 1024;

/// Installs the list of `head`. On any failure the old cache stays intact.
pub async fn install(
    state: &StateDir,
    _: &Lock,
    mut old: Option<Cache>,
    head: &VerifiedHead,
    requested_at: &ClockReading,
    download: &mut Download<'_>,
) -> Result<Cache> {
    let kept = old.as_mut().map(|old| &mut old.pack);
    let counts = download.read(kept, |pages| Ok(List::open(head.root, pages)?.counts())).await?;
    let limit = counts.bytes.saturating_mul(2).saturating_add(SLACK);
    let fits = |old: &Cache| {
        old.pack.file.metadata().is_ok_and(|file| (old.location.end..=limit).contains(&file.len()))
    };
    let reusable = old.as_ref().is_some_and(|old| !old.pack.is_damaged() && fits(old));

    let (pack, location) = match old {
        Some(old) if reusable && old.head.root == head.root => (old.pack, old.location),
        old => {
            let (number, durable) = match &old {
                Some(old) if reusable => (old.location.pack, old.location.end),
                Some(old) => (old.location.pack + 1, 0),
                None => (packs(state).map(|(number, _)| number).max().unwrap_or(1), 0),
            };
            let mut target =
                PackWriter::resume(state, number, durable, limit).context(CANNOT_WRITE)?;
            let before = old.as_ref().map(|old| old.head.root);
            if let Some(old) = old.as_ref().filter(|_| reusable) {
                target.pack.locate(old.head.root, old.location.top);
            }
            let source = old.filter(|_| !reusable).map(|old| old.pack);
            let mut transfer = Transfer { target: &mut target, source, download };
            transfer.subtrees(&[PageToFetch { digest: head.root, before }]).await?;

            let top = target.pack.offset(&head.root).context(CANNOT_WRITE)?;
            let end = target.flush().context(CANNOT_WRITE)?;
            if durable == 0 {
                // The new pack's directory entry must be on disk before a head refers to it.
                File::open(state.path("cache")).and_then(|d| d.sync_all()).context(CANNOT_WRITE)?;
            }
            (target.pack, PackLocation { pack: number, top, end })
        }
    };

    let saved =
        SavedHead { head: head.signed().clone(), requested_at: requested_at.clone(), location };
    replace(&state.path(HEAD), &saved.encode()?, 0o600)?;
    for (_, path) in packs(state).filter(|(number, _)| *number != location.pack) {
        let _ = fs::remove_file(path);
    }
    Ok(Cache::new(head.clone(), saved, pack))
}

fn packs(state: &StateDir) -> impl Iterator<Item = (u64, PathBuf)> {
    fs::read_dir(state.path("cache")).into_iter().flatten().flatten().filter_map(|entry| {
        let number = entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok()?;
        Some((number, entry.path()))
    })
}
