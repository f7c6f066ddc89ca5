//! Planning settings: those of clusters, and of single sign-on.

use keylist::head::Settings;
use keyvouch_api::clusters::ClusterSettings;
use keyvouch_api::config::{ClusterConfig, Fields, ObjectKind, PlannedAction, SshConfig, fields};
use keyvouch_api::ssh::{ChangeSshSettings, SshSetting, SshSettings};

use super::owners::Owned;
use super::planner::{Existing, Label, Planner, disagree};
use super::steps::{Scope, Step};
use crate::approvals::rule::ApprovalRule;
use crate::clusters::LOGIN_RETENTION;
use crate::clusters::lookup::find_cluster;
use crate::prelude::*;
use crate::sso;

/// A cluster's settings, without its grants.
pub(super) async fn describe(db: &mut Db, cluster: &ClusterRow) -> Result<ClusterConfig> {
    let SshSettings { account, jump, jump_account, attach } =
        db.ssh_settings(&cluster.name).await?;
    let ssh = Some(SshConfig { account, jump, jump_account, attach });
    let ClusterRow { approvers, approvals, .. } = cluster.clone();
    let require_approval = Some(approvals.is_some());
    Ok(filled(
        &ClusterConfig { ssh, require_approval, approvers, approvals, ..ClusterConfig::default() },
        cluster.settings,
        cluster.login_retention,
    ))
}

/// The settings that `config` gives, and these for the rest.
fn filled(
    config: &ClusterConfig,
    settings: Settings,
    login_retention: keylist::Span,
) -> ClusterConfig {
    ClusterConfig {
        max_offline: config.max_offline.or(Some(settings.max_offline)),
        refresh_after: config.refresh_after.or(Some(settings.refresh_after)),
        min_rsa_bits: config.min_rsa_bits.or(Some(settings.min_rsa_bits)),
        end_connections: config.end_connections.or(Some(settings.end_connections)),
        login_retention: config.login_retention.or(Some(login_retention)),
        require_approval: config.require_approval.filter(|is_required| *is_required),
        approvers: config.approvers.clone(),
        approvals: config.approvals.or((config.require_approval == Some(true)).then_some(1)),
        ssh: config.ssh.clone().filter(|ssh| *ssh != SshConfig::default()),
        grants: Vec::new(),
        keys: Vec::new(),
    }
}

fn label(name: &Name) -> Label {
    Label::new(ObjectKind::Cluster, None, name)
}

impl Planner<'_> {
    pub(super) async fn plan_clusters(&mut self) -> Result<()> {
        for (name, config) in &self.config.clusters {
            let place = format!("clusters.{name}");
            self.check_view(&place, &Scope::Cluster(name.clone()))?;
            self.plan_settings(&place, name, config).await?;
        }
        Ok(())
    }

    async fn plan_settings(
        &mut self,
        place: &str,
        name: &Name,
        config: &ClusterConfig,
    ) -> Result<()> {
        let wanted = filled(config, Settings::default(), LOGIN_RETENTION);
        let mut given = fields(config);
        given.retain(|field, _| !["grants", "keys"].contains(&field.as_str()));
        let ClusterConfig {
            max_offline,
            refresh_after,
            min_rsa_bits,
            end_connections,
            login_retention,
            ..
        } = wanted;
        let settings = ClusterSettings {
            name: None,
            max_offline,
            refresh_after,
            min_rsa_bits,
            end_connections,
            login_retention,
            ..ClusterSettings::default()
        };
        let mut old_ssh = SshConfig::default();
        if let Some(cluster) = self.write.db.cluster(name.as_str()).await? {
            // Many sources may have grants in one cluster, so only one that gives settings claims it.
            if given.is_empty() && !self.owns(&cluster.owner) {
                return Ok(());
            }
            let stored = describe(&mut self.write.db, &cluster).await?;
            let (before, after) = (fields(&stored), fields(&wanted));
            let (object, scope) = (Owned::Cluster.named(name), Scope::Cluster(name.clone()));
            let existing = Existing {
                label: &label(name),
                object,
                scope,
                owner: cluster.owner.as_ref(),
                fields: &Fields::new(),
            };
            if !self.claim(place, existing, disagree(&given, &before)).await? || before == after {
                return Ok(());
            }
            self.take(place, Step::EditCluster(name.clone(), settings)).await?;
            self.show(PlannedAction::Change, &label(name), before, after);
            old_ssh = stored.ssh.unwrap_or_default();
        } else if self.take(place, Step::AddCluster(name.clone(), settings)).await? {
            self.show_added(&label(name), given);
        } else {
            return Ok(());
        }

        self.changed_clusters.push(name.clone());
        let ssh = wanted.ssh.unwrap_or_default();
        if ssh != old_ssh {
            let SshConfig { account, jump, jump_account, attach } = ssh;
            let unset = vec![
                SshSetting::Account,
                SshSetting::Jump,
                SshSetting::JumpAccount,
                SshSetting::Attach,
            ];
            let request = ChangeSshSettings { account, jump, jump_account, attach, unset };
            self.take(&format!("{place}.ssh"), Step::SetSsh(name.clone(), request)).await?;
        }
        Ok(())
    }

    /// This comes apart from the other settings, since the approvers may be a new group.
    pub(super) async fn plan_approval_rules(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.changed_clusters) {
            let place = format!("clusters.{name}");
            let ClusterConfig { require_approval, approvers, approvals, .. } =
                self.config.clusters[&name].clone();
            let require_approval = Some(require_approval == Some(true));
            let settings = ClusterSettings {
                require_approval,
                approvers,
                approvals,
                ..ClusterSettings::default()
            };
            let Some(wanted) =
                self.unless_refused(&place, ApprovalRule::changed(None, &settings))?
            else {
                continue;
            };
            self.check_holder_stays(&place, &settings.approvers, &None).await?;
            let stored = find_cluster(&mut self.write.db, name.as_str()).await?;
            if wanted == ApprovalRule::stored(&stored.approvers, stored.approvals) {
                continue;
            }
            // A request keeps what it does not name, so the old rule goes first.
            let none =
                ClusterSettings { require_approval: Some(false), ..ClusterSettings::default() };
            for settings in
                stored.approvals.map(|_| none).into_iter().chain(wanted.map(|_| settings))
            {
                self.take(&place, Step::EditCluster(name.clone(), settings)).await?;
            }
        }
        Ok(())
    }

    /// Removes the source's clusters that the configuration lacks, if nothing is left in them.
    pub(super) async fn remove_clusters(&mut self) -> Result<()> {
        for ClusterRow { name, owner, .. } in self.write.db.all_clusters().await? {
            if !self.owns(&owner) || self.config.clusters.contains_key(&name) {
                continue;
            }
            if self.write.db.is_cluster_in_use(&name).await? {
                self.release(
                    &label(&name),
                    Scope::Cluster(name.clone()),
                    Owned::Cluster.named(&name),
                )
                .await?;
            } else {
                self.remove(&label(&name), Fields::new(), Step::RemoveCluster(name)).await?;
            }
        }
        Ok(())
    }

    /// Only an admin who has the client's secret sets single sign-on up, so files never remove it.
    pub(super) async fn plan_sso(&mut self) -> Result<()> {
        let (label, object) =
            (Label::new(ObjectKind::Sso, None, "settings"), Owned::Sso.named("sso"));
        let owner = self.write.db.sso_owner().await?;
        let Some(config) = &self.config.sso else {
            return if self.owns(&owner) {
                self.release(&label, Scope::Service, object).await
            } else {
                Ok(())
            };
        };
        self.check_view("sso", &Scope::Service)?;
        let no_secret =
            |cause| Error::new(Code::Invalid, cause).hint("give it once, with `keyvouch sso set`");
        if config.client_secret.is_some() {
            return self
                .refuse("sso.client_secret", no_secret("a secret does not belong in a file"));
        }
        let Some(wanted) = self.unless_refused("sso", sso::settings::checked(config))? else {
            return Ok(());
        };
        let stored = self.write.db.sso().await?.map(|stored| stored.settings);
        let Some(stored) = stored
            .filter(|old| (&old.issuer, &old.client_id) == (&wanted.issuer, &wanted.client_id))
        else {
            return self
                .refuse("sso", no_secret("the service has no secret for this issuer and client"));
        };
        let existing = Existing {
            label: &label,
            object,
            scope: Scope::Service,
            owner: owner.as_ref(),
            fields: &Fields::new(),
        };
        if self.claim("sso", existing, stored != wanted).await? && stored != wanted {
            self.take("sso", Step::SetSso(config.clone().into())).await?;
            self.show(PlannedAction::Change, &label, fields(&stored), fields(&wanted));
        }
        Ok(())
    }
}
