//! The secret that stands for a token or a sign-in in a browser.

use std::time::Duration;

use keylist::{Digest, Time};
use keyvouch_api::sign_ins::SignedIn;

use crate::prelude::*;

const LINK: Duration = Duration::from_secs(60);
const SIGN_IN: Duration = Duration::from_secs(12 * 3600);

/// The secret in a browser's cookie. Only the console accepts it, not the REST API.
#[derive(Clone)]
pub struct ConsoleSecret(pub String);

/// Begins the secret of a browser whose sign-in was made for it alone, and ends when it signs out.
pub(super) const OWN: &str = "kvb";

impl ConsoleSecret {
    /// For a browser that signs in by itself. Nobody else may be able to guess `seed`.
    pub fn own(seed: Digest) -> Self {
        Self(format!("{OWN}_{seed}"))
    }
}

impl Write<'_> {
    pub(super) async fn give_to_browser(
        &mut self,
        sign_in: &SignedIn,
        secret: &ConsoleSecret,
    ) -> Result<()> {
        self.open_console(secret, false, &sign_in.id, Some(sign_in.expires_at)).await.map(drop)
    }

    /// Lets the secret act as `credential`, which lasts until `end`. Returns the secret's expiry.
    pub(super) async fn open_console(
        &mut self,
        secret: &ConsoleSecret,
        is_link: bool,
        credential: &Name,
        end: Option<Time>,
    ) -> Result<Time> {
        let latest = self.origin.at + if is_link { LINK } else { SIGN_IN };
        let expires_at = end.map_or(latest, |end| end.min(latest));
        self.db
            .insert_console_sign_in(Digest::of(&secret.0), credential, is_link, expires_at)
            .await?;
        let event = match is_link {
            true => Event::ConsoleLinkMade { expires_at },
            false => Event::ConsoleOpened { expires_at },
        };
        self.record(None, event).await.map(|()| expires_at)
    }
}
