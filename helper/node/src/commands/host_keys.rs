//! `host-keys`: tells the service that this node's host keys have changed.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use keylist::protocol::{HostKeysReply, HostKeysRequest};
use keylist::{Line, PublicKey};
use keyvouch_lookup::config::Config;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::StateDir;

use crate::output::{exit_code, say};
use crate::refresh;
use crate::service::block_on;
use crate::sshd::Sshd;

#[derive(clap::Args)]
pub struct HostKeys {
    /// A public host key file of this node's sshd [default: /etc/ssh/ssh_host_*_key.pub]
    #[arg(long, value_name = "PUB")]
    host_key: Vec<PathBuf>,
    /// A private host key that the service already trusts, to sign the new keys with
    #[arg(long, value_name = "KEY")]
    vouch: Option<PathBuf>,
}

impl HostKeys {
    pub fn run(self, path: &Path) -> Result<ExitCode> {
        let mut request = HostKeysRequest { host_keys: read(&self.host_key)?, signature: None };
        ensure!(!request.host_keys.is_empty(), "found no host key; give --host-key");
        // Sign first: `Node::open` drops the privileges needed to read a private host key.
        if let Some(old) = &self.vouch {
            let config = Config::load(path)?;
            let node = StateDir::as_owner(config.state_dir(), |state| {
                Node::from_state(config.clone(), state)
            })?;
            request.signature = Some(sign(old, &request.message(&node.enrolment.id))?);
        }
        let node = Node::open(path)?;
        let HostKeysReply { accepted } =
            block_on(async { refresh::connect(&node)?.call("host-keys", &request).await })?;
        if accepted {
            say("The service trusts these host keys.");
        } else {
            let keys: String =
                request.host_keys.iter().map(|k| format!(" {}", k.fingerprint())).collect();
            let (cluster, name) = (&node.enrolment.cluster, refresh::own_name(&node));
            say("These host keys need approval. Add --vouch OLD_KEY, or have an operator run:");
            say(format!("  keyvouch node accept-host-keys {cluster} {name}{keys}"));
        }
        Ok(exit_code(accepted))
    }
}

/// Reads the public keys in `files`, or if there are none those in /etc/ssh, or else sshd's own.
pub(super) fn read(files: &[PathBuf]) -> Result<Vec<PublicKey>> {
    let read = |path: &PathBuf| anyhow::Ok(Line::parse(&std::fs::read_to_string(path)?)?.key()?);
    if files.is_empty() {
        let mut found = Vec::from_iter(glob::glob("/etc/ssh/ssh_host_*_key.pub")?.flatten());
        if found.is_empty() {
            found = named_by_sshd().unwrap_or_default();
        }
        let found = found.into_iter();
        return Ok(found.filter_map(|path| read(&path).ok()).collect());
    }
    let named = |path| read(path).with_context(|| format!("--host-key {}", path.display()));
    files.iter().map(named).collect()
}

/// The public files of the host keys that the running sshd names.
fn named_by_sshd() -> Option<Vec<PathBuf>> {
    let sshd =
        Sshd::find(&Sshd::default_config()).ok().filter(|sshd| !sshd.listeners.is_empty())?;
    let effective = sshd.effective_config().ok()?;
    let (_, settings) = effective.cases().next()?;
    Some(settings.list("hostkey").iter().map(|key| format!("{key}.pub").into()).collect())
}

fn sign(key: &Path, message: &str) -> Result<String> {
    let mut command = Command::new("ssh-keygen");
    command.args(["-q", "-Y", "sign", "-n", HostKeysRequest::NAMESPACE, "-f"]).arg(key);
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.context("cannot run ssh-keygen, which must be 8.1 or later")?;
    // Ignore a write error: if ssh-keygen has stopped reading, its exit status reports it.
    let _ = child.stdin.take().map(|mut input| input.write_all(message.as_bytes()));
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "--vouch {}: give a private host key", key.display());
    Ok(String::from_utf8(output.stdout)?)
}
