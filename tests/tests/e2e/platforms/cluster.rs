//! A booted machine with a real API server, and the images that the Containerfiles build.

use std::fs;
use std::process::Command;

use keyvouch_tests::{Booted, Ran, Run, binary, is_root};
use serde_json::Value;

use super::{install_tools, repository, tool};

pub struct Cluster {
    pub machine: Booted,
}

impl Cluster {
    /// As with [`Booted::new`], call it first and return on `None`.
    pub fn new() -> Option<Self> {
        Self::start("", "")
    }

    /// The same, and the machine is its node `web-1`.
    pub fn with_kubelet() -> Option<Self> {
        Self::start("kubelet", " kubelet kube-scheduler kube-controller-manager")
    }

    fn start(argument: &str, more_programs: &str) -> Option<Self> {
        // Do this while there is still a network. On a second run, both steps have nothing to do.
        if is_root() {
            install_tools(&["helm", "kubernetes", "containerd"]);
            let programs = binary("keyvouch").with_file_name("");
            Command::new(repository("tests/platforms/images.sh")).arg(programs).run().ok();
        }
        let mut machine = Booted::new()?;
        let programs = [
            ("helm", "helm"),
            ("containerd", "containerd containerd-shim-runc-v2 ctr"),
            ("kubernetes", &format!("etcd kube-apiserver kubectl{more_programs}")),
        ];
        machine.copy_in(tool("containerd", "../sbin/runc"), "/opt/kubernetes/bin/runc");
        for (name, programs) in programs {
            for program in programs.split(' ') {
                machine.copy_in(tool(name, program), &format!("/opt/kubernetes/bin/{program}"));
            }
        }
        let folders = [
            ("target/platforms/images", "/opt/kubernetes/images"),
            ("keyservice/deploy/chart", "/root/keyservice/deploy/chart"),
            ("sshd-config/kubernetes", "/root/sshd-config/kubernetes"),
        ];
        for (from, to) in folders {
            fs::create_dir_all(machine.path(to)).unwrap();
            Command::new("cp").arg("-rT").arg(repository(from)).arg(machine.path(to)).run().ok();
        }
        machine.copy_in(repository("tests/platforms/cluster.sh"), "/opt/kubernetes/cluster.sh");
        machine.boot();
        machine.sh(&format!("/opt/kubernetes/cluster.sh {argument}")).ok();
        Some(Self { machine })
    }

    /// A script on the node, with `kubectl` and `helm`, in a folder laid out like the repository.
    pub fn shell(&self, script: &str) -> Command {
        let tools = "export PATH=$PATH:/opt/kubernetes/bin KUBECONFIG=/opt/kubernetes/kubeconfig";
        self.machine.shell(&format!("set -o pipefail; {tools}; cd /root\n{script}"))
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.shell(script).run()
    }

    /// An object as the API server holds it, or null.
    pub fn get(&self, object: &str) -> Value {
        let found = self.sh(&format!("kubectl get --ignore-not-found -o json {object}")).ok();
        if found.is_empty() { Value::Null } else { serde_json::from_str(&found).unwrap() }
    }

    /// Creates and selects a namespace. The API server warns of pods that violate `standard`.
    pub fn make_namespace(&self, name: &str, standard: &str) {
        let script = format!(
            "kubectl create namespace {name}
            kubectl label namespace {name} pod-security.kubernetes.io/{{enforce,warn}}={standard}
            kubectl config set-context --current --namespace {name}"
        );
        self.sh(&script).ok();
    }
}
