//! Explains a decision: what each grant says, and what sshd does with the lines that it is given.
//! No login runs this code.

use serde::{Deserialize, Serialize};

use crate::decision::{Decision, Refusal, Situation, Subject, judge, revocation};
use crate::key::{Offer, PublicKey};
use crate::list::{Fault, List};
use crate::names::{Account, Name};
use crate::options::Options;
use crate::text::printable;
use crate::time::Time;
use crate::wire::take_string;

/// The type of a certificate for users, as opposed to hosts.
const USER_CERTIFICATE: u32 = 1;

/// What one of a key's grants says to a login.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GrantVerdict {
    pub grant: Name,
    pub account: Account,
    /// Why the grant does not admit the key. Null if it does.
    pub refusal: Option<String>,
}

/// The verdict of each grant that the list has for the subject, oldest first.
pub fn verdicts(
    list: &mut List<'_>,
    at: &Situation<'_>,
    account: &Account,
    subject: &Subject,
) -> Result<Vec<GrantVerdict>, Fault> {
    let revoked = revocation(list, subject)?;
    let Some(record) = list.record(&subject.granted_key())? else { return Ok(Vec::new()) };
    let Ok(key) = record.key.parse::<PublicKey>() else { return Ok(Vec::new()) };
    let grants = record.grants.iter().filter_map(|stored| stored.parse());
    let verdicts = grants.map(|grant| {
        let refusal = match revoked.clone().or(judge(&key, &grant, at, subject.form).err()) {
            _ if grant.account != *account => Some(format!("it is not for the account {account}")),
            refusal => refusal.map(|refusal| refusal.to_string()),
        };
        GrantVerdict { grant: grant.id, account: grant.account, refusal }
    });
    Ok(verdicts.collect())
}

/// Every reason for a refusal. The decision alone has only that of the last grant.
pub fn reasons(decision: &Decision, verdicts: &[GrantVerdict], account: &Account) -> Vec<String> {
    let Decision::Refuse(last) = decision else { return Vec::new() };
    let own = verdicts.iter().filter(|verdict| verdict.account == *account);
    let mut reasons = Vec::from_iter(own.filter_map(|verdict| verdict.refusal.clone()));
    reasons.retain(|reason| *reason != last.to_string());
    reasons.push(last.to_string());
    reasons.dedup();
    let is_alike =
        |other: &&GrantVerdict| other.account.as_str().eq_ignore_ascii_case(account.as_str());
    if let (Refusal::OtherAccount, Some(other)) = (last, verdicts.iter().find(is_alike)) {
        reasons.push(format!(
            "grant {} is for {}, and letter case matters",
            other.grant, other.account
        ));
    }
    reasons
}

/// A login as sshd sees it, once it has a line with the key or its CA.
pub struct Attempt<'a> {
    pub account: &'a Account,
    /// `None` if only the fingerprint is known.
    pub offer: Option<&'a Offer>,
    pub now: Time,
}

impl Attempt<'_> {
    /// Why sshd refuses the login by a line with these options, if that can be told beforehand.
    pub fn refusal(&self, options: Option<&Options>) -> Option<String> {
        let certificate = Conditions::of(self.offer?)?;
        let wanted = value(options, "principals");
        let wanted = wanted.map_or(vec![self.account.as_str()], |names| names.split(',').collect());
        let is_named = certificate.principals.iter().any(|name| wanted.contains(&name.as_str()));
        let is_for_anyone =
            certificate.principals.is_empty() && value(options, "principals").is_none();
        let unknown = |name: &&String| {
            !["force-command", "source-address", "verify-required"].contains(&name.as_str())
        };
        let why = if !certificate.is_for_users {
            "it is a host's certificate".into()
        } else if self.now < certificate.from {
            format!("it is valid only from {}", certificate.from)
        } else if self.now >= certificate.until {
            format!("it expired at {}", certificate.until)
        } else if !is_named && !is_for_anyone {
            let named = certificate.principals.join(", ");
            format!("its principals ({named:.200}) do not include {}", wanted.join(" or "))
        } else {
            format!(
                "it has the unknown critical option {:.64}",
                certificate.options.iter().find(unknown)?
            )
        };
        Some(printable(&format!("sshd refuses the certificate, because {why}")).into())
    }

    /// What sshd checks of a line with these options, and only a real login can show.
    pub fn checks(&self, options: Option<&Options>) -> Vec<String> {
        let has = |name| options.is_some_and(|options| options.has(name));
        let certificate = self.offer.and_then(Conditions::of);
        let mut checks = Vec::new();
        checks.extend(
            value(options, "from").map(|from| format!("that the client connects from {from}")),
        );
        checks.extend(
            options
                .and_then(Options::named_port)
                .map(|port| format!("that /etc/services has {port}")),
        );
        if has("verify-required") {
            checks.push("that the security key asked for its PIN".into());
        }
        match certificate {
            None if has("cert-authority") => checks.push(
                "that the client has a certificate from the CA, valid now and for this account"
                    .into(),
            ),
            None => {}
            Some(Conditions { principals, options, .. }) => {
                checks.push("the CA's signature on the certificate".into());
                if principals.is_empty() {
                    checks.push("whether it takes a certificate that names no principal".into());
                }
                let limits = options.iter().filter(|name| *name != "force-command");
                checks.extend(limits.map(|name| format!("the certificate's {name}")));
            }
        }
        checks
    }
}

fn value<'a>(options: Option<&'a Options>, name: &str) -> Option<&'a str> {
    options?.items().into_iter().find(|item| item.name == name)?.value
}

/// What a certificate demands of a login.
struct Conditions {
    is_for_users: bool,
    principals: Vec<String>,
    from: Time,
    until: Time,
    /// The names of its critical options.
    options: Vec<String>,
}

impl Conditions {
    fn of(offer: &Offer) -> Option<Self> {
        let from = &mut &offer.conditions[..];
        let strings = |mut list: &[u8]| {
            let next = || Some(String::from_utf8_lossy(take_string(&mut list)?).into_owned());
            Vec::from_iter(std::iter::from_fn(next))
        };
        let time = |from: &mut &[u8]| {
            let seconds = u64::from_be_bytes(from.split_off(..8)?.try_into().ok()?);
            Some(Time::from_unix_ms(seconds.saturating_mul(1000).try_into().unwrap_or(i64::MAX)))
        };
        let _serial = from.split_off(..8)?;
        let is_for_users = from.split_off(..4)? == USER_CERTIFICATE.to_be_bytes();
        let _id = take_string(from)?;
        Some(Self {
            is_for_users,
            principals: strings(take_string(from)?),
            from: time(from)?,
            until: time(from)?,
            // Each option is a name and a value.
            options: strings(take_string(from)?).into_iter().step_by(2).collect(),
        })
    }
}
