//! Stores the latest scan for stray keys, and uploads it to the service.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use anyhow::Result;
use keylist::scan::{MOST_REPORTED, Scan};
use keylist::{Digest, Line};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::StateDir;

use crate::local_node::LocalNode;
use crate::logins::ability::ScannedHook;
use crate::service::ServiceClient;
use crate::state::krl::SeenKeys;
use crate::state::{Saved, krl};

/// Contains the digest of the last scan that was uploaded.
const SENT: &str = "cache/scan-sent";
/// The most bytes of stray keys in a report. With [`MAX_GAPS`] gaps of [`MAX_GAP_BYTES`], even
/// fully escaped, a report then stays under 1 MiB.
const STRAY_BYTES: usize = 768 << 10;
const MAX_GAPS: usize = 50;
const MAX_GAP_BYTES: usize = 500;

impl Saved for Scan {
    const FILE: &str = "scan";
}

/// Saves the scan for the agent to upload, and has the KRL stop the revoked keys that it found.
pub fn save(local: &LocalNode, scan: Scan) -> Result<()> {
    let lines = scan.strays.iter().filter_map(|stray| Line::parse(&stray.line).ok());
    let mut found = BTreeSet::from_iter(lines.map(|line| line.offer.fingerprint()));
    let scan = shorten(scan)?;
    StateDir::as_owner(local.state_dir(), |state| {
        let lock = state.lock()?;
        let node = local.config.clone().and_then(|c| Node::from_state(c, state.clone()).ok());
        let mut cache = node.and_then(|node| Cache::open(&node).ok());
        // A revoked key is never forgotten, since this scan may just have failed to read its file.
        let mut list = cache.as_mut().and_then(|cache| cache.list().ok());
        let is_revoked = |key: &_| list.as_mut().is_none_or(|l| l.is_revoked(key).unwrap_or(true));
        found.extend(SeenKeys::load(&state).0.into_iter().filter(is_revoked));
        SeenKeys(found).save(&state, &lock)?;
        scan.save(&state, &lock)?;
        ScannedHook(scan.records_logins == Some(true)).save(&state, &lock)?;
        krl::repair(&state, &lock, cache.as_mut())
    })
}

pub fn saved(state: &StateDir) -> Option<Scan> {
    state.read_json(Scan::FILE)
}

/// Trims a scan to the limits of a report. It keeps live keys first, and takes one key from each
/// account in turn, so that one long file cannot crowd out other accounts.
fn shorten(mut scan: Scan) -> Result<Scan> {
    let mut counts = HashMap::new();
    let found = scan.strays.len();
    let mut ranked = Vec::new();
    for stray in scan.strays.drain(..) {
        let count = counts.entry((stray.account.clone(), stray.live)).or_insert(0_usize);
        *count += 1;
        ranked.push(((!stray.live, *count), stray));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut bytes_left = STRAY_BYTES;
    let mut omitted = BTreeSet::new();
    for (_, stray) in ranked {
        match bytes_left.checked_sub(serde_json::to_vec(&stray)?.len() + 1) {
            Some(left) if scan.strays.len() < MOST_REPORTED => {
                bytes_left = left;
                scan.strays.push(stray);
            }
            _ => _ = omitted.insert(stray.account),
        }
    }
    if scan.gaps.len() > MAX_GAPS {
        let more = scan.gaps.drain(MAX_GAPS - 1..).count();
        scan.gaps.push(format!("{more} more gaps; run `keyvouch-helper scan` on the node"));
    }
    if !omitted.is_empty() {
        let more = found - scan.strays.len();
        let accounts = Vec::from_iter(omitted).join(", ");
        let gap = format!("{more} more keys, which `keyvouch-helper scan` lists, of: {accounts}");
        scan.gaps.insert(0, gap);
    }
    scan.gaps.iter_mut().for_each(|gap| gap.truncate(gap.floor_char_boundary(MAX_GAP_BYTES)));
    Ok(scan)
}

/// Sends the scan unless the service has it already.
pub async fn upload(state: &StateDir, service: &ServiceClient) -> Result<()> {
    let Ok(bytes) = fs::read(state.path(Scan::FILE)) else { return Ok(()) };
    let digest = Digest::of(&bytes);
    if fs::read(state.path(SENT)).is_ok_and(|sent| sent == digest.0) {
        return Ok(());
    }
    service.call::<()>("scan", &serde_json::from_slice::<Scan>(&bytes)?).await?;
    Ok(fs::write(state.path(SENT), digest.0)?)
}
