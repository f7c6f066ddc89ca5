//! Decides whether a key may log in, and why. This is the only implementation of that rule.

use std::fmt;
use std::time::Duration;

use crate::accounts::PersonId;
use crate::head::{Node, NodeStatus, VerifiedHead};
use crate::key::{Fingerprint, Offer, PublicKey};
use crate::list::{Fault, Grant, KeyRecord, List};
use crate::names::{Account, Name};
use crate::selector::Selector;
use crate::time::Time;

/// The node, time and settings that a decision depends on. They come from a verified head.
#[derive(Debug, Clone, Copy)]
pub struct Situation<'a> {
    /// With `None`, selectors are ignored and the node is assumed to be active.
    pub node: Option<&'a Node>,
    pub min_rsa_bits: u32,
    pub now: Time,
    pub list_expired: bool,
    pub holder: Holder<'a>,
}

/// Whose the account is, by the node's own records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holder<'a> {
    /// The node does not manage accounts, so it goes by the account's name alone.
    Unchecked,
    Nobody,
    Person(&'a PersonId),
}

impl Situation<'_> {
    pub fn is_break_glass_only(&self) -> bool {
        self.list_expired || self.is_removed()
    }

    pub fn admits_only_break_glass(&self) -> bool {
        self.list_expired || self.is_removed()
    }

    fn is_removed(&self) -> bool {
        self.node.is_some_and(|node| node.status != NodeStatus::Active)
    }
}

impl VerifiedHead {
    /// The inputs for a decision made `age` after the node requested this head. If the age is
    /// unknown, the list counts as expired.
    pub fn situation(&self, age: Option<Duration>) -> Situation<'_> {
        let now = age.map_or(self.expires_at, |age| self.issued_at + age);
        Situation {
            node: Some(&self.node),
            min_rsa_bits: self.settings.min_rsa_bits,
            now,
            list_expired: now >= self.expires_at,
            holder: Holder::Unchecked,
        }
    }
}

/// The key that a decision is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subject {
    pub key: Fingerprint,
    pub form: Form,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    Certificate {
        authority: Fingerprint,
        rsa_bits: Option<u32>,
    },
    /// Only the fingerprint is known, so both plain and `cert-authority` grants apply.
    Any,
}

impl Subject {
    /// The key whose grants count: for a certificate, its CA.
    pub fn granted_key(&self) -> Fingerprint {
        match self.form {
            Form::Certificate { authority, .. } => authority,
            Form::Plain | Form::Any => self.key,
        }
    }
}

impl From<&Offer> for Subject {
    fn from(offer: &Offer) -> Self {
        let certificate = |authority| Form::Certificate { authority, rsa_bits: offer.rsa_bits() };
        Self { key: offer.fingerprint(), form: offer.authority().map_or(Form::Plain, certificate) }
    }
}

impl From<Fingerprint> for Subject {
    fn from(key: Fingerprint) -> Self {
        Self { key, form: Form::Any }
    }
}

#[must_use]
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    /// One or more grants, oldest first. sshd uses the first whose options allow the client.
    Admit {
        key: PublicKey,
        grants: Vec<Grant>,
    },
    Refuse(Refusal),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the key is revoked")]
    Revoked,
    #[error("the certificate's CA, {0}, is revoked")]
    AuthorityRevoked(Fingerprint),
    #[error("the key has no grant in this cluster")]
    UnknownKey,
    #[error("the key has no grant for this account")]
    OtherAccount,
    #[error("the RSA key has {bits} bits, and the cluster demands {minimum}")]
    Weak { bits: u32, minimum: u32 },
    #[error("its grant is of a kind that this helper does not understand; upgrade keyvouch-helper")]
    NotUnderstood,
    #[error("grant {0} has `cert-authority`, so it admits only certificates that the key signed")]
    NeedsCertificate(Name),
    #[error("grant {0} of the certificate's CA lacks `cert-authority`")]
    NotAnAuthority(Name),
    #[error("grant {0} is for other nodes ({1})")]
    OtherNodes(Name, Selector),
    // A grant that is ended early gets the earliest expiry, whatever a node's clock says.
    #[error("grant {} {}", .0, if .1.unix_ms() == 0 { "was ended".into() } else { format!("expired at {}", .1) })]
    GrantExpired(Name, Time),
    #[error(
        "grant {0} is for a person's own account, and this one was not made or adopted for them; run `keyvouch-helper accounts`"
    )]
    NotTheirAccount(Name),
    #[error("this node was removed or replaced, so only break-glass grants hold")]
    NodeRemoved,
    #[error("this node's list has expired, so only break-glass grants hold")]
    ListExpired,
}

/// Decides whether `subject` may log in to `account`. On an error, the caller must admit nobody.
pub fn decide(
    list: &mut List<'_>,
    at: &Situation<'_>,
    account: &Account,
    subject: &Subject,
) -> Result<Decision, Fault> {
    if let Some(refusal) = revocation(list, subject)? {
        return Ok(Decision::Refuse(refusal));
    }
    let record = list.record(&subject.granted_key())?.ok_or(Refusal::UnknownKey);
    let admitted = record.and_then(|record| admit(&record, at, account, subject.form));
    Ok(admitted.unwrap_or_else(|refusal| match refusal {
        // A removed node's list leaves out most grants, so it cannot say that there is none.
        Refusal::UnknownKey | Refusal::OtherAccount if at.is_removed() => {
            Decision::Refuse(Refusal::NodeRemoved)
        }
        refusal => Decision::Refuse(refusal),
    }))
}

/// Whether the key, or its certificate's CA, is revoked.
pub fn revocation(list: &mut List<'_>, subject: &Subject) -> Result<Option<Refusal>, Fault> {
    if list.is_revoked(&subject.key)? {
        return Ok(Some(Refusal::Revoked));
    }
    Ok(match subject.form {
        Form::Certificate { authority, .. } if list.is_revoked(&authority)? => {
            Some(Refusal::AuthorityRevoked(authority))
        }
        _ => None,
    })
}

/// The decision for each key that has a grant for `account`.
pub fn decide_all(
    list: &mut List<'_>,
    at: &Situation<'_>,
    account: &Account,
) -> Result<Vec<Decision>, Fault> {
    let mut records = list.records()?;
    records.retain(|(_, record)| {
        record.grants.iter().any(|grant| grant.account().as_deref() == Some(account.as_str()))
    });
    records.iter().map(|(key, _)| decide(list, at, account, &Subject::from(*key))).collect()
}

fn admit(
    record: &KeyRecord,
    at: &Situation<'_>,
    account: &Account,
    form: Form,
) -> Result<Decision, Refusal> {
    let key: PublicKey = record.key.parse().map_err(|_| Refusal::NotUnderstood)?;
    check_strength(&key, form, at.min_rsa_bits)?;

    let mut grants = Vec::new();
    let mut refusal = Refusal::OtherAccount;
    for stored in &record.grants {
        if stored.account().is_some_and(|named| named != account.as_str()) {
            continue;
        }
        // Stop at an unreadable grant. sshd uses the first matching line, so a later and looser
        // grant would otherwise take its place.
        let Some(grant) = stored.parse() else {
            refusal = Refusal::NotUnderstood;
            break;
        };
        match check_grant(&grant, at, form) {
            Ok(()) => grants.push(grant),
            Err(reason) => refusal = reason,
        }
    }
    if grants.is_empty() { Err(refusal) } else { Ok(Decision::Admit { key, grants }) }
}

/// Whether this grant of `key` admits it. Revocations are not considered.
pub fn judge(
    key: &PublicKey,
    grant: &Grant,
    at: &Situation<'_>,
    form: Form,
) -> Result<(), Refusal> {
    check_strength(key, form, at.min_rsa_bits).and_then(|()| check_grant(grant, at, form))
}

/// Fails if `key`, or the key that it has certified, is an RSA key with too few bits.
pub fn check_strength(key: &PublicKey, form: Form, minimum: u32) -> Result<(), Refusal> {
    let certified = if let Form::Certificate { rsa_bits, .. } = form { rsa_bits } else { None };
    match key.rsa_bits().into_iter().chain(certified).min() {
        Some(bits) if bits < minimum => Err(Refusal::Weak { bits, minimum }),
        _ => Ok(()),
    }
}

fn check_grant(grant: &Grant, at: &Situation<'_>, form: Form) -> Result<(), Refusal> {
    let id = || grant.id.clone();
    match (form, grant.is_authority()) {
        (Form::Plain, true) => return Err(Refusal::NeedsCertificate(id())),
        (Form::Certificate { .. }, false) => return Err(Refusal::NotAnAuthority(id())),
        _ => {}
    }
    holds(grant, at)?;
    match (at.holder, grant.person()) {
        (Holder::Unchecked, _) | (_, None) => Ok(()),
        (Holder::Person(holder), Some(person)) if holder.as_str() == person => Ok(()),
        _ => Err(Refusal::NotTheirAccount(id())),
    }
}

/// Whether the grant is in force on this node, now.
pub fn holds(grant: &Grant, at: &Situation<'_>) -> Result<(), Refusal> {
    let id = || grant.id.clone();
    if let Some(nodes) = &grant.nodes
        && at.node.is_some_and(|node| !nodes.matches(&node.name, &node.labels))
    {
        return Err(Refusal::OtherNodes(id(), nodes.clone()));
    }
    if let Some(expiry) = grant.expires_at.filter(|&expiry| expiry <= at.now) {
        return Err(Refusal::GrantExpired(id(), expiry));
    }
    match grant.break_glass {
        false if at.is_removed() => Err(Refusal::NodeRemoved),
        false if at.list_expired => Err(Refusal::ListExpired),
        _ => Ok(()),
    }
}

impl Decision {
    /// The authorized_keys lines to print: none for a refusal.
    pub fn lines(&self) -> Vec<String> {
        let Self::Admit { key, grants } = self else { return Vec::new() };
        let line = |grant: &Grant| match &grant.options {
            Some(options) => format!("{options} {key}"),
            None => key.to_string(),
        };
        grants.iter().map(line).collect()
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Admit { grants, .. } => {
                let ids: Vec<_> = grants.iter().map(|grant| grant.id.as_str()).collect();
                write!(f, "admitted by grant {}", ids.join(", "))
            }
            Self::Refuse(refusal) => write!(f, "refused: {refusal}"),
        }
    }
}
