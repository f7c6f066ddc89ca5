//! Signing with keys that need a person: one with a passphrase, and a security key.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use keyvouch_tests::console::Visitor;
use keyvouch_tests::{Key, Service, openssh_or_skip};

use crate::support::member::Member;
use crate::support::team::Typist;

/// Runs the line at a terminal, on a desktop with no askpass program, and types the passphrase when
/// it is asked for. Returns what the terminal showed.
fn at_a_terminal(mut script: Command, line: &str, passphrase: &str) -> String {
    script.env("DISPLAY", ":0").env("SSH_ASKPASS", "/missing").args(["-qec", line, "/dev/null"]);
    let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut keyboard, mut screen) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (mut shown, mut asked, mut buffer) = (String::new(), 0, [0; 4096]);
    while let Ok(size @ 1..) = screen.read(&mut buffer) {
        shown += &String::from_utf8_lossy(&buffer[..size]);
        if shown.matches("Enter passphrase").count() > asked {
            asked += 1;
            writeln!(keyboard, "{passphrase}").unwrap();
        }
    }
    assert!(child.wait().unwrap().success(), "{shown}");
    assert_eq!(asked, usize::from(!passphrase.is_empty()), "{shown}");
    shown
}

/// The key registers by the CLI, and then signs in by the command that the console shows.
fn signs_in_both_ways(key: Key, passphrase: &str, environment: &[(&str, &str)]) {
    let (service, ann) = (Service::start(&[]), Member { key, ..Member::stranger() });
    let types = |line: &str| {
        let mut script = ann.by_way_of("script");
        script.envs(environment.iter().copied());
        at_a_terminal(script, line, passphrase)
    };
    let (invitation, file) =
        (service.types("person invite ann").ok(), ann.key.private.to_str().unwrap());
    types(&format!(
        "\"$KEYVOUCH\" login {} --invitation {} -i {file}",
        service.url,
        invitation.trim()
    ));
    assert_eq!(ann.json("whoami")["person"], "ann");

    let stranger = Visitor::stranger(&service);
    let page = stranger.get("/console/sign-in?with=key");
    let shown = types(&page.between("<pre>", "</pre>")[0].replace("~/.ssh/id_ed25519", file));
    let proof = [("challenge", page.value_of("challenge")), ("signature", shown)];
    let visitor = stranger.signed_in_by(&stranger.post("/console/sign-in", &proof));
    visitor.get("/console/me").says(200, &[&ann.key.fingerprint()[..19]]);
}

#[test]
fn a_key_with_a_passphrase_is_asked_for_it_at_the_terminal() {
    let key = Key::generate(&["-t", "ed25519", "-a", "1", "-N", "open sesame"]);
    signs_in_both_ways(key, "open sesame", &[]);
}

#[test]
fn a_security_key_signs_through_its_provider() {
    let Some(provider) = openssh_or_skip("sk-dummy") else { return };
    let provider = provider.to_str().unwrap();
    for kind in ["ed25519-sk", "ecdsa-sk"] {
        let key = Key::generate(&["-t", kind, "-w", provider]);
        signs_in_both_ways(key, "", &[("SSH_SK_PROVIDER", provider)]);
    }
}
