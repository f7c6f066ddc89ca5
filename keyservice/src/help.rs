//! What the program says of its own commands: the list by task, and suggestions after a slip.

use clap::Command;
use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue};

const TASKS: [(&str, &str); 8] = [
    ("Sign in and reach nodes", "login logout whoami ssh ssh-config tunnel hosts request console"),
    ("Give access", "person group grant key import invitation role"),
    ("Take access away", "revoke revocation short-grant sign-in"),
    ("Find out who gets in", "access explain review logins drift audit events"),
    ("Clusters and nodes", "cluster node join-token join-rule bootstrap ssh-settings probe"),
    ("Automate", "plan apply config export token bot issuer webhook sso"),
    ("Run the service, on its host", "serve init backup restore rotate reset-clock"),
    ("Set up this machine", "context completions known-hosts task-resolver"),
];

/// A slip of the fingers must not lead to these commands.
const REMOVALS: [&str; 9] =
    ["remove", "revoke", "suspend", "distrust", "deny", "cancel", "unlink", "reset", "archive"];

/// Lays the program's help out by task. clap has only one heading for commands.
pub fn by_task(program: Command) -> Command {
    let mut list = String::new();
    for (task, names) in TASKS {
        list += &format!("{task}:\n");
        for command in names.split(' ').filter_map(|name| program.find_subcommand(name)) {
            let about = command.get_about().map(StyledStr::to_string).unwrap_or_default();
            let first_sentence = about.split(". ").next().unwrap_or_default();
            list += &format!("  {:<14} {first_sentence}\n", command.get_name());
        }
        list.push('\n');
    }
    program.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}Options:\n{{options}}{{after-help}}"
    ))
}

pub fn suggesting_no_removal(mut error: clap::Error) -> clap::Error {
    let is_harmless = |text: &str| !REMOVALS.iter().any(|removal| text.contains(removal));
    for kind in [ContextKind::SuggestedSubcommand, ContextKind::Suggested] {
        let kept = match error.remove(kind) {
            Some(ContextValue::Strings(mut names)) => {
                names.retain(|name| is_harmless(name));
                (!names.is_empty()).then_some(ContextValue::Strings(names))
            }
            Some(ContextValue::StyledStrs(mut tips)) => {
                tips.retain(|tip| is_harmless(&tip.to_string()));
                (!tips.is_empty()).then_some(ContextValue::StyledStrs(tips))
            }
            other => other.filter(|value| is_harmless(&value.to_string())),
        };
        kept.map(|kept| error.insert(kind, kept));
    }
    error
}
