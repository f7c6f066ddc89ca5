//! Signing on in a real browser: to the console, and on behalf of the command line.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use keyvouch_tests::{Run, eventually, user};
use serde_json::json;

use super::{Company, assert_has};
use crate::console::browser::Browser;
use crate::ssh::fleet::Host;
use crate::support::member::Member;
use crate::support::team::Typist;

#[test]
fn a_browser_signs_in_and_a_new_hire_gets_from_nothing_to_ssh_with_one_command() {
    let Some(company) = Company::new(json!({})) else { return };
    let Some(browser) = Browser::start_or_skip() else { return };
    let Company { service, provider } = &company;
    service.does(&format!(
        "group create sre\ngroup set sre --from-provider oncall\ngrant add prod --group sre --account {}",
        user()
    ));
    let host = Host::start(service, "web-1", json!({}));
    provider.account("ann", json!({ "groups": ["oncall"] }));
    let sign_in_there = || {
        browser.set("login", "ann");
        browser.press("Sign in");
    };

    browser.open(&format!("{}/console/me", service.url));
    browser.press("Sign in with single sign-on");
    sign_in_there();
    browser.shows(&["My keys", "ann@example.com", "sre", "sso"]);

    // At a terminal, with a `browser` that only says what to open.
    let ann = Member::stranger();
    let (opener, opened) = (ann.home.path().join("browser"), ann.home.path().join("opened"));
    fs::write(&opener, "#!/bin/sh\necho \"$1\" >~/url && mv ~/url ~/opened\n").unwrap();
    fs::set_permissions(&opener, fs::Permissions::from_mode(0o755)).unwrap();
    let mut terminal = ann.by_way_of("script");
    terminal
        .env("BROWSER", opener)
        .env("URL", &service.url)
        .env("CA", service.data_dir().join("ca.pem"));
    // ssh-keygen then takes the passphrase from a program that prints none.
    terminal.env("SSH_ASKPASS", "/bin/true").env("SSH_ASKPASS_REQUIRE", "force");
    terminal.args(["-qec", r#""$KEYVOUCH" login "$URL" --sso --ca "$CA""#, "/dev/null"]);
    let said = std::thread::scope(|scope| {
        let login = scope.spawn(|| terminal.run_with(b"y\n").ok());
        eventually("the browser is opened", || opened.exists());
        browser.open(fs::read_to_string(&opened).unwrap().trim());
        sign_in_there();
        browser.shows(&["Signed in as ann@example.com"]);
        login.join().unwrap()
    });
    assert_has(&said, &["Make a new key in", "Registered SHA256:"]);
    fs::copy(ann.home.path().join(".ssh/id_ed25519"), &ann.key.private).unwrap();
    fs::copy(ann.home.path().join(".ssh/id_ed25519.pub"), &ann.key.public).unwrap();
    assert!(host.sshd.admits(&ann.key));

    let elsewhere = Member::stranger();
    let (mut login, code) = company.starts_login(&elsewhere, "");
    browser.open(&format!("{}/console/sso/confirm", service.url));
    browser.set("code", &code.to_lowercase().replace('-', " "));
    browser.press("Continue");
    browser.shows(&["asks to act as you", "127."]);
    browser.press("Confirm and sign in");
    sign_in_there();
    browser.shows(&["Go back to your terminal"]);
    eventually("the command ends", || !login.is_running());
    assert_eq!(elsewhere.json("whoami")["person"], "ann@example.com");
}
