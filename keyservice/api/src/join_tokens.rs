//! Tokens with which nodes enrol.

use keylist::{Labels, Name, Span, Time};

requests! {
    #[derive(Default)]
    pub struct CreateJoinToken {
        /// The labels given to each node that enrols with the token.
        #[schema(value_type = Option<BTreeMap<String, String>>)]
        #[serde(default, deserialize_with = "crate::labels::read_optional")]
        pub labels: Option<Labels>,
        /// How long the token can enrol nodes. Default 24h.
        pub ttl: Option<Span>,
        /// How many nodes may enrol. By default any number, or one with `replace`.
        pub uses: Option<u32>,
        /// Enrols ephemeral nodes, for autoscaling. A taken name, or `localhost`, gets a suffix.
        pub ephemeral: Option<bool>,
        /// The name of an existing node that the enrolling machine replaces.
        pub replace: Option<Name>,
    }
}

replies! {
    pub struct JoinToken {
        pub id: Name,
        #[schema(value_type = BTreeMap<String, String>)]
        pub labels: Labels,
        pub expires_at: Time,
        pub uses: Option<u32>,
        pub used: u32,
        pub ephemeral: bool,
        pub replace: Option<Name>,
        /// The bot that the token was given to. The token then no longer depends on its creator.
        pub bot: Option<Name>,
        /// Why the token cannot enrol nodes, if its owner is gone or is no longer an operator.
        pub stopped: Option<String>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct NewJoinToken {
        #[serde(flatten)]
        pub join_token: JoinToken,
        /// The secret join token. It is returned only once.
        pub token: String,
        /// The URLs at which nodes reach the service.
        pub urls: Vec<String>,
    }
}
