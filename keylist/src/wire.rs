//! Strings in SSH's wire encoding (RFC 4251), which keys, KRLs and pages share.

use ssh_encoding::Encode;

/// Appends `bytes` with a 32-bit length prefix.
pub(crate) fn put_string(to: &mut Vec<u8>, bytes: &[u8]) {
    bytes.encode(to).expect("the size limits keep a string far below 4 GiB");
}

/// Takes one string off the front of `from`. Keys are read with this and not with ssh-encoding's
/// decoder, which cannot borrow: it would copy every field of a key or certificate in each lookup.
pub(crate) fn take_string<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = from.split_first_chunk()?;
    *from = rest;
    from.split_off(..usize::try_from(u32::from_be_bytes(*length)).ok()?)
}
