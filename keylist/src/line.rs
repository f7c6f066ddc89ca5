//! One line of an authorized_keys or `.pub` file: `[options] type base64 [comment]`.

use crate::key::{Offer, PublicKey};
use crate::options::{self, BLANKS};
use crate::text::{Invalid, is_control, refuse_private_key};

/// A line split into its parts. The options are not checked yet: see [`crate::Options`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line<'a> {
    pub options: Option<&'a str>,
    pub offer: Offer,
    pub comment: &'a str,
}

impl<'a> Line<'a> {
    /// Parses exactly one line. Surrounding whitespace and a line ending are allowed.
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        refuse_private_key(text)?;
        let text = text.trim_start_matches('\u{feff}').trim_matches([' ', '\t', '\r', '\n']);
        if text.is_empty() || text.starts_with('#') {
            return Err(invalid!("holds no key; give one line such as `ssh-ed25519 AAAA...`"));
        }
        if text.contains(|c| is_control(c) && c != '\t') {
            return Err(invalid!(
                "holds a line break or another control character; give one key on one line"
            ));
        }
        let (first, rest) = options::split_field(text)?;
        let has_options = !looks_like_a_key(first, rest);
        let (label, rest) = if has_options { split_word(rest) } else { (first, rest) };
        if !looks_like_a_key(label, rest) {
            return Err(invalid!(
                "is not a public key; give `[options] TYPE BASE64 [comment]`, as in a .pub file, \
                 with no blank in the options outside quotes"
            ));
        }
        let (base64, comment) = split_word(rest);
        let offer = Offer::parse(label, base64)?;
        Ok(Self { options: has_options.then_some(first), offer, comment })
    }

    pub fn key(&self) -> Result<PublicKey, Invalid> {
        self.offer.clone().try_into()
    }

    /// Whether the comment contains a second key, as when a file lacked its final newline.
    pub fn hides_a_key(&self) -> bool {
        self.comment.split(BLANKS).any(|word| word.starts_with("AAAA") && word.len() > 60)
    }
}

/// Whether `word` is a key type rather than options. No option starts like a known type. An unknown
/// type is recognised by the base64 after it, which always starts with `AAAA`.
fn looks_like_a_key(word: &str, rest: &str) -> bool {
    let is_type = ["ssh-", "ecdsa-", "sk-", "rsa-"].iter().any(|start| word.starts_with(start));
    is_type || (rest.starts_with("AAAA") && !word.contains(['"', ',']))
}

fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(BLANKS).unwrap_or((text, ""));
    (word, rest.trim_start_matches(BLANKS))
}
