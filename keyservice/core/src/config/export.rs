//! The present state, as a configuration.

use keyvouch_api::config::{
    BotConfig, Config, ConfigFilter, ExportedConfig, GroupConfig, Member, PersonConfig,
};
use keyvouch_api::grants::TeamGrant;
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::people::{PersonKey, Source};
use keyvouch_api::roles::RoleBinding;
use keyvouch_api::sso::{SetSso, SsoSettings};

use super::{clusters, people, roles};
use crate::prelude::*;

impl Service {
    pub async fn export_config(
        &self,
        actor: &Actor,
        filter: ConfigFilter,
    ) -> Result<ExportedConfig> {
        actor.authorize(Action::ViewAnyCluster)?;
        let mut db = self.store.snapshot().await?;
        let is_wanted = |owner: &Option<Name>| filter.source.is_none() || *owner == filter.source;
        let mut config = Config::default();
        let mut is_provisioned = false;

        for (name, person) in db.everybody().await? {
            let lists_keys = is_wanted(&person.keys_owner)
                && (person.keys_owner.is_some() || !person.keys.is_empty());
            let keys = lists_keys.then(|| person.keys.iter().map(line).collect());
            let own = people::describe(&person);
            if person.source != Source::Scim && is_wanted(&person.owner) {
                let gid = own.gid.filter(|_| own.gid != own.uid);
                config.people.insert(name, PersonConfig { gid, keys, ..own });
            } else if keys.is_some() && person.keys_owner.is_some() {
                config.people.insert(name, PersonConfig { keys, ..PersonConfig::default() });
            } else {
                is_provisioned |= person.source == Source::Scim;
            }
        }
        for (name, (group, members)) in db.every_group().await? {
            is_provisioned |= group.scim_id.is_some();
            if group.scim_id.is_none() && is_wanted(&group.owner) {
                let members = members.into_iter().map(|(person, until)| Member::new(person, until));
                let members = group.from_provider.is_none().then(|| members.collect());
                config
                    .groups
                    .insert(name, GroupConfig { members, from_provider: group.from_provider });
            }
        }
        let bots = db.every_bot().await?.into_iter().filter(|bot| is_wanted(&bot.owner));
        config.bots.extend(bots.map(|bot| (bot.name, BotConfig {})));
        let mut bindings: Vec<RoleBinding> = db.unexpired("role_bindings", None).await?;
        bindings.retain(|binding| {
            is_wanted(&binding.owner) && actor.may(Action::view(&binding.cluster))
        });
        config.roles.extend(bindings.iter().map(roles::describe));

        for cluster in db.all_clusters().await? {
            if !actor.may(Action::View(Some(cluster.name.as_str()))) {
                continue;
            }
            let mut own = match is_wanted(&cluster.owner) {
                true => clusters::describe(&mut db, &cluster).await?,
                false => Default::default(),
            };
            let grants: Vec<TeamGrant> = db.unexpired("team_grants", Some(&cluster.name)).await?;
            own.grants
                .extend(grants.into_iter().filter(|grant| is_wanted(&grant.owner)).map(Into::into));
            let keys: Vec<KeyGrant> = db.unexpired("key_grants", Some(&cluster.name)).await?;
            own.keys
                .extend(keys.into_iter().filter(|grant| is_wanted(&grant.owner)).map(Into::into));
            if is_wanted(&cluster.owner) || own.grants.len() + own.keys.len() > 0 {
                config.clusters.insert(cluster.name, own);
            }
        }
        let sees_all = actor.may(Action::View(None));
        if sees_all && is_wanted(&db.sso_owner().await?) {
            config.sso = db.sso().await?.map(|stored| sso(stored.settings));
        }
        let left_out = [
            (is_provisioned && filter.source.is_none())
                .then_some("the people and groups that SCIM manages"),
            (!sees_all).then_some("the clusters, roles and settings that you may not view"),
        ];
        let left_out = Vec::from_iter(left_out.into_iter().flatten());
        Ok(ExportedConfig {
            config,
            left_out: (!left_out.is_empty()).then(|| left_out.join("; and ")),
        })
    }
}

fn line(key: &PersonKey) -> String {
    let line =
        key.note.iter().fold(key.public_key.to_string(), |line, note| format!("{line} {note}"));
    let is_plain = keylist::Line::parse(&line).is_ok_and(|line| !line.hides_a_key());
    if is_plain { line.trim().into() } else { key.public_key.to_string() }
}

fn sso(settings: SsoSettings) -> SetSso {
    let SsoSettings {
        issuer,
        client_id,
        ca,
        scopes,
        groups_claim,
        login_claim,
        allow,
        check_every,
        lease,
    } = settings;
    SetSso {
        issuer,
        client_id,
        client_secret: None,
        ca,
        scopes,
        groups_claim: Some(groups_claim),
        login_claim,
        allow: Some(allow).filter(|allow| !allow.is_empty()),
        check_every: Some(check_every),
        lease: Some(lease),
    }
}
