//! Single sign-on through an OpenID Connect provider.

use std::collections::BTreeMap;

use keylist::{Note, PersonName, Span, Time};

use crate::sign_ins::{NewSignIn, Proof};

/// The SSHSIG namespace in which a person's key links them to their account at the provider.
pub const LINK: &str = "keyvouch-link";
pub const START_PATH: &str = "/console/sso/start";
pub const CALLBACK_PATH: &str = "/console/sso/callback";
pub const CONFIRM_PATH: &str = "/console/sso/confirm";

requests! {
    /// All of the settings. One that is left out gets its default.
    #[derive(Default)]
    pub struct SetSso {
        /// The provider's issuer URL, exactly as its tokens give it.
        pub issuer: String,
        pub client_id: String,
        /// May be left out if `issuer` and `client_id` stay the same. It is never returned.
        pub client_secret: Option<String>,
        /// The certificates to trust for the provider, in PEM, instead of the system's.
        pub ca: Option<String>,
        /// By default, those of `email`, `profile`, `groups` and `offline_access` that the provider
        /// offers. `openid` is always added.
        pub scopes: Option<Vec<String>>,
        /// The claim that lists a person's groups. Default `groups`.
        pub groups_claim: Option<String>,
        /// The claim that gives a new person's login name.
        pub login_claim: Option<String>,
        /// A stranger becomes a person if each of these claims has one of its values.
        pub allow: Option<BTreeMap<String, Vec<String>>>,
        /// How often the provider is asked about each person. Default 15m.
        pub check_every: Option<Span>,
        /// How often someone whom the provider cannot be asked about must sign in. Default 30d.
        pub lease: Option<Span>,
    }

    /// Ties a person to the provider. Give one of the fields, or both.
    pub struct LinkPerson {
        /// The `sub` claim of their account.
        pub subject: Option<Note>,
        /// Hands the person over to SCIM, which knows them by this name. They are renamed to it.
        pub scim_user_name: Option<PersonName>,
    }

    /// Starts a sign-in of the command line.
    pub struct AskSso {
        /// Who is asking, such as `ann@laptop`. It is shown to whoever confirms the code.
        pub machine: Option<Note>,
        /// The port on 127.0.0.1 to which the browser returns. Without it, the reply has a code.
        pub port: Option<u16>,
        /// How long the sign-in lasts. Default 8h, at most 24h.
        pub ttl: Option<Span>,
        /// A signature in the namespace `keyvouch-link`. If the key is registered on a person, the
        /// provider's account is linked to that person.
        pub proof: Option<Proof>,
    }

    pub struct CollectSso {
        pub secret: String,
        /// The `returned` parameter that the browser brought to the port.
        pub returned: Option<String>,
    }
}

replies! {
    #[derive(PartialEq, Eq)]
    pub struct SsoSettings {
        pub issuer: String,
        pub client_id: String,
        pub ca: Option<String>,
        pub scopes: Option<Vec<String>>,
        pub groups_claim: String,
        pub login_claim: Option<String>,
        pub allow: BTreeMap<String, Vec<String>>,
        pub check_every: Span,
        pub lease: Span,
    }

    pub struct Sso {
        #[serde(flatten)]
        pub settings: SsoSettings,
        /// The addresses to register at the provider.
        pub redirect_uris: Vec<String>,
        /// When the last round of questions to the provider ended.
        pub checked_at: Option<Time>,
        /// What went wrong in that round.
        pub failure: Option<String>,
        /// People who are linked to an account.
        pub linked: u64,
        /// People who must sign in by a certain time, since the provider cannot be asked about them.
        pub on_lease: u64,
        pub held_back: u64,
        /// People who were refused along with many others. They keep their access until an admin
        /// confirms the refusals.
        pub refused: Vec<PersonName>,
        /// The same for people whose groups claim has lost all of its values. They keep their groups.
        pub without_groups: Vec<PersonName>,
        /// People whose groups the provider does not tell, and who so keep those that they have.
        pub groups_unknown: Vec<PersonName>,
    }

    /// The provider was reached, and accepts the client.
    pub struct SsoTested {
        pub issuer: String,
        /// The scopes that a sign-in asks for.
        pub scopes: Vec<String>,
        pub redirect_uris: Vec<String>,
        pub warnings: Vec<String>,
    }

    /// The people to whom a confirmation or a dismissal of refusals applied.
    pub struct Settled {
        pub people: Vec<PersonName>,
    }

    pub struct SsoRequest {
        /// For collecting the sign-in. It is returned only once.
        pub secret: String,
        /// The page to open in a browser.
        pub path: String,
        /// The code to type there, unless the request has a port.
        pub code: Option<String>,
        pub expires_at: Time,
    }

    pub struct SsoCollected {
        /// Null until the person has signed in at the provider.
        pub sign_in: Option<NewSignIn>,
    }
}

impl From<SsoSettings> for SetSso {
    fn from(settings: SsoSettings) -> Self {
        Self {
            issuer: settings.issuer,
            client_id: settings.client_id,
            client_secret: None,
            ca: settings.ca,
            scopes: settings.scopes,
            groups_claim: Some(settings.groups_claim),
            login_claim: settings.login_claim,
            allow: Some(settings.allow),
            check_every: Some(settings.check_every),
            lease: Some(settings.lease),
        }
    }
}

/// Reads `CLAIM=VALUE` rules. Several values of one claim are alternatives.
pub fn parse_allow<'a>(
    rules: impl IntoIterator<Item = &'a str>,
) -> Result<BTreeMap<String, Vec<String>>, keylist::Invalid> {
    let mut allow = BTreeMap::<_, Vec<_>>::new();
    for rule in rules {
        let invalid = || keylist::Invalid("write CLAIM=VALUE, such as `hd=example.com`".into());
        let (claim, value) = rule.split_once('=').ok_or_else(invalid)?;
        allow.entry(claim.trim().into()).or_default().push(value.trim().into());
    }
    Ok(allow)
}

/// Tells a person of the end of their lease.
pub fn lease_notice(sign_in_by: Time) -> String {
    format!(
        "run `keyvouch login --sso` again before {sign_in_by}, or your access is held back; a key cannot renew it"
    )
}
