//! Validating untrusted text, and printing it safely.

use std::borrow::Cow;

/// Why some text was rejected, and how to fix it. It quotes at most a short word of the text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

macro_rules! invalid {
    ($($message:tt)*) => { $crate::text::Invalid(format!($($message)*)) };
}

/// Serializes a type as a JSON string through `Display`, and validates it through `FromStr`.
macro_rules! json_string {
    ($type:ident, $example:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }

        #[cfg(feature = "openapi")]
        impl utoipa::PartialSchema for $type {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let string = utoipa::openapi::Type::String;
                utoipa::openapi::ObjectBuilder::new()
                    .schema_type(string)
                    .examples([$example])
                    .into()
            }
        }

        #[cfg(feature = "openapi")]
        impl utoipa::ToSchema for $type {}
    };
}

/// Declares a string type whose values have passed `$check`.
macro_rules! checked_string {
    ($(#[$doc:meta])* $type:ident, $check:expr, $example:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type(String);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::text::Invalid;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                $check(text).map(|()| Self(text.to_owned()))
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        json_string!($type, $example);
    };
}

/// Whether a character could break a line, drive a terminal or reorder the text around it.
pub(crate) fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// Escapes control characters, so that the text is safe in a terminal or a log.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return Cow::Borrowed(text);
    }
    let spell = |c: char| if is_control(c) { c.escape_default().collect() } else { c.to_string() };
    Cow::Owned(text.chars().map(spell).collect())
}

/// Quotes a word for an error message, unless it is long enough to be a secret.
pub(crate) fn quoted(word: &str) -> String {
    if word.len() <= 32 { format!("`{}`", printable(word)) } else { "(too long to show)".into() }
}

/// Refuses text that holds a private key in OpenSSH's, PEM or PuTTY's form.
pub fn refuse_private_key(text: &str) -> Result<(), Invalid> {
    const MARKS: [&str; 4] =
        ["PRIVATE KEY---", "PRIVATE KEY ---", "PuTTY-User-Key-File", "b3BlbnNzaC1rZXktdjE"];
    if MARKS.iter().any(|mark| text.contains(mark)) {
        return Err(invalid!(
            "this is a private key, which must stay secret; give the public one \
             (the .pub file, or what `ssh-keygen -y -f KEY` prints)"
        ));
    }
    Ok(())
}

/// Checks that text is at most `limit` bytes, and has no control character or private key.
pub(crate) fn one_line(text: &str, limit: usize) -> Result<(), Invalid> {
    refuse_private_key(text)?;
    if text.len() > limit {
        return Err(invalid!("is {} bytes long; shorten it to {limit} at most", text.len()));
    }
    match text.chars().find(|&c| is_control(c)) {
        Some(c) => Err(invalid!("holds the control character {}; remove it", c.escape_default())),
        None => Ok(()),
    }
}

/// Parses a number that consists of digits only, with no sign.
pub(crate) fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| text.bytes().all(|b| b.is_ascii_digit()))
}
