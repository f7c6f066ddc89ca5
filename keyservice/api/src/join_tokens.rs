//! Tokens with which nodes enrol.

use keylist::{Labels, Name, Span, Time};

requests! {
    #[derive(Default)]
    pub struct CreateJoinToken {
        /// The labels of the nodes that enrol with it.
        #[schema(value_type = Option<BTreeMap<String, String>>)]
        pub labels: Option<Labels>,
        /// Default 24h.
        pub ttl: Option<Span>,
        /// By default, any number.
        pub uses: Option<u32>,
        /// For autoscaling: a name that is taken, or `localhost`, gets a suffix.
        pub ephemeral: Option<bool>,
        /// The name of a node whose place the new one takes, once.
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
        /// The bot that it was given to, in place of its maker.
        pub bot: Option<Name>,
        /// Why it enrols no node now, if that is because of its maker.
        pub stopped: Option<String>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct NewJoinToken {
        #[serde(flatten)]
        pub join_token: JoinToken,
        /// Shown this once.
        pub token: String,
        /// Where nodes reach the service.
        pub urls: Vec<String>,
    }
}
