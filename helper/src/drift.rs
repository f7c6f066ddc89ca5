//! The latest scan, on its way from root's timer to the service.

use std::fs;

use anyhow::Result;
use keylist::Digest;
use keylist::scan::Scan;

use crate::service::Service;
use crate::state::State;

/// In the state directory.
pub const FILE: &str = "scan";
/// Holds the digest of the scan that the service has.
const SENT: &str = "cache/scan-sent";

/// Sends the scan unless the service has it already.
pub async fn upload(state: &State, service: &Service) -> Result<()> {
    let Ok(bytes) = fs::read(state.path(FILE)) else { return Ok(()) };
    let digest = Digest::of(&bytes);
    if fs::read(state.path(SENT)).is_ok_and(|sent| sent == digest.0) {
        return Ok(());
    }
    service.call::<()>("scan", &serde_json::from_slice::<Scan>(&bytes)?).await?;
    Ok(fs::write(state.path(SENT), digest.0)?)
}
