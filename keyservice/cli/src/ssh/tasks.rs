//! Finds the node that runs a task (a container), with a command that the user has saved.

use std::collections::BTreeMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use keylist::Name;
use keyvouch_data_dir::{user_dir, write_file};

use crate::Session;
use crate::client::Client;
use crate::output::{note, say};

/// Show or set the command that finds a task's node, for this context
#[derive(clap::Args)]
#[command(after_help = "\
The command runs under sh on this machine, with the task as \"$1\". It prints the node's name and,
if the container is called something else there, its id.

Examples:
  keyvouch task-resolver 'kubectl get pod \"$1\" -o jsonpath=\"{.spec.nodeName} {.status.containerStatuses[0].containerID}\"'")]
pub struct Resolver {
    command: Option<String>,
    /// Forget it
    #[arg(long, conflicts_with = "command")]
    unset: bool,
}

fn file() -> Result<PathBuf> {
    let folder = user_dir("XDG_CONFIG_HOME", ".config");
    Ok(folder.context("there is no home directory; set XDG_CONFIG_HOME")?.join("resolvers.toml"))
}

/// Loads the saved resolver commands, keyed by the service's URL.
fn resolvers() -> Result<BTreeMap<String, String>> {
    let path = file()?;
    let text = if path.exists() { std::fs::read_to_string(&path)? } else { String::new() };
    toml::from_str(&text).with_context(|| format!("fix or delete {}", path.display()))
}

impl Resolver {
    pub fn run(self, session: &Session) -> Result<()> {
        let mut resolvers = resolvers()?;
        let url = &session.client()?.endpoint.url;
        let path = file()?;
        let done = match self.command {
            Some(command) => {
                resolvers.insert(url.clone(), command);
                "Saved"
            }
            None if self.unset => {
                resolvers.remove(url);
                "Removed"
            }
            None => {
                resolvers.get(url).map_or_else(|| note("This context has no task resolver."), say);
                return Ok(());
            }
        };
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
        write_file(&path, &toml::to_string(&resolvers)?, 0o600)?;
        session.done(&format!("{done} the task resolver for {url}."))
    }
}

/// Parses a container id, dropping a Kubernetes runtime prefix such as `containerd://`.
pub fn id(text: &str) -> Result<Name> {
    let runtime = text.split_once("://").filter(|(runtime, _)| runtime.parse::<Name>().is_ok());
    runtime.map_or(text, |(_, id)| id).parse().context("the task's id")
}

/// Runs the resolver, and returns the task's node and its container id on that node.
pub fn resolve(client: &Client, task: &str) -> Result<(Name, Name)> {
    // The task is passed as an argument, not as code, but the resolver could mistake it for an option.
    task.split('/').try_for_each(|part| part.parse::<Name>().map(drop)).context("the task's id")?;
    let command = resolvers()?.remove(&client.endpoint.url);
    let command = command.context("name the task's node, or save a `keyvouch task-resolver`")?;
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", &command, "sh", task]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the task resolver did not find {task} ({})", output.status);
    let answer = String::from_utf8_lossy(&output.stdout);
    let words = Vec::from_iter(answer.split_whitespace());
    let (node, found) = match words[..] {
        [node] => (node, task),
        [node, found] if answer.trim().lines().count() == 1 => (node, found),
        _ => {
            bail!("the task resolver must print one line, `NODE [ID]`, and printed `{answer:.200}`")
        }
    };
    Ok((node.parse().context("the task resolver's node")?, id(found)?))
}
