//! Faults on the node: its disk, its users and its syslog. Mounts are in a private namespace.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::process::Command;

use keyvouch_tests::{
    Daemon, Key, Node, Ran, Run, Service, binary, eventually, node_programs, root_or_skip, user,
};
use serde_json::json;

use crate::support::scene::{Scene, assert_refused, files};

const NOBODY: u32 = 65534;

/// A mount namespace that lasts until dropped.
struct Namespace<'a> {
    holder: Daemon,
    node: &'a Node,
}

impl<'a> Namespace<'a> {
    fn new(node: &'a Node, setup: &str) -> Self {
        let mut command = Command::new("unshare");
        command.args([
            "--mount",
            "--propagation",
            "private",
            "sh",
            "-c",
            "echo in; exec sleep 600",
        ]);
        let holder = Daemon::start(&mut command, &node.path("namespace.log"));
        eventually("the namespace exists", || holder.log() == "in\n");
        let namespace = Self { holder, node };
        namespace.shell(setup);
        namespace
    }

    fn command(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.holder.id().to_string()]);
        command
    }

    /// Runs a script in the node's directory.
    fn shell(&self, script: &str) {
        let script = format!("cd \"$0\"; {script}");
        self.command().args(["sh", "-ec", &script]).arg(self.node.path("")).run().ok();
    }

    fn helper(&self, arguments: &[&str]) -> Ran {
        let mut command = self.command();
        command.arg(binary("keyvouch-helper")).arg("--config").arg(self.node.config());
        command.args(arguments).run()
    }

    fn look_up(&self, number: usize) -> Ran {
        let key = Key::numbered(number);
        let (label, base64) = key.split_once(' ').unwrap();
        self.helper(&["keys", "--", &user(), label, base64])
    }
}

#[test]
fn on_a_full_or_read_only_disk_the_fresh_list_answers_and_the_old_one_stays_whole() {
    if !root_or_skip() {
        return;
    }
    for (spoil, fix) in [
        ("! cat /dev/zero > state/filler", "rm state/filler"),
        ("mount -o remount,ro state", "mount -o remount,rw state"),
    ] {
        let scene = Scene::always_asking();
        let setup = "cp -a state copy; mount -t tmpfs -o size=1m none state; cp -a copy/. state";
        let host = Namespace::new(&scene.node, setup);
        host.shell(spoil);
        scene.service.grant_numbered(1..200);
        scene.service.revoke(&Key::numbered(0));
        for _ in 0..2 {
            assert_eq!(host.look_up(1).ok(), Key::numbered(1) + "\n");
            assert_refused(&host.look_up(0), "the key is revoked");
        }
        host.helper(&["sync"]).fails_with("cannot write");
        // A failed sync, as from a timer, must not make lookups use the old list again.
        assert_refused(&host.look_up(0), "the key is revoked");
        let status = host.helper(&["status", "-o", "json"]);
        assert!(!status.succeeded() && status.stdout.contains("be saved"), "{status:#?}");
        let status: serde_json::Value = serde_json::from_str(&status.stdout).unwrap();
        assert_eq!(status["list"]["keys"], 1);

        host.shell(fix);
        host.helper(&["sync"]).ok();
        assert_eq!(host.helper(&["status", "-o", "json"]).json()["list"]["keys"], 199);
    }
}

#[test]
fn what_root_writes_under_a_strict_umask_is_the_command_users_and_private() {
    if !root_or_skip() {
        return;
    }
    let (service, node) = (Service::with_prod(json!({ "refresh_after": "0s" })), Node::blank());
    fs::create_dir(node.state("")).unwrap();
    chown(node.state(""), Some(NOBODY), Some(NOBODY)).unwrap();
    // That user may be unable to read the build directory.
    Command::new("install").args(node_programs()).arg(node.path("")).run().ok();
    let helper_as = |uid| {
        let mut command = Command::new("sh");
        command.args(["-c", "umask 077; exec \"$0\" \"$@\""]).arg(node.path("keyvouch-helper"));
        command.uid(uid).gid(uid).current_dir("/").arg("--config").arg(node.config());
        command
    };
    let token = service.join_token("prod", json!({}));
    let enroll = ["enroll", &service.url, "--name", "web-1", "--token", &token, "--state-dir"];
    helper_as(0).args(enroll).arg(node.state("")).run().ok();
    fs::remove_dir_all(node.state("cache")).unwrap();
    helper_as(0).arg("sync").run().ok();

    for path in files(&node.state("")) {
        let meta = fs::metadata(&path).unwrap();
        let mode = if path.ends_with("revoked.krl") { 0o644 } else { 0o600 };
        assert_eq!(
            (meta.uid(), meta.gid(), meta.mode() & 0o777),
            (NOBODY, NOBODY, mode),
            "{path:?}"
        );
    }
    let config = fs::metadata(node.config()).unwrap();
    assert_eq!((config.uid(), config.mode() & 0o777), (0, 0o644));
    service.grant_numbered(0..1);
    assert!(helper_as(NOBODY).arg("sync").run().ok().contains("1 keys"));
    helper_as(NOBODY - 1).arg("status").run().fails_with("run as root or as its owner");
}

#[test]
fn each_lookup_logs_one_line_and_a_stuck_syslog_holds_up_none() {
    if !root_or_skip() {
        return;
    }
    let scene = Scene::seldom_asking();
    let syslog = UnixDatagram::bind(scene.node.path("log")).unwrap();
    syslog.set_nonblocking(true).unwrap();
    let setup = "chmod 666 log; mount -t tmpfs none /dev; ln -s \"$PWD/log\" /dev/log";
    let host = Namespace::new(&scene.node, setup);
    let only_line = || {
        let mut buffer = [0; 4096];
        let size = syslog.recv(&mut buffer).unwrap();
        assert!(syslog.recv(&mut [0]).is_err(), "a second line");
        String::from_utf8_lossy(&buffer[..size]).into_owned()
    };
    for (number, verdict) in [(0, "admitted by grant g_"), (1, "refused: the key has no grant")] {
        host.look_up(number).ok();
        let key = Key::numbered(number).parse::<keylist::PublicKey>().unwrap().fingerprint();
        let (line, told) = (only_line(), format!("lookup account={} key={key}: {verdict}", user()));
        assert!(line.starts_with("<86>") && line.contains(&told), "{line}");
    }

    // Each sender has a buffer of its own, so it takes several to fill the receiver's queue.
    let is_taken = || {
        let sender = UnixDatagram::unbound().unwrap();
        sender.set_nonblocking(true).unwrap();
        sender.send_to(b"filler", scene.node.path("log")).is_ok()
    };
    while is_taken() {}
    assert_eq!(host.look_up(0).ok(), Key::numbered(0) + "\n");
    while syslog.recv(&mut [0]).is_ok() {}

    scene.node.set("timeuot", "2s");
    host.look_up(0).ok();
    assert!(only_line().contains("unknown field `timeuot`"));
}
