//! `rekey`: replaces this node's credential. An interruption leaves a credential that works.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use keylist::Digest;
use keylist::protocol::CredentialRequest;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::identity::Identity;

use super::sync::sync_and_report;
use crate::output::say;
use crate::refresh;
use crate::service::block_on;
use crate::state::{Saved, new_credential};

pub fn run(config: &Path) -> Result<ExitCode> {
    let mut node = Node::open(config)?;
    let credential = new_credential()?;
    let request = CredentialRequest { credential: Digest::of(&credential) };
    block_on(async { refresh::connect(&node)?.call::<()>("credential", &request).await })
        .context("could not replace the credential")?;
    node.enrolment.credential = credential;
    Identity { enrolment: Some(node.enrolment.clone()), proposed: None }
        .save(&node.state, &node.state.lock()?)?;
    sync_and_report(&node).context(
        "the old credential holds until the new one is first used; run `keyvouch-helper sync`",
    )?;
    say("Replaced this node's credential.");
    Ok(ExitCode::SUCCESS)
}
