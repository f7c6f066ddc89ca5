//! `keyvouch login`, and what ends a sign-in.

use std::fs;
use std::process::Command;

use keyvouch_tests::{Daemon, Key, Run, Service, eventually};

use serde_json::json;

use crate::support::member::Member;
use crate::support::team::{Typist, text, two_clusters};

#[test]
fn each_type_of_key_file_signs_in() {
    let service = Service::start(&[]);
    for (kind, bits) in [("ecdsa", "256"), ("ecdsa", "384"), ("ecdsa", "521"), ("rsa", "2048")] {
        let ann = Member { key: Key::generate(&["-t", kind, "-b", bits]), ..Member::stranger() };
        ann.accept(&service.url, &service.types(&format!("person invite ann-{bits}")).ok()).ok();
        assert_eq!(ann.json("whoami")["fingerprint"], ann.key.fingerprint());
    }
    let weak = Member { key: Key::generate(&["-t", "rsa", "-b", "1024"]), ..Member::stranger() };
    assert!(!weak.accept(&service.url, &service.types("person invite bob").ok()).succeeded());
}

#[test]
fn a_real_agent_signs_in_with_whichever_of_its_keys_is_registered() {
    let (service, ann, other) = (Service::start(&[]), Member::stranger(), Key::ed25519());
    let socket = ann.home.path().join("agent");
    let log = ann.home.path().join("agent.log");
    let _agent = Daemon::start(Command::new("ssh-agent").args(["-D", "-a"]).arg(&socket), &log);
    eventually("the agent listens", || std::os::unix::net::UnixStream::connect(&socket).is_ok());
    for key in [&other, &ann.key] {
        Command::new("ssh-add").arg(&key.private).env("SSH_AUTH_SOCK", &socket).run().ok();
        fs::remove_file(&key.private).unwrap();
    }
    let login = |arguments: &[&str]| {
        ann.keyvouch()
            .env("SSH_AUTH_SOCK", &socket)
            .args(["login", &service.url])
            .args(arguments)
            .run()
    };
    let invitation = service.types("person invite ann").ok();
    login(&["--invitation", &invitation]).fails_with("choose the key to register with -i");
    login(&["--invitation", &invitation, "-i", ann.key.file()]).ok();

    fs::remove_file(ann.contexts()).unwrap();
    login(&["--pin", &text(&service.json("whoami")["pin"])]).ok();
    assert_eq!(ann.json("whoami")["fingerprint"], ann.key.fingerprint());
}

#[test]
fn a_key_that_is_only_attributed_to_a_person_does_not_sign_in() {
    let (service, mallory) = (two_clusters(), Member::stranger());
    service.does(&format!(
        "person add ann\nkey add test --account a --person ann {}",
        mallory.key.file()
    ));
    let pin = text(&service.json("whoami")["pin"]);
    mallory.sign_in(&format!("{} --pin {pin}", service.url)).fails_with("is not registered");
}

#[test]
fn a_sign_in_dies_with_its_key_or_its_person() {
    let service = two_clusters();
    let endings = [
        "person key remove KEY --person NAME",
        "revoke KEY",
        "person suspend NAME",
        "person remove NAME",
        "revoke --person NAME",
    ];
    let bystander = Member::join(&service, "bystander");
    for (n, ending) in endings.into_iter().enumerate() {
        let member = Member::join(&service, &format!("p{n}"));
        assert!(member.is_signed_in());
        service.does(&ending.replace("NAME", &format!("p{n}")).replace("KEY", member.key.file()));
        assert!(!member.is_signed_in(), "{ending}");
        member.sign_in("").fails_with("could not sign in");
    }
    assert!(bystander.is_signed_in());
}

#[test]
fn a_sign_in_ends_by_logout_removal_or_expiry_and_a_resumption_does_not_revive_it() {
    let service = Service::start(&[]);
    let ann = Member::join(&service, "ann");
    ann.does("logout");
    assert!(!ann.is_signed_in());
    ann.sign_in("").ok();
    service.does(&format!("sign-in remove {}", ann.lists("sign-in list", "id")[0]));
    assert!(!ann.is_signed_in());
    ann.sign_in("").ok();
    service.does("person suspend ann\nperson resume ann");
    assert!(!ann.is_signed_in());
    ann.sign_in("--ttl 25h").fails_with("at most");
    ann.sign_in("--ttl 1s").ok();
    eventually("it has expired", || !ann.is_signed_in());
}

#[test]
fn a_sign_in_loses_a_role_at_once() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    ann.types("key list prod").fails_with("needs the role viewer in cluster prod");
    let role = text(&service.json("role add viewer --person ann --cluster prod")["id"]);
    ann.does("key list prod");
    service.does(&format!("role remove {role}"));
    ann.types("key list prod").fails_with("needs the role");

    service.does("group create sre\nrole add viewer --group sre");
    for ending in ["group remove-member sre ann", "group remove sre"] {
        service.does("group add-member sre ann");
        ann.does("key list prod");
        service.does(ending);
        ann.types("key list prod").fails_with("needs the role");
    }
}

#[test]
fn a_key_revoked_in_one_cluster_has_no_role_there_and_changes_no_other_key() {
    let service = two_clusters();
    let ann = Member::join(&service, "ann");
    let spare = ann.add_key();
    service.does("role add admin --person ann");
    let revocation =
        text(&service.json(&format!("revoke {} --cluster test", ann.key.file()))["id"]);

    ann.types("key list test").fails_with("needs the role");
    ann.types(&format!("revocation lift {revocation} --reason mine")).fails_with("another admin");
    let token = text(&ann.json("token create t --role admin")["token"]);
    service.call_as(&token, "GET", "/v1/clusters/test/keys", None).expect(403);
    let lift = format!("/v1/revocations/{revocation}/lift");
    service.call_as(&token, "POST", &lift, Some(&json!({ "reason": "mine" }))).expect(403);
    ann.types("person invite ann --existing").fails_with("is revoked in a cluster");
    let new = Key::ed25519();
    ann.types(&format!("person key add {}", new.private.display()))
        .fails_with("is revoked in a cluster");
    ann.types(&format!("person key remove {}", spare.file())).fails_with("is revoked in a cluster");
    ann.does("join-token create prod");

    let ann = Member { key: spare, ..ann };
    ann.sign_in("").ok();
    ann.does("key list test\nperson invite bob");
}
