//! Invitations, and how a newcomer comes to trust the service.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use keyvouch_tests::{Service, eventually};
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::support::member::Member;
use crate::support::team::{Typist, checkpoint, text};

#[apply(on_both_engines!)]
fn an_invitation_registers_one_key_once() {
    let (service, ann, other) = (Service::start(&[]), Member::stranger(), Member::stranger());
    let invitation = service.types("person invite ann").ok();
    assert!(ann.accept(&service.url, &invitation).ok().contains("Signed in as ann"));
    other.accept(&service.url, &invitation).fails_with("it is used, expired or unknown");
    assert_eq!(
        crate::support::team::column(&ann.json("person show")["keys"], "fingerprint"),
        [ann.key.fingerprint()]
    );
    assert!(service.lists("invitation list", "id").is_empty());
}

#[test]
fn an_invitation_ends_by_expiry_withdrawal_replacement_or_suspension() {
    let (service, ann) = (Service::start(&[]), Member::stranger());
    let refused = |invitation: &serde_json::Value| {
        ann.accept(&service.url, &text(&invitation["token"]))
            .fails_with("used, expired or unknown");
    };
    let expired = service.json("person invite ann --ttl 1s");
    eventually("it has expired", || service.lists("invitation list", "id").is_empty());
    refused(&expired);

    let (replaced, withdrawn) =
        (service.json("person invite ann"), service.json("person invite ann"));
    refused(&replaced);
    let id = text(&withdrawn["id"]);
    assert!(!service.types(&format!("invitation show {id}")).ok().contains("kvi"));
    service.does(&format!("invitation remove {id}"));
    refused(&withdrawn);

    let suspended = service.json("person invite ann");
    service.does("person suspend ann");
    service.types("person invite ann").fails_with("person resume");
    service.does("person resume ann");
    refused(&suspended);
    service.types("person invite ann --ttl 8d").fails_with("7d at most");
    ann.accept(&service.url, &text(&suspended["token"])[..40]).fails_with("not a whole invitation");
}

#[test]
fn the_services_own_authority_is_never_trusted_silently() {
    let service = Service::start(&[]);
    let ann = Member::stranger();
    service.does(&format!("person add ann\nperson key add --person ann {}", ann.key.file()));
    let (url, pin) = (&service.url, text(&service.json("whoami")["pin"]));
    let before = checkpoint(&service);
    ann.sign_in(url).fails_with("--pin");
    ann.sign_in(&format!("{url} --pin {}", "0".repeat(64))).fails_with("is not the service");
    ann.sign_in(&format!("http://127.0.0.1:1 --pin {pin}")).fails_with("cannot be checked");
    assert!(!ann.contexts().exists());
    assert_eq!(checkpoint(&service), before);
    ann.sign_in(&format!("{url} --pin {pin}")).ok();
    ann.sign_in("").ok();
}

/// A TLS server that answers every request with `body`. Returns its URL and each request's head.
fn impostor(body: String) -> (String, mpsc::Receiver<String>) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config =
        Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap());
    let (listener, (heard, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let tls = rustls::ServerConnection::new(config.clone()).unwrap();
            let mut stream = rustls::StreamOwned::new(tls, socket);
            let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            if !head.is_empty() && heard.send(head.join("\n")).is_ok() {
                let _ = write!(
                    stream,
                    "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        }
    });
    (url, heads)
}

#[test]
fn a_server_that_the_invitation_does_not_name_is_sent_no_secret() {
    let (service, other, ann) = (Service::start(&[]), Service::start(&[]), Member::stranger());
    let invitation = service.types("person invite ann").ok();
    for (shown, error) in [(&other, "is not the service"), (&service, "certificate")] {
        let authority = std::fs::read_to_string(shown.data_dir().join("ca.pem")).unwrap();
        let (url, heads) = impostor(authority);
        ann.accept(&url, &invitation).fails_with(error);
        let heads: Vec<_> = heads.try_iter().collect();
        assert_eq!(heads.len(), 1, "{heads:?}");
        assert!(heads[0].starts_with("GET /v1/authority HTTP/1.1"), "{heads:?}");
        assert!(!heads[0].contains("authorization") && !heads[0].contains("content-length"));
    }
    ann.accept(&service.url, &invitation).ok();
}
