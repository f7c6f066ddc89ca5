//! `keyvouch ssh-settings`: a cluster's defaults for `keyvouch ssh`.

use anyhow::Result;
use keylist::{Account, Name, Note};
use keyvouch_api::ssh::{ChangeSshSettings, SshSetting};

use crate::output;
use crate::session::Session;

/// Show or change a cluster's jump host, default account, and command for entering containers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch ssh-settings prod --account core --jump bastion --jump-account jump
  keyvouch ssh-settings prod --attach 'docker exec -it {task} sh'
  keyvouch ssh-settings prod --unset jump")]
pub struct SshSettingsCommand {
    cluster: Name,
    /// The account to log in to when a request for a short grant names none
    #[arg(long)]
    account: Option<Account>,
    /// Use this node as the jump host for the cluster's other nodes
    #[arg(long, value_name = "NODE")]
    jump: Option<Name>,
    /// The account on jump hosts [default: the same as on the target node]
    #[arg(long, value_name = "ACCOUNT")]
    jump_account: Option<Account>,
    /// The command that enters a container on a node, with {task} for the container's id
    #[arg(long, value_name = "TEMPLATE")]
    attach: Option<Note>,
    #[arg(long, value_name = "SETTING")]
    unset: Vec<SshSetting>,
}

impl SshSettingsCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let Self { cluster, account, jump, jump_account, attach, unset } = self;
        let path = ["clusters", cluster.as_str(), "ssh"];
        if (&account, &jump, &jump_account, &attach) == (&None, &None, &None, &None)
            && unset.is_empty()
        {
            return session.show(&path);
        }
        let request = ChangeSshSettings { account, jump, jump_account, attach, unset };
        session.print(&session.client()?.patch(&path, &request)?, output::fields)
    }
}
