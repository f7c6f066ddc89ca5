//! A sent form, encrypted into its page's address. A POST redirects there, so that the browser can
//! reload the page and come back to it without sending anything again.

use keylist::Digest;
use serde::{Deserialize, Serialize};

use super::input::Input;
use super::prelude::*;

/// By default, nginx passes on 4 KiB of a response's headers.
const LONGEST_ADDRESS: usize = 3000;

#[derive(Serialize, Deserialize)]
struct Draft {
    input: Input,
    /// An error's code, field, cause and hint.
    refusal: Option<(Code, Option<String>, String, Option<String>)>,
}

impl ConsoleRequest {
    /// A draft opens only on its own page, and in its own browser's sign-in.
    fn draft_purpose(&self) -> Digest {
        Digest::of("draft").then(&self.secret.0).then(&self.path)
    }

    /// The address that brings back `input` and `refusal`, unless they cannot go in one.
    pub fn draft_address(&self) -> Result<Option<String>> {
        let mut input = self.input.clone();
        input.remove("csrf");
        let refusal = self.refusal.clone().map(|it| (it.code, it.field, it.cause, it.hint));
        let sealed = self.app.seal(self.draft_purpose(), &Draft { input, refusal })?;
        let address = format!("{}?draft={sealed}", self.path);
        Ok((address.len() <= LONGEST_ADDRESS && !self.input.has_private_key()).then_some(address))
    }

    pub(super) fn open_draft(&mut self) {
        if let Some(Draft { input, refusal }) =
            self.app.unseal(self.draft_purpose(), self.input.text("draft"))
        {
            self.input = input;
            self.refusal = refusal.map(|(code, field, cause, hint)| Error {
                field,
                hint,
                ..Error::new(code, cause)
            });
        }
    }
}
