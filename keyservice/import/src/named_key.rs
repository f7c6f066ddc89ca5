//! One key, however a person names it: pasted, by any usual spelling of its fingerprint, or by a
//! line of a log.

use base64ct::{Base64, Base64Unpadded, Encoding};
use keylist::{Digest, Fingerprint, Invalid, Line, Offer};

use crate::text::{decode, is_base64, keys_in};
use crate::{Unreadable, lines};

const PREFIX: &str = "sha256:";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedKey {
    pub fingerprint: Fingerprint,
    /// The key or certificate as an authorized_keys line, if the text holds it.
    pub line: Option<String>,
}

impl From<Fingerprint> for NamedKey {
    fn from(fingerprint: Fingerprint) -> Self {
        Self { fingerprint, line: None }
    }
}

impl NamedKey {
    /// A request's `fingerprint` and `public_key`, of which it may have only one.
    pub fn fields(self) -> (Option<Fingerprint>, Option<String>) {
        (self.line.is_none().then_some(self.fingerprint), self.line)
    }
}

/// Returns `None` if nothing in the text looks like a key or a fingerprint.
pub fn read(text: &str) -> Result<Option<NamedKey>, Invalid> {
    keylist::refuse_private_key(text)?;
    let text = text.trim();
    let mut keys = match text.contains("BEGIN ") || keys_in(text).next().is_some() {
        true => pasted(text)?,
        false => fingerprints(text)?.into_iter().map(NamedKey::from).collect(),
    };
    keys.sort_by_key(|key| key.fingerprint);
    keys.dedup_by_key(|key| key.fingerprint);
    match keys.len() {
        0 | 1 => Ok(keys.pop()),
        count => Err(Invalid(format!("holds {count} keys; give one at a time"))),
    }
}

fn pasted(text: &str) -> Result<Vec<NamedKey>, Invalid> {
    let invalid = |error: Unreadable| Invalid(error.cause);
    let text = decode(text.as_bytes()).map_err(invalid)?;
    let of_line = |line: &str| {
        Ok(NamedKey {
            fingerprint: Line::parse(line)?.offer.fingerprint(),
            line: Some(line.into()),
        })
    };
    let whole: Result<Vec<_>, _> = lines::split(&text).map_err(invalid).and_then(|lines| {
        lines.map(|(_, line)| of_line(&line.map_err(|cause| Invalid(cause.into()))?)).collect()
    });
    if whole.as_ref().is_ok_and(|keys| !keys.is_empty()) {
        return whole;
    }
    // A key amid other text, as in a log or in JSON, or one without its type.
    let bare = |base64| {
        let offer = Offer::from_blob(&Base64::decode_vec(base64).ok()?).ok()?;
        of_line(&format!("{} {base64}", offer.algorithm())).ok()
    };
    let amid: Option<Vec<_>> = keys_in(&text).map(bare).collect();
    let Some(amid) = amid.filter(|keys| !keys.is_empty()) else { return whole };
    // The key may be no more than the comment of another, whose fingerprint is beside it.
    Ok(amid.into_iter().chain(fingerprints(&text)?.into_iter().map(NamedKey::from)).collect())
}

fn fingerprints(text: &str) -> Result<Vec<Fingerprint>, Invalid> {
    let lower = text.to_ascii_lowercase();
    let mut found = Vec::new();
    let mut rest = 0;
    for (at, _) in lower.match_indices(PREFIX) {
        let before = &text[rest.min(at)..at];
        rest = at + PREFIX.len();
        if !is_of_authority(before) {
            let digits =
                text[rest..].split(|c| !is_base64(c) && c != ':').next().unwrap_or_default();
            found.push(spelt(digits.trim_end_matches(':')).ok_or_else(|| {
                Invalid(
                    "is not a whole fingerprint, which has 43 characters after `SHA256:`".into(),
                )
            })?);
        }
    }
    let is_pair = |pair: &str| pair.len() == 2 && pair.chars().all(|c| c.is_ascii_hexdigit());
    let is_weak =
        |word: &str| [16, 20].contains(&word.split(':').filter(|pair| is_pair(pair)).count());
    if found.is_empty() && (lower.starts_with("md5:") || text.split_whitespace().any(is_weak)) {
        let cause = "is an MD5 or SHA-1 fingerprint, and keys are known only by SHA256; give the public key, or what `ssh-keygen -l -f KEY.pub` prints";
        return Err(Invalid(cause.into()));
    }
    found.extend(spelt(text));
    Ok(found)
}

/// Whether the fingerprint after this text is a certificate's CA, in the helper's log or in sshd's.
fn is_of_authority(before: &str) -> bool {
    before.ends_with(" ca=")
        || before.ends_with(' ') && before.split_whitespace().nth_back(1) == Some("CA")
}

/// Reads base64, padded or not, or hexadecimal, with colons or not.
fn spelt(digits: &str) -> Option<Fingerprint> {
    let base64 = Base64Unpadded::decode_vec(digits.trim_end_matches('=')).ok();
    let hex = || digits.replace(':', "").parse().ok().map(|Digest(bytes)| bytes);
    base64.and_then(|bytes| bytes.try_into().ok()).or_else(hex).map(Fingerprint)
}
