//! Planning roles.

use std::collections::{BTreeMap, BTreeSet};

use keyvouch_api::config::{Fields, ObjectKind, PlannedAction, RoleConfig, fields};
use keyvouch_api::roles::{AddRole, Role, RoleBinding};
use serde_json::json;

use super::owners::Owned;
use super::planner::{Existing, Label, Planner, holder};
use super::steps::{Scope, Step};
use crate::prelude::*;

pub(super) fn describe(binding: &RoleBinding) -> RoleConfig {
    let RoleBinding { role, person, group, bot, cluster, expires_at, .. } = binding.clone();
    RoleConfig { role, person, group, bot, cluster, expires_at }
}

fn label(role: &RoleConfig) -> Label {
    Label::new(
        ObjectKind::Role,
        role.cluster.as_ref(),
        holder(&role.person, &role.group, &role.bot),
    )
}

fn shown(role: &RoleConfig) -> Fields {
    fields(&json!({ "role": role.role, "expires_at": role.expires_at }))
}

fn identity(role: &RoleConfig) -> (String, Role, Option<Name>) {
    (label(role).name, role.role, role.cluster.clone())
}

impl Planner<'_> {
    pub(super) async fn plan_roles(&mut self) -> Result<()> {
        let stored: Vec<RoleBinding> = self.write.db.unexpired("role_bindings", None).await?;
        let mut stored = BTreeMap::from_iter(
            stored.into_iter().map(|binding| (identity(&describe(&binding)), binding)),
        );
        let mut seen = BTreeSet::new();
        let mut expired = Vec::new();
        for (index, role) in self.config.roles.iter().enumerate() {
            let place = format!("roles[{index}]");
            let role = RoleConfig {
                person: role.person.as_ref().map(|name| self.spelling(name)),
                ..role.clone()
            };
            self.check_view(&place, &Scope::Role(role.role, role.cluster.clone()))?;
            if let Some(at) = role.expires_at.filter(|at| self.has_passed(Some(*at))) {
                expired.push((place, role, at));
            } else if !seen.insert(identity(&role)) {
                self.refuse(
                    &place,
                    Error::new(Code::Invalid, "this role is there twice").hint("keep one"),
                )?;
            } else {
                self.check_holder_stays(&place, &role.group, &role.bot).await?;
                let binding = stored.remove(&identity(&role));
                self.put_role(&place, role, binding).await?;
            }
        }
        for (place, role, at) in expired {
            match stored.remove(&identity(&role)) {
                Some(live) if self.claim_role(&place, &live, true).await? => {
                    self.remove_role(live).await?
                }
                _ => self.skip(&place, format!("the role expired at {at}")),
            }
        }
        for binding in stored.into_values() {
            if self.owns(&binding.owner) {
                self.remove_role(binding).await?;
            }
        }
        Ok(())
    }

    async fn remove_role(&mut self, binding: RoleBinding) -> Result<()> {
        let role = describe(&binding);
        let step = Step::RemoveRole(Scope::Role(binding.role, binding.cluster), binding.id);
        self.remove(&label(&role), shown(&role), step).await
    }

    async fn claim_role(
        &mut self,
        place: &str,
        binding: &RoleBinding,
        disagrees: bool,
    ) -> Result<bool> {
        let role = describe(binding);
        let (object, scope) =
            (Owned::Role.named(&binding.id), Scope::Role(role.role, role.cluster.clone()));
        let existing = Existing {
            label: &label(&role),
            object,
            scope,
            owner: binding.owner.as_ref(),
            fields: &shown(&role),
        };
        self.claim(place, existing, disagrees).await
    }

    async fn put_role(
        &mut self,
        place: &str,
        wanted: RoleConfig,
        stored: Option<RoleBinding>,
    ) -> Result<()> {
        let (label, after) = (label(&wanted), shown(&wanted));
        let RoleConfig { role, person, group, bot, cluster, expires_at } = wanted;
        if let Some(binding) = &stored {
            let before = shown(&describe(binding));
            if !self.claim_role(place, binding, before != after).await? || before == after {
                return Ok(());
            }
            let label = Label { name: format!("{} as {role}", label.name), ..label };
            self.show(PlannedAction::Change, &label, before, after);
        } else if let Some(name) = &person
            && !self.may_give_to(place, name, cluster.as_ref()).await?
        {
            return Ok(());
        } else {
            self.show_added(&label, after);
        }
        let never_expires = Some(expires_at.is_none());
        let request = AddRole {
            person,
            group,
            bot,
            role,
            cluster,
            ttl: None,
            expires_at,
            never_expires,
            dry_run: None,
        };
        self.take(place, Step::PutRole(request)).await.map(drop)
    }
}
