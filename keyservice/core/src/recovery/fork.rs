//! After a rollback the trail has gone on without the lost records. Those are older than the ones
//! since, so a replay must not undo the newer ones. And revived credentials may have written them.

use std::collections::{BTreeMap, HashSet};

use keylist::Digest;
use keyvouch_api::roles::HeldRole;

use super::report::{Finding, Halts};
use crate::audit::effect::Reach;
use crate::audit::event::KeySummary;
use crate::audit::sql::Entry;
use crate::people::names_sql::fold;
use crate::prelude::*;

#[derive(Default)]
pub(super) struct Fork {
    /// What the records since the rollback have set.
    subjects: HashSet<String>,
    actors: BTreeMap<String, Acting>,
}

/// A credential that has been used since the rollback.
struct Acting {
    secret: Option<Digest>,
    rights: Option<Rights>,
    records: usize,
    /// Its records that gave access which would outlast it.
    gifts: Vec<Entry>,
}

/// A credential's roles, and the clusters that ban it.
type Rights = (Vec<HeldRole>, Vec<Name>);

async fn rights(db: &mut Db, secret: Option<Digest>) -> Result<Option<Rights>> {
    let Some(secret) = secret else { return Ok(None) };
    match Actor::identify(db, secret, None).await {
        Ok(Actor { permissions, .. }) => Ok(Some((permissions.roles, permissions.banned_in))),
        Err(error) if error.is_failure() => Err(error),
        Err(_) => Ok(None),
    }
}

impl Fork {
    /// Reads the trail after record `seq`, which is the last that both histories have.
    pub async fn after(db: &mut Db, seq: i64) -> Result<Self> {
        let mut fork = Self::default();
        for entry in db.audit_after(seq).await? {
            let Ok(Some(event)) = Event::read(&entry.action, &entry.detail) else { continue };
            if entry.actor.starts_with(super::replay::COPY) {
                continue;
            }
            fork.subjects.extend(subjects(&entry, &event));
            if !["token:", "person:", "bot:"].iter().any(|kind| entry.actor.starts_with(kind)) {
                continue;
            }
            if !fork.actors.contains_key(&entry.actor) {
                let secret =
                    db.secret_of(entry.actor.rsplit('/').next().unwrap_or_default()).await?;
                let acting = Acting {
                    secret,
                    rights: rights(db, secret).await?,
                    records: 0,
                    gifts: Vec::new(),
                };
                fork.actors.insert(entry.actor.clone(), acting);
            }
            if let Some(acting) = fork.actors.get_mut(&entry.actor) {
                acting.records += 1;
                acting.gifts.extend(outlasts_its_maker(&event).then_some(entry));
            }
        }
        Ok(fork)
    }

    /// Whether replaying this lost record could give back what a newer one has changed.
    pub fn overrules(&self, entry: &Entry, event: &Event) -> bool {
        let mut touched = subjects(entry, event);
        if let (Event::KeysAdded(batch) | Event::KeysImported(batch), false) =
            (event, self.subjects.is_empty())
        {
            let keys = batch
                .added
                .iter()
                .filter_map(|key| serde_json::from_str::<KeySummary>(key.get()).ok());
            touched.extend(
                keys.filter_map(|key| Some(format!("removal {}", fold(key.person?.as_str())))),
            );
        }
        event.effect().gives > Reach::Nothing
            && touched.iter().any(|subject| self.subjects.contains(subject))
    }

    /// Call this after the replay. Returns a warning about the credentials that it has ended or
    /// changed and that have been used since the rollback, and the access that they gave.
    pub async fn revived(self, db: &mut Db, seq: i64) -> Result<(Option<String>, Vec<Finding>)> {
        let (mut names, mut findings) = (Vec::new(), Vec::new());
        for (actor, Acting { secret, rights: before, records, gifts }) in self.actors {
            if before.is_none() || before != rights(db, secret).await? {
                names.push(format!("{actor} ({records})"));
                let why = "it stands, but was made after the rollback with rights that may have been revived";
                findings
                    .extend(gifts.iter().map(|gift| Finding::new(gift, why, Halts::ItsClusters)));
            }
        }
        let warning = (!names.is_empty()).then(|| format!(
            "warning: the rollback may have revived these credentials, which have acted since: {}. Check `keyvouch audit list --after {seq}`.",
            names.join(", ")
        ));
        Ok((warning, findings))
    }
}

fn outlasts_its_maker(event: &Event) -> bool {
    use Event::*;
    match event {
        TokenCreated(new) => new.token.role.is_none(),
        ShortGrantsAdded { .. } | JoinTokenCreated(_) | Invited { .. } | ClusterResumed(_) => false,
        other => other.effect().gives > Reach::Nothing,
    }
}

/// The things that an event sets, where the later of two events wins.
fn subjects(entry: &Entry, event: &Event) -> Vec<String> {
    use Event::*;
    let cluster = entry.cluster.as_deref().unwrap_or_default();
    let own = |id: &dyn std::fmt::Display| vec![format!("{} {id}", entry.action)];
    match event {
        ClusterCreated { .. } | ClusterChanged { .. } | ClusterRemoved { .. } => {
            vec![format!("cluster {cluster}")]
        }
        SshSettingsChanged { .. } | AdminTokenReset { .. } => own(&cluster),
        NodeRelabelled { id, .. }
        | RouteChanged { id, .. }
        | HostKeysChanged { id, .. }
        | NodeCredentialReplaced { id, .. }
        | TokenRotated { id, .. }
        | TokenGivenToBot { id, .. }
        | JoinTokenGivenToBot { id, .. } => own(id),
        KeyExpiryChanged { grant, .. } => own(&grant.id),
        KeyRegistered { fingerprint, .. } | KeyUnregistered { fingerprint, .. } => {
            vec![format!("key {fingerprint}")]
        }
        MembersChanged { group, added, removed, .. } => {
            added.iter().chain(removed).map(|person| format!("member {group} {person}")).collect()
        }
        PersonCreated { person, login } | PersonChanged { person, login } => names(person, login),
        Invited { invitation, login, new_person: true } => names(&invitation.person, login),
        PersonRemoved(removal) => vec![format!("removal {}", fold(removal.person.as_str()))],
        PersonSuspended(suspension) => vec![format!("suspension {}", suspension.person)],
        PersonResumed { person, .. } => vec![format!("suspension {person}")],
        Revoked(detail) => vec![format!("revocation {}", detail.revocation.id)],
        RevocationLifted { id, .. } => vec![format!("revocation {id}")],
        _ => Vec::new(),
    }
}

fn names(person: &keylist::PersonName, login: &Option<keylist::Account>) -> Vec<String> {
    let login = login.iter().map(|login| format!("login {}", fold(login.as_str())));
    login.chain([format!("person {}", fold(person.as_str()))]).collect()
}
