//! The steps of an apply. Each is a change that can also be made by hand, with the same checks.

use keylist::{Fingerprint, Note, PersonName, Time};
use keyvouch_api::bots::CreateBot;
use keyvouch_api::clusters::ClusterSettings;
use keyvouch_api::config::{Apply, DEFAULT_SOURCE};
use keyvouch_api::grants::{AddGrant, ChangeGrant};
use keyvouch_api::keys::AddKey;
use keyvouch_api::people::{
    ChangeMembers, ChangePerson, CreateGroup, CreatePerson, RegisterKey, StopPerson,
};
use keyvouch_api::roles::{AddRole, Role};
use keyvouch_api::ssh::ChangeSshSettings;
use keyvouch_api::sso::SetSso;

use super::owners::{Object, Owned};
use crate::bots::RemoveBot;
use crate::clusters::{ChangeCluster, CreateCluster, RemoveCluster};
use crate::grants::RemoveGrant;
use crate::grants::editing::{EditGrant, EditKeyGrant};
use crate::grants::selection::Selection;
use crate::groups::{ChangeGroup, RemoveGroup};
use crate::keys::RemoveKey;
use crate::people::keys::{AddPersonKey, RemovePersonKey};
use crate::people::offboarding::RemovePerson;
use crate::people::{self, EditPerson};
use crate::prelude::*;
use crate::roles::RemoveRole;
use crate::ssh::settings::SetSshSettings;

/// A step that is about a cluster has its name first.
#[derive(Clone)]
pub(super) enum Step {
    AddPerson(CreatePerson),
    EditPerson(PersonName, ChangePerson),
    /// Unlike a request by hand, it may give a time that has passed.
    SetPersonExpiry(PersonName, Option<Time>),
    RemovePerson(PersonName),
    AddPersonKey(PersonName, String),
    RemovePersonKey(PersonName, Fingerprint),
    AddGroup(Name),
    EditGroup(Name, ChangeMembers),
    RemoveGroup(Name),
    AddBot(Name),
    RemoveBot(Name),
    PutRole(AddRole),
    RemoveRole(Scope, Name),
    AddCluster(Name, ClusterSettings),
    EditCluster(Name, ClusterSettings),
    SetSsh(Name, ChangeSshSettings),
    RemoveCluster(Name),
    AddGrants(Name, Vec<AddGrant>),
    AddKeyGrants(Name, Vec<AddKey>),
    EditGrant(Name, Name, ChangeGrant),
    EditKeyGrant(Name, Name, ChangeGrant),
    RemoveGrant(Name, Name),
    RemoveKeyGrant(Name, Name),
    SetSso(Box<SetSso>),
    Own(Scope, Object),
    Release(Scope, Object),
}

/// What a step is about, which decides who may see it and who may take over its object.
#[derive(Clone)]
pub(super) enum Scope {
    Service,
    Cluster(Name),
    Role(Role, Option<Name>),
}

impl Scope {
    pub fn cluster(&self) -> Option<&Name> {
        match self {
            Self::Service => None,
            Self::Cluster(name) => Some(name),
            Self::Role(_, cluster) => cluster.as_ref(),
        }
    }

    pub fn viewing(&self) -> Action<'_> {
        Action::View(self.cluster().map(Name::as_str))
    }

    fn managing(&self) -> Action<'_> {
        match self {
            Self::Service => Action::ManagePeople,
            Self::Cluster(name) => Action::ChangeCluster(name.as_str()),
            Self::Role(role, cluster) => Action::hand_out(*role, cluster),
        }
    }
}

impl Step {
    pub fn scope(&self) -> Scope {
        use Step::*;
        match self {
            AddPerson(_) | EditPerson(..) | SetPersonExpiry(..) | RemovePerson(_)
            | AddPersonKey(..) | RemovePersonKey(..) | AddGroup(_) | EditGroup(..)
            | RemoveGroup(_) | AddBot(_) | RemoveBot(_) | AddCluster(..) | SetSso(_) => {
                Scope::Service
            }
            EditCluster(name, _)
            | SetSsh(name, _)
            | RemoveCluster(name)
            | AddGrants(name, _)
            | AddKeyGrants(name, _)
            | EditGrant(name, ..)
            | EditKeyGrant(name, ..)
            | RemoveGrant(name, _)
            | RemoveKeyGrant(name, _) => Scope::Cluster(name.clone()),
            PutRole(role) => Scope::Role(role.role, role.cluster.clone()),
            RemoveRole(scope, _) | Own(scope, _) | Release(scope, _) => scope.clone(),
        }
    }

    pub fn is_removal(&self) -> bool {
        use Step::*;
        match self {
            EditGroup(_, change) => change.add.is_empty() && change.from_provider.is_none(),
            RemovePerson(_) | RemovePersonKey(..) | RemoveGroup(_) | RemoveBot(_)
            | RemoveRole(..) | RemoveGrant(..) | RemoveKeyGrant(..) | Release(..) => true,
            _ => false,
        }
    }
}

/// What a step says about its items, by their index.
#[derive(Default)]
pub(super) struct Report {
    pub warnings: Vec<(usize, String)>,
    pub refused: Vec<(usize, Error)>,
}

/// The steps that one write has taken.
pub(super) struct Run {
    pub source: Name,
    reason: Option<Note>,
    owned: Vec<Object>,
    released: Vec<Object>,
    /// The ids of the new grants and roles.
    pub made: Vec<Name>,
    revocations: Vec<Name>,
    /// The plan has found the warnings, so this run need not hold the writer for them.
    is_repeat: bool,
}

impl Run {
    pub fn begin(write: &mut Write<'_>, request: &Apply) -> Self {
        write.is_guarded_by_caller = true;
        let default = || DEFAULT_SOURCE.parse().expect("it is a name");
        Self {
            source: request.source.clone().unwrap_or_else(default),
            reason: request.reason.clone(),
            owned: Vec::new(),
            released: Vec::new(),
            made: Vec::new(),
            revocations: Vec::new(),
            is_repeat: false,
        }
    }

    pub fn repeat(write: &mut Write<'_>, request: &Apply) -> Self {
        Self { is_repeat: true, ..Self::begin(write, request) }
    }

    pub async fn take(&mut self, write: &mut Write<'_>, step: Step) -> Result<Report> {
        // Boxed, or this future would be as large as the largest change's.
        macro_rules! apply {
            ($change:expr) => {
                Box::pin(write.apply($change)).await?
            };
        }
        match step {
            Step::AddPerson(request) => self.owned.push(Owned::Person.named(apply!(request).name)),
            Step::EditPerson(name, request) => _ = apply!(EditPerson(name.as_str(), request)),
            Step::SetPersonExpiry(name, expires_at) => {
                write.actor.authorize(Action::ManagePeople)?;
                let mut person = people::find(&mut write.db, name.as_str()).await?;
                if let Some(event) = write.set_expiry(&mut person, expires_at).await? {
                    write.record(None, event).await?;
                }
            }
            Step::RemovePerson(name) => {
                let request = StopPerson { reason: self.reason.clone(), dry_run: None };
                let was_active =
                    people::find(&mut write.db, name.as_str()).await?.suspended_at.is_none();
                let removed = apply!(RemovePerson(name.as_str(), request));
                self.owned.extend(was_active.then(|| Owned::Removal.named(&removed.revocation.id)));
                self.revocations.push(removed.revocation.id);
                let warnings = removed.warnings.into_iter().map(|warning| (0, warning)).collect();
                return Ok(Report { warnings, refused: Vec::new() });
            }
            Step::AddPersonKey(name, line) => {
                write.actor.authorize(Action::ManagePeople)?;
                let request = RegisterKey { public_key: Some(line), proof: None, note: None };
                apply!(AddPersonKey(name.as_str(), request));
            }
            Step::RemovePersonKey(name, key) => {
                write.actor.authorize(Action::ManagePeople)?;
                apply!(RemovePersonKey(name.as_str(), &key.to_string(), false));
            }
            Step::AddGroup(name) => {
                self.owned.push(Owned::Group.named(apply!(CreateGroup { name }).name))
            }
            Step::EditGroup(name, request) => _ = apply!(ChangeGroup(name.as_str(), request)),
            Step::RemoveGroup(name) => _ = apply!(RemoveGroup(name.as_str())),
            Step::AddBot(name) => {
                self.owned.push(Owned::Bot.named(apply!(CreateBot { name }).name))
            }
            Step::RemoveBot(name) => apply!(RemoveBot(name.as_str())),
            Step::PutRole(request) => {
                let (binding, is_new) = apply!(request);
                self.owned.push(Owned::Role.named(&binding.id));
                self.made.extend(is_new.then_some(binding.id));
            }
            Step::RemoveRole(_, id) => apply!(RemoveRole(id.as_str())),
            Step::AddCluster(name, settings) => {
                self.owned.push(Owned::Cluster.named(&name));
                apply!(CreateCluster(ClusterSettings { name: Some(name), ..settings }));
            }
            Step::EditCluster(name, settings) => _ = apply!(ChangeCluster(name.as_str(), settings)),
            Step::SetSsh(name, request) => _ = apply!(SetSshSettings(name.as_str(), request)),
            Step::RemoveCluster(name) => apply!(RemoveCluster(name.as_str(), false)),
            Step::AddGrants(cluster, grants) => {
                return Box::pin(self.add_grants(write, &cluster, grants)).await;
            }
            Step::AddKeyGrants(cluster, keys) => {
                let (added, refused) =
                    Box::pin(write.grant_valid_keys(cluster.as_str(), keys)).await?;
                let mut report = Report { refused, warnings: Vec::new() };
                for (index, key) in added.into_iter().filter(|(_, key)| key.created) {
                    self.own_new(Owned::KeyGrant, key.grant.id);
                    report
                        .warnings
                        .extend(key.warnings.into_iter().map(|warning| (index, warning)));
                }
                return Ok(report);
            }
            Step::EditGrant(cluster, id, request) => {
                _ = apply!(EditGrant(cluster.as_str(), id.as_str(), request))
            }
            Step::EditKeyGrant(cluster, id, request) => {
                _ = apply!(EditKeyGrant(cluster.as_str(), id.as_str(), request))
            }
            Step::RemoveGrant(cluster, id) => apply!(RemoveGrant(cluster.as_str(), id.as_str())),
            Step::RemoveKeyGrant(cluster, id) => apply!(RemoveKey(cluster.as_str(), id.as_str())),
            Step::SetSso(request) => _ = apply!(*request),
            Step::Own(scope, object) => {
                write.actor.authorize(scope.managing())?;
                self.owned.push(object);
            }
            Step::Release(scope, object) => {
                write.actor.authorize(scope.managing())?;
                self.released.push(object);
            }
        }
        Ok(Report::default())
    }

    async fn add_grants(
        &mut self,
        write: &mut Write<'_>,
        cluster: &Name,
        grants: Vec<AddGrant>,
    ) -> Result<Report> {
        write.actor.authorize(Action::ManageGrants(Some(cluster.as_str())))?;
        let cluster = write.cluster(cluster.as_str()).await?;
        let selectors = Vec::from_iter(grants.iter().filter_map(|grant| grant.nodes.as_ref()));
        let mut selection = Selection::load(&mut write.db, &cluster.name, &selectors).await?;
        let mut report = Report::default();
        for (index, grant) in grants.into_iter().enumerate() {
            // A grant that another outlasts is as the files want it, and the plan shows no gain.
            let added = match selection.check(grant.nodes.as_ref(), grant.force == Some(true)) {
                Ok(()) => {
                    write
                        .add_grant(
                            &cluster,
                            AddGrant { force: Some(true), ..grant },
                            &mut selection,
                        )
                        .await
                }
                Err(error) => Err(error),
            };
            match added {
                Ok((mut added, keys)) if added.created => {
                    if !self.is_repeat {
                        added
                            .warnings
                            .extend(write.grant_warnings(&cluster, &added.grant, &keys).await?);
                    }
                    self.own_new(Owned::Grant, added.grant.id);
                    report
                        .warnings
                        .extend(added.warnings.into_iter().map(|warning| (index, warning)));
                }
                Ok(_) => {}
                Err(error) if error.is_failure() => return Err(error),
                Err(error) => report.refused.push((index, error)),
            }
        }
        Ok(report)
    }

    fn own_new(&mut self, kind: Owned, id: Name) {
        self.owned.push(kind.named(&id));
        self.made.push(id);
    }

    /// Stores the owners, and records the apply. Returns the revocations of the removed people.
    pub async fn finish(self, write: &mut Write<'_>, changes: usize) -> Result<Vec<Name>> {
        let Self { source, reason, owned, released, revocations, .. } = self;
        write.db.set_owner_of(&released, None).await?;
        write.db.set_owner_of(&owned, Some(&source)).await?;
        // They are for changes by hand, and the plan has the others.
        write.warnings.clear();
        let touched = write.touched().into_iter().map(|cluster| cluster.name);
        let recorded = write.recorded.iter().filter_map(|record| record.cluster.clone());
        write.concerned = touched.chain(recorded).collect();
        write.concerned.retain(|name| !write.removed.iter().any(|gone| gone.name == *name));
        write
            .record(None, Event::ConfigApplied { changes, owned, reason, released, source })
            .await?;
        Ok(revocations)
    }
}
