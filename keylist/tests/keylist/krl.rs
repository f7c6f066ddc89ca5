//! The KRL, as `ssh-keygen -Q` reads it.

use keylist::list::Revocation;
use keylist::{Fingerprint, krl, limits};

use crate::fixtures::*;
use crate::openssh::Keygen;

/// Revocations of the test keys `0..count`, each newer than the one before.
fn revocations(count: usize) -> Vec<(Fingerprint, Revocation)> {
    (0..count).map(|n| (ed25519(n).fingerprint(), Revocation { order: n as u64 })).collect()
}

#[track_caller]
fn openssh_refuses(krl: &[u8], line: impl ToString) -> bool {
    let keygen = Keygen::new();
    keygen.write("krl", krl);
    keygen.write("key.pub", line.to_string());
    let output = keygen.run(&["-Q", "-f", "krl", "key.pub"]);
    match String::from_utf8_lossy(&output.stdout).split_whitespace().last() {
        Some("REVOKED") => true,
        Some("ok") => false,
        _ => panic!("ssh-keygen cannot read the KRL: {output:?}"),
    }
}

fn encode(revocations: &[(Fingerprint, Revocation)]) -> Vec<u8> {
    krl::encode(&krl::choose(revocations, &Default::default()))
}

#[test]
fn openssh_refuses_the_listed_keys_and_no_other() {
    let krl = encode(&revocations(3));
    assert_eq!([0, 1, 2, 3].map(|n| openssh_refuses(&krl, ed25519(n))), [true, true, true, false]);
}

#[test]
fn openssh_refuses_a_certificate_whose_key_or_ca_is_listed() {
    let keygen = Keygen::new();
    let authority = keygen.fingerprint(&keygen.generate("ca", "ed25519", "256"));
    let certificate = keygen.certify("ca", &ed25519(0).to_string());
    let refused = [ed25519(0).fingerprint(), authority, ed25519(1).fingerprint()]
        .map(|key| openssh_refuses(&encode(&[(key, Revocation::default())]), &certificate));
    assert_eq!(refused, [true, true, false]);
}

#[test]
fn an_empty_krl_is_readable_and_revokes_nothing() {
    assert!(!openssh_refuses(&encode(&[]), ed25519(0)));
}

#[test]
fn only_the_newest_5000_are_listed() {
    let all = revocations(limits::KRL + 2);
    let krl = encode(&all);
    assert_eq!(krl, encode(&all[2..]));
    assert_eq!([1, 2, 5001].map(|n| openssh_refuses(&krl, ed25519(n))), [false, true, true]);
    assert!(krl::is_complete(&krl));
}

#[test]
fn the_order_of_the_input_does_not_change_the_bytes() {
    let mut all = revocations(20);
    let krl = encode(&all);
    all.reverse();
    assert_eq!(encode(&all), krl);
}

#[test]
fn a_truncated_padded_or_misframed_krl_is_incomplete() {
    let (krl, header) = (encode(&revocations(3)), encode(&[]).len());
    let whole: Vec<_> = (0..=krl.len()).filter(|&end| krl::is_complete(&krl[..end])).collect();
    assert_eq!(whole, [header, krl.len()]);
    assert!(!krl::is_complete(&[&krl[..], &[0]].concat()));
    for at in 0..header + 9 {
        let mut damaged = krl.clone();
        damaged[at] ^= 1;
        assert!(!krl::is_complete(&damaged), "byte {at}");
    }
}
