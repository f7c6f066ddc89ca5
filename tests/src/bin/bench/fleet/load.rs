//! Revocations in a fleet whose service is busy with operators and engineers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use keyvouch_tests::{Key, Run, Service, user};
use serde_json::json;

use super::running::{Fleet, Revocations, revoke};
use super::site::{Engine, Site};
use super::{REFUSAL_P99, TARGETED};
use crate::access::grant_to_a_group;
use crate::figure::Figure;
use crate::goal::Goal;
use crate::measure::ms_since;
use crate::report::Report;

const SSH_EVERY: Duration = Duration::from_millis(100);
/// Without a limit, a machine that cannot keep up would fall ever further behind.
const SSH_AT_ONCE: usize = 100;
/// Each import holds the write lock, for which `keyvouch ssh` waits. Larger ones would keep it from running.
const IMPORTED_KEYS: usize = 10_000;
const GROUP: usize = 5000;
/// The first of the [`Key::numbered`] keys that nothing else in a fleet's benchmark uses.
const UNUSED: usize = 1_000_000;

pub fn on_sqlite(report: &mut Report) {
    run(report, Engine::Sqlite, "SQLite");
}

pub fn on_postgres(report: &mut Report) {
    run(report, Engine::Postgres(2), "PostgreSQL");
}

fn run(report: &mut Report, engine: Engine, column: &str) {
    report.table("fleet-load");
    let mut add = |figure: Figure| report.add(figure.under(column));
    let site = match Site::start(engine, TARGETED) {
        Ok(site) => site,
        Err(lack) => return add(Figure::missing(REFUSAL_P99, lack)),
    };
    grant_to_a_group(&site.replicas[0], "staging", UNUSED..UNUSED + GROUP);
    let mut fleet = Fleet::start(site, TARGETED);
    fleet.simulator.times();
    fleet.simulator.raise_priority();
    fleet.settle();
    let Fleet { site, agents, simulator, .. } = &mut fleet;
    let failures = simulator.failures();
    let mut times =
        Revocations { patience: Some(Duration::from_secs(20)), ..Revocations::default() };
    let load = during_load(&site.replicas[0], || {
        for number in 1..=6 {
            // An import that gave way to the last revocation has resumed by then.
            sleep(Duration::from_secs(6));
            revoke((site, agents, simulator), TARGETED, number, &mut times);
        }
    });
    add(Figure::median("Revocation to refusal, p50", &times.on_simulated, "ms"));
    add(Figure::percentile(REFUSAL_P99, &times.on_simulated, 99, "ms").decides(Goal::UnderLoad));
    let what = "Revocation to refusal on the real agents, p99";
    add(Figure::percentile(what, &times.on_real, 99, "ms").decides(Goal::UnderLoad));
    add(Figure::once("Receipts still open after 20 s", times.open_receipts as f64, ""));
    add(Figure::median("The others: revocation to a complete receipt", &times.receipts, "ms"));
    let failures = (simulator.failures() - failures) as f64;
    add(Figure::once("Nodes' requests that were repeated", failures, ""));
    add(Figure::once("`keyvouch ssh`", load.ssh_per_second, "a second"));
    add(Figure::once("Pages of `access`", load.access_per_second, "a second"));
}

/// The real `keyvouch ssh` to a simulated node, with an `ssh` that exits at once.
pub fn keyvouch_ssh(service: &Service, node: usize) -> Command {
    let folder = service.directory.path().join("bin");
    if fs::create_dir(&folder).is_ok() {
        fs::write(folder.join("ssh"), "#!/bin/sh\n").unwrap();
        fs::set_permissions(folder.join("ssh"), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = service.command();
    command.env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
    command.args(["ssh", &format!("root@simulated-{node}")]);
    command
}

/// What got done under [`during_load`].
struct Load {
    ssh_per_second: f64,
    access_per_second: f64,
}

/// Runs `work` beside ten `keyvouch ssh` a second, one import after another, and four clients that ask who can get
/// in. The last two are about the cluster `staging`.
fn during_load(service: &Service, work: impl FnOnce()) -> Load {
    keyvouch_ssh(service, 0).run().ok();

    let is_over = AtomicBool::new(false);
    let goes_on = || !is_over.load(Ordering::Relaxed);
    let (logins, answers) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let start = Instant::now();
    let ms = scope(|scope| {
        scope.spawn(|| {
            for part in (2..).take_while(|_| goes_on()) {
                let key =
                    |number| json!({ "account": user(), "public_key": Key::numbered(number) });
                let keys = (part * UNUSED..).take(IMPORTED_KEYS).map(key);
                let import = json!({ "keys": Vec::from_iter(keys) });
                service.post("/v1/clusters/staging/import", import).expect(201);
            }
        });
        for _ in 0..4 {
            scope.spawn(|| {
                while goes_on() {
                    service.get("/v1/access?cluster=staging&account=core").expect(200);
                    answers.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        scope.spawn(|| {
            let count =
                |status: ExitStatus| logins.fetch_add(status.success().into(), Ordering::Relaxed);
            let mut running = Vec::<Child>::new();
            for turn in (1..).take_while(|_| goes_on()) {
                running.retain_mut(|child| child.try_wait().unwrap().map(count).is_none());
                if running.len() < SSH_AT_ONCE {
                    let mut command = keyvouch_ssh(service, turn as usize * 7919 % TARGETED);
                    running
                        .push(command.stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
                }
                sleep((start + SSH_EVERY * turn).saturating_duration_since(Instant::now()));
            }
            running.iter_mut().for_each(|child| _ = count(child.wait().unwrap()));
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        outcome.map_or_else(|panic| std::panic::resume_unwind(panic), |()| ms_since(start))
    });
    let rate = |count: AtomicUsize| count.into_inner() as f64 * 1000.0 / ms;
    Load { ssh_per_second: rate(logins), access_per_second: rate(answers) }
}
