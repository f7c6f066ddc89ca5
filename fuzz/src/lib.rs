//! Properties that several targets check.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use keylist::decision::Decision;
use keylist::{Invalid, Line, Options, printable};

/// Parses `text` as a `T`. An accepted value must print without control characters and parse back
/// to itself. An error message must have no control characters either.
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

/// Like `Result::ok`, but asserts that an error message has no control characters.
pub fn accepted<T>(result: Result<T, Invalid>) -> Option<T> {
    result.inspect_err(|Invalid(why)| assert_eq!(printable(why), *why)).ok()
}

/// Asserts that each line printed for sshd holds only the admitted key and its grant's options.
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

/// Parses a constant of the fuzz target, which must be valid.
pub fn fixed<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}
