//! Finds the node that runs a task (a container), with a command that the user has saved.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use keylist::Name;

use crate::client::ApiClient;
use crate::config_file::ConfigFile;
use crate::output::{note, say};
use crate::session::Session;

/// Show or set this context's command for finding the node that runs a task (a container)
#[derive(clap::Args)]
#[command(after_help = "\
The command runs under sh on this machine, with the task as \"$1\". It prints the node's name and,
if the container is called something else there, its id.

Examples:
  keyvouch task-resolver 'kubectl get pod \"$1\" -o jsonpath=\"{.spec.nodeName} {.status.containerStatuses[0].containerID}\"'")]
pub struct TaskResolverCommand {
    command: Option<String>,
    /// Forget the saved command
    #[arg(long, conflicts_with = "command")]
    unset: bool,
}

/// The saved resolver commands, keyed by the service's URL.
#[derive(Default, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
struct Resolvers(BTreeMap<String, String>);

impl ConfigFile for Resolvers {
    const NAME: &str = "resolvers.toml";
}

impl TaskResolverCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let url = &session.client()?.endpoint.url;
        if let Some(command) = self.command {
            Resolvers::update(|saved| Ok(saved.0.insert(url.clone(), command)))?;
            session.done(&format!("Saved the task resolver for {url}."))
        } else if self.unset {
            Resolvers::update(|saved| Ok(saved.0.remove(url)))?;
            session.done(&format!("Removed the task resolver for {url}."))
        } else {
            let saved = Resolvers::load()?.0.remove(url);
            saved.map_or_else(|| note("This context has no task resolver."), say);
            Ok(())
        }
    }
}

/// Parses a container id, dropping a Kubernetes runtime prefix such as `containerd://`.
pub fn id(text: &str) -> Result<Name> {
    let runtime = text.split_once("://").filter(|(runtime, _)| runtime.parse::<Name>().is_ok());
    runtime.map_or(text, |(_, id)| id).parse().context("the task's id")
}

/// Runs the saved resolver command, and returns the task's node and its container id there.
pub fn resolve(client: &ApiClient, task: &str) -> Result<(Name, Name)> {
    // Validate the task's id, so that the resolver command cannot mistake it for an option.
    task.split('/').try_for_each(|part| part.parse::<Name>().map(drop)).context("the task's id")?;
    let command = Resolvers::load()?.0.remove(&client.endpoint.url);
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
