//! Runs pages' commands from top to bottom, as a reader would. Pages that set up a machine are
//! tested in `installing`, `recovery`, `packages`, `first_boot` and `platforms`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use keyvouch_tests::{Daemon, Key, Ran, Run, Service, binary, scratch, user};
use serde_json::json;
use tempfile::TempDir;

use self::Other::{Elsewhere, Instead};
use super::{commands, read};
use crate::ssh::fleet::{Host, Person, claim};

/// An admin at a terminal, with everything that the pages mention. `keyvouch-helper` runs as web-1.
struct Reader {
    home: TempDir,
    stolen: Key,
    _agent: Daemon,
    web: Host,
    service: Service,
}

impl Reader {
    fn new() -> Self {
        // The node has no PAM hook.
        let (service, home) =
            (Service::with_prod(json!({ "end_connections": "never" })), scratch());
        let web = Host::start(&service, "web-1", json!({ "role": "control" }));
        let (stolen, ann) = (Key::ed25519(), Person::join(&service, "ann"));
        service.grant(&stolen, json!({}));
        service.grant(&ann.key, json!({}));
        service.post("/v1/clusters", json!({ "name": "test" })).expect(201);
        for group in ["devs", "oncall", "sre"] {
            service.post("/v1/groups", json!({ "name": group })).expect(201);
        }

        let at = |name: &str| home.path().join(name);
        ["bin", "team", ".ssh"].iter().for_each(|name| fs::create_dir(at(name)).unwrap());
        fs::copy(&stolen.public, at("stolen.pub")).unwrap();
        fs::copy(&ann.key.public, at("ann.pub")).unwrap();
        for (number, name) in ["new.pub", "authorized_keys", "team/bob.pub"].iter().enumerate() {
            fs::write(at(name), Key::numbered(number)).unwrap();
        }
        fs::copy(&ann.key.private, at(".ssh/id_ed25519")).unwrap();
        symlink(service.data_dir().join("admin.token"), at("eu.token")).unwrap();
        fs::copy(service.data_dir().join("ca.pem"), at("eu-ca.pem")).unwrap();
        symlink(binary("keyvouch"), at("bin/keyvouch")).unwrap();
        let (helper, config) = (binary("keyvouch-helper"), web.node.config());
        let script = format!("#!/bin/sh\nexec {helper:?} --config {config:?} \"$@\"\n");
        fs::write(at("bin/keyvouch-helper"), script).unwrap();
        fs::set_permissions(at("bin/keyvouch-helper"), fs::Permissions::from_mode(0o755)).unwrap();
        Self { _agent: web.node.start("agent"), home, stolen, web, service }
    }

    /// Replaces the example values in a line with this service's.
    fn filled(&self, line: &str) -> String {
        let revocations = self.service.get("/v1/revocations").body;
        let mut revocations = revocations["items"].as_array().into_iter().flatten();
        let revocation = revocations.find(|found| found["kind"] == "revocation");
        let revocation = revocation.map_or("", |found| found["id"].as_str().unwrap());
        let folder = |path: std::path::PathBuf| path.display().to_string();
        [
            ("r_9708bb3a73c6d1b9", revocation.into()),
            (" ID", format!(" {revocation}")),
            ("SHA256:...", self.stolen.fingerprint()),
            (" core", format!(" {}", user())),
            ("https://keys.eu.example.com:7422", self.service.url.clone()),
            ("/var/lib/keyvouch-server", folder(self.service.data_dir())),
            ("/var/lib/keyvouch/", folder(self.web.node.state(""))),
            ("--context us", "--context eu".into()),
            ("task-resolver", "--context eu task-resolver".into()),
        ]
        .iter()
        .fold(line.into(), |line, (example, real)| line.replace(example, real))
    }

    fn types(&self, line: &str) -> Ran {
        let (admin, home) = (self.service.command(), self.home.path());
        let path = format!("{}/bin:{}", home.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.env_clear().envs(admin.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.env_remove("KEYVOUCH_TOKEN").env("KEYVOUCH_TOKEN_FILE", "eu.token");
        shell.env("PATH", path).env("HOME", home).current_dir(home);
        shell.args(["-c", &self.filled(line)]).run()
    }

    /// Runs the page's commands, which must succeed. `others` replaces or skips some, by prefix.
    #[track_caller]
    fn follows(&self, page: &str, others: &[(&str, Other)]) {
        let mut unmet = Vec::from_iter(others.iter().map(|other| other.0));
        for line in commands(page) {
            let other = others.iter().find(|(start, _)| line.starts_with(start));
            unmet.retain(|start| !line.starts_with(start));
            let line = match other.map(|other| &other.1) {
                None => &*line,
                Some(Instead(line)) => line,
                Some(Elsewhere) => continue,
            };
            let ran = self.types(line);
            assert!(ran.succeeded(), "{line}\n{ran:#?}");
        }
        assert!(unmet.is_empty(), "the page no longer shows {unmet:?}");
    }
}

enum Other {
    /// The command needs a program or host that is missing here, so run this equivalent.
    Instead(&'static str),
    /// Another test runs the command.
    Elsewhere,
}

/// Pages of the guide, joined in the order in which their commands are to run.
fn guides(names: &[&str]) -> String {
    names.iter().map(|name| read(&format!("docs/guide/{name}.md"))).collect()
}

#[test]
fn readme() {
    let page = read("README.md");
    let run_it = page.split_once("Run it:").unwrap().1.split_once("Try it").unwrap().0;
    let (reader, create) = (Reader::new(), Instead("keyvouch cluster create other"));
    reader.types("keyvouch group remove sre").ok();
    let run_it = run_it.replace(" ann ", " bea ");
    reader.follows(&run_it, &[("keyvouch serve", Elsewhere), ("keyvouch cluster create", create)]);
}

#[test]
fn revocation() {
    Reader::new().follows(
        &guides(&["revoke", "logins", "end-connections"]),
        &[("keyvouch node remove", Elsewhere)],
    );
}

#[test]
fn a_stolen_key() {
    Reader::new().follows(&read("docs/runbooks/stolen-key.md"), &[]);
}

#[test]
fn importing() {
    let reader = Reader::new();
    let sample = super::path("tests/tests/e2e/import/cases/machineconfig.yaml");
    fs::copy(sample, reader.home.path().join("machineconfig.yaml")).unwrap();
    reader.follows(
        &guides(&["import", "export", "drift"]),
        &[
            ("oc get", Instead("keyvouch import prod - <machineconfig.yaml")),
            ("ssh web-1", Elsewhere),
            ("keyvouch drift prod --", Elsewhere),
        ],
    );
}

#[test]
fn teams() {
    // `people::walk` runs the commands before this heading.
    let people = guides(&["add-people"]);
    let pages = [
        people.split_once("## Manage people and their keys").unwrap().1,
        &guides(&["grant-access", "roles", "sign-in"]),
        &read("docs/reference/rest.md"),
        &guides(&["contexts", "review-access", "audit"]),
    ];
    let others = [
        ("keyvouch audit list --follow", Elsewhere),
        ("keyvouch grant set", Elsewhere),
        (
            "keyvouch group add-member sre cy",
            Instead("keyvouch person add cy && keyvouch group add-member sre cy --ttl 14d"),
        ),
    ];
    Reader::new().follows(&pages.concat(), &others);
}

#[test]
fn offboarding() {
    let reader = Reader::new();
    let page = guides(&["offboard"]);
    reader.follows(&page, &[]);
    reader.types("keyvouch person resume ann && keyvouch person invite ann").ok();
}

#[test]
fn tokens_and_bots() {
    Reader::new().follows(&guides(&["tokens"]), &[]);
}

#[test]
fn ssh() {
    let reader = Reader::new();
    let _others =
        ["bastion", "inner", "db-1"].map(|name| claim(&reader.service, name, "127.0.0.1:1"));
    let elsewhere =
        ["keyvouch-helper host-keys", "keyvouch node accept-host-keys", "scp ", "keyvouch tunnel"];
    // `keyvouch task-resolver` saves its setting in a context, so one must exist.
    reader.types("keyvouch context add eu $KEYVOUCH_URL --token-file eu.token --ca eu-ca.pem").ok();
    let pages = ["ssh", "host-keys", "ssh-config", "jump-hosts", "containers", "tunnels", "probes"];
    reader.follows(&guides(&pages), &elsewhere.map(|start| (start, Elsewhere)));
}

#[test]
fn troubleshooting() {
    Reader::new().follows(
        &read("docs/runbooks/troubleshooting.md"),
        &[("keyvouch-helper doctor", Elsewhere)],
    );
}
