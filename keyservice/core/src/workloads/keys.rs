//! Issuers' public keys. Those that discovery finds are kept in memory, and fetched again as they rotate.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jsonwebtoken::jwk::Jwk;
use keyvouch_api::limits;
use keyvouch_api::workloads::Issuer;
use tokio::time::{Instant, sleep_until};

use crate::lock::lock;
use crate::oidc::{discovery, jwt};
use crate::outbound::Failure;

/// Anyone can send a token that names an unknown key, so an issuer is asked at most this often.
const BETWEEN_FETCHES: Duration = Duration::from_secs(1);
/// While an issuer fails, the keys that are known serve for this long before it is asked again.
const AFTER_FAILURE: Duration = Duration::from_secs(60);

pub struct KeySet {
    pub keys: Vec<Jwk>,
    pub algorithms: Option<Vec<String>>,
}

/// An issuer's URL and `ca`.
type Source = (String, Option<String>);

#[derive(Default)]
pub struct IssuerKeys(Mutex<HashMap<Source, Arc<Fetches>>>);

#[derive(Default)]
struct Fetches {
    last: Mutex<LastFetch>,
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default, Clone)]
struct LastFetch {
    found: Option<(Instant, Arc<KeySet>)>,
    /// When the last try ended, and why it failed.
    tried_at: Option<Instant>,
    failure: Option<Failure>,
}

pub async fn discover(url: &str, ca: Option<&str>) -> Result<KeySet, Failure> {
    let (found, ()) = discovery::discover(url, ca).await?;
    Ok(KeySet { keys: found.keys().await?, algorithms: found.algorithms })
}

impl IssuerKeys {
    /// Returns the issuer's keys. It fetches them if they are old, or if none has the id `wanted`.
    pub async fn of(&self, issuer: &Issuer, wanted: Option<&str>) -> Result<Arc<KeySet>, Failure> {
        if let Some(set) = &issuer.jwks {
            return Ok(KeySet { keys: jwt::keys_in(set), algorithms: None }.into());
        }
        let asked_at = Instant::now();
        let source = (issuer.url.clone(), issuer.ca.clone());
        let fetches = lock(&self.0).entry(source).or_default().clone();
        let last = || lock(&fetches.last).clone();
        if let Some(set) = last().serving(wanted) {
            return Ok(set);
        }
        let _turn = fetches.turn.lock().await;
        let tried_at = last().tried_at;
        if tried_at.is_none_or(|at| at < asked_at) {
            sleep_until(tried_at.map_or(asked_at, |at| at + BETWEEN_FETCHES)).await;
            let fetched = discover(&issuer.url, issuer.ca.as_deref()).await;
            let mut last = lock(&fetches.last);
            last.tried_at = Some(Instant::now());
            last.failure = fetched.map(|set| last.found = Some((Instant::now(), set.into()))).err();
            if let Some(failure) = &last.failure {
                tracing::warn!("cannot get the keys of the issuer {}: {failure}", issuer.name);
            }
        }
        let last = last();
        let fetched = last.found.clone().filter(|_| last.failure.is_none()).map(|(_, set)| set);
        fetched
            .or(last.serving(wanted))
            .ok_or(last.failure.unwrap_or(Failure::new("it has no keys")))
    }
}

impl LastFetch {
    fn serving(&self, wanted: Option<&str>) -> Option<Arc<KeySet>> {
        let (found_at, set) = self.found.as_ref()?;
        let has_just_failed = self.failure.is_some() && self.tried_at?.elapsed() < AFTER_FAILURE;
        let longest =
            if has_just_failed { limits::ISSUER_KEYS_KEPT } else { limits::ISSUER_KEYS_FRESH };
        let has_key =
            wanted.is_none() || set.keys.iter().any(|key| key.common.key_id.as_deref() == wanted);
        (has_key && found_at.elapsed() < longest).then(|| set.clone())
    }
}
