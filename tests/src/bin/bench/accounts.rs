//! What personal accounts cost a node: the first run, and one more person.

use std::ops::Range;
use std::time::{Duration, Instant};

use keyvouch_tests::{Key, Machine, Service, eventually};
use serde_json::json;

use crate::figure::Figure;
use crate::measure::{Samples, ms_since};
use crate::report::Report;

const ROUNDS: usize = 15;

struct Site {
    machine: Machine,
    service: Service,
}

pub fn run(report: &mut Report) {
    let site = Site::new();
    site.add(0..1000);
    report.table("accounts-first");
    report.add(Figure::once("The first run, for 1,000 people", site.apply(), "s"));

    report.table("accounts");
    let site = Site::new();
    let mut at_first = None;
    for (column, people) in [("Among 100", 0..100), ("Among 5,000", 100..5000)] {
        site.add(people.clone());
        site.apply();
        let watcher = site.machine.start("keyvouch-helper accounts --watch");
        let (joining, leaving) = site.join_and_leave(people.end);
        site.machine.sh(&format!("kill {watcher}")).ok();
        let ratio = joining.median() / *at_first.get_or_insert(joining.median());
        report.add(
            Figure::percentile("Slowest, from joining to `sudo id`", &joining, 100, "ms")
                .under(column)
                .at_most(2000.0),
        );
        report.add(Figure::median("Median", &joining, "ms").under(column));
        report.add(
            Figure::once("That over the median among 100", ratio, "x").under(column).at_most(1.5),
        );
        report.add(
            Figure::percentile("Slowest suspension", &leaving, 100, "ms")
                .under(column)
                .at_most(1000.0),
        );
    }
}

impl Site {
    fn new() -> Self {
        let machine = Machine::new().filter(Machine::add_sudo).expect("root, and Debian's sudo");
        let service = Service::on_sqlite(&[]).and_prod(json!({}));
        service.post("/v1/groups", json!({ "name": "sre" })).expect(201);
        service
            .post(
                "/v1/clusters/prod/grants",
                json!({ "group": "sre", "own_account": true, "sudo": true }),
            )
            .expect(201);
        machine.enroll(&service, "");
        machine.helper("install --accounts --force").ok();
        machine.start("keyvouch-helper agent");
        machine.start("keyvouch-helper enforce");
        Self { machine, service }
    }

    fn add(&self, numbers: Range<usize>) {
        let person = |number| json!({ "name": format!("p{number}"), "groups": ["sre"], "keys": [Key::numbered(number)] });
        for chunk in Vec::from_iter(numbers.map(person)).chunks(100) {
            self.service.post("/v1/people-imports", json!({ "people": chunk })).expect(200);
        }
    }

    /// Fetches the list, and returns the seconds that `accounts` then takes.
    fn apply(&self) -> f64 {
        self.machine.helper("sync").ok();
        let (start, log) = (Instant::now(), "/var/accounts.log");
        self.machine.sh(&format!("rm -f {log}")).ok();
        self.machine.start(&format!("sh -c 'keyvouch-helper accounts; echo $? >{log}'"));
        while !self.machine.sh(&format!("test -s {log}")).succeeded() {
            std::thread::sleep(Duration::from_millis(200));
        }
        assert_eq!(self.machine.read(log), "0\n");
        ms_since(start) / 1000.0
    }

    /// Times new people from joining the group until `sudo id` has run, and then their suspensions.
    fn join_and_leave(&self, among: usize) -> (Samples, Samples) {
        let Self { machine, service } = self;
        let (mut joining, mut leaving) = (Samples::default(), Samples::default());
        for round in 0..ROUNDS {
            let (name, key) = (format!("new{among}-{round}"), Key::ed25519());
            service.post("/v1/people", json!({ "name": name })).expect(201);
            service
                .post(&format!("/v1/people/{name}/keys"), json!({ "public_key": key.line() }))
                .expect(201);
            std::thread::sleep(Duration::from_millis(500));

            let start = Instant::now();
            service.patch("/v1/groups/sre", json!({ "add": [name] })).expect(200);
            let has_rule =
                format!("until grep -qF '# {name},' /etc/sudoers.d/keyvouch; do sleep 0.005; done");
            let script = format!("{has_rule}; {} sudo -n id -u", machine.ssh(&name, &key, ""));
            eventually("sudo works", || machine.sh(&script).stdout == "0\n");
            joining.add(ms_since(start));

            let start = Instant::now();
            service.cli(&["person", "suspend", &name, "--wait"]).ok();
            leaving.add(ms_since(start));
            assert!(!machine.sh(&format!("sudo -l -U {name} id")).succeeded());
        }
        (joining, leaving)
    }
}
