//! The service, nodes and keys of a random run, and the steps that change them.

use keyvouch_tests::console::Visitor;
use keyvouch_tests::{Key, Service, user};
use serde_json::json;

use super::Step;
use crate::answers::{Host, console, prod};
use crate::support::dice::Dice;
use crate::support::team::Typist;

/// Indexes into [`World::keys`]. The first key is nothing special.
const WEAK: usize = 1;
const ANNS: usize = 2;
pub const CERTIFIED: usize = 3;

const MOST_NODES: usize = 4;

pub struct World {
    pub keys: [Key; 4],
    pub ca: Key,
    pub certificate: String,
    /// Each node, and whether it is cut off. The others sync after every step.
    pub hosts: Vec<(Host, bool)>,
    pub admin: Visitor,
    pub service: Service,
}

/// Whose logins a step is most likely to have changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Changed {
    Key(usize),
    Host(usize),
}

impl World {
    pub fn new() -> Self {
        let service = prod();
        let weak = Key::generate(&["-t", "rsa", "-b", "2048"]);
        let keys = [Key::ed25519(), weak, Key::ed25519(), Key::ed25519()];
        let ca = Key::ed25519();
        let certificate = keys[CERTIFIED].certify(&ca, &user());
        service.does(&format!(
            "person add ann
             person key add {} --person ann
             group create sre
             group add-member sre ann
             grant add prod --group sre --account {} --nodes role=web",
            keys[ANNS].file(),
            user()
        ));
        service.grant(&keys[WEAK], json!({}));
        service.grant(&ca, json!({ "options": "cert-authority" }));
        let hosts = [
            Host::start(&service, "web", json!({ "role": "web" })),
            Host::without_krl(&service, "db", json!({ "role": "db" })),
        ];
        let hosts = hosts.into_iter().map(|host| (host, false)).collect();
        Self { keys, ca, certificate, hosts, admin: console(&service), service }
    }

    pub fn take(&mut self, step: Step, dice: &mut Dice) -> Changed {
        let changed = self.change(step, dice);
        self.hosts
            .iter()
            .filter(|(_, is_cut_off)| !is_cut_off)
            .for_each(|(host, _)| host.node.sync());
        changed
    }

    /// Runs a command that the service may refuse, as it does a grant of a revoked key.
    fn try_to(&self, line: &str) {
        let ran = self.service.types(line);
        println!("   {line}: {}", if ran.succeeded() { "done" } else { ran.stderr.trim() });
        assert!(
            ran.succeeded() || (ran.status.code() == Some(1) && !ran.stderr.contains("failed")),
            "{ran:#?}"
        );
    }

    fn change(&mut self, step: Step, dice: &mut Dice) -> Changed {
        let (key, host) = (dice.below(self.keys.len()), dice.below(self.hosts.len()));
        let id = self.hosts[host].0.id.clone();
        let nodes =
            ["", "", "--nodes role=web", "--nodes role=db", "--nodes name=web"][dice.below(5)];
        let terms =
            format!("--account {} {nodes} {}", user(), ["", "", "--break-glass"][dice.below(3)]);
        let (granted, options) = match key {
            CERTIFIED => (&self.ca, "cert-authority"),
            _ => (&self.keys[key], "pty"),
        };
        match step {
            Step::GrantKey => {
                self.try_to(&format!("key add prod {} --options {options} {terms}", granted.file()))
            }
            Step::GrantGroup => {
                self.try_to(&format!("grant add prod --group sre {terms}"));
                return Changed::Key(ANNS);
            }
            Step::RemoveGrant => {
                let of_key = self
                    .service
                    .lists(&format!("key list prod --key {}", granted.fingerprint()), "id");
                of_key.iter().for_each(|id| self.try_to(&format!("key remove prod {id}")));
                let of_group =
                    dice.pick(self.service.lists("grant list prod", "id")).filter(|_| key == ANNS);
                of_group.iter().for_each(|id| self.try_to(&format!("grant remove prod {id}")));
            }
            Step::Membership | Step::Suspension => {
                let ann = self.service.json("person show ann");
                self.try_to(match step {
                    Step::Membership if ann["groups"] == json!([]) => "group add-member sre ann",
                    Step::Membership => "group remove-member sre ann",
                    _ if ann["suspended_at"].is_null() => "person suspend ann",
                    _ => "person resume ann",
                });
                return Changed::Key(ANNS);
            }
            Step::Revoke => {
                let revoked = if dice.below(2) == 0 { granted } else { &self.keys[key] };
                self.try_to(&format!("revoke {} --cluster prod --force", revoked.file()));
            }
            Step::Lift => {
                for revoked in [granted, &self.keys[key]] {
                    let ids = self
                        .service
                        .lists(&format!("revocation list --key {}", revoked.fingerprint()), "id");
                    ids.iter().for_each(|id| {
                        self.try_to(&format!("revocation lift {id} --reason mistake"))
                    });
                }
            }
            Step::MinRsaBits => {
                let is_low = self.service.json("cluster show prod")["min_rsa_bits"] == 2048;
                self.try_to(&format!(
                    "cluster set prod --min-rsa-bits {}",
                    if is_low { 3072 } else { 2048 }
                ));
                return Changed::Key(WEAK);
            }
            _ => {
                println!("   on {id}");
                self.change_host(step, host, format!("{options} {}", granted.line()));
                return Changed::Host(if matches!(step, Step::Expire) {
                    self.hosts.len() - 1
                } else {
                    host
                });
            }
        }
        Changed::Key(key)
    }

    fn change_host(&mut self, step: Step, index: usize, line: String) {
        let (host, is_cut_off) = &mut self.hosts[index];
        let id = host.id.clone();
        match step {
            Step::CutOff => {
                host.cut_off();
                *is_cut_off = true;
            }
            // A node that is cut off could not report its scan.
            Step::Reconnect | Step::KeyFile => {
                host.reconnect();
                *is_cut_off = false;
                if matches!(step, Step::KeyFile) {
                    host.write_key_file(&[line]);
                }
            }
            Step::Relabel => {
                let is_web = host.shown(&self.service)["labels"]["role"] == "web";
                self.try_to(&format!(
                    "node label prod {id} role={}",
                    if is_web { "db" } else { "web" }
                ));
            }
            Step::RemoveNode => self.try_to(&format!("node remove prod {id}")),
            _ => {
                if self.hosts.len() == MOST_NODES {
                    self.try_to(&format!("node remove prod {id} --destroyed"));
                    self.hosts.remove(index);
                }
                let name =
                    format!("old-{}", self.service.lists("node list prod --all", "id").len());
                self.hosts
                    .push((Host::expired(&self.service, &name, json!({ "role": "web" })), true));
            }
        }
    }
}
