//! Turns each key that a reader finds into a grant, and collects the file's errors and warnings.

use keylist::{Account, Invalid, Line, Name, Note, Options, PersonName, Selector, Time, limits};
use keyvouch_api::grants::AddGrant;
use keyvouch_api::import::PlacedGrant;
use keyvouch_api::keys::AddKey;

use crate::found::{Entry, Found, Level, Remark};
use crate::text::{GuessedLines, has_content, normalize_spaces};
use crate::tree::{Element, Value};

/// The command-line options that apply to every imported file.
pub struct Settings {
    /// The cluster's id in Kubermatic's UserSSHKey objects.
    pub cluster: Name,
    /// The account for keys whose file names no account.
    pub account: Option<Account>,
    pub person: Option<PersonName>,
    pub reason: Option<Note>,
    /// Limits every grant to these nodes, in addition to any selector in the file.
    pub nodes: Option<Selector>,
    /// Do not limit a key to the node on which it was found.
    pub all_nodes: bool,
    pub now: Time,
}

/// What a file says about a key, apart from the key's own line.
#[derive(Clone, Default)]
pub struct KeyMetadata<'a> {
    pub account: Option<&'a str>,
    /// The key's owner, according to the file.
    pub person: Option<&'a str>,
    pub nodes: Option<Selector>,
    pub expires_at: Option<Time>,
    /// The key's title in the file, which becomes the grant's note if the key has no comment.
    pub title: Option<&'a str>,
}

pub struct Collector<'a> {
    pub settings: &'a Settings,
    guessed: GuessedLines,
    found: Found,
    /// The line of the first key that has no account, and the number of such keys.
    missing_account: Option<(usize, usize)>,
}

impl<'a> Collector<'a> {
    pub fn new(settings: &'a Settings, guessed: GuessedLines) -> Self {
        Self { settings, guessed, found: Found::default(), missing_account: None }
    }

    pub fn remark(&mut self, line: usize, level: Level, text: impl ToString) {
        self.found.remarks.push(Remark { line, level, text: text.to_string() });
    }

    pub fn error(&mut self, line: usize, cause: impl ToString) {
        self.remark(line, Level::Error, cause);
    }

    pub fn skip(&mut self, line: usize, cause: impl ToString) {
        self.remark(line, Level::Skipped, cause);
    }

    pub fn warn(&mut self, line: usize, text: impl ToString) {
        self.remark(line, Level::Warning, text);
    }

    /// The selector that limits a key to the node where it was found, unless `--all-nodes` is set.
    pub fn only_on(&self, node: &Name) -> Option<Selector> {
        (!self.settings.all_nodes).then(|| Selector::node(node))
    }

    /// Adds a grant for one authorized_keys line, or records why the line is unusable.
    pub fn key(&mut self, line: usize, text: &str, info: &KeyMetadata<'_>) {
        let text = &*normalize_spaces(text);
        let named = info.account.map(|account| field("the account", account)).transpose();
        let account = match named.map(|named| named.or_else(|| self.settings.account.clone())) {
            Ok(Some(account)) => account,
            Ok(None) => {
                match Line::parse(text) {
                    Ok(_) => self.missing_account.get_or_insert((line, 0)).1 += 1,
                    Err(error) => self.error(line, error),
                }
                return;
            }
            Err(error) => return self.error(line, error),
        };
        let key = AddKey {
            account,
            public_key: text.to_owned(),
            // `--person` overrides the file, where LDAP may use another name than the service does.
            person: self.settings.person.clone().or_else(|| info.person?.parse().ok()),
            options: None,
            nodes: info.nodes.clone(),
            ttl: None,
            expires_at: info.expires_at,
            break_glass: None,
            reason: None,
            note: None,
            force: None,
        };
        self.grant(line, key, info.title);
    }

    /// Adds the keys in a string of authorized_keys lines, or in a list of such strings.
    pub fn keys(&mut self, element: &Element, info: &KeyMetadata<'_>) {
        for item in element.items().iter().filter(|item| !matches!(item.value, Value::Null)) {
            let Some(lines) = item.lines() else {
                self.error(item.line, "the key is not text; put its line in quotes");
                continue;
            };
            let mut lines = lines.filter(|(_, line)| has_content(line)).peekable();
            if lines.peek().is_none() {
                self.warn(item.line, "the key is empty, as when a template's variable was not set");
            }
            lines.for_each(|(number, line)| self.key(number, line, info));
        }
    }

    /// Adds a grant, after applying the settings and the checks that do not need the service.
    pub fn grant(&mut self, line: usize, mut key: AddKey, title: Option<&str>) {
        match self.apply_settings(line, &mut key, title) {
            Ok(Some(at)) if at <= self.settings.now => {
                self.skip(line, format!("the key expired at {at}"));
            }
            Ok(_) => self.found.entries.push(Entry { line, key }),
            Err(error) => self.error(line, error),
        }
    }

    /// Validates the key and applies the settings to it. Returns the grant's expiry.
    fn apply_settings(
        &self,
        line: usize,
        key: &mut AddKey,
        title: Option<&str>,
    ) -> Result<Option<Time>, Invalid> {
        let parsed = Line::parse(&key.public_key)?;
        parsed.key()?;
        let options = parsed.options.or(key.options.as_deref()).filter(|text| !text.is_empty());
        self.guessed.ensure_reliable(line, key.account.as_str())?;
        self.guessed.ensure_reliable(line, options.unwrap_or_default())?;
        let in_options = options.map(Options::with_expiry).transpose()?.and_then(|read| read.1);
        key.expires_at = key.expires_at.into_iter().chain(google_expiry(parsed.comment)?).min();
        if let Some(title) = title.filter(|_| parsed.comment.is_empty()) {
            key.note = title[..title.floor_char_boundary(limits::NOTE)].parse::<Note>().ok();
        }
        key.nodes = match (key.nodes.take(), &self.settings.nodes) {
            (Some(own), Some(given)) if own != *given => Some(format!("{own},{given}").parse()?),
            (own, given) => own.or_else(|| given.clone()),
        };
        key.person = key.person.take().or_else(|| self.settings.person.clone());
        key.reason = key.reason.take().or_else(|| self.settings.reason.clone());
        Ok(key.expires_at.into_iter().chain(in_options.map(|expiry| expiry.at)).min())
    }

    pub fn team_grant(&mut self, line: usize, mut grant: AddGrant) {
        if let Some(at) = grant.expires_at.filter(|&at| at <= self.settings.now) {
            return self.skip(line, format!("the grant expired at {at}"));
        }
        let selectors: Vec<_> =
            grant.nodes.iter().chain(&self.settings.nodes).map(Selector::as_str).collect();
        match (!selectors.is_empty()).then(|| selectors.join(",").parse()).transpose() {
            Ok(nodes) => grant.nodes = nodes,
            Err::<_, Invalid>(error) => return self.error(line, error),
        }
        self.found.team_grants.push(PlacedGrant { after_keys: self.found.entries.len(), grant });
    }

    pub fn finish(mut self) -> Found {
        if let Some((line, count)) = self.missing_account {
            let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            let cause = format!("the file names no account for this key{more}; give --account");
            self.error(line, cause);
        }
        let is_other = |entry: &&Entry| {
            self.settings.account.as_ref().is_some_and(|given| *given != entry.key.account)
        };
        if let Some(Entry { line, key }) = self.found.entries.iter().find(is_other) {
            let account = &key.account;
            let text = format!(
                "the file names accounts, such as {account}, which --account leaves as they are"
            );
            self.warn(*line, text);
        }
        if self.found.entries.is_empty()
            && self.found.team_grants.is_empty()
            && self.found.remarks.is_empty()
        {
            self.warn(0, "the file holds no key");
        }
        self.found
    }
}

/// Parses `text`, and starts any error message with `name`, such as "the account".
pub fn field<T: std::str::FromStr<Err = Invalid>>(name: &str, text: &str) -> Result<T, Invalid> {
    text.parse().map_err(|error| Invalid(format!("{name} {error}")))
}

/// Parses an RFC 3339 time, or a date, which means midnight UTC at the start of that day.
fn time(name: &str, text: &str) -> Result<Time, Invalid> {
    format!("{text}T00:00:00Z").parse().or_else(|_| field(name, text))
}

/// The expiry in a comment such as `google-ssh {"userName":"ann","expireOn":"..."}`.
fn google_expiry(comment: &str) -> Result<Option<Time>, Invalid> {
    let Some(details) = comment.strip_prefix("google-ssh").map(str::trim_start) else {
        return Ok(None);
    };
    if !details.starts_with('{') {
        return Ok(None);
    }
    let details: serde_json::Value = serde_json::from_str(details).map_err(|_| {
        Invalid("the JSON after `google-ssh`, which holds the expiry, is damaged; fix it".into())
    })?;
    details
        .get("expireOn")
        .map(|at| time("`expireOn`", at.as_str().unwrap_or_default()))
        .transpose()
}

/// Reads an optional expiry field. An invalid time is an error, so it cannot mean "no expiry".
pub fn expiry(element: &Element, name: &str) -> Result<Option<Time>, Invalid> {
    let read = |value: &Element| time(&format!("`{name}`"), value.text().unwrap_or_default());
    element.at(&[name]).map(read).transpose()
}
