//! Rules that every kind of grant shares: options, expiry, and overlap with older grants.

use keylist::list::Grant;
use keylist::{Name, Options, Span, Time};

use crate::error::{Error, Result};

pub struct GrantLimits {
    pub options: Option<Options>,
    pub expires_at: Option<Time>,
    pub warnings: Vec<String>,
}

impl GrantLimits {
    /// Parses the options and finds the earliest expiry. `field` names the options in errors.
    pub fn read(
        (field, options): (&str, Option<&str>),
        ttl: Option<Span>,
        expires_at: Option<Time>,
        now: Time,
    ) -> Result<Self> {
        let options = options.filter(|text| !text.is_empty()).map(Options::with_expiry).transpose();
        let (options, in_options) =
            options.map_err(|e| Error::invalid(field, e))?.unwrap_or_default();
        let stated = match (ttl, expires_at) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("ttl", "give `ttl` or `expires_at`, not both"));
            }
            (Some(ttl), None) => Some(("ttl", now + lifetime("ttl", ttl)?)),
            (None, at) => at.map(|at| ("expires_at", at)),
        };
        let expiries = stated.into_iter().chain(in_options.map(|expiry| (field, expiry.at)));
        let earliest = expiries.min_by_key(|(_, at)| *at);
        if let Some((field, at)) = earliest.filter(|(_, at)| *at <= now) {
            return Err(Error::invalid(field, format!("the expiry {at} is in the past"))
                .hint("give a later one"));
        }
        let assumed = in_options.filter(|expiry| expiry.zone_assumed);
        let warnings =
            assumed.map(|e| format!("`expiry-time` names no zone, and was read as UTC: {}", e.at));
        let named = options.as_ref().and_then(Options::named_port).map(|port| {
            format!("the grant does not work on a node whose /etc/services lacks `{port}`; a port's number works on all")
        });
        Ok(Self {
            options,
            expires_at: earliest.map(|(_, at)| at),
            warnings: warnings.into_iter().chain(named).collect(),
        })
    }
}

/// What a request says about when something ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expiry {
    Unchanged,
    /// `None` is never.
    Set(Option<Time>),
}

impl Expiry {
    pub fn read(
        ttl: Option<Span>,
        expires_at: Option<Time>,
        never_expires: Option<bool>,
        now: Time,
    ) -> Result<Self> {
        let limits = GrantLimits::read(("options", None), ttl, expires_at, now)?;
        match (limits.expires_at, never_expires == Some(true)) {
            (Some(_), true) => Err(Error::exactly_one(&["ttl", "expires_at", "never_expires"])),
            (None, false) => Ok(Self::Unchanged),
            (at, _) => Ok(Self::Set(at)),
        }
    }

    pub fn or(self, present: Option<Time>) -> Option<Time> {
        match self {
            Self::Unchanged => present,
            Self::Set(at) => at,
        }
    }
}

pub fn lifetime(field: &str, span: Span) -> Result<Span> {
    if span.secs() == 0 { Err(Error::invalid(field, "must be `1s` or more")) } else { Ok(span) }
}

/// Returns the requested `ttl`, or else `default`. Fails if it exceeds `most`.
pub fn bounded_lifetime(asked: Option<Span>, default: Span, most: Span) -> Result<Span> {
    let ttl = lifetime("ttl", asked.unwrap_or(default))?;
    if ttl > most { Err(Error::invalid("ttl", format!("must be {most} at most"))) } else { Ok(ttl) }
}

/// Warns if `new` overlaps an older grant of the same key. The overlap matters because sshd uses
/// the first line that admits the client.
pub fn overlap(older: &Grant, new: &Grant, now: Time) -> Option<String> {
    let is_over = older.expires_at.is_some_and(|at| at <= now);
    if is_over || older.account != new.account || older.is_authority() != new.is_authority() {
        return None;
    }
    let lifted = if is_for_some_clients(&older.options) && older.options != new.options {
        "from clients that the older one keeps out"
    } else if older.nodes.is_some() && older.nodes != new.nodes {
        "on nodes that the older one does not select"
    } else if outlasts(new.expires_at, older.expires_at) {
        "after the older one has expired"
    } else if older.options == new.options && !older.privileges().include(&new.privileges()) {
        // Privileges belong to the account, whichever line sshd takes.
        return None;
    } else {
        return Some(format!(
            "the older grant {} of the same key and account shadows this one: sshd uses its options",
            older.id
        ));
    };
    Some(format!(
        "this grant is wider than the older grant {} of the same key and account: the key now also gets in {lifted}",
        older.id
    ))
}

/// Whether sshd may pass over a line with these options, and try the key's next one.
pub fn is_for_some_clients(options: &Option<Options>) -> bool {
    options.as_ref().is_some_and(|options| options.has("from") || options.has("principals"))
}

/// Whether a grant that ends at `one` lasts longer than one that ends at `other`. `None` is never.
pub fn outlasts(one: Option<Time>, other: Option<Time>) -> bool {
    other.is_some_and(|other| one.is_none_or(|one| one > other))
}

/// Refuses a grant whose expiry would end nothing, because the older grant `id` goes on.
pub fn outlasted(id: &Name, until: Option<Time>, fix: &str) -> Error {
    let until = until.map_or("with no end".into(), |at| format!("until {at}"));
    Error::needs_force(format!(
        "the grant {id} allows the same {until}, so this expiry would end nothing"
    ))
    .hint(format!("{fix}, or add --force to have both"))
}
