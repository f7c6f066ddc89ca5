//! The signed challenge, made as another client would make it.

use std::process::Command;

use ed25519_dalek::{Signer, SigningKey};
use keylist::Digest;
use keylist::protocol::PageBytes as Base64;
use keyvouch_tests::{Key, Reply, Run, Service, scratch};
use serde_json::{Value, json};

use crate::support::member::Member;
use crate::support::team::{Typist, checkpoint, text};

const SIGN_IN: &str = "keyvouch-sign-in";
const REGISTER: &str = "keyvouch-register";

fn challenge(service: &Service) -> String {
    text(&service.call_as("", "POST", "/v1/challenges", None).expect(201)["challenge"])
}

fn prove(key: &Key, namespace: &str, audience: &str, challenge: &str) -> Value {
    let mut sign = Command::new("ssh-keygen");
    sign.args(["-Y", "sign", "-n", namespace, "-f"]).arg(&key.private);
    let signature = sign.run_with(format!("{audience} {challenge}").as_bytes()).ok();
    json!({ "audience": audience, "challenge": challenge, "signature": signature })
}

fn sign_in(service: &Service, proof: &Value) -> Reply {
    service.call_as("", "POST", "/v1/sign-ins", Some(&json!({ "proof": proof })))
}

#[test]
fn a_challenge_works_once_even_across_a_restart() {
    let mut service = Service::start(&[]);
    let ann = Member::join(&service, "ann");
    let proof = prove(&ann.key, SIGN_IN, &service.url, &challenge(&service));
    assert_eq!(sign_in(&service, &proof).expect(201)["person"], "ann");
    sign_in(&service, &proof).refused(401, "it has been used");
    service.restart();
    sign_in(&service, &proof).refused(401, "it has been used");
}

#[test]
fn a_signature_for_another_service_namespace_or_challenge_is_refused() {
    let (service, other) = (Service::start(&[]), Service::start(&[]));
    let (key, ours, url) = (Member::join(&service, "ann").key, challenge(&service), &service.url);
    let before = checkpoint(&service);

    sign_in(&service, &prove(&key, SIGN_IN, url, &challenge(&other)))
        .refused(401, "proof.challenge");
    for audience in [other.url.clone(), text(&other.json("whoami")["pin"])] {
        let mut relayed = prove(&key, SIGN_IN, &audience, &ours);
        sign_in(&service, &relayed).refused(401, "proof.audience");
        relayed["audience"] = url.as_str().into();
        sign_in(&service, &relayed).refused(401, "proof.signature");
    }
    for namespace in ["git", "file", REGISTER] {
        sign_in(&service, &prove(&key, namespace, url, &ours)).refused(401, "proof.signature");
    }
    let mut stale = prove(&key, SIGN_IN, url, &ours);
    stale["challenge"] = challenge(&service).into();
    sign_in(&service, &stale).refused(401, "proof.signature");

    assert_eq!(checkpoint(&service), before);
    sign_in(&service, &prove(&key, SIGN_IN, url, &ours)).expect(201);
}

#[test]
fn people_register_a_key_only_by_proving_that_they_hold_it() {
    let service = Service::start(&[]);
    let (token, key) = (Member::join(&service, "ann").token(), Key::ed25519());
    let register = |body| service.call_as(&token, "POST", "/v1/people/ann/keys", Some(&body));
    let proof = |namespace| prove(&key, namespace, &service.url, &challenge(&service));
    register(json!({ "public_key": key.line() })).refused(403, "prove that you hold the key");
    register(json!({ "proof": proof(SIGN_IN) })).refused(422, "proof.signature");
    let proof = proof(REGISTER);
    assert_eq!(register(json!({ "proof": proof })).expect(201)["fingerprint"], key.fingerprint());
    register(json!({ "proof": proof })).refused(422, "it has been used");
}

/// What an `sk-ssh-ed25519` authenticator does, in software. See OpenSSH's PROTOCOL.u2f.
struct SecurityKey(SigningKey);

fn strings(parts: &[&[u8]]) -> Vec<u8> {
    parts.iter().flat_map(|part| [&(part.len() as u32).to_be_bytes(), *part].concat()).collect()
}

impl SecurityKey {
    const TYPE: &str = "sk-ssh-ed25519@openssh.com";

    fn blob(&self) -> Vec<u8> {
        strings(&[Self::TYPE.as_bytes(), self.0.verifying_key().as_bytes(), b"ssh:"])
    }

    fn sign(&self, message: &str, touched: bool) -> String {
        let (terms, state) =
            (strings(&[SIGN_IN.as_bytes(), b"", b"sha256"]), [touched.into(), 0, 0, 0, 7]);
        let data = [&b"SSHSIG"[..], &terms, &strings(&[&Digest::of(message).0])].concat();
        let signed =
            self.0.sign(&[&Digest::of("ssh:").0[..], &state, &Digest::of(data).0].concat());
        let signature =
            [&strings(&[Self::TYPE.as_bytes(), &signed.to_bytes()])[..], &state].concat();
        let whole =
            [&b"SSHSIG\0\0\0\x01"[..], &strings(&[&self.blob()]), &terms, &strings(&[&signature])];
        let encoded = Base64(whole.concat()).to_string();
        let lines: Vec<_> = encoded.as_bytes().chunks(70).map(String::from_utf8_lossy).collect();
        format!(
            "-----BEGIN SSH SIGNATURE-----\n{}\n-----END SSH SIGNATURE-----\n",
            lines.join("\n")
        )
    }
}

#[test]
fn a_security_key_signs_in_only_if_it_was_touched() {
    let (service, key) = (Service::start(&[]), SecurityKey(SigningKey::from_bytes(&[7; 32])));
    service.does("person add ann");
    let line = format!("{} {}", SecurityKey::TYPE, Base64(key.blob()));
    service.post("/v1/people/ann/keys", json!({ "public_key": line })).expect(201);
    let (challenge, folder) = (challenge(&service), scratch());
    let (message, file) = (format!("{} {challenge}", service.url), folder.path().join("sig"));
    for (touched, status) in [(false, 401), (true, 201)] {
        let signature = key.sign(&message, touched);
        // OpenSSH accepts both signatures, so only the touch flag decides the result.
        std::fs::write(&file, &signature).unwrap();
        let mut check = Command::new("ssh-keygen");
        check.args(["-Y", "check-novalidate", "-n", SIGN_IN, "-s"]).arg(&file);
        check.run_with(message.as_bytes()).ok();
        let proof =
            json!({ "audience": service.url, "challenge": challenge, "signature": signature });
        sign_in(&service, &proof).expect(status);
    }
}
