//! The state that all operations share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Instant;

use crate::audit::log_progress::LogProgress;
use crate::bootstrap::helpers::Helpers;
use crate::clock::Clock;
use crate::db::Store;
use crate::fleet::Fleet;
use crate::signing::keyring::Keyring;
use crate::sso::provider::Provider;
use crate::sso::sql::StoredSso;
use crate::workloads::keys::IssuerKeys;

pub struct Service {
    pub(crate) store: Arc<Store>,
    pub(crate) keyring: RwLock<Arc<Keyring>>,
    pub(crate) endpoints: Endpoints,
    pub fleet: Fleet,
    pub(crate) helpers: Arc<Helpers>,
    pub(crate) audit_log: LogProgress,
    /// The identity provider as it was last discovered: with which settings, and when.
    pub(crate) discovered: Mutex<Option<(StoredSso, Instant, Arc<Provider>)>>,
    pub(crate) issuer_keys: IssuerKeys,
    /// Held during a round of questions to the identity provider.
    pub(crate) sso_round: tokio::sync::Mutex<()>,
    /// Held during a plan, and during an apply. Each has a copy of the database in memory.
    pub(crate) planning: tokio::sync::Mutex<()>,
    pub(crate) applying: tokio::sync::Mutex<()>,
    pub(crate) is_stopping: AtomicBool,
}

pub struct Endpoints {
    pub urls: Vec<String>,
    /// False if a proxy terminates TLS, so that clients cannot pin the service's TLS authority.
    pub own_tls: bool,
}

impl Service {
    /// Call [`crate::setup::start`] before serving nodes.
    pub fn new(store: Store, keyring: Keyring, endpoints: Endpoints) -> Self {
        let store = Arc::new(store);
        Self {
            fleet: Fleet::new(store.clone()),
            store,
            keyring: RwLock::new(keyring.into()),
            endpoints,
            helpers: Arc::default(),
            audit_log: LogProgress::default(),
            discovered: Mutex::default(),
            issuer_keys: IssuerKeys::default(),
            sso_round: Default::default(),
            planning: Default::default(),
            applying: Default::default(),
            is_stopping: AtomicBool::new(false),
        }
    }

    /// Creates a service that accepts no connections, for commands that run on the service's host.
    pub fn offline(store: Store, keyring: Keyring) -> Self {
        Self::new(store, keyring, Endpoints { urls: Vec::new(), own_tls: true })
    }

    pub fn clock(&self) -> &Clock {
        &self.store.clock
    }

    pub fn now(&self) -> keylist::Time {
        self.store.clock.now()
    }

    pub fn keyring(&self) -> Arc<Keyring> {
        self.keyring.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_keyring(&self, keyring: Keyring) {
        *self.keyring.write().unwrap_or_else(PoisonError::into_inner) = keyring.into();
    }

    pub async fn close(&self) {
        if let Err(error) = self.fleet.reports.save().await {
            tracing::warn!("could not save what nodes last reported: {error}");
        }
        if self.clock().believed().is_some() && self.store.fault().is_none() {
            let _ = self.save_time().await;
        }
        self.store.close().await;
    }
}
