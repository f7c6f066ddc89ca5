//! Invitations, and signing in with an SSH key.

use keylist::join::JoinToken;
use keylist::{Account, Digest, Fingerprint, Invalid, Name, Note, PersonName, Span, Time};

use crate::roles::{HeldRole, NewToken};
use crate::workloads::Workload;

/// The SSHSIG namespaces, which stop a signature for one purpose from being used for another.
pub const SIGN_IN: &str = "keyvouch-sign-in";
pub const REGISTER: &str = "keyvouch-register";

requests! {
    /// Proof of holding a private key.
    pub struct Proof {
        pub challenge: String,
        /// The service that the signer has verified: the pin of its TLS authority, or one of its
        /// URLs. Signing this stops another service from relaying the challenge.
        pub audience: String,
        /// The output of `ssh-keygen -Y sign` for `audience`, a space and `challenge`.
        pub signature: String,
    }

    /// A person gives `proof`, and a program `jwt`.
    #[derive(Default)]
    pub struct SignIn {
        /// Sign in the SSHSIG namespace `keyvouch-sign-in`, or `keyvouch-register` if invited.
        pub proof: Option<Proof>,
        /// A token from an issuer that a bot trusts, with one of the service's URLs as its audience.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub jwt: Option<String>,
        /// With `jwt`: the bot to sign in as, if several trust the token.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub bot: Option<Name>,
        /// An invitation's secret, which first registers the signing key on the invited person.
        pub invitation: Option<String>,
        /// A note on the key that the invitation registers.
        pub note: Option<Note>,
        /// How long the sign-in lasts. Default 8h, at most 24h. With `jwt`, 10m and 1h.
        pub ttl: Option<Span>,
    }

    pub struct Invite {
        pub person: PersonName,
        /// How long the invitation can be used. Default 24h, at most 7d.
        pub ttl: Option<Span>,
        /// The person's own account on nodes. For a new person, the default is their name.
        pub login: Option<Account>,
        /// Groups to add the person to.
        #[serde(default)]
        pub groups: Vec<Name>,
        /// Must be true if the person has a key, since the invitation's holder can act as them.
        pub existing: Option<bool>,
        /// Must be true to set `login` to `root`.
        pub force: Option<bool>,
    }
}

replies! {
    pub struct Challenge {
        pub challenge: String,
        pub expires_at: Time,
    }

    pub struct SignedIn {
        pub id: Name,
        pub person: PersonName,
        #[serde(default)]
        pub method: SignInMethod,
        /// The key that signed in. Null for single sign-on.
        pub fingerprint: Option<Fingerprint>,
        pub expires_at: Time,
        pub created_at: Time,
    }

    /// How a person proved who they are.
    #[derive(Copy, Default, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum SignInMethod {
        /// A signature by one of the person's registered keys.
        #[default]
        Key,
        /// An invitation, with a signature by the key that it registered.
        Invitation,
        /// The identity provider.
        Sso,
        /// A method that a later release has added.
        #[serde(other)]
        Other,
    }

    pub struct NewSignIn {
        #[serde(flatten)]
        pub sign_in: SignedIn,
        /// The sign-in's bearer token. It is returned only once.
        pub token: String,
    }

    /// A person's sign-in, or a bot's token. Both have `id`, `token` and `expires_at`.
    #[serde(untagged)]
    pub enum AnySignIn {
        Person(NewSignIn),
        Bot(Box<NewToken>),
    }

    pub struct Invitation {
        pub id: Name,
        pub person: PersonName,
        pub expires_at: Time,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct NewInvitation {
        #[serde(flatten)]
        pub invitation: Invitation,
        /// The secret invitation, returned only once. It includes the service's TLS pin.
        pub token: String,
        pub urls: Vec<String>,
        #[serde(default)]
        pub warnings: Vec<String>,
    }

    pub struct Caller {
        /// The caller's name in the audit trail.
        pub actor: String,
        /// The id of the token or the sign-in.
        pub id: Option<Name>,
        pub person: Option<PersonName>,
        pub bot: Option<Name>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub workload: Option<Workload>,
        pub fingerprint: Option<Fingerprint>,
        pub roles: Vec<HeldRole>,
        /// Clusters in which the caller or their key is banned. The caller has no role there.
        #[serde(default)]
        pub banned_in: Vec<Name>,
        pub expires_at: Option<Time>,
        /// When the person must next have signed in at the identity provider.
        pub sign_in_by: Option<Time>,
        /// The pin of the service's own TLS authority, for `keyvouch login --pin`.
        pub pin: Option<Digest>,
    }
}

/// The text that a client signs to prove that it holds a key.
pub fn message(audience: &str, challenge: &str) -> String {
    format!("{audience} {challenge}")
}

/// Encodes an invitation. It has the format of a join token, with a different prefix.
pub fn write_invitation(token: &JoinToken) -> String {
    token.to_string().replacen("kvj", "kvi", 1)
}

pub fn read_invitation(text: &str) -> Result<JoinToken, Invalid> {
    let token = text.trim().strip_prefix("kvi").and_then(|rest| format!("kvj{rest}").parse().ok());
    token.ok_or_else(|| {
        Invalid("not a whole invitation; copy all that `keyvouch person invite` prints".into())
    })
}
