//! Stores the latest scan for stray keys, and uploads it to the service.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use keylist::Digest;
use keylist::scan::{MOST_REPORTED, Scan};

use crate::service::ServiceClient;
use crate::state::StateDir;

const FILE: &str = "scan";
/// Contains the digest of the last scan that was uploaded.
const SENT: &str = "cache/scan-sent";
/// The most bytes of stray keys in a report. With [`MAX_GAPS`] gaps of [`MAX_GAP_BYTES`], even
/// fully escaped, a report then stays under 1 MiB.
const STRAY_BYTES: usize = 768 << 10;
const MAX_GAPS: usize = 50;
const MAX_GAP_BYTES: usize = 500;

pub fn save(state_dir: &Path, scan: Scan) -> Result<()> {
    let scan = shorten(scan)?;
    StateDir::as_owner(state_dir, |state| state.write_json(FILE, &scan, &state.lock()?))
}

pub fn saved(state: &StateDir) -> Option<Scan> {
    state.read_json(FILE)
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
    let mut omitted = std::collections::BTreeSet::new();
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
    let Ok(bytes) = fs::read(state.path(FILE)) else { return Ok(()) };
    let digest = Digest::of(&bytes);
    if fs::read(state.path(SENT)).is_ok_and(|sent| sent == digest.0) {
        return Ok(());
    }
    service.call::<()>("scan", &serde_json::from_slice::<Scan>(&bytes)?).await?;
    Ok(fs::write(state.path(SENT), digest.0)?)
}
