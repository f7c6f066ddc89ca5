//! `keyvouch person import`, and a person's expiry.

use keylist::Time;
use keyvouch_import::people::{self, Standing};
use keyvouch_tests::{Key, Node, Ran, Service, Sshd, eventually, user};
use serde_json::json;

use super::kinds::{settings, with_keys};
use super::{cli, prod, warns, write};
use crate::support::credentials::{is_known, secret, with_role};
use crate::support::member::Member;
use crate::support::team::{Typist, text};

fn import(service: &Service, content: &str, flags: &str) -> Ran {
    write(service, "in", with_keys(content));
    cli(service, &format!("person import in {flags}"))
}

/// Describes each row, such as `ann login=a sre K0 2090-01-01`, and then each remark.
fn rows(content: &str) -> String {
    let found = match people::read(with_keys(content).as_bytes(), &[], settings("").now) {
        Ok(found) => found,
        Err(error) => return format!("{}: {}", error.line, error.cause),
    };
    let rows = found.rows.iter().map(|row| {
        let mut words = vec![row.name.to_string()];
        words.extend(row.login.iter().map(|login| format!("login={login}")));
        words.extend(row.groups.iter().map(ToString::to_string));
        words.extend(row.keys.iter().map(|(_, key)| {
            (0..4).fold(key.clone(), |key, n| key.replace(&Key::numbered(n), &format!("K{n}")))
        }));
        words.extend(row.expires_at.map(|at| at.to_string().replace("T00:00:00Z", "")));
        words.extend((row.standing != Standing::Active).then(|| "OUT".into()));
        words.join(" ")
    });
    let remarks =
        found.remarks.listed.iter().map(|remark| format!("{}: {}", remark.line, remark.text));
    Vec::from_iter(rows.chain(remarks)).join("\n")
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    for saved in [
        "name,login,groups,key,expires_at\nann,a,\"sre,dev\",K0,2090-01-31\nbob,,,,\n",
        "\u{feff}Our team;;\r\n\r\n NAME ;User Name;Teams;SSH Public Key;End Date\r\n;;;;\r\nann;a;sre, dev;K0;31.01.2090\r\nbob\r\n",
        "sep=\t\nE-Mail\tKey 1\tGroup\tGroup 2\tuid\tExpires (UTC)\nann\tK0\tsre\tdev\ta\t1/31/2090 12:00 AM\n\nbob\t\t\t\t\tnever\n",
    ] {
        assert_eq!(rows(saved), "ann login=a sre dev K0 2090-01-31\nbob", "{saved}");
    }
    for date in [
        "2090/1/31",
        "31/01/2090",
        "1/31/90",
        "31 Jan 2090",
        "31-Jan-90",
        "\"Tuesday, January 31st, 2090\"",
        "20900131",
        "2090-01-31 00:00",
        "2090-01-31T01:00:00+01:00",
    ] {
        assert_eq!(rows(&format!("name,expires\nann,{date}\n")), "ann 2090-01-31", "{date}");
    }
}

#[test]
fn what_is_ambiguous_or_limited_in_a_table_is_named_with_its_line() {
    for (table, said) in [
        (
            "name,expires\n\nann,01/02/2090",
            "3: `expires` is ambiguous: `01/02/2090` may be 2090-01-02 or 2090-02-01",
        ),
        ("name,expires\nann,46387", "2: `expires` must be a date"),
        ("name,groups\nann,sre,dev", "2: cell 3 has no heading"),
        ("name,groups\nann,sre dev", "may be one group or several"),
        ("name,key\nann,\"K0\nbob,K1", "2: a quote is not closed"),
        ("name,key\nann,no-pty K0", "2: the key has options"),
        ("name,key\nann,K0\n,K1", "3: the row names nobody"),
        ("name,notes\nann,K0", "2: the key is in `notes`"),
        ("name,servers\nann,web-1", "`servers` may limit ann"),
        ("name,colour\nann,red", "unknown, and not carried over: `colour`"),
        ("name,Status\nann,Left", "ann OUT"),
        ("name,status\nann,on leave", "`status` is on leave, which may or may not"),
        ("name,inactive\nann,1", "ann OUT"),
        ("name,left\nann,2020-01-01", "OUT"),
        ("name,unlocked\nann,no", "`unlocked` may limit"),
        ("name,Not active\nann,yes", "`Not active` may limit"),
        ("name,active\nann,", "`active` is empty"),
        ("name,Key (revoked)\nann,K0", "`Key (revoked)` lists the key"),
        ("name,key\nann,K0\nFormer staff,\nbob,K1", "3: `Former staff` looks like a heading"),
        ("name,shell\nann,/usr/bin/git-shell", "would not limit"),
        ("name,key\ndeploy,K0", "deploy is a shared account"),
        ("name,login\nj\u{fffd}rg,j", "the name is not UTF-8"),
        ("ann,K0", "no header row"),
    ] {
        assert!(rows(table).contains(said), "{table}: {}", rows(table));
    }
}

#[test]
fn a_directory_and_the_users_of_configs_give_people_with_their_groups() {
    let ldif = "dn: uid=ann,ou=people,dc=x\nuid: ann\nmemberOf: cn=Site Reliability,ou=groups,dc=x\nmemberOf: ipaUniqueID=1,cn=hbac,dc=x\nsshPublicKey: K0\n\n\
        dn: uid=bob,ou=people,dc=x\nuid: bob\nnsAccountLock: true\n\n\
        dn: cn=dev,dc=x\nobjectClass: posixGroup\nmemberUid: ann\n\ndn: cn=staff,dc=x\nmember: CN=Dev, DC=x\n";
    assert_eq!(rows(ldif), "ann login=ann Site-Reliability dev staff K0\nbob login=bob OUT");
    for users in [
        "users:\n- {name: ann, groups: 'sre,dev', ssh_keys: [K0]}\n- {name: bob, state: absent}\n",
        "groups: {dev: {gid: 7, members: [ann]}, all-users: {gid: 8}}\naccounts::user_list:\n  ann: {groups: [sre], sshkeys: [K0]}\n  bob: {shell: /sbin/nologin}\n",
    ] {
        assert_eq!(
            rows(users).replace(" login=ann", "").replace(" login=bob", ""),
            "ann sre dev K0\nbob OUT"
        );
    }
    assert!(
        rows(&format!("{ldif}\ndn: cn=dev,ou=wiki,dc=x\nmemberUid: bob\n"))
            .contains("several groups are called `dev`")
    );
    assert!(rows("users:\n  root: {ssh_auth: [K0]}\n").starts_with("2: root is a shared account"));
}

#[apply(on_both_engines!)]
fn an_imported_person_logs_in_and_signs_in_and_a_repeat_changes_nothing() {
    let (service, ann) = (prod(), Member::stranger());
    service.does(&format!("group create sre\ngrant add prod --group sre --account {}", user()));
    let table = format!(
        "name,groups,key,expires\nann,SRE,{},2090-01-01\nAnn,dev,K1,\nbob,dev,,\n",
        ann.key.line()
    );
    let shown = import(&service, &table, "--dry-run").ok();
    assert!(
        shown.contains(&ann.key.fingerprint())
            && shown.contains("Would add 2 people, 1 group, 3 memberships, 2 keys"),
        "{shown}"
    );
    import(&service, &format!("{table}cy,dev,K1,\n"), "")
        .fails_with("in:5: ")
        .fails_with("in:3 gives this key to ann");
    import(&service, &format!("{table}ann,dev,,2091-01-01\n"), "")
        .fails_with("in:5: ann has another expiry at in:2");
    assert!(service.lists("person list", "name").is_empty());

    let said = warns(import(&service, &table, ""), &["`keyvouch person invite NAME`: bob"]);
    ann.sign_in(said.split_once("keyvouch login ").unwrap().1.trim()).ok();
    assert!(Sshd::start(&Node::enrolled(&service, "web-1")).admits(&ann.key));
    assert_eq!(service.granted("--person ANN", "expires_at"), ["2090-01-01T00:00:00Z"; 2]);
    let trail = service.lists("audit list", "seq");
    assert!(import(&service, &table, "").ok().contains("2 unchanged"));
    assert_eq!(service.lists("audit list", "seq"), trail);
}

#[apply(on_both_engines!)]
fn an_old_file_brings_nobody_back_and_a_known_leaver_is_reported() {
    let service = prod();
    let table = "name,key,expires,status\nann,K0,,\nbob,K1,,\ncy,K2,2091-01-01,\ndee,K3,,\n";
    import(&service, table, "").ok();
    let key = Key::numbered(2).parse::<keylist::PublicKey>().unwrap().fingerprint();
    service.does(&format!("person suspend ann\nperson remove bob\nperson key remove --person cy {key}\nperson set cy --expires-at 2090-01-01T00:00:00Z"));
    let before = service.json("person list");
    let said = [
        "in:2: warning: skipped: ann is suspended",
        "in:3: warning: skipped: bob was removed",
        "was removed from a person",
        "cy keeps their earlier expiry",
        "in:5: warning: skipped: dee has left",
        "run: keyvouch person suspend dee",
    ];
    warns(import(&service, &format!("{table}dee,,,inactive\n"), ""), &said);
    // Nor under another name.
    let renamed = "name,login,key,status\nbob@x.org,bob,,\nDee Lee,,K3,left\nWy Smith,wy,,\nwy@x.org,wy,,left\n";
    warns(
        import(&service, renamed, ""),
        &["bob was removed", "person suspend dee", "Wy Smith has left"],
    );
    assert_eq!(service.json("person list"), before);
    service.grant(&Key::ed25519(), json!({ "person": "dee" }));
    let of_dee = service.lists("key list prod", "public_key").remove(0);
    import(&service, &format!("name,key\neve,{of_dee}\n"), "")
        .fails_with("has grants as a key of dee");
}

#[apply(on_both_engines!)]
fn a_persons_expiry_ends_every_way_in_and_nodes_enforce_it_offline() {
    let mut service = prod();
    let (ann, attributed) = (with_role(&service, "ann", "operator"), Key::ed25519());
    let (token, _) = secret(&ann, "token create own --role operator");
    service.does(&format!("grant add prod --person ann --account {}", user()));
    service.grant(&attributed, json!({ "person": "ann" }));
    let (node, host_key) = (Node::blank(), Key::ed25519());
    node.enroll(
        &[&service.url, "--host-key", host_key.file()],
        &service.join_token("prod", json!({})),
        "web-1",
    )
    .ok();
    let ask =
        json!({ "nodes": ["web-1"], "account": "root", "public_key": ann.key.line(), "ttl": "1h" });
    let short = |service: &Service| {
        service.call_as(&ann.token(), "POST", "/v1/short-grants", Some(&ask)).expect(201)
    };
    short(&service);
    service.does("person set ann --expires-at 2090-01-01T00:00:00Z");
    node.sync();
    let admitted = || [&ann.key, &attributed].map(|key| node.admits(&key.line()));
    assert_eq!(admitted(), [true; 2]);

    let soon = Time::from(std::time::SystemTime::now()) + std::time::Duration::from_secs(8);
    service.does(&format!("person set ann --expires-at {soon}"));
    assert!(service.lists("short-grant list prod", "id").is_empty());
    short(&service);
    node.sync();
    let ways = service.json("access --person ann")["items"].take();
    assert!(
        ways.as_array().unwrap().len() >= 5
            && ways
                .as_array()
                .unwrap()
                .iter()
                .all(|way| text(&way["expires_at"]) == soon.to_string()),
        "{ways:#}"
    );
    service.stop();
    eventually("the node refuses both keys", || admitted() == [false; 2]);
    service.restart();
    eventually("the token has stopped", || !is_known(&service, &token));
    ann.sign_in("").fails_with("expired");
    assert!(
        !service
            .types(&format!("export prod --account {}", user()))
            .ok()
            .contains(&attributed.line())
    );
    service
        .types(&format!("key add prod --account other {}", ann.key.file()))
        .fails_with("the access of ann expired");
    let explained = service.types(&format!("explain {}@web-1 {}", user(), ann.key.file())).stdout;
    assert!(
        explained.contains("the access of ann expired") && explained.contains("has sent no scan"),
        "{explained}"
    );
    assert!(service.lists("access --person ann", "via").is_empty());

    service.does("person set ann --never-expires");
    node.sync();
    assert_eq!(admitted(), [true; 2]);
}
