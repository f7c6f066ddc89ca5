//! The DaemonSet's pod on a booted machine.

use keyvouch_tests::{Key, Ran, Run, Service, eventually};
use rustix::process::Signal;
use serde_json::json;

use super::cluster::Cluster;
use super::pod::{NODE, Pod};
use super::{agents_program, logins_go_on, traces_of};

fn apply(cluster: &Cluster, tag: &str) {
    let kustomization = json!({
        "namespace": "keyvouch-nodes",
        "resources": ["sshd-config/kubernetes"],
        "images": [{
            "name": "registry.example.com/keyvouch-helper",
            "newName": "localhost/keyvouch-helper",
            "newTag": tag,
        }],
    });
    cluster.machine.write("/root/kustomization.yaml", &kustomization.to_string());
    cluster.sh("kubectl apply --warnings-as-errors -k .").ok();
}

fn set(cluster: &Cluster, name: &str, value: &str) {
    let patch = json!({ "data": { name: value } });
    cluster.sh(&format!("kubectl patch configmap keyvouch-helper -p '{patch}'")).ok();
}

fn pod(cluster: &Cluster) -> Pod<'_> {
    Pod::of(cluster, "daemonset/keyvouch-helper", "127.0.0.1")
}

fn install(cluster: &Cluster) -> Ran {
    pod(cluster).run("initContainers")
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn it_enrols_upgrades_and_removes_and_logins_need_no_part_of_kubernetes() {
    let Some(mut cluster) = Cluster::new() else { return };
    let (mut service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.grant(&key, json!({ "account": "root" }));
    let (token, machine) = (service.join_token("prod", json!({})), &cluster.machine);
    let sshds_files = || machine.sh("find /etc/{ssh,pam.d} -type f | sort | xargs sha256sum").ok();
    let before = sshds_files();
    machine.sh("mount --bind -o ro /usr /usr; mount -o remount,bind,noexec /run").ok();
    cluster.make_namespace("keyvouch-nodes", "privileged");
    cluster.sh("kubectl create configmap keyvouch-helper --from-literal KEYVOUCH_URLS=").ok();
    apply(&cluster, "1");

    install(&cluster).fails_with("set KEYVOUCH_URLS");
    set(&cluster, "KEYVOUCH_URLS", &service.url);
    install(&cluster).fails_with("There is no Secret keyvouch-join");
    assert_eq!(sshds_files(), before);
    assert!(!machine.admits("root", &key));

    // The pod is killed while the host waits for the service, and the install goes on without it.
    let secret = "kubectl create secret generic keyvouch-join --from-file token=/dev/stdin";
    cluster.shell(secret).run_with(format!("{token}\n").as_bytes()).ok();
    service.daemon.signal(Signal::STOP);
    let doomed = pod(&cluster);
    let installer = doomed.start("initContainers");
    eventually("the helper runs", || machine.sh("pgrep -f '[k]eyvouch-helper setup'").succeeded());
    let in_processes = "! grep -lsaFf - /proc/[0-9]*/{cmdline,environ} | grep .";
    machine.shell(in_processes).run_with(token.as_bytes()).ok();
    let traces = traces_of(machine, &token);
    assert!(
        traces.starts_with("/run/keyvouch-daemonset/") && traces.lines().count() == 1,
        "{traces}"
    );
    doomed.end("initContainers", "KILL", installer);
    service.daemon.signal(Signal::CONT);
    eventually("the install has ended", || {
        machine.sh("systemctl show -P ActiveState keyvouch-daemonset").ok() == "inactive\n"
    });
    assert!(machine.admits("root", &key));
    assert_eq!(service.get("/v1/clusters/prod/nodes").expect(200)["items"][0]["name"], NODE);
    assert_eq!(traces_of(machine, &token), "");

    let whole = pod(&cluster);
    let log = whole.run("initContainers").ok();
    assert!(!log.contains("Done: ") && !log.contains(&token), "{log}");
    whole.end("containers", "TERM", whole.start("containers"));

    // A mistake in the ConfigMap stalls the rollout, and disconnects no node.
    let config = || machine.sh("cat /etc/keyvouch/helper.toml").ok();
    let working = config();
    set(&cluster, "KEYVOUCH_URLS", "https://127.0.0.1:1");
    install(&cluster).fails_with("so the old ones are kept");
    assert_eq!(config(), working);
    set(&cluster, "KEYVOUCH_URLS", &service.url);
    set(&cluster, "KEYVOUCH_CLUSTER", "staging");
    install(&cluster).fails_with("this node is in prod, not staging");
    set(&cluster, "KEYVOUCH_CLUSTER", "prod");
    set(&cluster, "PATH", "/nowhere");

    // An upgrade needs neither the token nor the service.
    cluster.sh("kubectl delete secret keyvouch-join").ok();
    service.stop();
    let first = agents_program(machine);
    logins_go_on(machine, &key, || {
        apply(&cluster, "broken");
        install(&cluster).fails_with("does not run on this host");
        assert_eq!(agents_program(machine), first);
        apply(&cluster, "2");
        install(&cluster).ok();
    });
    let second = machine.sh("sha256sum </opt/bin/keyvouch-node").ok();
    assert_ne!(second, first);
    eventually("the agent runs the new helper", || agents_program(machine) == second);
    assert_eq!(machine.sh("find /run /var/lib /opt -maxdepth 1 -name '.keyvouch-*'").ok(), "");

    set(&cluster, "KEYVOUCH_STATE", "absent");
    install(&cluster).fails_with("nobody could get in without keyvouch");
    assert!(machine.admits("root", &key));
    let local = Key::ed25519();
    machine.write("/root/.ssh/authorized_keys", &local.line());
    install(&cluster).ok();
    install(&cluster).ok();
    assert_eq!(sshds_files(), before);
    assert!(machine.admits("root", &local) && !machine.admits("root", &key));

    set(&cluster, "KEYVOUCH_STATE", "present");
    install(&cluster).ok();
    cluster.sh("kubectl delete -k .").ok();
    assert!(machine.admits("root", &key));

    // No part of Kubernetes starts when this machine boots.
    cluster.machine.boot();
    service.restart();
    let added = Key::ed25519();
    service.grant(&added, json!({ "account": "root" }));
    service.revoke(&key.line());
    eventually("the new key works", || cluster.machine.admits("root", &added));
    eventually("the revoked key is refused", || !cluster.machine.admits("root", &key));
}
