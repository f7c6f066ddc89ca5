//! Entering a task through the cluster's attach template.

use std::process::Command;

use keyvouch_tests::{Run, Service, root_or_skip, scratch};
use serde_json::json;

use super::fleet::*;

fn attach(service: &Service, template: &str) {
    service.line("ssh-settings prod --attach").arg(template).run().ok();
}

#[test]
fn a_task_is_entered_in_its_namespace_by_someone_who_may_do_nothing_else() {
    if !root_or_skip() {
        return;
    }
    let service = prod();
    let web = Host::start(&service, "web-1", json!({}));
    let mut task = Command::new("unshare");
    task.args(["--uts", "sh", "-c", "hostname in-the-task; echo ready; exec sleep 600"]);
    let task = Running::until("ready", &mut task);
    let enter = format!("ssh web-1 --task {}", task.daemon.id());
    let (ann, _) = Person::on_request(&service, "ann", "--tasks-only");
    ann.says(&enter).fails_with("no attach template");
    attach(&service, "nsenter --uts --target {task} sh -c \"${SSH_ORIGINAL_COMMAND:-sh}\"");

    assert_eq!(ann.line(&enter).run_with(b"uname -n").ok(), "in-the-task\n");
    assert!(ann.says(&format!("{enter} -- -tt tty")).ok().contains("/dev/pts/"));
    ann.says(&format!("{enter} -- -W {}", web.address())).fails_with("prohibited");
    ann.says("ssh web-1 -- true").fails_with("tasks only");
    ann.says(&format!("tunnel prod --listen 0 --to {}", web.address())).fails_with("tasks only");
}

#[test]
fn a_hostile_task_id_reaches_neither_the_nodes_shell_nor_the_resolvers() {
    let (service, folder) = (prod(), scratch());
    let _web = Host::start(&service, "web-1", json!({}));
    attach(&service, "echo {task} \"{task}\" '{task}'");
    service.line("task-resolver").arg("echo web-1 $1").run().ok();
    let touch = format!("touch {}/owned", folder.path().display());
    let forms = [
        "a;T",
        "$(T)",
        "`T`",
        "a\nT",
        "a';T;'",
        "a\";T;\"",
        "a\",command=\"T",
        "a|T",
        "--privileged",
        "../a",
        "a b",
        "*",
        "",
    ];
    for id in forms.map(|form| form.replace('T', &touch)) {
        for line in ["ssh web-1", "ssh"] {
            service.line(line).arg(format!("--task={id}")).run().fails_with("the task's id");
        }
        service
            .post("/v1/short-grants", json!({ "nodes": ["web-1"], "purpose": "task", "task": id }))
            .refused(422, "task: ");
    }
    assert_eq!(
        service.says(&format!("ssh web-1 --task k8s_a-1.b -- {touch}")).ok(),
        "k8s_a-1.b k8s_a-1.b k8s_a-1.b\n"
    );
    assert!(!folder.path().join("owned").exists());
}

#[test]
fn the_resolver_finds_the_node_and_the_containers_id() {
    let service = prod();
    let _web = Host::start(&service, "web-1", json!({}));
    attach(&service, "echo entered {task}");
    service.says("ssh --task shop/cart").fails_with("task-resolver");
    let resolve = |command: &str| {
        service.line("task-resolver").arg(command).run().ok();
        service.says("ssh ME@ --task shop/cart")
    };
    assert_eq!(resolve("echo web-1 containerd://${1#*/}-3f2a").ok(), "entered cart-3f2a\n");
    resolve("exit 3").fails_with("did not find shop/cart");
    resolve("echo web-1; echo web-2").fails_with("one line");
    resolve("echo -oProxyCommand=x a").fails_with("the task resolver's node");
}

#[test]
fn a_task_keeps_the_restrictions_of_the_on_request_grant() {
    let service = prod();
    let _web = claim(&service, "web-1", "unused.invalid:22");
    service.says("ssh-settings prod --attach sh").fails_with("must hold {task}");
    attach(&service, "enter {task}");
    let (ann, _) =
        Person::on_request(&service, "ann", "--options pty,from=\"::1,192.0.2.1\",restrict");
    ann.says("ssh web-1 --task a -- -G").ok();
    let options = json!("from=\"::1,192.0.2.1\",restrict,command=\"enter a\"").to_string();
    assert!(audited(&service, "short_grant.add").contains(&options));
    let (bob, _) = Person::on_request(&service, "bob", "--options command=\"backup\"");
    bob.says("ssh web-1 --task a -- -G").fails_with("forces another command");
}
