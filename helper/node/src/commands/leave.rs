//! `leave`: an ephemeral node drops its list before it is powered off, so that no receipt waits for it.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use keyvouch_lookup::cache::{Cache, HEAD};
use keyvouch_lookup::node::Node;

use crate::local_node::LocalNode;
use crate::logins::spool;
use crate::output::say;
use crate::service::block_on;
use crate::state::machine;
use crate::{program, refresh};

#[derive(clap::Args)]
pub struct Leave {
    /// Do nothing unless the node is ephemeral and systemd is powering it off
    #[arg(long)]
    if_powering_off: bool,
}

impl Leave {
    pub fn run(self, config: &Path) -> Result<ExitCode> {
        if self.if_powering_off && !is_powering_off() {
            return Ok(ExitCode::SUCCESS);
        }
        ensure!(!LocalNode::load(config)?.is_clone(), "{}", machine::CLONE);
        let node = Node::open(config)?;
        let _lock = node.state.lock()?;
        if !Cache::open(&node)?.head.node.ephemeral {
            ensure!(
                self.if_powering_off,
                "this node is not ephemeral; once it is gone, run `keyvouch node remove --destroyed`"
            );
            return Ok(ExitCode::SUCCESS);
        }
        block_on(leave(&node)).context("the node keeps its list")?;
        say("Dropped the list. If this machine starts again, it fetches a new one.");
        Ok(ExitCode::SUCCESS)
    }
}

/// A node that cannot tell the service keeps its list, in case it starts again during the outage.
async fn leave(node: &Node) -> Result<()> {
    let service = refresh::connect(node)?;
    spool::upload(&node.state, &service).await?;
    let head = node.state.path(HEAD);
    let aside = head.with_added_extension("dropped");
    fs::rename(&head, &aside)?;
    let tell = async {
        fs::File::open(node.state.path("cache"))?.sync_all()?;
        service.post::<()>(service.url(), "leave", &(), node.config.timeout()).await
    };
    match tell.await {
        Ok(()) => Ok(fs::remove_file(aside)?),
        Err(error) => fs::rename(aside, head).map_err(Into::into).and(Err(error)),
    }
}

/// False during a reboot, after which the node must have its list even if the service is down.
fn is_powering_off() -> bool {
    let jobs = program::find("systemctl").and_then(|systemctl| {
        program::run_checked(Command::new(systemctl).args(["list-jobs", "--no-legend"])).ok()
    });
    let is_final = |unit: &str| matches!(unit, "poweroff.target" | "halt.target");
    jobs.is_some_and(|jobs| jobs.split_whitespace().any(is_final))
}
