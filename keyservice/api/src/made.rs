//! What a person, a key or a token has created.

use keylist::{Name, Time};

replies! {
    /// Something that gives access, such as a token or a grant, listed because of who created it.
    #[derive(PartialEq, Eq, Hash)]
    pub struct Made {
        pub kind: MadeKind,
        /// The item's id. For a key this is its fingerprint, and for a membership the group.
        pub id: String,
        pub cluster: Option<Name>,
        /// The person, group or bot that the item is for; a granted key; or a token's name.
        pub holder: Option<String>,
        pub expires_at: Option<Time>,
        pub created_at: Time,
    }

    #[derive(Copy, PartialEq, Eq, Hash)]
    #[serde(rename_all = "snake_case")]
    pub enum MadeKind {
        /// A key registered on a person.
        Key,
        Token,
        JoinToken,
        KeyGrant,
        /// A grant to a person or a group.
        Grant,
        Role,
        Membership,
        Invitation,
        Issuer,
        Trust,
        JoinRule,
        Webhook,
    }
}

impl Made {
    pub fn is_live(&self, now: Time) -> bool {
        self.expires_at.is_none_or(|at| at > now)
    }
}

impl MadeKind {
    /// Whether this is a credential, which stops working when its creator is revoked.
    pub fn is_credential(self) -> bool {
        matches!(self, Self::Token | Self::JoinToken | Self::Invitation)
    }
}
