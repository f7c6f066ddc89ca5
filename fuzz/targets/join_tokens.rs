//! Join tokens. Each input is tried as a whole token, and as a token's body with a valid checksum.

#![no_main]

use base64ct::{Base64UrlUnpadded, Encoding};
use keylist::Digest;
use keylist::join::JoinToken;
use keyvouch_fuzz::round_trip;

/// The size of a token's secret, root version and root key. The TLS digests follow them.
const FIXED_PART: usize = 32 + 8 + 32;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    if let Ok(text) = str::from_utf8(body) {
        read(text);
    }
    let mut sum = Digest::of(body).0;
    let token = read(&spell(body, &sum));
    let is_whole = body.len().checked_sub(FIXED_PART).is_some_and(|rest| rest % 32 == 0);
    assert_eq!(token.is_some(), is_whole);
    if let Some(JoinToken { secret, pin }) = token {
        assert_eq!(secret, body[..32]);
        assert_eq!(pin.key.0, body[40..FIXED_PART]);
        assert!(pin.tls.iter().flat_map(|digest| &digest.0).eq(&body[FIXED_PART..]));
        sum[usize::from(secret[0] % 4)] ^= secret[1].max(1);
        assert!(read(&spell(body, &sum)).is_none());
    }
});

/// Parses a token, and asserts that it prints as the same text.
fn read(text: &str) -> Option<JoinToken> {
    round_trip::<JoinToken>(text).inspect(|token| assert_eq!(token.to_string(), text.trim()))
}

fn spell(body: &[u8], sum: &[u8; 32]) -> String {
    format!("kvj1_{}", Base64UrlUnpadded::encode_string(&[body, &sum[..4]].concat()))
}
