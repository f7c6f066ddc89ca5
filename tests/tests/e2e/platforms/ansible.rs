//! The Ansible role, run over SSH and sudo against a booted machine.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use keyvouch_tests::{Booted, Key, Ran, Run, Service, binary, eventually, scratch};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{agents_program, install_tools, logins_go_on, repository, tool, traces_of};

const PLAYBOOK: &str = "- {hosts: all, become: true, gather_facts: false, roles: [keyvouch]}\n";

struct Fleet {
    machine: Booted,
    service: Service,
    /// The key that Ansible logs in with. It is in a key file.
    deployer: Key,
    token: String,
    controller: TempDir,
}

impl Fleet {
    fn new() -> Option<Self> {
        install_tools(&["ansible"]);
        let (mut machine, deployer) = (Booted::new()?, Key::ed25519());
        machine.write("/home/deploy/.ssh/authorized_keys", &deployer.line());
        machine.write("/etc/sudoers.d/deploy", "deploy ALL=(ALL) NOPASSWD: ALL\n");
        machine.boot();
        machine.sh("useradd -p '*' deploy; chown -R deploy: /home/deploy").ok();
        let (service, controller) = (Service::with_prod(json!({})), scratch());
        let token = service.join_token("prod", json!({}));
        fs::write(controller.path().join("site.yml"), PLAYBOOK).unwrap();
        let fleet = Self { machine, service, deployer, token, controller };
        for name in ["keyvouch-helper", "keyvouch-node"] {
            let copy = fleet.controller.path().join(name);
            Command::new("strip").arg("-o").args([copy, binary(name)]).run().ok();
        }
        Some(fleet)
    }

    fn helper(&self) -> PathBuf {
        self.controller.path().join("keyvouch-helper")
    }

    /// Runs the playbook with these extra variables, and asserts that even the most verbose output
    /// does not contain the token.
    fn play(&self, flags: &[&str], variables: Value) -> Ran {
        let mut host = json!({
            "ansible_host": "127.0.0.1", "ansible_user": "deploy",
            "ansible_ssh_private_key_file": self.deployer.private,
            "ansible_python_interpreter": "/usr/bin/python3",
            "keyvouch_urls": [self.service.url], "keyvouch_helper_src": self.helper(),
            "keyvouch_cluster": "prod",
            "keyvouch_join_token": "{{ lookup('env', 'KEYVOUCH_JOIN_TOKEN') }}",
        });
        host.as_object_mut().unwrap().extend(variables.as_object().unwrap().clone());
        let (home, inventory) =
            (self.controller.path(), json!({ "all": { "hosts": { "db-7": host } } }));
        fs::write(home.join("inventory.json"), inventory.to_string()).unwrap();
        let ssh = "-F none -o ControlMaster=auto -o ControlPersist=5s -o IdentitiesOnly=yes \
                   -o KexAlgorithms=curve25519-sha256 -o StrictHostKeyChecking=no \
                   -o UserKnownHostsFile=/dev/null";
        let mut play = Command::new(tool("ansible", "ansible-playbook"));
        play.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home);
        play.env("KEYVOUCH_JOIN_TOKEN", &self.token)
            .env("LC_ALL", "C.UTF-8")
            .env("ANSIBLE_SSH_ARGS", ssh);
        play.env("ANSIBLE_ROLES_PATH", repository("sshd-config/ansible/roles")).current_dir(home);
        let ran =
            play.args(["-vvvvvv", "--diff", "-i", "inventory.json", "site.yml"]).args(flags).run();
        let secret = &self.token[self.token.len() - 30..];
        assert!(!ran.stdout.contains(secret) && !ran.stderr.contains(secret), "{ran:#?}");
        ran
    }

    /// Whether a run, which must succeed, reports a change.
    fn changes(&self, flags: &[&str], variables: Value) -> bool {
        let output = self.play(flags, variables).ok();
        !output.split_once("PLAY RECAP").unwrap().1.contains("changed=0 ")
    }

    /// Every file that the role or the helper might touch, and when it last changed.
    fn files(&self) -> String {
        self.machine.sh("find /etc /opt /usr/local ! -type d -printf '%p %C@\\n' | sort").ok()
    }
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn the_role_installs_repeats_upgrades_and_removes_and_check_mode_foretells_each() {
    let Some(mut fleet) = Fleet::new() else { return };
    let key = Key::ed25519();
    fleet.service.grant(&key, json!({ "account": "root" }));
    let blank = fleet.files();
    assert!(fleet.changes(&["--check"], json!({})));
    assert_eq!(fleet.files(), blank);

    assert!(fleet.changes(&[], json!({})));
    assert!(fleet.machine.admits("root", &key));
    let nodes = fleet.service.get("/v1/clusters/prod/nodes").expect(200);
    assert_eq!(nodes["items"][0]["name"], "db-7");
    assert_eq!(traces_of(&fleet.machine, &fleet.token), "");

    let installed = fleet.files();
    assert!(!fleet.changes(&[], json!({})));
    fleet.service.stop();
    assert!(!fleet.changes(&["--check"], json!({ "keyvouch_join_token": "" })));
    assert_eq!(fleet.files(), installed);

    fleet.machine.sh("rm /etc/systemd/system/keyvouch-scan.timer").ok();
    let drifted = fleet.files();
    assert!(fleet.changes(&["--check"], json!({})));
    assert_eq!(fleet.files(), drifted);

    let first = agents_program(&fleet.machine);
    let program = fleet.helper().with_file_name("keyvouch-node");
    fs::write(&program, [fs::read(&program).unwrap(), b"next".into()].concat()).unwrap();
    logins_go_on(&fleet.machine, &key, || assert!(fleet.changes(&[], json!({}))));
    let second = fleet.machine.sh("sha256sum </opt/keyvouch/keyvouch-node").ok();
    assert_ne!(second, first);
    eventually("the agent runs the new helper", || agents_program(&fleet.machine) == second);

    let absent = || json!({ "keyvouch_state": "absent" });
    assert!(fleet.changes(&["--check"], absent()));
    assert!(fleet.machine.admits("root", &key));
    assert!(fleet.changes(&[], absent()));
    assert!(!fleet.machine.admits("root", &key));
    assert!(!fleet.changes(&[], absent()));
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn a_failure_names_its_cause_but_never_the_token_and_locks_nobody_out() {
    let Some(fleet) = Fleet::new() else { return };
    let (key, token) = (Key::ed25519(), &fleet.token);
    fleet.service.grant(&key, json!({ "account": "root", "break_glass": true }));
    let packaged = |mut variables: Value| {
        variables["keyvouch_helper_src"] = "".into();
        fleet.play(&[], variables)
    };
    packaged(json!({})).fails_with("install the keyvouch-helper package");
    fleet.machine.add_programs("/usr/bin");
    assert!(fleet.changes(&["--check"], json!({ "keyvouch_helper_src": "" })));

    let failures = [
        (json!({ "keyvouch_urls": [] }), "Set keyvouch_urls"),
        (json!({ "keyvouch_state": "installed" }), "must be one of"),
        (json!({ "keyvouch_join_token": format!("x{token}") }), "join token"),
        (json!({ "keyvouch_join_token": { "token": token } }), "join token"),
        (json!({ "keyvouch_urls": ["https://127.0.0.1:1"] }), "could not enrol"),
        // Ansible's own key is in a key file.
        (json!({ "keyvouch_exclusive": true }), "would lose access"),
        // By now the node is enrolled.
        (json!({ "keyvouch_urls": ["https://127.0.0.1:2"] }), "so the old ones are kept"),
        (json!({ "keyvouch_cluster": "staging" }), "is in prod, not staging"),
    ];
    for (variables, cause) in failures {
        let ran = packaged(variables).fails_with("failed=1");
        let last = ran.stdout.rsplit_once("fatal: ").unwrap().1;
        assert!(last.contains(cause), "expected {cause:?} in {last}");
        assert!(!fleet.machine.sh("grep 127.0.0.1:2 /etc/keyvouch/helper.toml").succeeded());
    }
    assert!(fleet.machine.admits("deploy", &fleet.deployer));
    assert_eq!(traces_of(&fleet.machine, token), "");

    fleet.service.grant(&fleet.deployer, json!({ "account": "deploy" }));
    packaged(json!({ "keyvouch_exclusive": true })).ok();
    assert!(fleet.machine.admits("root", &key) && fleet.machine.admits("deploy", &fleet.deployer));
}
