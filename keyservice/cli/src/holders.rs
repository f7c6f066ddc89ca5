//! How tables name who gets in, and into which account.

use keylist::{Name, PersonName};

use crate::output::or_dash;

/// Formats a grant's holder as `ann`, `group sre` or `bot deploy`.
pub fn holder(person: &Option<PersonName>, group: &Option<Name>, bot: &Option<Name>) -> String {
    match (group, bot) {
        (Some(group), _) => format!("group {group}"),
        (_, Some(bot)) => format!("bot {bot}"),
        _ => or_dash(person),
    }
}

/// Formats whose way in it is: `ann`, `bot deploy`, or `token t_1 of ann`.
pub fn who(person: &Option<PersonName>, bot: &Option<Name>, token: &Option<Name>) -> String {
    let holder = holder(person, &None, bot);
    match token {
        Some(id) if person.is_none() && bot.is_none() => format!("token {id}"),
        Some(id) => format!("token {id} of {holder}"),
        None => holder,
    }
}

pub fn account(name: &Option<String>, to_root: bool) -> String {
    format!("{}{}", name.as_deref().unwrap_or("(any)"), if to_root { ", then root" } else { "" })
}
