//! Turns each key that a reader finds into a grant, or into a remark that says why it gets none.

use keylist::{Account, Invalid, Line, Name, Note, Options, PersonName, Selector, Time, limits};
use keyvouch_api::grants::AddGrant;
use keyvouch_api::import::PlacedGrant;
use keyvouch_api::keys::AddKey;

use crate::dates;
use crate::found::{Entry, Found, Origin};
use crate::report::Report;
use crate::text::{ensure_decoded, keys_in, normalize_spaces};
use crate::tree::Element;
use crate::user::{Key, User, owner, parse};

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
    /// Do not limit a key to the hosts on which it worked.
    pub all_nodes: bool,
    /// Added to every key's own options.
    pub options: Option<String>,
    /// Fields that neither limit nor end a key, whatever their names suggest.
    pub ignored_fields: Vec<String>,
    pub now: Time,
}

impl Settings {
    pub fn new(cluster: Name, now: Time) -> Self {
        Self {
            cluster,
            account: None,
            person: None,
            reason: None,
            nodes: None,
            all_nodes: false,
            options: None,
            ignored_fields: Vec::new(),
            now,
        }
    }
}

/// What the format says of a key, by where it stands.
#[derive(Clone, Default)]
pub struct Source<'a> {
    pub account: Option<&'a str>,
    pub person: Option<&'a str>,
    pub nodes: Option<Selector>,
    pub origin: Origin,
    /// Whether the record is a user, so that its end is that of the account.
    pub is_user: bool,
}

pub struct Collector<'a> {
    pub settings: &'a Settings,
    pub report: Report<'a>,
    pub found: Found,
    /// Whether `keyvouch person import` would find people in the file.
    pub found_people: bool,
    /// The lines of the keys that have no account.
    without_account: Vec<usize>,
}

impl<'a> Collector<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let report = Report::new(settings.now, &settings.ignored_fields);
        Self {
            settings,
            report,
            found: Found::default(),
            found_people: false,
            without_account: Vec::new(),
        }
    }

    /// The selector that limits a key to the node where it was found, unless `--all-nodes` is set.
    pub fn only_on(&self, node: &Name) -> Option<Selector> {
        (!self.settings.all_nodes).then(|| Selector::node(node))
    }

    /// Gives a line an error, which covers any keys in it.
    pub fn refuse(&mut self, line: usize, text: &str, cause: impl ToString) {
        self.report.cover(line, text);
        self.report.error(line, cause);
    }

    pub fn refuse_all(&mut self, element: &Element, cause: impl ToString) {
        self.report.error(element.line, cause);
        self.report.skip_all(element, format!("line {} has an error", element.line));
    }

    pub fn user(&mut self, user: User, source: &Source<'_>) {
        let User { line, terms, keys, elsewhere, title, .. } = user;
        let granted = self.found.entries.len();
        if let Some((account, why)) =
            source.account.zip(terms.ended.as_ref()).filter(|_| source.is_user)
        {
            self.report.removals().add_account(account, why);
        }
        for mut key in keys {
            key.terms.inherit(&terms);
            key.title = key.title.or(title.clone());
            self.key(key, source);
        }
        if self.found.entries.len() > granted {
            self.report.note_unknown(&terms.unknown);
            if let Some((field, true)) = terms.odd_shell {
                self.report.warn(line, format!("{field}, so the keys can only forward ports; leave them out if that was to lock the account"));
            }
        }
        for (field, line) in elsewhere.iter().filter(|_| terms.ended.is_none()) {
            self.report.warn(
                *line,
                format!("the keys that `{field:.64}` names are not read; import them too"),
            );
        }
    }

    pub fn key(&mut self, key: Key, source: &Source<'_>) {
        let Key { line, text, title, account, terms } = key;
        self.report.cover(line, &text);
        let (text, account) = (normalize_spaces(&text), account.as_deref().or(source.account));
        let Settings { nodes, all_nodes, .. } = self.settings;
        let person = match account {
            Some(own) if Some(own) != source.account => source.person.or(owner(own)),
            _ => source.person,
        };
        if let Some(why) = terms.ended {
            let given = self.settings.account.as_ref().map(Account::as_str);
            self.report.removals().add_keys(&text, account.or(given), &why);
            return self.skip(line, &text, account, &why);
        } else if let Some(cause) = terms.refusal {
            return self.report.error(line, cause);
        } else if text.is_empty() {
            return self
                .report
                .warn(line, "the key is empty, as when a template's variable was not set");
        } else if let Some(hosts) = terms.hosts.as_ref().filter(|_| nodes.is_none() && !all_nodes) {
            let cause = format!(
                "{} may limit the key to some hosts; say which with --nodes, or give --all-nodes",
                hosts.label
            );
            return self.report.error(line, cause);
        }
        let named = account.map(|account| parse("the account", account)).transpose();
        let account = match named.map(|named| named.or_else(|| self.settings.account.clone())) {
            Ok(Some(account)) => account,
            Ok(None) => match Line::parse(&text) {
                Ok(_) => return self.without_account.push(line),
                Err(error) => return self.report.error(line, error),
            },
            Err(error) => return self.report.error(line, error),
        };
        let key = AddKey {
            account,
            public_key: text.into(),
            // `--person` overrides the file, where LDAP may use another name than the service does.
            person: self.settings.person.clone().or_else(|| parse("", person?).ok()),
            options: terms.options.as_deref().map(Into::into),
            nodes: source.nodes.clone(),
            ttl: None,
            expires_at: terms.expires_at,
            break_glass: None,
            reason: None,
            note: None,
            force: None,
        };
        let origin = terms.hosts.map_or(source.origin.clone(), Origin::Hosts);
        self.grant(Entry { line, key, origin }, title.as_deref());
    }

    fn skip(&mut self, line: usize, text: &str, account: Option<&str>, why: &str) {
        let whose = account.map(|account| format!(" (account {account:.64})")).unwrap_or_default();
        keys_in(text).for_each(|_| self.report.skip(line, format!("{why}{whose}")));
    }

    /// Adds a grant, after applying the settings and the checks that do not need the service.
    pub fn grant(&mut self, mut entry: Entry, title: Option<&str>) {
        self.report.cover(entry.line, &entry.key.public_key);
        if self.report.is_full() {
            return;
        }
        match self.apply_settings(&mut entry.key, title) {
            Ok(Some(at)) if at <= self.settings.now => {
                let AddKey { public_key, account, .. } = &entry.key;
                self.skip(
                    entry.line,
                    public_key,
                    Some(account.as_str()),
                    &format!("the key expired at {at}"),
                );
            }
            Ok(_) => self.found.entries.push(entry),
            Err(error) => self.report.error(entry.line, error),
        }
    }

    /// Validates the key and applies the settings to it. Returns the grant's expiry.
    fn apply_settings(
        &self,
        key: &mut AddKey,
        title: Option<&str>,
    ) -> Result<Option<Time>, Invalid> {
        let text = std::mem::take(&mut key.public_key);
        let parsed = Line::parse(&text)?;
        parsed.key()?;
        let options = [parsed.options, key.options.as_deref(), self.settings.options.as_deref()];
        let options =
            Vec::from_iter(options.into_iter().flatten().filter(|text| !text.is_empty())).join(",");
        ensure_decoded("an option", &options)?;
        if options.contains("{{") || options.contains(crate::text::TEMPLATE) {
            return Err(Invalid(
                "an option is a template's variable; give the rendered file".into(),
            ));
        }
        key.options = Some(options).filter(|text| !text.is_empty());
        key.public_key = text.trim()[parsed.options.map_or(0, str::len)..].trim_start().into();
        let in_options =
            key.options.as_deref().map(Options::with_expiry).transpose()?.and_then(|read| read.1);

        let (expiry, user) = google_details(parsed.comment)?;
        key.expires_at = key.expires_at.into_iter().chain(expiry).min();
        key.person = user
            .filter(|_| self.settings.person.is_none())
            .or(key.person.take())
            .or_else(|| self.settings.person.clone());
        if let Some(title) = title.filter(|_| parsed.comment.is_empty()) {
            key.note = title[..title.floor_char_boundary(limits::NOTE)].parse::<Note>().ok();
        }
        key.nodes = both(key.nodes.take(), self.settings.nodes.as_ref())?;
        key.reason = key.reason.take().or_else(|| self.settings.reason.clone());
        Ok(key.expires_at.into_iter().chain(in_options.map(|expiry| expiry.at)).min())
    }

    pub fn team_grant(&mut self, line: usize, mut grant: AddGrant) {
        if let Some(at) = grant.expires_at.filter(|&at| at <= self.settings.now) {
            return self.report.skip(line, format!("the grant expired at {at}"));
        }
        match both(grant.nodes.take(), self.settings.nodes.as_ref()) {
            Ok(nodes) => grant.nodes = nodes,
            Err(error) => return self.report.error(line, error),
        }
        let options = Vec::from_iter(grant.options.iter().chain(&self.settings.options).cloned());
        grant.options = (!options.is_empty()).then(|| options.join(","));
        self.found.team_grants.push(PlacedGrant { after_keys: self.found.entries.len(), grant });
    }

    /// Such a file may be compressed, so that its keys cannot be seen.
    pub fn warn_of_key_files(&mut self, files: &[Element]) {
        for file in files {
            if let Some(path) =
                file.text_at(&["path"]).filter(|path| path.contains("authorized_keys"))
            {
                self.report.warn(
                    file.line,
                    format!("the keys written to {path:.200} are not read; import a node's scan"),
                );
            }
        }
    }

    pub fn finish(self) -> Found {
        let Self { settings, mut report, found, found_people, without_account } = self;
        for line in without_account {
            report.error(line, "the file names no account for this key; give --account");
        }
        let is_other = |entry: &&Entry| {
            settings.account.as_ref().is_some_and(|given| *given != entry.key.account)
        };
        if let Some(Entry { line, key, .. }) = found.entries.iter().find(is_other) {
            let account = &key.account;
            report.warn(
                *line,
                format!(
                    "the file names accounts, such as {account}, which --account leaves as they are"
                ),
            );
        }
        let hint = "to make people and groups of its users, run `keyvouch person import`";
        if found.entries.is_empty() && found.team_grants.is_empty() && report.is_empty() {
            report.warn(
                0,
                if found_people {
                    format!("the file holds no key; {hint}")
                } else {
                    "the file holds no key".into()
                },
            );
        } else if found_people && !found.entries.is_empty() {
            report.note(0, format!("this grants each key by itself; {hint} instead"));
        }
        Found { remarks: report.finish(), ..found }
    }
}

/// The selector for the nodes that match both.
pub fn both(own: Option<Selector>, other: Option<&Selector>) -> Result<Option<Selector>, Invalid> {
    match (own, other) {
        (Some(own), Some(other)) if own != *other => {
            parse("the selector", &format!("{own},{other}")).map(Some)
        }
        (own, other) => Ok(own.or_else(|| other.cloned())),
    }
}

/// The expiry and the person in a comment such as `google-ssh {"userName":"ann","expireOn":"..."}`.
fn google_details(comment: &str) -> Result<(Option<Time>, Option<PersonName>), Invalid> {
    let details = comment.strip_prefix("google-ssh").map(str::trim_start);
    let Some(details) = details.filter(|details| details.starts_with('{')) else {
        return Ok((None, None));
    };
    let details: serde_json::Value = serde_json::from_str(details).map_err(|_| {
        Invalid("the JSON after `google-ssh`, which holds the expiry, is damaged; fix it".into())
    })?;
    let expiry =
        details.get("expireOn").map(|at| dates::read(at.as_str().unwrap_or("?"))).transpose();
    let expiry = expiry.map_err(|cause| Invalid(format!("`expireOn` {cause}")))?;
    Ok((expiry.flatten(), details["userName"].as_str().and_then(|name| name.parse().ok())))
}
