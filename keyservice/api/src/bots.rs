//! Bots identify programs. A bot has roles and on-request grants, and outlives its creator.

use keylist::{Name, Time};

use crate::grants::TeamGrant;
use crate::made::Made;
use crate::roles::HeldRole;
use crate::workloads::Trust;

requests! {
    pub struct CreateBot {
        pub name: Name,
    }

    pub struct GiveToBot {
        pub bot: Name,
    }
}

replies! {
    /// A program's identity, with those of its roles, grants and tokens that the caller may view.
    pub struct Bot {
        pub name: Name,
        pub roles: Vec<HeldRole>,
        pub grants: Vec<BotGrant>,
        /// The bot's unexpired tokens, and the credentials that were created with them.
        pub tokens: Vec<Made>,
        #[serde(default)]
        pub trusts: Vec<Trust>,
        /// The source whose files manage it, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub owner: Option<Name>,
        pub created_at: Time,
        pub created_by: String,
    }

    pub struct BotGrant {
        pub cluster: Name,
        #[serde(flatten)]
        pub grant: TeamGrant,
    }
}
