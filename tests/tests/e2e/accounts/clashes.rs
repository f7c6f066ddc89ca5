//! Accounts, ids and homes that keyvouch did not make.

use keyvouch_tests::Key;
use serde_json::json;

use super::site::Site;
use crate::support::team::Typist;

#[test]
fn opting_in_stops_at_a_clash_until_the_account_is_adopted() {
    let Some(site) = &Site::plain() else { return };
    let Site { machine, service } = site;
    let (ann, bob) = (site.member("ann"), site.member("bob"));
    service.does("person set ann --uid 2001");
    site.grant(json!({ "sudo": true }));
    let before = machine.snapshot();
    let refused = machine.helper("install --accounts").fails_with("some accounts clash");
    assert!(
        refused.stdout.contains("accounts adopt ann")
            && refused.stdout.contains("accounts adopt bob")
    );
    assert_eq!(machine.snapshot(), before);
    assert!(site.admits("ann", &ann));

    assert_eq!(machine.helper("accounts adopt --matching").ok(), "Adopted ann.\n");
    machine.helper("install --accounts").fails_with("some accounts clash");
    assert!(machine.helper("accounts adopt bob").ok().contains("keeps the UID 2002"));
    // A name that keyvouch would not make may exist all the same.
    machine.sh("useradd --badname -m -p '*' 1st").ok();
    let first = site.member("1st");
    machine.helper("install --accounts").fails_with("some accounts clash");
    machine.helper("accounts adopt 1st").ok();
    machine.helper("install --accounts").ok();
    site.apply().ok();
    assert!(site.admits("1st", &first));
    assert_eq!(site.run("bob", &bob, "id -u; sudo -n id -u").ok(), "2002\n0\n");
    service.does("group remove-member sre bob");
    site.apply().ok();
    assert!(site.is_expired("bob") && !site.is_expired("ann"));
}

#[test]
fn what_is_someone_elses_is_neither_opened_nor_changed_and_the_service_says_so() {
    let Some(site) = &Site::new() else { return };
    let Site { machine, service } = site;
    machine.sh("useradd -r -m -s /bin/sh -p '*' postgres; useradd -u 5000 other; install -d -o bob /home/eve").ok();
    let [postgres, dan, eve, boss] =
        ["postgres", "dan", "eve", "boss"].map(|name| site.member(name));
    service.does("person set dan --uid 5000\nperson set boss --login root --force");
    site.grant(json!({ "sudo": true, "force": true }));
    let files = || machine.read("/etc/{passwd,shadow,group}");
    let before = files();
    let ran = site.apply();
    for said in [
        "postgres clashes",
        "UID 5000 is that of other",
        "/home/eve belongs to someone else",
        "root clashes",
    ] {
        assert!(!ran.succeeded() && ran.stdout.contains(said), "{ran:#?}");
    }
    for (login, key) in [("postgres", &postgres), ("dan", &dan), ("eve", &eve), ("root", &boss)] {
        assert!(!site.admits(login, key), "{login}");
    }
    assert!(!site.may_sudo("postgres", "id") && !site.may_sudo("other", "id"));

    machine.helper("sync").ok();
    let explained = service.types(&format!("explain postgres@web-1 {}", postgres.file()));
    assert!(!explained.succeeded() && explained.stdout.contains("clashes"), "{explained:#?}");
    assert!(
        service.types("access --person dan").ok().contains("on web-1, the account dan clashes")
    );
    assert!(machine.helper("doctor").stdout.contains("postgres clashes"));
    machine.helper("accounts adopt postgres").fails_with("is a system account");
    machine.helper("accounts adopt root --force").fails_with("is root");

    // A grant that names the account is not affected.
    let dba = Key::ed25519();
    service.grant(&dba, json!({ "account": "postgres" }));
    machine.start("setpriv --reuid postgres sleep 901");
    service.does("person suspend postgres\nperson suspend boss");
    site.apply();
    assert!(site.admits("postgres", &dba) && site.runs("sleep 901"));
    assert_eq!(files(), before);
}

#[test]
fn a_namesake_gets_neither_the_account_nor_the_uid_and_an_admins_expiry_stands() {
    let Some(site) = &Site::new() else { return };
    let Site { machine, service } = site;
    let (_, dan) = (site.member("cat"), site.member("dan"));
    site.grant(json!({ "sudo": true }));
    site.apply().ok();
    service.does("person remove cat");
    let second = site.member("cat");
    assert_eq!(service.get("/v1/people/cat").body["uid"], 70_002);
    assert!(site.apply().stdout.contains("cat clashes: it belongs to an earlier person"));
    assert!(!site.admits("cat", &second) && !site.may_sudo("cat", "id"));
    machine.helper("accounts delete cat --with-home").ok();
    site.apply().ok();
    assert_eq!(site.run("cat", &second, "id -u").ok(), "70002\n");

    machine.sh("usermod -e 50000 dan").ok();
    for change in ["person suspend dan", "person resume dan"] {
        service.does(change);
        site.apply().ok();
    }
    assert_eq!(machine.sh("getent shadow dan | cut -d: -f8").ok(), "50000\n");
    machine.sh("usermod -e 1 dan").ok();
    assert!(site.apply().stdout.contains("someone else has expired it"));
    assert!(!site.admits("dan", &dan));
}
