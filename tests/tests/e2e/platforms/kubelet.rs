//! The DaemonSet under a real kubelet, and `--task` into a pod that containerd runs.

use std::fs;

use keyvouch_tests::{Key, Run, Service, binary, eventually};
use serde_json::json;

use super::cluster::Cluster;
use super::daemonset::apply;
use super::{agents_program, logins_go_on, repository};
use crate::support::team::Typist;

const ROLLOUT: &str = "kubectl rollout status daemonset/keyvouch-helper --timeout 120s";

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn it_rolls_out_and_upgrades_and_its_node_lets_a_person_into_a_pod_only() {
    let Some(cluster) = Cluster::with_kubelet() else { return };
    let (service, key, machine) = (Service::with_prod(json!({})), Key::ed25519(), &cluster.machine);
    service.grant(&key, json!({ "account": "root" }));
    cluster.make_namespace("keyvouch-nodes", "privileged");
    let settings = format!(
        "kubectl create configmap keyvouch-helper --from-literal KEYVOUCH_URLS={}
        kubectl create secret generic keyvouch-join --from-literal token={}",
        service.url,
        service.join_token("prod", json!({}))
    );
    cluster.sh(&settings).ok();
    assert!(!machine.admits("root", &key));
    apply(&cluster, "1");
    cluster.sh(ROLLOUT).ok();
    assert_eq!(service.lists("node list", "name"), ["web-1"]);

    let first = agents_program(machine);
    logins_go_on(machine, &key, || {
        apply(&cluster, "broken");
        eventually("the pod says why it fails", || {
            cluster.sh("kubectl get pods -o json").ok().contains("does not run on this host")
        });
        assert_eq!(agents_program(machine), first);
        apply(&cluster, "2");
        cluster.sh(ROLLOUT).ok();
    });
    eventually("the agent runs the new helper", || agents_program(machine) != first);

    // The template and the resolver are the manual's.
    let manual = fs::read_to_string(repository("docs/guide/containers.md")).unwrap();
    let quoted = |start| {
        manual.lines().find(|line| line.contains(start)).unwrap().split('\'').nth(1).unwrap()
    };
    let template = quoted("ctr -n k8s.io").replace("sudo ", "/opt/kubernetes/bin/");
    service.cli(&["ssh-settings", "prod", "--attach", &template]).ok();
    service.does("node set prod web-1 --ssh-address 127.0.0.1:22");
    let invitation = service.types("person invite ann").ok();
    service.does("grant add prod --person ann --account root --on-request --tasks-only");
    machine.copy_in(binary("keyvouch"), "/usr/local/bin/keyvouch");
    let pod = json!({ "spec": {
        "hostNetwork": true, "nodeName": "web-1", "automountServiceAccountToken": false, "enableServiceLinks": false,
        "containers": [{ "name": "cart", "securityContext": { "capabilities": { "drop": ["ALL"] } } }],
    } });
    let prepare = format!(
        "kubectl run cart --image localhost/pause:1 --env WHERE=cart --override-type strategic --overrides '{pod}'
        kubectl wait --for condition=Ready pod/cart --timeout 120s
        ssh-keygen -qt ed25519 -N '' -f ann; keyvouch login {} --invitation {} -i ann
        keyvouch task-resolver '{}'",
        service.url,
        invitation.trim(),
        quoted("kubectl get pod")
    );
    cluster.sh(&prepare).ok();
    let inside = cluster
        .shell("keyvouch ssh --task keyvouch-nodes/cart -- -tt")
        .run_with(b"echo in-$WHERE; exit\n")
        .ok();
    assert!(inside.contains("in-cart"), "{inside}");
    cluster.sh("keyvouch ssh web-1 -- true").fails_with("tasks only");
}
