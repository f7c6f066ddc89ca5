//! Planning groups, with their members, and bots.

use std::collections::BTreeMap;

use keyvouch_api::config::{Fields, GroupConfig, Membership, ObjectKind, PlannedAction, fields};
use keyvouch_api::people::{ChangeMembers, Group};
use serde_json::json;

use super::owners::Owned;
use super::planner::{Existing, Label, Planner};
use super::sql::Members;
use super::steps::{Scope, Step};
use crate::prelude::*;

fn provider(from_provider: &Option<keylist::Note>) -> Fields {
    fields(&json!({ "from_provider": from_provider }))
}

impl Planner<'_> {
    pub(super) async fn plan_groups(&mut self) -> Result<()> {
        let stored = self.write.db.every_group().await?;
        for (name, config) in &self.config.groups {
            let place = format!("groups.{name}");
            if config.members.is_some() && config.from_provider.is_some() {
                self.refuse(&place, Error::exactly_one(&["members", "from_provider"]))?;
            } else {
                self.plan_group(&place, name, config, stored.get(name)).await?;
            }
        }
        Ok(())
    }

    async fn plan_group(
        &mut self,
        place: &str,
        name: &Name,
        config: &GroupConfig,
        stored: Option<&(Group, Members)>,
    ) -> Result<()> {
        let label = Label::new(ObjectKind::Group, None, name);
        let none = Members::new();
        let had = stored.map_or(&none, |(_, members)| members);
        let was_from = stored.and_then(|(group, _)| group.from_provider.clone());
        let from_provider = config.from_provider.clone().filter(|value| !value.as_str().is_empty());
        let wanted = self.read_members(place, config, had).await?;
        let disagrees = match (&config.members, &from_provider) {
            (Some(_), _) => was_from.is_some() || wanted != *had,
            (None, from) => from.is_some() && *from != was_from,
        };
        let may_change = match stored {
            None => {
                self.show_added(&label, provider(&from_provider));
                self.take(place, Step::AddGroup(name.clone())).await?
            }
            Some((Group { scim_id: Some(_), .. }, _)) => {
                if disagrees {
                    let error = Error::conflict(format!("{name} belongs to the identity provider"));
                    self.refuse(
                        place,
                        error.hint(
                            "take it out of `groups`; grants and roles can name it all the same",
                        ),
                    )?;
                }
                false
            }
            Some((group, _)) => {
                let object = Owned::Group.named(name);
                let existing = Existing {
                    label: &label,
                    object,
                    scope: Scope::Service,
                    owner: group.owner.as_ref(),
                    fields: &Fields::new(),
                };
                self.claim(place, existing, disagrees).await?
            }
        };
        if !may_change {
            return Ok(());
        }
        if from_provider != was_from {
            let value = from_provider.clone().or("".parse().ok());
            let request = ChangeMembers { from_provider: value, ..ChangeMembers::default() };
            self.take(place, Step::EditGroup(name.clone(), request)).await?;
            if stored.is_some() {
                self.show(
                    PlannedAction::Change,
                    &label,
                    provider(&was_from),
                    provider(&from_provider),
                );
            }
        }
        match from_provider {
            Some(_) => Ok(()),
            None => self.change_members(place, name, had, &wanted).await,
        }
    }

    /// The members that the group is to have. Of one who is listed twice, the sooner expiry counts.
    async fn read_members(
        &mut self,
        place: &str,
        config: &GroupConfig,
        had: &Members,
    ) -> Result<Members> {
        let mut listed = BTreeMap::new();
        for (index, member) in config.members.iter().flatten().enumerate() {
            let (name, expires_at) = member.parts();
            let (first, _) = listed.entry(self.spelling(name)).or_insert((expires_at, index));
            *first = first.iter().copied().chain(expires_at).min();
        }
        let mut members = Members::new();
        for (name, (expires_at, index)) in listed {
            let place = format!("{place}.members[{index}]");
            if let Some(at) = expires_at.filter(|at| self.has_passed(Some(*at))) {
                self.skip(&place, format!("the membership of {name} expired at {at}"));
            } else if had.contains_key(&name) || self.may_give_to(&place, &name, None).await? {
                members.insert(name, expires_at);
            }
        }
        Ok(members)
    }

    async fn change_members(
        &mut self,
        place: &str,
        group: &Name,
        had: &Members,
        wanted: &Members,
    ) -> Result<()> {
        let label = Label::new(ObjectKind::Member, None, group);
        let shown = |person: &keylist::PersonName, expires_at| {
            fields(&Membership { person: person.clone(), expires_at })
        };
        let mut remove = Vec::new();
        for (name, expires_at) in had.iter().filter(|(name, _)| !wanted.contains_key(name)) {
            self.show(PlannedAction::Remove, &label, shown(name, *expires_at), Fields::new());
            remove.push(name.clone());
        }
        if !remove.is_empty() {
            self.take(
                place,
                Step::EditGroup(
                    group.clone(),
                    ChangeMembers { remove, ..ChangeMembers::default() },
                ),
            )
            .await?;
        }
        let mut by_expiry = BTreeMap::<_, Vec<_>>::new();
        for (name, expires_at) in wanted.iter().filter(|(name, at)| had.get(name) != Some(at)) {
            match had.get(name) {
                None => self.show_added(&label, shown(name, *expires_at)),
                Some(before) => {
                    let label = Label::new(ObjectKind::Member, None, format!("{group}: {name}"));
                    self.show(
                        PlannedAction::Change,
                        &label,
                        shown(name, *before),
                        shown(name, *expires_at),
                    );
                }
            }
            by_expiry.entry(*expires_at).or_default().push(name.clone());
        }
        for (expires_at, add) in by_expiry {
            let request = ChangeMembers {
                add,
                expires_at,
                never_expires: Some(expires_at.is_none()),
                ..ChangeMembers::default()
            };
            self.take(place, Step::EditGroup(group.clone(), request)).await?;
        }
        Ok(())
    }

    pub(super) async fn plan_bots(&mut self) -> Result<()> {
        let stored = self.write.db.every_bot().await?.into_iter();
        let owners = BTreeMap::from_iter(stored.map(|bot| (bot.name, bot.owner)));
        for name in self.config.bots.keys() {
            let (place, label) = (format!("bots.{name}"), Label::new(ObjectKind::Bot, None, name));
            if let Some(owner) = owners.get(name) {
                let object = Owned::Bot.named(name);
                let existing = Existing {
                    label: &label,
                    object,
                    scope: Scope::Service,
                    owner: owner.as_ref(),
                    fields: &Fields::new(),
                };
                self.claim(&place, existing, false).await?;
            } else if self.take(&place, Step::AddBot(name.clone())).await? {
                self.show_added(&label, Fields::new());
            }
        }
        Ok(())
    }

    /// Refuses a grant or a role for a group or a bot that the plan removes.
    pub(super) async fn check_holder_stays(
        &mut self,
        place: &str,
        group: &Option<Name>,
        bot: &Option<Name>,
    ) -> Result<()> {
        let mut owner = None;
        if let Some(name) = group.as_ref().filter(|name| !self.config.groups.contains_key(name)) {
            owner = self
                .write
                .db
                .group(name.as_str())
                .await?
                .and_then(|group| group.owner)
                .map(|owner| (owner, "groups", name));
        } else if let Some(name) = bot.as_ref().filter(|name| !self.config.bots.contains_key(name))
        {
            owner = self
                .write
                .db
                .bot(name.as_str())
                .await?
                .and_then(|bot| bot.owner)
                .map(|owner| (owner, "bots", name));
        }
        let Some((_, section, name)) = owner.filter(|(owner, ..)| *owner == self.run.source) else {
            return Ok(());
        };
        let error = Error::conflict(format!(
            "{name} is no longer under `{section}`, and so would be removed"
        ));
        self.refuse(place, error.hint("put it back, or take this out too"))
    }

    /// By now the source's own grants and roles for them are gone, so any that are left are others'.
    pub(super) async fn remove_groups_and_bots(&mut self) -> Result<()> {
        let mut leaving = Vec::new();
        for (name, (group, _)) in self.write.db.every_group().await? {
            if self.owns(&group.owner) && !self.config.groups.contains_key(&name) {
                leaving.push((
                    ObjectKind::Group,
                    "group_name",
                    Step::RemoveGroup(name.clone()),
                    name,
                ));
            }
        }
        for bot in self.write.db.every_bot().await? {
            if self.owns(&bot.owner) && !self.config.bots.contains_key(&bot.name) {
                leaving.push((ObjectKind::Bot, "bot", Step::RemoveBot(bot.name.clone()), bot.name));
            }
        }
        for (kind, column, step, name) in leaving {
            let others = self.write.db.count_holdings(column, &name).await?;
            if others > 0 {
                self.plan.needs_force.push(format!("removing {name} also removes grants or roles that this source does not own ({others})"));
            }
            self.remove(&Label::new(kind, None, name), Fields::new(), step).await?;
        }
        Ok(())
    }
}
