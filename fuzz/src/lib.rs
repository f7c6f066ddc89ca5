//! Properties that several targets check.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use keylist::decision::Decision;
use keylist::{Invalid, Line, Options, printable};

/// Parses text. A value must print as one harmless line that reads back as itself, and a refusal
/// must be safe to show.
pub fn round_trip<T>(text: &str) -> Option<T>
where
    T: FromStr<Err = Invalid> + Display + PartialEq,
{
    let value = accepted(text.parse::<T>())?;
    let printed = value.to_string();
    assert_eq!(printable(&printed), printed);
    assert!(printed.parse::<T>().is_ok_and(|again| again == value), "{printed:?} reads otherwise");
    Some(value)
}

/// The value, or else nothing once the refusal is found safe to show.
pub fn accepted<T>(result: Result<T, Invalid>) -> Option<T> {
    result.inspect_err(|Invalid(why)| assert_eq!(printable(why), *why)).ok()
}

/// Each line that sshd would get holds the admitted key and its grant's options, and nothing more.
pub fn check_printed(decision: &Decision) {
    let lines = decision.lines();
    let Decision::Admit { key, grants } = decision else { return assert!(lines.is_empty()) };
    assert_eq!(lines.len(), grants.len());
    for (text, grant) in lines.iter().zip(grants) {
        let options = grant.options.as_ref().map(Options::as_str);
        assert_eq!(printable(text), *text);
        assert_eq!(Line::parse(text), Ok(Line { options, offer: key.clone().into(), comment: "" }));
    }
}

/// A value that the target itself spells out.
pub fn fixed<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}
