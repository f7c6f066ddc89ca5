//! authorized_keys lines, their options, and keys in SSH's wire form. Each input is tried as all
//! three, since base64 would hide a key's structure from the fuzzer.

#![no_main]

use keylist::decision::Decision;
use keylist::list::Grant;
use keylist::{Line, Offer, Options, PublicKey};
use keyvouch_fuzz::{accepted, check_printed, fixed, round_trip};

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILi94bGabyMZaA1XZlYL34RJih46fibEsD1yHwYI2ZYU";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(key) = accepted(Offer::from_blob(bytes)).and_then(key) {
        print(key, None);
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    if let Some(options) = options(text, "192.0.2.1") {
        print(fixed(KEY), Some(options));
    }
    if let Some(line) = accepted(Line::parse(text))
        && let Some(key) = key(line.offer)
    {
        print(key, line.options.and_then(|text| options(text, line.comment)));
    }
});

/// Converts an offer to a key, and asserts that the key's blob and text both parse back to it.
fn key(offer: Offer) -> Option<PublicKey> {
    let key = accepted(PublicKey::try_from(offer.clone()))?;
    assert_eq!(offer.authority(), None);
    assert_eq!(offer.fingerprint(), key.fingerprint());
    assert_eq!(Offer::from_blob(key.blob()), Ok(offer));
    assert_eq!(round_trip(&key.to_string()), Some(key.clone()));
    Some(key)
}

/// Parses options, and asserts that `Options::with_expiry` removes `expiry-time` and otherwise
/// agrees with plain parsing.
fn options(text: &str, client: &str) -> Option<Options> {
    let whole = round_trip::<Options>(text);
    let read = accepted(Options::with_expiry(text));
    assert_eq!(whole, read.clone().and_then(|(kept, expiry)| kept.filter(|_| expiry.is_none())));
    let kept = read?.0?;
    assert!(!kept.has("expiry-time"));
    assert_eq!(Options::with_expiry(kept.as_str()), Ok((Some(kept.clone()), None)));
    assert!(kept.allows_source(client) || kept.has("from"));
    Some(kept)
}

fn print(key: PublicKey, options: Option<Options>) {
    let grant = Grant {
        id: fixed("g"),
        account: fixed("core"),
        options,
        nodes: None,
        expires_at: None,
        break_glass: false,
        info: None,
    };
    check_printed(&Decision::Admit { key, grants: vec![grant] });
}
