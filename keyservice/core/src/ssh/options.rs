//! A short grant's sshd options: those of its on-request grant, narrowed to the requested purpose.

use keylist::{Name, Note, Options, ParsedOption};
use keyvouch_api::ssh::Address;

use crate::error::{Error, Result};

pub const TASK: &str = "{task}";
/// Forbids remote forwarding, which `port-forwarding` allows and `permitlisten` cannot turn off.
/// sshd lowercases the requested host, so this uppercase host never matches.
const NO_LISTENING: &str = "permitlisten=\"NOWHERE:1\"";

pub enum Use<'a> {
    Login,
    Task { attach: &'a Note, id: &'a Name },
    Tunnel(&'a Address),
    Probe,
}

pub fn narrowed(inherited: Option<&Options>, to: &Use<'_>) -> Result<Option<Options>> {
    let items = Inherited::of(inherited);
    let refuse = |why| Err(Error::forbidden(format!("your on-request grant {why}")));
    let own = match to {
        Use::Login => return Ok(inherited.cloned()),
        Use::Task { .. } if items.values("command").next().is_some() => {
            return refuse("forces another command, so it cannot enter a task".into());
        }
        Use::Task { attach, id } => {
            // `id` is a `Name`, which has no shell metacharacters, so it needs no quoting.
            let command = attach.as_str().replace(TASK, id.as_str()).replace('"', "\\\"");
            format!("{}command=\"{command}\"", if items.allow("pty") { "pty," } else { "" })
        }
        Use::Tunnel(to) if !items.allow_forwarding_to(to) => {
            return refuse(format!("does not allow forwarding to {to}"));
        }
        Use::Tunnel(to) => forwarding(std::slice::from_ref(to)),
        Use::Probe => "command=\"true\"".into(),
    };
    items.restricted(&["from", "environment", "verify-required"], &own).map(Some)
}

/// Builds the options for a jump host, which inherits only `from` from the on-request grant.
pub fn for_jump(inherited: Option<&Options>, targets: &[Address]) -> Result<Options> {
    Inherited::of(inherited).restricted(&["from"], &forwarding(targets))
}

fn forwarding(targets: &[Address]) -> String {
    let permits: String = targets.iter().map(|to| format!("permitopen=\"{to}\",")).collect();
    format!("port-forwarding,{permits}{NO_LISTENING},command=\"false\"")
}

/// The options of an on-request grant.
struct Inherited<'a>(Vec<ParsedOption<'a>>);

impl<'a> Inherited<'a> {
    fn of(options: Option<&'a Options>) -> Self {
        Self(options.map(Options::items).unwrap_or_default())
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |item| item.name == name).filter_map(|item| item.value)
    }

    /// Whether the options allow `flag`, such as `pty`. The last option that affects the flag wins.
    fn allow(&self, flag: &str) -> bool {
        let mut names = self.0.iter().map(|item| &item.name);
        let last =
            names.rfind(|name| *name == "restrict" || name.trim_start_matches("no-") == flag);
        last.is_none_or(|name| name == flag)
    }

    fn allow_forwarding_to(&self, to: &Address) -> bool {
        let matches = |permit: &str| {
            permit.rsplit_once(':').is_some_and(|(host, port)| {
                ["*", to.host()].contains(&host.trim_matches(['[', ']']))
                    && (port == "*" || port.parse() == Ok(to.port()))
            })
        };
        let mut permits = self.values("permitopen").peekable();
        self.allow("port-forwarding") && (permits.peek().is_none() || permits.any(matches))
    }

    fn restricted(&self, keep: &[&str], own: &str) -> Result<Options> {
        let kept = self.0.iter().filter(|item| keep.contains(&item.name.as_str()));
        let all: Vec<_> = kept.map(|item| item.text).chain(["restrict", own]).collect();
        all.join(",").parse().map_err(|error| Error::invalid("options", error))
    }
}
