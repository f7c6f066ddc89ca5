//! Signing a browser in to the console.

use keylist::Time;

replies! {
    pub struct ConsoleLink {
        /// Goes after the service's URL. It is a secret, and works once.
        pub path: String,
        pub expires_at: Time,
    }
}
