//! The state that all operations share.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use crate::bootstrap::helpers::Helpers;
use crate::db::Store;
use crate::fleet::Fleet;
use crate::signing::keyring::Keyring;

/// How long a read waits for nodes' latest reports to be saved before it answers without them.
pub(crate) const REPORT_SAVE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Service {
    pub(crate) store: Store,
    pub(crate) keyring: RwLock<Arc<Keyring>>,
    pub(crate) reach: Reach,
    pub(crate) fleet: Fleet,
    pub(crate) helpers: Arc<Helpers>,
}

/// How clients reach the service.
pub struct Reach {
    pub urls: Vec<String>,
    /// False behind a proxy that terminates TLS, where there is no authority to pin.
    pub own_tls: bool,
}

impl Service {
    /// Call [`crate::setup::start`] before serving nodes.
    pub fn new(store: Store, keyring: Keyring, reach: Reach) -> Self {
        Self {
            store,
            keyring: RwLock::new(keyring.into()),
            reach,
            fleet: Fleet::default(),
            helpers: Arc::default(),
        }
    }

    /// Creates a service for a command on the host, which accepts no connections.
    pub fn offline(store: Store, keyring: Keyring) -> Self {
        Self::new(store, keyring, Reach { urls: Vec::new(), own_tls: true })
    }

    pub fn keyring(&self) -> Arc<Keyring> {
        self.keyring.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_keyring(&self, keyring: Keyring) {
        *self.keyring.write().unwrap_or_else(PoisonError::into_inner) = keyring.into();
    }

    pub async fn close(&self) {
        if let Err(error) = self.save_reports().await {
            tracing::warn!("could not save what nodes last reported: {error}");
        }
        self.store.close().await;
    }
}
