//! What the service does. Each operation checks its caller's permission, and each write goes
//! through [`write::Write`], which adds the audit record and the new lists to its transaction.

pub mod access;
pub mod actor;
pub mod audit;
pub mod bootstrap;
pub mod bots;
pub mod clusters;
pub mod console;
pub mod drift;
pub mod enrolment;
pub mod fleet;
pub mod grants;
pub mod groups;
pub mod import;
pub mod join_tokens;
pub mod keys;
pub mod logins;
pub mod nodes;
pub mod people;
pub mod receipts;
pub mod recovery;
pub mod revocations;
pub mod roles;
pub mod setup;
pub mod sign_ins;
pub mod ssh;
pub mod tokens;
pub mod vitals;

mod aftermath;
mod bans;
mod error;
mod housekeeping;
mod lists;
mod names;
mod offboarding;
mod powers;
mod proofs;
mod take_back;
mod terms;
mod upgrade;
mod write;

use std::sync::{Arc, PoisonError, RwLock};
use std::time::SystemTime;

use keylist::{Name, Time};

pub use aftermath::Aftermath;
pub use error::{Error, Kind, Result};

use self::actor::Actor;
use self::fleet::Fleet;
use crate::api::Cursor;
use crate::api::roles::Role;
use crate::data_dir::helpers::Helpers;
use crate::data_dir::keyring::Keyring;
use crate::limits;
use crate::store::clusters::ClusterRow;
use crate::store::{Db, Store, Window};

/// How long a reader waits for nodes' latest reports to be saved. Past that, its answer lags.
const FRESH_REPORTS: std::time::Duration = std::time::Duration::from_secs(5);

pub struct Service {
    store: Store,
    keyring: RwLock<Arc<Keyring>>,
    reach: Reach,
    fleet: Fleet,
    helpers: Arc<Helpers>,
}

/// How clients reach the service.
pub struct Reach {
    pub urls: Vec<String>,
    /// False behind a proxy that ends TLS, where there is no authority to pin.
    pub own_tls: bool,
}

impl Service {
    /// [`setup::start`] makes it ready for nodes.
    pub fn new(store: Store, keyring: Keyring, reach: Reach) -> Self {
        Self {
            store,
            keyring: RwLock::new(keyring.into()),
            reach,
            fleet: Fleet::default(),
            helpers: Arc::default(),
        }
    }

    /// For a command on the host, which serves nobody.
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
        if let Err(error) = self.save_sightings().await {
            tracing::warn!("could not save what nodes last reported: {error}");
        }
        self.store.close().await;
    }

    /// A connection for reading, and the cluster if the actor may view it.
    async fn view(&self, actor: &Actor, cluster: &str) -> Result<(Db, ClusterRow)> {
        let mut db = self.store.read().await?;
        let cluster = find_cluster(&mut db, actor, Role::Viewer, cluster).await?;
        Ok((db, cluster))
    }
}

/// Permission comes first, so that a refusal does not tell which clusters exist.
async fn find_cluster(db: &mut Db, actor: &Actor, role: Role, name: &str) -> Result<ClusterRow> {
    actor.require(role, Some(name))?;
    db.cluster(name).await?.ok_or_else(|| Error::not_found("cluster", name, "cluster list"))
}

/// The clusters that the actor may view: the one named, or all of them.
async fn viewable(db: &mut Db, actor: &Actor, only: Option<&str>) -> Result<Vec<Name>> {
    if let Some(name) = only {
        return Ok(vec![find_cluster(db, actor, Role::Viewer, name).await?.name]);
    }
    actor.require_any(Role::Viewer)?;
    let names = db.all_clusters().await?.into_iter().map(|cluster| cluster.name);
    Ok(names.filter(|name| actor.has(Role::Viewer, Some(name.as_str()))).collect())
}

fn window(limit: Option<u32>, after: Option<Cursor>) -> Result<Window> {
    match limit.unwrap_or(limits::DEFAULT_PAGE) {
        limit @ 1..=limits::PAGE => Ok(Window { limit, after }),
        _ => Err(Error::invalid("limit", format!("must be from 1 to {}", limits::PAGE))),
    }
}

pub fn now() -> Time {
    SystemTime::now().into()
}

/// The time that long ago.
pub fn ago(span: impl Into<std::time::Duration>) -> Time {
    now() - span
}
