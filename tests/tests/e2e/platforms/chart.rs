//! What the chart renders and what it refuses, with no cluster.

use std::fs;
use std::process::Command;

use keyvouch_tests::{Ran, Run, skip};

use super::{repository, tool};

const LEAST: &str = "image.repository=localhost/keyvouch,urls={https://keys.example.com}";

/// `helm VERB CHART` with the minimum working values, and then the given ones.
fn helm_or_skip() -> Option<impl Fn(&str, &str) -> Ran> {
    let places = [tool("helm", "helm"), "helm".into()];
    let Some(helm) = places.into_iter().find(|helm| Command::new(helm).output().is_ok()) else {
        skip("helm, which `tests/platforms/tools.sh helm` installs");
        return None;
    };
    Some(move |verb: &str, values: &str| {
        let mut command = Command::new(&helm);
        command.args(verb.split(' ')).arg(repository("keyservice/deploy/chart"));
        command.args(["--set", LEAST, "--set", values]).run()
    })
}

#[test]
fn each_mode_passes_the_linter_and_renders_its_own_objects() {
    let Some(helm) = helm_or_skip() else { return };
    let modes = [
        ("", "Deployment PersistentVolumeClaim Service"),
        ("maintenance=true,sqlite.existingClaim=mine", "Deployment Service"),
        ("postgres.keysSecret=keys,replicas=3", "Deployment PodDisruptionBudget Service"),
        (
            "postgres.keysSecret=keys,tls.behindProxy=true,ingress.enabled=true",
            "Deployment Ingress Service",
        ),
    ];
    for (values, objects) in modes {
        helm("lint --strict", values).ok();
        let rendered = helm("template keyvouch", values).ok();
        let mut kinds = Vec::from_iter(rendered.lines().filter_map(|l| l.strip_prefix("kind: ")));
        kinds.sort_unstable();
        assert_eq!(kinds.join(" "), objects, "with {values}");
    }
}

#[test]
fn values_that_cannot_work_are_refused_with_the_cure() {
    let Some(helm) = helm_or_skip() else { return };
    let refusals = [
        ("image.repository=", "set image.repository"),
        ("urls=null", "set urls"),
        ("urls={http://keys.example.com}", "as https://HOST[:PORT]"),
        ("urls={https://$(KEYVOUCH_DATABASE)}", "as https://HOST[:PORT]"),
        ("replicas=2", "SQLite serves one process"),
        ("postgres.urlSecret.name=database", "needs postgres.keysSecret"),
        ("postgres.keysSecret=keys,sqlite.existingClaim=mine", "uses no volume"),
        ("postgres.keysSecret=keys,maintenance=true", "set replicas=0"),
        ("sqlite.existingClaim=mine,sqlite.storageClass=fast", "unset sqlite.storageClass"),
        ("tls.secret=given,tls.behindProxy=true", "unset tls.secret"),
        ("ingress.enabled=true", "set tls.behindProxy=true"),
        ("ingress.enabled=true,tls.behindProxy=true,urls={https://10.0.0.1}", "give a host name"),
        ("service.nodePort=30422", "need service.type=NodePort"),
        // A misspelt name must not quietly start a new service on SQLite.
        ("postgres.keySecret=keys", "keySecret"),
        ("postgresql.keysSecret=keys", "postgresql"),
        ("trustedProxies={ingress}", "trustedProxies"),
    ];
    for (values, cure) in refusals {
        helm("template keyvouch", values).fails_with(cure);
    }
}

#[test]
fn the_chart_and_the_daemonset_name_this_version() {
    let version = env!("CARGO_PKG_VERSION");
    let read = |path| fs::read_to_string(repository(path)).unwrap();
    assert!(
        read("keyservice/deploy/chart/Chart.yaml").contains(&format!("appVersion: {version}\n"))
    );
    let daemonset = read("sshd-config/kubernetes/daemonset.yaml");
    let images = daemonset.lines().filter(|line| line.trim().starts_with("image: "));
    assert_eq!(Vec::from_iter(images.map(|line| line.rsplit(':').next())), [Some(version); 2]);
}
