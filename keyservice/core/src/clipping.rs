//! Text that a node or an issuer has sent.

/// Makes the text printable, and cuts it to the length of a note.
pub(crate) fn clipped(text: &str) -> String {
    let text = keylist::printable(text);
    text[..text.floor_char_boundary(keylist::limits::NOTE)].to_owned()
}
