//! After a rollback the trail has gone on without the lost records. Those are older than the ones
//! since, so a replay must not undo the newer ones. And revived credentials may have written them.

use std::collections::{BTreeMap, HashSet};

use keylist::Digest;
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::roles::{HeldRole, RoleBinding};

use super::export::{COPY, History};
use super::report::{Finding, Halts};
use crate::audit::effect::{Effect, Reach};
use crate::audit::event::{KeySummary, NewCredential};
use crate::audit::sql::Entry;
use crate::config::owners::{Object, Owned};
use crate::people::names_sql::fold;
use crate::prelude::*;

#[derive(Default)]
pub(super) struct Fork {
    /// The last record that the trail shares with the lost history.
    seq: i64,
    /// What the records since the rollback have set or ended.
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

/// `None` if the secret does not work.
async fn rights(db: &mut Db, actor: &str, secret: Option<Digest>) -> Result<Option<Rights>> {
    if let Some(id) = actor.strip_prefix("join-rule:") {
        return Ok(db.join_rule(id).await?.map(|_| Rights::default()));
    }
    let Some(secret) = secret else { return Ok(None) };
    if let Some(found) = db.find_join_tokens(&[secret]).await?.pop()
        && let Some(token) = db.join_token(&found.cluster, found.id.as_str()).await?
    {
        let token = crate::join_tokens::describe(db, &found.cluster, token).await?;
        return Ok(token.stopped.is_none().then(Rights::default));
    }
    match Actor::identify(db, secret, None).await {
        Ok(Actor { permissions, .. }) => Ok(Some((permissions.roles, permissions.banned_in))),
        Err(error) if error.is_failure() => Err(error),
        Err(_) => Ok(None),
    }
}

impl Fork {
    /// Reads what was written after `lost` was lost: the `later` lost histories, and the trail.
    pub async fn of(db: &mut Db, lost: &[Entry], later: &[History]) -> Result<Self> {
        let mut fork =
            Self { seq: lost.first().map_or(0, |first| first.seq - 1), ..Self::default() };
        let mut seen = HashSet::<_>::from_iter(lost.iter().map(|entry| &entry.hash));
        let trail = db.audit_after(fork.seq).await?;
        for entry in later.iter().flatten().chain(&trail) {
            if seen.insert(&entry.hash)
                && !entry.actor.starts_with(COPY)
                && let Ok(Some(event)) = Event::read(&entry.action, &entry.detail)
            {
                fork.add(db, entry, &event).await?;
            }
        }
        Ok(fork)
    }

    async fn add(&mut self, db: &mut Db, entry: &Entry, event: &Event) -> Result<()> {
        let id = entry.actor.rsplit([':', '/']).next().unwrap_or_default();
        self.subjects.extend(ends(entry, event));
        match event {
            // Whoever has the revived secret can do this, so it must not outweigh a lost rotation.
            Event::TokenRotated { id: rotated, .. } if rotated.as_str() == id => {}
            Event::TakenBack { id, .. } => {
                let person = db.revocation(id.as_str()).await?.and_then(|cause| cause.person);
                self.subjects.extend(person.map(|person| format!("made by person:{person}")));
            }
            _ => self.subjects.extend(sets(entry, event)),
        }
        let kind = entry.actor.split(':').next().unwrap_or_default();
        if !["token", "person", "bot", "join-token", "join-rule"].contains(&kind) {
            return Ok(());
        }
        if !self.actors.contains_key(&entry.actor) {
            let secret = db.secret_of(id).await?;
            let rights = rights(db, &entry.actor, secret).await?;
            let acting = Acting { secret, rights, records: 0, gifts: Vec::new() };
            self.actors.insert(entry.actor.clone(), acting);
        }
        if let Some(acting) = self.actors.get_mut(&entry.actor) {
            acting.records += 1;
            acting.gifts.extend(outlasts_its_maker(event).then(|| entry.clone()));
        }
        Ok(())
    }

    /// Returns a finding if replaying this lost record could undo what a newer one has done.
    pub fn overruling(&self, entry: &Entry, event: &Event) -> Option<Finding> {
        let Effect { gives, takes } = event.effect();
        let may_give = gives > Reach::Nothing
            || matches!(
                event,
                Event::ConfigApplied { .. }
                    | Event::KeyChanged { .. }
                    | Event::GrantChanged { .. }
                    | Event::PersonExpiryChanged { .. }
                    | Event::RoleExpiryChanged { .. }
            );
        let is_overruled = may_give
            && !self.subjects.is_empty()
            && [sets(entry, event), needs(entry, event)]
                .concat()
                .iter()
                .any(|it| self.subjects.contains(it));
        // A newer reset has ended the same admin token as a lost one.
        let is_missed = gives == Reach::Access
            || takes > Reach::Nothing && !matches!(event, Event::AdminTokenReset { .. });
        let halts = if is_missed { Halts::ItsClusters } else { Halts::None };
        is_overruled.then(|| Finding::new(entry, "a change since the rollback overrules it", halts))
    }

    /// Call this after the replay. Returns a warning about the credentials that it has ended or
    /// changed and that have been used since the rollback, and the access that they gave.
    pub async fn revived(self, db: &mut Db) -> Result<(Option<String>, Vec<Finding>)> {
        let (mut names, mut findings) = (Vec::new(), Vec::new());
        for (actor, Acting { secret, rights: before, records, gifts }) in self.actors {
            if before.is_none() || before != rights(db, &actor, secret).await? {
                names.push(format!("{actor} ({records})"));
                let why = "it was made after the rollback, with rights that may have been revived, and is not undone";
                findings
                    .extend(gifts.iter().map(|gift| Finding::new(gift, why, Halts::ItsClusters)));
            }
        }
        let warning = (!names.is_empty()).then(|| format!(
            "warning: the rollback may have revived these credentials, which have acted since: {}. Check `keyvouch audit list --after {}`.",
            names.join(", "), self.seq
        ));
        Ok((warning, findings))
    }
}

fn outlasts_its_maker(event: &Event) -> bool {
    use Event::*;
    match event {
        TokenCreated(new) => new.token.role.is_none(),
        ShortGrantsAdded { .. }
        | JoinTokenCreated(_)
        | Invited { .. }
        | ClusterResumed(_)
        | RequestApproved(_) => false,
        other => other.effect().gives > Reach::Nothing,
    }
}

/// The things that an event sets, where the later of two events wins.
fn sets(entry: &Entry, event: &Event) -> Vec<String> {
    use Event::*;
    let cluster = entry.cluster.as_deref().unwrap_or_default();
    let own = |id: &dyn std::fmt::Display| vec![format!("{} {id}", entry.action)];
    match event {
        ClusterCreated { .. } | ClusterChanged { .. } | ClusterRemoved { .. } => {
            vec![format!("cluster {cluster}")]
        }
        SshSettingsChanged { .. } | ApprovalRuleChanged { .. } | AdminTokenReset { .. } => {
            own(&cluster)
        }
        IssuerKeysSet { issuer, .. } => own(&issuer.name),
        NodeRelabelled { id, .. }
        | NodeRenamed { id, .. }
        | RouteChanged { id, .. }
        | HostKeysChanged { id, .. }
        | TokenRotated { id, .. }
        | TokenGivenToBot { id, .. }
        | JoinTokenGivenToBot { id, .. } => own(id),
        KeyChanged { grant, .. } => own(&grant.id),
        GrantChanged { grant, .. } => own(&grant.id),
        RoleExpiryChanged { binding, .. } => own(&binding.id),
        PersonExpiryChanged { person, .. } | PersonAccountChanged { person, .. } => own(person),
        KeyRegistered { fingerprint, .. } | KeyUnregistered { fingerprint, .. } => {
            vec![format!("key {fingerprint}")]
        }
        MembersChanged { group, added, renewed, removed, .. } => added
            .iter()
            .chain(renewed)
            .chain(removed)
            .map(|person| format!("member {group} {person}"))
            .collect(),
        PersonCreated { person, login, .. } | PersonChanged { person, login } => {
            names(person, login)
        }
        Invited { invitation, login, new_person: true, .. } => names(&invitation.person, login),
        PersonSuspended(suspension) => vec![format!("suspension {}", suspension.person)],
        PersonResumed { person, .. } => vec![format!("suspension {person}")],
        PersonHeldBack { person, .. } | PersonReleased { person } => vec![format!("hold {person}")],
        PersonLinked { person, .. } | PersonUnlinked { person } => vec![format!("link {person}")],
        PersonRenamed { before, person } => [names(before, &None), names(person, &None)].concat(),
        SsoSet(_) | SsoRemoved { .. } => vec!["sso".into()],
        GroupSet { group, .. } => own(group),
        GroupCreated { group } => vec![format!("group {group}")],
        BotCreated { bot } => vec![format!("bot {bot}")],
        ConfigApplied { owned, released, .. } => {
            owned.iter().chain(released).map(|object| format!("owner of {object:?}")).collect()
        }
        ScimUserSet(user) => own(&user.person),
        Revoked(detail) => vec![format!("revocation {}", detail.revocation.id)],
        RevocationLifted { id, .. } => vec![format!("revocation {id}")],
        _ => Vec::new(),
    }
}

/// The things that an event ends, and that no older event may bring back.
fn ends(entry: &Entry, event: &Event) -> Vec<String> {
    use Event::*;
    let made_by = |id: &Name| format!("made by {id}");
    match event {
        PersonRemoved(removal) => vec![format!("keys of {}", fold(removal.person.as_str()))],
        KeyRemoved(key) => vec![key_grant(entry, key)],
        GrantRemoved(grant) => vec![team_grant(entry, grant)],
        RoleRemoved(binding) => vec![role(binding)],
        // A lost trust or join rule was for the issuer that had the name then.
        IssuerAdded { issuer, .. } => vec![format!("issuer {}", issuer.name)],
        IssuerRemoved { name } => vec![format!("issuer {name}")],
        TokenRotated { id, keep_made: false, .. } => vec![made_by(id)],
        TokenRemoved { token, .. } => vec![made_by(&token.id)],
        AdminTokenReset { ended, .. } => ended.iter().map(made_by).collect(),
        _ => Vec::new(),
    }
}

/// The things that an event gives or depends on, as [`ends`] names them.
fn needs(entry: &Entry, event: &Event) -> Vec<String> {
    use Event::*;
    let maker = entry.actor.split('/').next().unwrap_or_default();
    let mut needs = vec![format!("made by {maker}")];
    match event {
        KeysAdded(batch) | KeysImported(batch) => {
            for key in batch
                .added
                .iter()
                .filter_map(|key| serde_json::from_str::<KeySummary>(key.get()).ok())
            {
                needs.push(key_grant(entry, &key));
                needs.extend(key.person.map(|person| format!("keys of {}", fold(person.as_str()))));
            }
            needs.extend(batch.grants.iter().map(|grant| team_grant(entry, grant)));
        }
        ConfigApplied { owned, .. } => {
            needs.extend(owned.iter().filter_map(|Object { kind, id }| match kind {
                Owned::Person | Owned::PersonKeys => Some(format!("person {}", fold(id))),
                Owned::Group => Some(format!("group {id}")),
                Owned::Bot => Some(format!("bot {id}")),
                _ => None,
            }))
        }
        GrantAdded { grant, .. } => needs.push(team_grant(entry, grant)),
        IssuerKeysSet { issuer, .. } => needs.push(format!("issuer {}", issuer.name)),
        JoinRuleAdded { rule, .. } => needs.push(format!("issuer {}", rule.issuer)),
        TrustAdded { trust, .. } => {
            needs.extend([format!("issuer {}", trust.issuer), format!("bot {}", trust.bot)])
        }
        RoleAdded { binding, .. } => needs.push(role(binding)),
        TokenCreated(NewCredential { by_token, .. })
        | JoinTokenCreated(NewCredential { by_token, .. }) => {
            needs.extend(by_token.iter().map(|id| format!("made by {id}")));
        }
        _ => {}
    }
    needs
}

fn key_grant(entry: &Entry, KeySummary { fingerprint, account, .. }: &KeySummary) -> String {
    format!("key grant {:?}", (&entry.cluster, fingerprint, account))
}

fn team_grant(entry: &Entry, TeamGrant { person, group, bot, account, .. }: &TeamGrant) -> String {
    format!("grant {:?}", (&entry.cluster, person, group, bot, account))
}

fn role(RoleBinding { person, group, bot, role, cluster, .. }: &RoleBinding) -> String {
    format!("role {:?}", (person, group, bot, role, cluster))
}

fn names(person: &keylist::PersonName, login: &Option<keylist::Account>) -> Vec<String> {
    let login = login.iter().map(|login| format!("login {}", fold(login.as_str())));
    login.chain([format!("person {}", fold(person.as_str()))]).collect()
}
