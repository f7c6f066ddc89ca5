//! Signed objects. The input is given a valid signature, so that the fuzzer reaches the parsers.

use std::sync::LazyLock;

use base64ct::{Base64UrlUnpadded, Encoding};
use ed25519_dalek::{Signer as _, SigningKey};
use keylist::bootstrap::SignedBootstrap;
use keylist::head::{FORMAT, SignedHead};
use keylist::trust::{Certificate, Root, Signer, Statement, Trust};
use keylist::{Signed, Untrusted};
use keyvouch_fuzz::{fixed, round_trip};

/// Serves as both the root key (version 1) and the signing key.
static KEY: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_bytes(&[7; 32]));
static SIGNER: LazyLock<Certificate> =
    LazyLock::new(|| Signer { root_version: 1, serial: 1, key: (&*KEY).into() }.sign(&KEY));
const NODE: &str = "n1";

fn trust() -> Trust {
    Trust::new(Root { version: 1, key: (&*KEY).into(), tls: Vec::new(), urls: Vec::new() })
}

fn sign(name: &str, payload: &[u8]) -> Signed {
    let signature = KEY.sign(&[b"keyvouch ", name.as_bytes(), b"\0", payload].concat());
    let encode = Base64UrlUnpadded::encode_string;
    fixed(&format!("{}.{}", encode(payload), encode(&signature.to_bytes())))
}

/// Like `Result::ok`, but panics on a signature error, which means that the parser was not reached.
fn past_signature<T>(result: Result<T, Untrusted>) -> Option<T> {
    result.inspect_err(|why| assert!(!matches!(why, Untrusted::Signature(_)))).ok()
}

pub fn head(payload: &[u8]) {
    let signed = SignedHead { signer: SIGNER.clone(), head: sign("head", payload) };
    let Some(head) = past_signature(signed.verify(&trust(), NODE)) else { return };
    assert_eq!((head.format, head.node.id.as_str()), (FORMAT, NODE));
    assert_eq!(head.sign(&*KEY, &SIGNER).claims().as_ref(), Some(&*head));
    assert!(head.situation(None).list_expired);
    assert!(head.situation(Some(std::time::Duration::MAX)).list_expired);
}

/// Parses the input as a signed head without signing it first. Verification must always fail.
pub fn envelope(json: &[u8]) {
    let Ok(signed) = serde_json::from_slice::<SignedHead>(json) else { return };
    assert_eq!(round_trip(&signed.head.to_string()), Some(signed.head.clone()));
    assert!(signed.verify(&trust(), NODE).is_err());
}

pub fn bootstrap(payload: &[u8]) {
    let signed = SignedBootstrap { signer: SIGNER.clone(), list: sign("bootstrap list", payload) };
    let Some(list) = past_signature(signed.verify(&trust())) else { return };
    assert_eq!(list.format, FORMAT);
    let as_head = SignedHead { signer: signed.signer, head: signed.list };
    assert!(matches!(as_head.verify(&trust(), NODE), Err(Untrusted::Signature(_))));
}

pub fn certificate(payload: &[u8]) {
    let certificate = Certificate { root_version: 1, certificate: sign("signing key", payload) };
    let Some(signer) = past_signature(trust().signer(&certificate)) else { return };
    assert_eq!(signer.root_version, 1);
    assert_eq!(trust().signer(&signer.sign(&KEY)), Ok(signer));
}

pub fn root(payload: &[u8]) {
    let statement = Statement { version: 2, statement: sign("root statement", payload) };
    let (mut first, mut again) = (trust(), trust());
    let followed = past_signature(first.extend(&[statement])).is_some();
    assert_eq!(first.latest().version, if followed { 2 } else { 1 });
    if followed {
        assert_eq!(again.extend(&[first.latest().sign(&KEY)]), Ok(()));
        assert_eq!(again.latest(), first.latest());
    }
}
