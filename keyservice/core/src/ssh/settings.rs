//! Operators' settings for reaching nodes: addresses, jumps and the attach template.

use keyvouch_api::ssh::{ChangeRoute, ChangeSshSettings, Host, SshSetting, SshSettings};

use super::hosts;
use super::options::TASK;
use crate::audit::event::{OwnRoute, Route};
use crate::nodes;
use crate::nodes::sql::NodeRow;
use crate::prelude::*;

impl Service {
    pub async fn ssh_settings(&self, actor: &Actor, cluster: &str) -> Result<SshSettings> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        Ok(db.ssh_settings(&cluster.name).await?)
    }
}

#[derive(Clone)]
pub struct SetSshSettings<'a>(pub &'a str, pub ChangeSshSettings);

impl Change for SetSshSettings<'_> {
    type Outcome = SshSettings;

    fn action(&self) -> Action<'_> {
        Action::ChangeCluster(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<SshSettings> {
        let Self(cluster, request) = self;
        let cluster = write.cluster(cluster).await?;
        let ChangeSshSettings { account, jump, jump_account, attach, unset } = request;
        let is_sound = |text: &str| text.contains(TASK) && !text.ends_with('\\');
        if attach.as_ref().is_some_and(|attach| !is_sound(attach.as_str())) {
            let cause =
                format!("must hold {TASK} and not end in `\\`, as in `docker exec -it {TASK} sh`");
            return Err(Error::invalid("attach", cause));
        }
        let before = write.db.ssh_settings(&cluster.name).await?;
        let old = before.clone();
        let stays = |setting| !unset.contains(&setting);
        let settings = SshSettings {
            account: account.or(old.account.filter(|_| stays(SshSetting::Account))),
            jump: jump.clone().or(old.jump.filter(|_| stays(SshSetting::Jump))),
            jump_account: jump_account
                .or(old.jump_account.filter(|_| stays(SshSetting::JumpAccount))),
            attach: attach.or(old.attach.filter(|_| stays(SshSetting::Attach))),
        };
        if let Some(jump) = &jump {
            check_jump(&mut write.db, &cluster.name, jump, &settings).await?;
        }
        if settings == before {
            return Ok(settings);
        }
        write.warn_if_owned(&cluster.owner, format_args!("the settings of {}", cluster.name));
        write.db.put_ssh_settings(&cluster.name, &settings).await?;
        let event = Event::SshSettingsChanged { before, settings: settings.clone() };
        write.record(Some(&cluster.name), event).await?;
        Ok(settings)
    }
}

#[derive(Clone)]
pub struct SetRoute<'a>(pub &'a str, pub &'a str, pub ChangeRoute);

impl Change for SetRoute<'_> {
    type Outcome = Host;

    fn action(&self) -> Action<'_> {
        Action::ManageNodes(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Host> {
        let Self(cluster, node, request) = self;
        let cluster = write.cluster(cluster).await?;
        let mut node = nodes::find(&mut write.db, &cluster, node).await?;
        let settings = write.db.ssh_settings(&cluster.name).await?;
        let before = hosts::describe(&node, &settings);
        let route = |node: &NodeRow| (node.ssh_address.clone(), node.jump.clone(), node.direct);
        let old_route = route(&node);
        let was_vetted = write.db.is_address_vetted(&node.id).await?;
        let is_newly_vetted = request.ssh_address.is_some() && !was_vetted;
        if is_newly_vetted {
            write.db.vet_address(&node.id).await?;
        }
        node.ssh_address = request.ssh_address.map(String::from).or(node.ssh_address);
        match (&request.jump, request.direct) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("jump", "give `jump` or `direct`, not both"));
            }
            (Some(jump), None) if *jump == node.name => {
                return Err(Error::invalid("jump", "a node cannot be its own").hint("use --direct"));
            }
            (None, None) => {}
            (jump, direct) => (node.jump, node.direct) = (jump.clone(), direct == Some(true)),
        }
        write.db.update_node_ssh(&node).await?;
        if request.jump.is_some() || request.direct.is_some() {
            hosts::jumps(&mut write.db, &node, &settings).await?;
        }
        let host = hosts::describe(&node, &settings);
        if route(&node) == old_route && !is_newly_vetted {
            return Ok(host);
        }
        let own = OwnRoute {
            direct: node.direct,
            jump: node.jump,
            ssh_address: node.ssh_address,
            vetted: was_vetted || is_newly_vetted,
        };
        let event = Event::RouteChanged {
            own: Some(own),
            id: node.id,
            name: node.name,
            ssh_address: host.address.clone(),
            jump: host.jump.clone(),
            before: Route { ssh_address: before.address, jump: before.jump },
        };
        write.record(Some(&cluster.name), event).await?;
        Ok(host)
    }
}

async fn check_jump(
    db: &mut Db,
    cluster: &Name,
    jump: &Name,
    settings: &SshSettings,
) -> Result<()> {
    let missing =
        || Error::invalid("jump", format!("{cluster} has no node {jump}")).hint("enrol it first");
    let node = db.active_node(cluster, jump.as_str()).await?.ok_or_else(missing)?;
    hosts::jumps(db, &node, settings).await.map(drop)
}
