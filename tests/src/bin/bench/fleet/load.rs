//! What operators and engineers do to a service while its fleet waits.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use keyvouch_tests::{Key, Run, Service, user};
use serde_json::json;

use crate::measure::ms_since;

const SSH_EVERY: Duration = Duration::from_millis(100);
const IMPORTED_KEYS: usize = 100_000;
const GROUP: usize = 5000;
/// The first of the [`Key::numbered`] keys that nothing else in a fleet's benchmark uses.
const UNUSED: usize = 1_000_000;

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
pub struct Load {
    pub ssh_per_second: f64,
    pub access_per_second: f64,
}

/// Runs `work` beside ten `keyvouch ssh` a second, an import, and four clients that ask who can get
/// in. The last two are about the cluster `staging`.
pub fn during_load(service: &Service, nodes: usize, work: impl FnOnce()) -> Load {
    let person = |number| json!({ "name": format!("p{number}"), "groups": ["all"], "keys": [Key::numbered(UNUSED + number)] });
    let people = json!({ "people": Vec::from_iter((0..GROUP).map(person)) });
    service.post("/v1/people-imports", people).expect(200);
    let grant = json!({ "group": "all", "account": "core" });
    service.post("/v1/clusters/staging/grants", grant).expect(201);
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
            let mut running = Vec::new();
            for turn in (1..).take_while(|_| goes_on()) {
                let mut command = keyvouch_ssh(service, turn as usize * 7919 % nodes);
                running.push(command.stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
                sleep((start + SSH_EVERY * turn).saturating_duration_since(Instant::now()));
            }
            let ended = running.iter_mut().map(|child| child.wait().unwrap());
            logins.store(ended.filter(|status| status.success()).count(), Ordering::Relaxed);
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        outcome.map_or_else(|panic| std::panic::resume_unwind(panic), |()| ms_since(start))
    });
    let rate = |count: AtomicUsize| count.into_inner() as f64 * 1000.0 / ms;
    Load { ssh_per_second: rate(logins), access_per_second: rate(answers) }
}
