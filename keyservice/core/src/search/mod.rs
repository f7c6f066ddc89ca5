//! Search, and the profiles of a key and a person.

pub mod sql;

use keylist::{Fingerprint, Note, PersonName, PublicKey};
use keyvouch_api::people::Person;
use keyvouch_api::revocations::Revocation;
use keyvouch_api::roles::HeldRole;
use keyvouch_api::search::{Found, FoundNode};

use crate::db::ROWS;
use crate::health::sql::StrayCopy;
use crate::people::names;
use crate::prelude::*;

pub struct KeyProfile {
    pub fingerprint: Fingerprint,
    /// `None` unless the key is granted or registered.
    pub public_key: Option<PublicKey>,
    pub note: Option<Note>,
    pub registered_on: Option<PersonName>,
    pub attributed_to: Option<PersonName>,
    /// Whose it last was, if it is neither registered nor attributed now.
    pub former_owner: Option<PersonName>,
    pub revocations: Vec<Revocation>,
    /// Where scans found the key. More than [`ROWS`] entries means that the list is truncated.
    pub copies: Vec<StrayCopy>,
}

pub struct PersonProfile {
    pub name: PersonName,
    /// `None` if no person has this name, and keys are only attributed to it.
    pub person: Option<Person>,
    pub roles: Vec<HeldRole>,
    /// The person's registered keys that are revoked in some cluster.
    pub revoked: Vec<Fingerprint>,
    /// The revocations and suspensions of the person that the actor may see.
    pub revocations: Vec<Revocation>,
}

impl Service {
    pub async fn key_profile(&self, actor: &Actor, key: Fingerprint) -> Result<KeyProfile> {
        let (mut db, among) = self.view_clusters(actor, None).await?;
        let registered = db.person_key(&key).await?;
        let granted = db.any_key_grant(&key, &among).await?;
        let (registered, granted) = (registered.as_ref(), granted.as_ref());
        let public_key = registered.map(|r| &r.public_key).or(granted.map(|g| &g.public_key));
        let scope = actor.view_scope()?;
        let revocations = db.revocations(scope.as_deref(), None, Some(key), Window::console(None));
        let revocations = revocations.await?.items;
        let is_owned = registered.is_some() || granted.is_some_and(|grant| grant.person.is_some());
        let former_owner = if is_owned { None } else { db.last_owner(&among, &key).await? };
        Ok(KeyProfile {
            former_owner,
            fingerprint: key,
            public_key: public_key.cloned(),
            note: registered.and_then(|r| r.note.clone()).or(granted.and_then(|g| g.note.clone())),
            registered_on: registered.map(|key| key.person.clone()),
            attributed_to: granted.and_then(|grant| grant.person.clone()),
            revocations,
            copies: db.stray_copies(&key, &among).await?,
        })
    }

    /// Viewers may see anyone's profile, and a person with no role may see their own.
    pub async fn person_profile(&self, actor: &Actor, name: PersonName) -> Result<PersonProfile> {
        let is_own = actor.is(name.as_str());
        let (mut db, among) = match is_own {
            true => (self.store.read().await?, Vec::new()),
            false => self.view_clusters(actor, None).await?,
        };
        let person = db.person(name.as_str()).await?;
        if person.is_none() && !db.is_attributed(&among, &name).await? {
            return Err(Error::not_found("person", name.as_str(), "person list"));
        }
        let may_view = |cluster: &Option<Name>| is_own || actor.may(Action::view(cluster));
        let mut roles = db.roles_of(&name).await?;
        roles.retain(|held| may_view(&held.cluster));
        let mut revoked = Vec::new();
        for key in person.iter().flat_map(|person| &person.keys) {
            let banned_in = db.clusters_banning(&key.fingerprint, i64::MAX).await?;
            if banned_in.into_iter().any(|cluster| may_view(&Some(cluster))) {
                revoked.push(key.fingerprint);
            }
        }
        let mut revocations = names::revocations_of(&mut db, &name).await?;
        let ids = revocations.iter().map(|revocation| revocation.id.clone()).collect();
        let scope = if is_own { None } else { actor.view_scope()? };
        let visible = db.visible_revocations(ids, scope.as_deref()).await?;
        revocations.retain(|revocation| visible.contains(&revocation.id));
        db.add_clusters(&mut revocations, scope.as_deref()).await?;
        Ok(PersonProfile { name, person, roles, revoked, revocations })
    }

    /// Searches by part of a name or a comment, by a grant's id, or by the start of a fingerprint.
    pub async fn search(&self, actor: &Actor, text: &Note) -> Result<Found> {
        let (mut db, among) = self.view_clusters(actor, None).await?;
        let text = text.as_str();
        let digits = text.trim_start_matches("SHA256:").trim_end_matches('…');
        let keys = match digits.len() {
            0..4 => Vec::new(),
            _ => db.keys_like(&among, &format!("SHA256:{digits}")).await?,
        };
        let is_named = |name: &&Name| name.as_str().to_lowercase().contains(&text.to_lowercase());
        let nodes = db.nodes_named(&among, text).await?.into_iter();
        Ok(Found {
            clusters: among.iter().filter(is_named).take(ROWS).cloned().collect(),
            nodes: nodes.map(|(cluster, name)| FoundNode { cluster, name }).collect(),
            people: db.people_named(&among, text).await?,
            groups: db.groups_named(text).await?,
            keys,
            comments: db.keys_commented(&among, text).await?,
            grant: db.grant_with_id(&among, text).await?,
            account_in: db.having_account(&among, text).await?,
        })
    }
}
