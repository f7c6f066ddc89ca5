//! SSH logins that nodes have reported.

use keylist::protocol::Cut;
use keylist::{Fingerprint, Name, PersonName, Time};

use crate::Cursor;
use crate::workloads::Workload;

queries! {
    pub struct LoginFilter {
        pub cluster: Option<Name>,
        pub node: Option<Name>,
        pub person: Option<PersonName>,
        pub bot: Option<Name>,
        /// Logins with this key, with its certificates, or under short grants that it signed in for.
        pub fingerprint: Option<Fingerprint>,
        pub account: Option<keylist::Account>,
        pub since: Option<Time>,
        pub until: Option<Time>,
        /// Only logins whose end has not been reported.
        pub open: Option<bool>,
        pub limit: Option<u32>,
        pub after: Option<Cursor>,
    }
}

replies! {
    pub struct Login {
        pub cluster: Name,
        pub node: Name,
        pub account: String,
        pub fingerprint: Fingerprint,
        /// The CA, if the key came in a certificate.
        pub authority: Option<Fingerprint>,
        /// The grant that admitted the key. Null if sshd found the key elsewhere, as in a key file.
        pub grant: Option<Name>,
        pub person: Option<PersonName>,
        pub bot: Option<Name>,
        /// The job, if the bot signed in with its platform's token.
        pub workload: Option<Workload>,
        pub source: Option<String>,
        pub started_at: Time,
        pub ended_at: Option<Time>,
        /// Why keyvouch ended the connection, if it did.
        pub cut: Option<Cut>,
    }
}
