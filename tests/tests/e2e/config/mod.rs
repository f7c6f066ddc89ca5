//! Access as code: `plan`, `apply` and `config export`.

mod files;
mod guards;
mod owners;
mod pipelines;
mod random;

use std::fs;

use keyvouch_tests::{Key, Ran, Service, Sshd, scratch, user};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::team::{Typist, checkpoint, column, node_in, text, two_clusters};

/// A folder of configuration files.
struct Files(TempDir);

impl Files {
    fn with(yaml: impl ToString) -> Self {
        let files = Self(scratch());
        files.set(yaml);
        files
    }

    fn set(&self, yaml: impl ToString) {
        self.write("access.yaml", yaml.to_string());
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn run(&self, caller: &impl Typist, words: &str) -> Ran {
        caller.types(&format!("{words} {}", self.path()))
    }

    #[track_caller]
    fn plan(&self, caller: &impl Typist) -> Value {
        self.run(caller, "plan -o json").json()
    }

    #[track_caller]
    fn apply(&self, caller: &impl Typist, flags: &str) -> Value {
        self.run(caller, &format!("apply --yes -o json {flags}")).json()
    }
}

/// Each change of a plan, such as `add person ann`.
fn changes(plan: &Value) -> Vec<String> {
    let words =
        |change: &Value| ["action", "kind", "name"].map(|field| text(&change[field])).join(" ");
    plan["changes"].as_array().unwrap().iter().map(words).collect()
}

#[apply(on_both_engines!)]
fn a_plan_says_who_gets_in_and_an_apply_makes_sshd_agree() {
    let (service, ann) = (two_clusters(), Key::ed25519());
    let nodes =
        ["worker", "db"].map(|role| node_in(&service, "prod", role, json!({ "role": role })));
    let sshds = nodes.each_ref().map(Sshd::start);
    let yaml = |nodes: &str| {
        format!(
            "people:
               ann: {{login: ann, keys: [\"{}\"]}}
             groups:
               sre: {{members: [ann]}}
             clusters:
               prod:
                 grants:
                   - {{group: sre, account: app}}
                   - {{group: sre, account: {}, nodes: {nodes}, reason: on call}}
             checks:
               - {{person: ann, cluster: prod, account: postgres, gets_in: false}}",
            ann.line(),
            user()
        )
        .replace("\n             ", "\n")
    };
    let files = Files::with(yaml("role=worker"));
    let before = checkpoint(&service);
    assert_eq!(files.run(&service, "plan --check").status.code(), Some(2));
    let plan = files.plan(&service);
    assert_eq!(
        changes(&plan),
        [
            "add person ann",
            "add person_key ann",
            "add group sre",
            "add member sre",
            "add grant group sre",
            "add grant group sre"
        ]
    );
    assert_eq!((plan["gains"].as_array().unwrap().len(), &plan["losses"]), (2, &json!([])));
    assert_eq!(plan["gains"][0]["account"] == "root", user() == "root");
    files.run(&service, "apply").fails_with("add --yes");
    assert_eq!(checkpoint(&service), before);

    assert_eq!(files.apply(&service, "--reason merged")["digest"], plan["digest"]);
    assert_eq!(sshds.each_ref().map(|sshd| sshd.admits(&ann)), [true, false]);
    let record = service.json("audit list --cluster prod --action config.apply")["items"][0].take();
    assert_eq!(
        (&record["detail"]["reason"], &record["detail"]["source"]),
        (&json!("merged"), &json!("default"))
    );
    assert_eq!(files.run(&service, "plan --check").ok().trim(), "No changes.");

    let ids = service.lists("grant list prod", "id");
    files.set(yaml("role=db"));
    let applied = files.apply(&service, "");
    assert_eq!(
        [column(&applied["gains"], "nodes"), column(&applied["losses"], "nodes")],
        [["role=db"], ["role=worker"]]
    );
    assert_eq!(sshds.each_ref().map(|sshd| sshd.admits(&ann)), [false, true]);
    assert_eq!(service.lists("grant list prod", "id"), ids);
}

#[test]
fn a_new_key_of_an_admin_and_sudo_for_a_shared_account_show_as_ways_to_root() {
    let service = Service::with_prod(json!({}));
    let config = |keys: usize, sudo: bool| {
        json!({
            "people": { "ann": { "keys": Vec::from_iter((0..keys).map(Key::numbered)) }, "bob": {} },
            "roles": [{ "role": "admin", "person": "ann" }],
            "clusters": { "prod": {
                "grants": [{ "person": "bob", "own_account": true, "sudo": sudo }],
                "keys": [{ "public_key": Key::numbered(9), "account": "bob" }],
            } },
        })
    };
    let files = Files::with(config(1, false));
    files.apply(&service, "");
    files.set(config(2, false));
    let gains = files.plan(&service)["gains"].take();
    assert_eq!(
        (column(&gains, "via"), gains[0]["fingerprint"].is_string()),
        (vec!["role".into()], true)
    );
    let mut shortened = config(2, false);
    shortened["roles"][0]["expires_at"] = "2099-01-01T00:00:00Z".into();
    files.set(shortened);
    assert_eq!(column(&files.plan(&service)["gains"], "via"), ["role"]);
    files.set(config(1, true));
    let gains = files.plan(&service)["gains"].take();
    assert_eq!(
        ["via", "extent", "to_root"].map(|field| column(&gains, field)),
        [["key"], ["terms"], ["true"]]
    );
}

#[apply(on_postgres!)]
fn an_export_of_everything_plans_no_change_and_makes_the_same_service_again() {
    let (service, key, safe) = (two_clusters(), Key::ed25519(), Key::ed25519());
    service.does(&format!(
        "person add ann --login a.n
         person add bob
         person set bob --uid 1500 --gid 100 --shell /bin/dash --expires-at 2090-01-01T00:00:00Z
         person key add --person ann {key}
         group create sre
         group create no
         group add-member sre ann
         group add-member sre bob --expires-at 2089-01-01T00:00:00Z
         bot create deploy
         role add operator --group sre --cluster prod --ttl 9d
         role add viewer --bot deploy
         cluster set prod --max-offline 3d
         grant add prod --group sre --own-account --sudo-command /bin/ls --unix-group adm --nodes a=b,c=d
         grant add test --bot deploy --account 1000 --on-request --needs-reason --ttl 9h
         key add prod --account root --break-glass {safe}
         key add prod --account core --options no-pty {key}",
        key = key.file(),
        safe = safe.file()
    ));
    service
        .patch("/v1/clusters/prod/ssh", json!({ "attach": "x {{.Id}} {task} \"é\u{a0}\" # 😀" }))
        .expect(200);
    service
        .put(
            "/v1/sso",
            json!({ "issuer": "http://127.0.0.1:1", "client_id": "a", "client_secret": "hush" }),
        )
        .expect(200);
    let files = Files(scratch());
    files.run(&service, "config export").ok();
    files.run(&service, "config export").fails_with("is there already");
    assert!(!fs::read_to_string(files.0.path().join("sso.yaml")).unwrap().contains("hush"));
    assert_eq!(changes(&files.plan(&service)), [""; 0]);
    let adopted = files.apply(&service, "--adopt");
    assert!(changes(&adopted).iter().all(|change| change.starts_with("adopt ")), "{adopted:#}");
    assert_eq!(files.plan(&service)["warnings"], json!([]));

    let other = Service::start(&[]);
    files.run(&other, "apply --yes").fails_with("sso.yaml:2: sso: the service has no secret");
    other
        .put(
            "/v1/sso",
            json!({ "issuer": "http://127.0.0.1:1", "client_id": "a", "client_secret": "b" }),
        )
        .expect(200);
    files.apply(&other, "");
    assert_eq!(other.get("/v1/config").expect(200), service.get("/v1/config").expect(200));
    pipelines::assert_schema_accepts(&service, &files);
}

#[test]
fn a_forced_command_that_comes_first_ends_a_shell_and_its_removal_begins_one() {
    let (service, key) = (Service::with_prod(json!({ "refresh_after": "0s" })), Key::ed25519());
    let node = node_in(&service, "prod", "web", json!({}));
    let sshd = Sshd::start(&node);
    let files = Files(scratch());
    let grants = json!([{ "group": "backup", "account": user(), "options": "command=\"echo forced\"" }, { "person": "cy", "account": user() }]);
    for (members, gains, losses, printed) in [
        (json!([]), vec!["whole"], vec![], "shell"),
        (json!(["cy"]), vec![], vec!["terms"], "forced"),
        (json!([]), vec!["terms"], vec![], "shell"),
    ] {
        files.set(json!({
            "people": { "cy": { "keys": [key.line()] } },
            "groups": { "backup": { "members": members } },
            "clusters": { "prod": { "grants": grants } },
        }));
        let plan = files.apply(&service, "");
        assert_eq!(["gains", "losses"].map(|side| column(&plan[side], "extent")), [gains, losses]);
        assert_eq!(sshd.run(&key, "echo shell").ok().trim(), printed);
    }
}
