//! Signing a browser in to the console.

use keylist::Time;

replies! {
    pub struct ConsoleLink {
        /// Append this path to the service's URL to sign in. It is a secret, and works once.
        pub path: String,
        pub expires_at: Time,
    }
}
