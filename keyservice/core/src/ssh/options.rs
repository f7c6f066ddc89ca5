//! The sshd options of a short grant: those that it inherits, narrowed to its purpose.

use keylist::{Name, Note, Options, ParsedOption};
use keyvouch_api::ssh::Address;

use crate::error::{Error, Result};

pub const TASK: &str = "{task}";
/// `port-forwarding` also allows listening, and `permitlisten` cannot say "nowhere". sshd lowercases
/// the requested host, so this uppercase one never matches.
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
            // A `Name` has no shell metacharacters, so it is safe with or without quotes.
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

/// Builds a jump's options. It inherits only `from`, since the other options concern the target.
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

    /// Whether the flag is allowed. The last option that affects it wins.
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
