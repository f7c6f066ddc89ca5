//! The names of accounts, clusters, nodes and people, and free text.

use crate::limits;
use crate::text::{Invalid, one_line};

checked_string!(
    /// A login name, compared byte for byte.
    Account, check_account, "core"
);
checked_string!(
    /// The name of a cluster, node, group or token. It is safe in URLs, selectors and known_hosts.
    Name, check_name, "prod"
);
checked_string!(
    /// A person's identifier, such as a login name or an e-mail address.
    PersonName, check_person, "ann@example.com"
);
checked_string!(
    /// One line of free text, such as a reason.
    Note, |text| one_line(text, limits::NOTE), "laptop stolen"
);

fn check_account(text: &str) -> Result<(), Invalid> {
    one_line(text, limits::NAME)?;
    let odd = |c: char| c.is_whitespace() || "/:*?,".contains(c);
    if matches!(text, "" | "." | "..") || text.contains(odd) {
        return Err(invalid!(
            "must be one exact login name, such as `core`: no blank, pattern, list or path"
        ));
    }
    Ok(())
}

fn check_name(text: &str) -> Result<(), Invalid> {
    check_word(text, limits::NAME, "._-")
}

fn check_person(text: &str) -> Result<(), Invalid> {
    one_line(text, limits::NAME)?;
    if matches!(text, "" | "." | "..") || text.trim() != text {
        return Err(invalid!("must be a name, such as `ann`, with no blank around it"));
    }
    Ok(())
}

/// Checks for a letter or digit, followed by letters, digits or characters from `marks`.
pub(crate) fn check_word(text: &str, limit: usize, marks: &str) -> Result<(), Invalid> {
    one_line(text, limit)?;
    let valid_start = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    if !valid_start || !text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c)) {
        return Err(invalid!(
            "must begin with a letter or digit, and hold only letters, digits and `{marks}`"
        ));
    }
    Ok(())
}
