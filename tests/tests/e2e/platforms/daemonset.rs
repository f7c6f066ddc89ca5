//! The DaemonSet's pod on a booted machine.

use keyvouch_tests::{Key, Ran, Run, Service, eventually};
use rustix::process::Signal;
use serde_json::json;

use super::cluster::Cluster;
use super::pod::{NODE, Pod};
use super::{agents_program, logins_go_on, traces_of};

pub fn apply(cluster: &Cluster, tag: &str) {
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

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn with_a_join_rule_it_needs_no_secret_and_the_node_cannot_choose_its_name() {
    let Some(cluster) = Cluster::new() else { return };
    let (service, key) = (Service::with_prod(json!({})), Key::ed25519());
    service.grant(&key, json!({ "account": "root" }));
    let jwks: serde_json::Value = cluster.sh("kubectl get --raw /openid/v1/jwks").json();
    service
        .post("/v1/issuers", json!({ "name": "k8s", "url": "https://127.0.0.1", "jwks": jwks }))
        .expect(201);
    let subject = "sub=system:serviceaccount:keyvouch-nodes:keyvouch-helper";
    let pin =
        service.cli(&["join-rule", "add", "prod", "--issuer", "k8s", "--claim", subject]).ok();
    cluster.make_namespace("keyvouch-nodes", "privileged");
    let settings = format!(
        "--from-literal KEYVOUCH_URLS={} --from-literal KEYVOUCH_PIN={}",
        service.url,
        pin.trim()
    );
    cluster.sh(&format!("kubectl create configmap keyvouch-helper {settings}")).ok();
    apply(&cluster, "1");
    install(&cluster).fails_with("its audience is");

    // The patch is the manual's.
    let manual =
        std::fs::read_to_string(super::repository("docs/guide/kubernetes-nodes.md")).unwrap();
    let kustomization = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let kustomization = kustomization
        .replace("YOUR-REGISTRY", "localhost")
        .replace("0.1.0", "'1'")
        .replace("https://keys.example.com:7422", &service.url);
    cluster.machine.write("/root/kustomization.yaml", &kustomization);
    cluster.sh("kubectl apply --warnings-as-errors -k .").ok();
    install(&cluster).ok();
    assert!(cluster.machine.admits("root", &key));
    assert_eq!(cluster.sh("kubectl get secrets -o name").ok(), "");
    // A later pod finds the node enrolled.
    install(&cluster).ok();

    let pods = cluster.get("pods");
    let token = |flags: &str| {
        cluster
            .sh(&format!("kubectl create token keyvouch-helper --audience {} {flags}", service.url))
            .ok()
    };
    let enrol = |token: String| {
        let request = json!({ "name": "db-1", "credential": keylist::Digest::of("another") });
        service.call_as(token.trim(), "POST", "/v1/node/enroll", Some(&request))
    };
    let pod = pods["items"][0]["metadata"]["name"].as_str().unwrap();
    enrol(token(&format!("--bound-object-kind Pod --bound-object-name {pod}")))
        .refused(409, &format!("{NODE} is taken"));
    enrol(token("")).refused(401, "bound to a pod");
    let nodes = service.get("/v1/clusters/prod/nodes").expect(200)["items"].take();
    assert_eq!(crate::support::team::column(&nodes, "name"), [NODE]);
}
