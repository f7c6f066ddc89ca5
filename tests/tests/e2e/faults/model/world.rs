//! A real service and real nodes, each paired with its state in the model.

use std::collections::BTreeSet;
use std::fs;

use keyvouch_tests::{Key, Node, Relay, Service, user};
use rustix::process::Signal;
use serde_json::json;

use super::records::{Change, Entry, Records};
use super::{Dice, Step};
use crate::faults::{KEYS, admits, cut_off, enrol_through, grant, receipt, reconnect, text};

const NODES: usize = 4;

pub struct World {
    service: Service,
    is_up: bool,
    records: Records,
    backup: Records,
    since_backup: Vec<Change>,
    /// A restore can bring these back, with a receipt from before the lift.
    ever_lifted: Vec<Entry>,
    /// Keys are numbered in the order of their first grant.
    keys: usize,
    machines: Vec<Machine>,
    pub tally: Tally,
}

struct Machine {
    node: Node,
    relay: Relay,
    is_cut_off: bool,
    /// The granted keys of the last list that the node fetched.
    holds: BTreeSet<usize>,
    /// The revocations that receipts show this node has confirmed.
    confirmed: Vec<Entry>,
}

/// How many times each guarantee was checked on a node.
#[derive(Debug, Default)]
pub struct Tally {
    pub confirmed_and_refused: usize,
    pub held_and_admitted: usize,
}

fn name(node: usize) -> String {
    format!("web-{node}")
}

impl World {
    pub fn new() -> Self {
        let mut world = Self {
            service: Service::on_sqlite(&[]).and_prod(json!({ "refresh_after": "0s" })),
            is_up: true,
            records: Records::default(),
            backup: Records::default(),
            since_backup: Vec::new(),
            ever_lifted: Vec::new(),
            keys: 0,
            machines: Vec::new(),
            tally: Tally::default(),
        };
        print!("0: Grant and Enrol ");
        (0..6).for_each(|key| world.grant(key));
        (0..2).for_each(|node| world.enrol(node));
        world.back_up();
        println!();
        world
    }

    pub fn take(&mut self, step: Step, dice: &mut Dice) {
        let needs_service =
            !matches!(step, Step::Sync | Step::LookUp | Step::Outage | Step::Backup);
        if needs_service && !self.is_up {
            self.service.restart();
            self.is_up = true;
        }
        let node = dice.below(self.machines.len());
        match step {
            Step::Grant => {
                let (granted, records) = (self.records.granted(), &self.records);
                let is_free = |key: &usize| !granted.contains(key) && !records.is_revoked(*key);
                self.grant(dice.pick((0..=self.keys).filter(is_free)).unwrap());
            }
            Step::Remove => {
                let Some(grant) = dice.pick(self.records.grants.clone()) else { return };
                self.service.delete(&format!("{KEYS}/{}", grant.id)).expect(204);
                self.record(Change::Remove(grant));
            }
            Step::Revoke => {
                let Some(key) = dice.pick(self.records.granted()) else { return };
                self.record(Change::Revoke(Entry {
                    key,
                    id: self.service.revoke(&Key::numbered(key)),
                }));
            }
            Step::Lift => {
                let Some(revocation) = dice.pick(self.records.revocations.clone()) else { return };
                let path = format!("/v1/revocations/{}/lift", revocation.id);
                self.service.post(&path, json!({ "reason": "found again" })).expect(200);
                self.ever_lifted.push(revocation.clone());
                self.record(Change::Lift(revocation));
                self.excuse_lost_revocations();
            }
            Step::Enrol => {
                let unknown = (0..NODES).find(|node| !self.records.nodes.contains(node));
                unknown.into_iter().for_each(|node| self.enrol(node));
            }
            Step::Sync => self.contact(node, |node, is_reachable| {
                let sync = node.helper(&["sync"]);
                assert_eq!(sync.succeeded(), is_reachable, "{sync:#?}");
            }),
            Step::LookUp => {
                let key = dice.below(self.keys);
                self.contact(node, |node, _| _ = admits(node, key));
            }
            Step::Outage => {
                for (number, machine) in self.machines.iter_mut().enumerate() {
                    machine.is_cut_off = number == node;
                }
                print!("of {}", name(node));
            }
            Step::Kill | Step::Stop => {
                let is_kill = matches!(step, Step::Kill);
                self.service.daemon.end(if is_kill { Signal::KILL } else { Signal::TERM });
                self.is_up = false;
            }
            Step::Backup => self.back_up(),
            Step::Replay => {
                let export = self.service.cli(&["audit", "list", "-o", "jsonl"]).ok();
                fs::write(self.file("audit"), export).unwrap();
                self.restore(&["--replay", &self.file("audit")]);
                self.since_backup.iter().for_each(|change| self.records.apply(change.clone()));
            }
            Step::AcceptLoss => {
                self.restore(&["--accept-loss"]);
                self.since_backup.clear();
                self.excuse_lost_revocations();
            }
        }
    }

    /// Checks which keys each node admits. Nodes are disconnected, so the check changes nothing.
    pub fn check(&mut self, dice: &mut Dice) {
        self.read_receipts();
        for (number, Machine { node, holds, confirmed, .. }) in self.machines.iter().enumerate() {
            let (name, lines) = (name(number), node.look_up(&user(), "").stdout);
            let is_printed = |key: &usize| lines.contains(&Key::numbered(*key));
            let admitted = BTreeSet::from_iter((0..self.keys).filter(is_printed));
            let revoked = BTreeSet::from_iter(confirmed.iter().map(|revocation| revocation.key));
            assert!(
                admitted.is_disjoint(&revoked),
                "{name} confirmed {revoked:?}, and admits {admitted:?}"
            );
            assert_eq!(admitted, *holds, "{name} does not admit just what it should hold");
            // sshd looks up one key, which takes a different path through the list.
            if let Some(&key) = dice.pick(revoked.union(holds)) {
                assert_eq!(admits(node, key), holds.contains(&key), "{name} and key {key}");
            }
            self.tally.confirmed_and_refused += revoked.len();
            self.tally.held_and_admitted += holds.len();
        }
    }

    fn read_receipts(&mut self) {
        let revocations = self.records.revocations.iter().filter(|_| self.is_up);
        for revocation in revocations.filter(|revocation| !self.ever_lifted.contains(revocation)) {
            let is_news = |node: &&usize| !self.machines[**node].confirmed.contains(revocation);
            let mut nodes = Vec::from_iter(self.records.nodes.iter().filter(is_news));
            if !nodes.is_empty() {
                let receipt = receipt(&self.service, &revocation.id);
                let pending = receipt["pending"].as_array().unwrap();
                nodes.retain(|node| pending.iter().all(|other| other["node"] != name(**node)));
            }
            for &node in nodes {
                self.machines[node].confirmed.push(revocation.clone());
            }
        }
    }

    /// A node may stop enforcing a confirmed revocation only after a lift or `--accept-loss`.
    fn excuse_lost_revocations(&mut self) {
        for machine in &mut self.machines {
            machine.confirmed.retain(|revocation| self.records.revocations.contains(revocation));
        }
    }

    fn record(&mut self, change: Change) {
        match &change {
            Change::Enrol(node) => print!("of {} ", name(*node)),
            Change::Grant(entry)
            | Change::Remove(entry)
            | Change::Revoke(entry)
            | Change::Lift(entry) => {
                print!("of key {} ", entry.key);
            }
        }
        self.records.apply(change.clone());
        self.since_backup.push(change);
    }

    fn grant(&mut self, key: usize) {
        let id = text(&self.service.post(KEYS, grant(key)).expect(201)["id"]).into();
        self.keys = self.keys.max(key + 1);
        self.record(Change::Grant(Entry { key, id }));
    }

    /// Enrols a new machine, or one whose enrolment was lost.
    fn enrol(&mut self, number: usize) {
        if number == self.machines.len() {
            self.machines.push(Machine {
                node: Node::blank(),
                relay: Relay::start(&self.service),
                is_cut_off: false,
                holds: BTreeSet::new(),
                confirmed: Vec::new(),
            });
        }
        let Machine { node, relay, holds, .. } = &mut self.machines[number];
        reconnect(relay, node);
        enrol_through(relay, &self.service, node, &name(number));
        cut_off(relay);
        *holds = self.records.granted();
        self.record(Change::Enrol(number));
    }

    /// Lets a node try to refresh. `attempt` is told whether the model expects that to work.
    fn contact(&mut self, number: usize, attempt: impl FnOnce(&Node, bool)) {
        let Machine { node, relay, is_cut_off, holds, .. } = &mut self.machines[number];
        let is_reachable = self.is_up && !*is_cut_off && self.records.nodes.contains(&number);
        print!("of {}, {}", name(number), if is_reachable { "online" } else { "offline" });
        if !*is_cut_off {
            reconnect(relay, node);
        }
        attempt(node, is_reachable);
        cut_off(relay);
        if is_reachable {
            *holds = self.records.granted();
        }
    }

    fn file(&self, name: &str) -> String {
        self.service.directory.path().join(name).display().to_string()
    }

    fn back_up(&mut self) {
        self.service.on_host(&["backup", &self.file("backup")]).ok();
        self.backup = self.records.clone();
        self.since_backup.clear();
    }

    /// Deletes the service's data directory, and restores it from the last backup.
    fn restore(&mut self, how: &[&str]) {
        self.service.daemon.end(Signal::KILL);
        fs::remove_dir_all(self.service.data_dir()).unwrap();
        self.service.on_host(&[&["restore", &self.file("backup")], how].concat()).ok();
        self.service.restart();
        self.records = self.backup.clone();
    }
}
