//! Invitations, and signing in with an SSH key.

use keylist::join::JoinToken;
use keylist::{Account, Digest, Fingerprint, Invalid, Name, Note, PersonName, Span, Time};

use crate::roles::HeldRole;

/// The SSHSIG namespaces, which stop a signature for one purpose from being used for another.
pub const SIGN_IN: &str = "keyvouch-sign-in";
pub const REGISTER: &str = "keyvouch-register";

requests! {
    /// Proof of holding a private key.
    pub struct Proof {
        pub challenge: String,
        /// The service that the signer means, as the signer has verified it: the pin of its TLS
        /// authority, or one of its URLs. So no other service can pass the challenge on.
        pub audience: String,
        /// What `ssh-keygen -Y sign` makes of the audience, a blank and the challenge.
        pub signature: String,
    }

    pub struct SignIn {
        /// In the namespace `keyvouch-sign-in`; with an invitation, `keyvouch-register`.
        pub proof: Proof,
        /// Registers the key on the invited person first.
        pub invitation: Option<String>,
        /// A note on that key.
        pub note: Option<Note>,
        /// Default 8h, at most 24h.
        pub ttl: Option<Span>,
    }

    pub struct Invite {
        pub person: PersonName,
        /// Default 24h, at most 7d.
        pub ttl: Option<Span>,
        /// The account that is their own on nodes. For a new person, by default their name.
        pub login: Option<Account>,
        /// Groups to put them in.
        #[serde(default)]
        pub groups: Vec<Name>,
        /// Needed for someone who has a key, since the invitation's holder becomes that person.
        pub existing: Option<bool>,
        /// Needed for the login `root`.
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
        // A sign-in needs no key, but both of today's methods have one, so the API promises it.
        #[schema(value_type = Fingerprint)]
        pub fingerprint: Option<Fingerprint>,
        pub expires_at: Time,
        pub created_at: Time,
    }

    /// How a person proved who they are.
    #[derive(Copy, Default, PartialEq, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum SignInMethod {
        /// A signature by one of their registered keys.
        #[default]
        Key,
        /// An invitation, with a signature by the key that it registered.
        Invitation,
        /// A method that a later release has added.
        #[serde(other)]
        Other,
    }

    pub struct NewSignIn {
        #[serde(flatten)]
        pub sign_in: SignedIn,
        /// Shown this once.
        pub token: String,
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
        /// Shown this once. It carries the pin of the service's TLS authority.
        pub token: String,
        pub urls: Vec<String>,
        #[serde(default)]
        pub warnings: Vec<String>,
    }

    pub struct Caller {
        /// As the audit trail names it.
        pub actor: String,
        /// The id of the token or the sign-in.
        pub id: Option<Name>,
        pub person: Option<PersonName>,
        pub bot: Option<Name>,
        pub fingerprint: Option<Fingerprint>,
        pub roles: Vec<HeldRole>,
        /// Clusters in which the key or its person is banned. No role holds there.
        #[serde(default)]
        pub banned_in: Vec<Name>,
        pub expires_at: Option<Time>,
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
