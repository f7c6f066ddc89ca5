//! However a key is encoded, it has one fingerprint: the one that OpenSSH computes.

use std::sync::LazyLock;

use ed25519_dalek::{Signer, SigningKey};
use keylist::{Fingerprint, Line, Offer, PublicKey, limits};
use proptest::prelude::*;

use crate::fixtures::*;
use crate::openssh::Keygen;

const GENERATED: [(&str, &str); 5] =
    [("ed25519", "256"), ("ecdsa", "256"), ("ecdsa", "384"), ("ecdsa", "521"), ("rsa", "2048")];

/// A public key line of each type. Generating a security key needs hardware, so those lines are
/// assembled from the fields of ordinary keys.
static EVERY_TYPE: LazyLock<Vec<String>> = LazyLock::new(|| {
    let keygen = Keygen::new();
    let generate = |(kind, bits)| keygen.generate(&format!("{kind}{bits}"), kind, bits);
    let mut lines = GENERATED.map(generate).to_vec();
    for plain in [key_on(&lines[0]), key_on(&lines[1])] {
        let label = format!("sk-{}@openssh.com", plain.algorithm());
        let mut fields = fields(plain.blob());
        fields[0] = label.clone().into();
        fields.push(b"ssh:".into());
        lines.push(key_text(&label, &strings(&fields)));
    }
    lines
});

fn key_on(line: &str) -> PublicKey {
    Line::parse(line).unwrap().key().unwrap()
}

fn sample(algorithm: &str) -> PublicKey {
    key_on(EVERY_TYPE.iter().find(|line| line.starts_with(algorithm)).unwrap())
}

/// The key's blob with one field changed; field 0 is the type.
fn with_field_changed(key: &PublicKey, field: usize, change: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let mut fields = fields(key.blob());
    fields[field] = change(&fields[field]);
    strings(&fields)
}

fn zeros_before(field: &[u8]) -> Vec<u8> {
    [&[0, 0, 0], field].concat()
}

fn nul_after(field: &[u8]) -> Vec<u8> {
    [field, &[0]].concat()
}

/// Pairs of a key and a non-canonical blob that OpenSSH reads as the same key.
fn other_encodings() -> Vec<(PublicKey, Vec<u8>)> {
    let spelling = |algorithm, field, change: fn(&[u8]) -> Vec<u8>| {
        (sample(algorithm), with_field_changed(&sample(algorithm), field, change))
    };
    vec![
        spelling("ssh-rsa", 0, |_| b"rsa-sha2-256".into()),
        spelling("ssh-rsa", 0, |_| b"rsa-sha2-512".into()),
        spelling("ssh-rsa", 1, zeros_before),
        spelling("ssh-rsa", 2, zeros_before),
        spelling("ecdsa-sha2-nistp256", 1, nul_after),
        spelling("ecdsa-sha2-nistp384", 1, nul_after),
        spelling("ecdsa-sha2-nistp521", 1, nul_after),
        spelling("sk-ecdsa", 1, nul_after),
        spelling("sk-ecdsa", 3, nul_after),
        spelling("sk-ssh-ed25519", 2, nul_after),
    ]
}

fn authority() -> (SigningKey, Vec<u8>) {
    let key = SigningKey::from_bytes(&[9; 32]);
    let blob = strings(&[&b"ssh-ed25519"[..], key.verifying_key().as_bytes()]);
    (key, blob)
}

/// Builds a certificate line with both blobs exactly as given; `ssh-keygen -s` would normalise
/// them. The signature is valid only if `authority_blob` comes from [`authority`].
fn certificate(key_blob: &[u8], authority_blob: &[u8]) -> String {
    let key = fields(key_blob);
    let base = str::from_utf8(&key[0]).unwrap().trim_end_matches("@openssh.com");
    let label = format!("{base}-cert-v01@openssh.com");
    let mut blob = strings(&[label.as_bytes(), &[7; 32]]);
    blob.extend(strings(&key[1..]));
    blob.extend(1_u64.to_be_bytes());
    blob.extend(1_u32.to_be_bytes());
    blob.extend(strings(&[&b"not UTF-8: \xff"[..], &strings(&["core"])]));
    blob.extend([0, u64::MAX].map(u64::to_be_bytes).concat());
    blob.extend(strings(&[&[][..], &[], &[], authority_blob]));
    let signature = authority().0.sign(&blob).to_bytes();
    blob.extend(strings(&[strings(&[&b"ssh-ed25519"[..], &signature])]));
    key_text(&label, &blob)
}

fn offer(line: &str) -> Offer {
    Line::parse(line).unwrap().offer
}

#[test]
fn fingerprints_equal_ssh_keygens_for_every_type() {
    let keygen = Keygen::new();
    for line in &*EVERY_TYPE {
        let key = key_on(line);
        assert_eq!(key.fingerprint(), keygen.fingerprint(line), "{line}");
        assert!(line.starts_with(&key.to_string()), "{line}");
        assert_eq!(key.rsa_bits(), line.starts_with("ssh-rsa").then_some(2048));
    }
}

#[test]
fn a_certificate_of_any_type_yields_its_key_and_its_ca() {
    let keygen = Keygen::new();
    for (line, (kind, bits)) in EVERY_TYPE.iter().zip(GENERATED.iter().cycle().skip(1)) {
        let name = key_on(line).algorithm();
        let authority = keygen.generate(name, kind, bits);
        let offer = offer(&keygen.certify(name, line));
        assert_eq!(offer.fingerprint(), keygen.fingerprint(line), "{line}");
        assert_eq!(offer.authority(), Some(keygen.fingerprint(&authority)), "{line}");
        assert_eq!(offer.rsa_bits(), key_on(line).rsa_bits());
    }
}

#[test]
fn another_encoding_is_the_same_key() {
    let keygen = Keygen::new();
    for (key, blob) in other_encodings() {
        let text = key_text(key.algorithm(), &blob);
        assert_eq!(keygen.fingerprint(&text), key.fingerprint(), "{text}");
        assert_eq!(text.parse(), Ok(key), "{text}");
    }
}

#[test]
fn another_encoding_inside_a_certificate_is_the_same_key() {
    let keygen = Keygen::new();
    for (key, blob) in other_encodings() {
        let line = certificate(&blob, &authority().1);
        assert_eq!(keygen.fingerprint(&line), key.fingerprint(), "{line}");
        assert_eq!(offer(&line).fingerprint(), key.fingerprint(), "{line}");
    }
}

#[test]
fn another_encoding_of_a_certificates_ca_is_the_same_ca() {
    for (key, blob) in other_encodings() {
        let line = certificate(ed25519(1).blob(), &blob);
        assert_eq!(offer(&line).authority(), Some(key.fingerprint()), "{line}");
    }
}

#[test]
fn an_rsa_key_under_a_signature_label_prints_as_ssh_rsa() {
    let key = sample("ssh-rsa");
    for label in ["rsa-sha2-256", "rsa-sha2-512"] {
        assert_eq!(parse::<PublicKey>(&key_text(label, key.blob())).to_string(), key.to_string());
    }
}

#[test]
fn rsa_sizes_are_exact_and_a_refusal_names_the_size() {
    for bits in [1024, 1025, 2047, 2048, 16_384] {
        assert_eq!(key_of(&rsa_blob(bits)).unwrap().rsa_bits(), Some(bits as u32));
    }
    for bits in [768, 1023, 16_385] {
        assert_contains(&key_of(&rsa_blob(bits)).unwrap_err().0, &format!("{bits} bits"));
    }
}

#[test]
fn a_refusal_names_the_unsupported_algorithm() {
    for name in ["ssh-xmss@openssh.com", "ssh-mldsa44-ed25519@openssh.com"] {
        let blob = strings(&[name, "key"]);
        assert_contains(&refusal::<PublicKey>(&key_text(name, &blob)), name);
        assert_contains(&refusal::<PublicKey>(&key_text("ssh-ed25519", &blob)), name);
    }
}

#[test]
fn a_dsa_key_can_be_revoked_but_not_granted() {
    let blob = strings(&["ssh-dss", "p", "q", "g", "y"]);
    let padded = strings(&["ssh-dss", "\0p", "q", "g", "\0\0y"]);
    let fingerprint = Fingerprint(keylist::Digest::of(&blob).0);
    assert_eq!(Offer::from_blob(&padded).unwrap().fingerprint(), fingerprint);
    assert_contains(&key_of(&blob).unwrap_err().0, "ssh-dss");
}

#[test]
fn granting_a_certificate_is_refused_in_favour_of_its_ca() {
    let why = refusal::<PublicKey>(&certificate(ed25519(1).blob(), &authority().1));
    assert_contains(&why, "CA");
    assert_contains(&why, "cert-authority");
}

#[test]
fn a_wrong_label_is_refused_with_what_the_key_is() {
    assert_contains(
        &refusal::<PublicKey>(&key_text("ssh-rsa", ed25519(1).blob())),
        "is ssh-ed25519",
    );
    let line = certificate(ed25519(1).blob(), &authority().1);
    let base64 = line.split_once(' ').unwrap().1;
    assert_contains(&Offer::parse("ssh-ed25519", base64).unwrap_err().0, "is a certificate");
}

#[test]
fn malformed_keys_that_openssh_refuses_are_refused() {
    let keygen = Keygen::new();
    let change = |algorithm, field, change: fn(&[u8]) -> Vec<u8>| {
        key_text(
            sample(algorithm).algorithm(),
            &with_field_changed(&sample(algorithm), field, change),
        )
    };
    let compressed = |point: &[u8]| [&[2], &point[1..33]].concat();
    for text in [
        change("ssh-ed25519", 1, |key| key[1..].into()),
        change("ssh-ed25519", 1, nul_after),
        change("ssh-rsa", 2, |modulus| modulus[1..].into()),
        change("ecdsa-sha2-nistp256", 1, |_| b"nistp384".into()),
        change("ecdsa-sha2-nistp256", 1, |_| b"nistp256\0\0".into()),
        change("ecdsa-sha2-nistp256", 2, compressed),
        change("ecdsa-sha2-nistp256", 2, nul_after),
        change("sk-ecdsa", 1, |_| b"nistp384".into()),
        change("sk-ecdsa", 2, compressed),
        change("sk-ssh-ed25519", 1, nul_after),
        change("sk-ssh-ed25519", 2, |_| b"ssh:\0\0".into()),
        change("sk-ssh-ed25519", 2, |_| b"ssh:\0x".into()),
    ] {
        keygen.write("bad.pub", &text);
        assert!(!keygen.run(&["-l", "-f", "bad.pub"]).status.success(), "{text}");
        assert_contains(&refusal::<PublicKey>(&text), "damaged");
    }
}

#[test]
fn a_blob_that_is_truncated_or_has_trailing_bytes_is_refused() {
    for key in EVERY_TYPE.iter().map(|line| key_on(line)) {
        let blob = key.blob();
        assert!((0..blob.len()).all(|end| Offer::from_blob(&blob[..end]).is_err()));
        assert!(Offer::from_blob(&nul_after(blob)).is_err());
    }
    assert!(Offer::parse("ssh-ed25519", &"A".repeat(limits::KEY_BASE64 + 4)).is_err());
}

#[test]
fn a_certificate_cannot_be_a_ca() {
    let inner = strings(&["ssh-ed25519-cert-v01@openssh.com", "key"]);
    assert!(Line::parse(&certificate(ed25519(1).blob(), &inner)).is_err());
}

#[test]
fn a_fingerprint_is_sha256_and_whole() {
    let text = ed25519(1).fingerprint().to_string();
    assert_eq!(text.parse(), Ok(ed25519(1).fingerprint()));
    assert_eq!(format!("{text}=").parse(), Ok(ed25519(1).fingerprint()));
    for bad in [&text[7..], &text[..49], &format!("{text}A"), "MD5:00:11", "SHA256:", ""] {
        assert_contains(&refusal::<Fingerprint>(bad), "ssh-keygen -l");
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn an_accepted_key_prints_as_itself(
        which: prop::sample::Index,
        field: prop::sample::Index,
        before in prop::collection::vec(prop_oneof![3 => Just(0), 1 => any::<u8>()], 0..3),
        after in prop::collection::vec(prop_oneof![3 => Just(0), 1 => any::<u8>()], 0..3),
    ) {
        let key = key_on(which.get::<String>(&EVERY_TYPE));
        let field = field.index(fields(key.blob()).len());
        let blob = with_field_changed(&key, field, |old| [&before, old, &after].concat());
        if let Ok(key) = key_of(&blob) {
            prop_assert_eq!(key.to_string().parse(), Ok(key));
        }
    }
}

#[test]
fn a_key_of_a_future_type_has_the_fingerprint_of_its_bytes() {
    let blob = strings(&["ssh-future@example.com", "one", "two"]);
    assert_eq!(Offer::from_blob(&blob).unwrap().fingerprint().0, keylist::Digest::of(&blob).0);
    assert!(Offer::from_blob(&blob[..blob.len() - 1]).is_err());
    assert!(keylist::Line::parse(&key_text("ssh-other@example.com", &blob)).is_err());
    // sshd reads these as known types, or they are certificates, so their bytes give no fingerprint.
    for name in [
        "ED25519",
        "ECDSA-SK",
        "webauthn-sk-ecdsa-sha2-nistp256@openssh.com",
        "x-cert-v01@openssh.com",
    ] {
        assert!(Offer::from_blob(&strings(&[name, "key"])).is_err(), "{name}");
    }
}
