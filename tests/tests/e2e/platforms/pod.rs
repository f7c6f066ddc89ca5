//! Stands in for the kubelet: runs a workload's containers with runc, with the user, capabilities,
//! mounts and environment from the API server, and containerd's defaults for the rest.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use base64ct::{Base64, Encoding};
use keyvouch_tests::{Daemon, Ran, Run, eventually};
use serde_json::{Value, json};

use super::cluster::Cluster;

pub const NODE: &str = "node-a.example.com";

pub struct Pod<'a> {
    cluster: &'a Cluster,
    spec: Value,
    name: String,
    /// There is no network plugin. Every pod shares the test's loopback, with an address of its own
    /// in place of 0.0.0.0.
    address: &'a str,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn each(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl<'a> Pod<'a> {
    pub fn of(cluster: &'a Cluster, workload: &str, address: &'a str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("pod{}", COUNT.fetch_add(1, Ordering::SeqCst));
        let spec = cluster.get(workload)["spec"]["template"]["spec"].take();
        let pod = Self { cluster, spec, name, address };
        pod.sync_volumes();
        pod
    }

    /// Creates the volumes, or updates those that hold Secrets.
    pub fn sync_volumes(&self) {
        let group = self.spec["securityContext"]["fsGroup"].as_u64().map(|id| id as u32);
        let set = |path: &Path, mode| {
            chown(path, None, group).unwrap();
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        };
        for volume in each(&self.spec["volumes"]) {
            let (path, secret) =
                (self.cluster.machine.path(&self.source(volume)), &volume["secret"]);
            if volume["hostPath"]["type"] == "Socket" {
                continue;
            }
            fs::create_dir_all(&path).unwrap();
            if volume["emptyDir"]["medium"] == "Memory" {
                let size = text(&volume["emptyDir"]["sizeLimit"]).trim_end_matches('i');
                let folder = self.source(volume);
                let mount =
                    format!("mountpoint -q {folder} || mount -t tmpfs -o size={size} - {folder}");
                self.cluster.sh(&mount).ok();
            }
            if volume["emptyDir"].is_object() {
                set(&path, 0o777);
            } else if group.is_some_and(|group| group != path.metadata().unwrap().gid()) {
                set(&path, 0o2775);
            }
            for token in
                each(&volume["projected"]["sources"]).map(|source| &source["serviceAccountToken"])
            {
                fs::write(path.join(text(&token["path"])), self.bound_token(token)).unwrap();
            }
            let Some(name) = secret["secretName"].as_str() else { continue };
            let data = self.cluster.get(&format!("secret/{name}"))["data"].take();
            assert!(data.is_object() || secret["optional"] == true, "no Secret {name}");
            for (key, value) in data.as_object().into_iter().flatten() {
                let file = match each(&secret["items"]).find(|item| item["key"] == **key) {
                    Some(item) => path.join(text(&item["path"])),
                    None if secret["items"].is_null() => path.join(key),
                    None => continue,
                };
                fs::write(path.join(".new"), Base64::decode_vec(text(value)).unwrap()).unwrap();
                set(&path.join(".new"), secret["defaultMode"].as_u64().unwrap() as u32);
                fs::rename(path.join(".new"), file).unwrap();
            }
        }
    }

    /// Has the API server sign a token for this pod on its node, as a kubelet would.
    fn bound_token(&self, wanted: &Value) -> String {
        let mut spec = self.spec.clone();
        spec["nodeName"] = NODE.into();
        let objects = json!({ "apiVersion": "v1", "kind": "List", "items": [
            { "apiVersion": "v1", "kind": "Node", "metadata": { "name": NODE } },
            { "apiVersion": "v1", "kind": "Pod", "metadata": { "name": self.name }, "spec": spec },
        ] });
        self.cluster.shell("kubectl apply -f -").run_with(objects.to_string().as_bytes()).ok();
        let create = format!(
            "kubectl create token {} --audience {} --duration {}s --bound-object-kind Pod --bound-object-name {}",
            text(&self.spec["serviceAccountName"]),
            text(&wanted["audience"]),
            wanted["expirationSeconds"],
            self.name
        );
        self.cluster.sh(&create).ok()
    }

    fn source(&self, volume: &Value) -> String {
        if let Some(name) = volume["persistentVolumeClaim"]["claimName"].as_str() {
            let claim = &self.cluster.get(&format!("pvc/{name}"))["metadata"];
            assert!(claim["deletionTimestamp"].is_null(), "the claim was deleted");
            return format!("/var/lib/kubelet/claims/{}", text(&claim["uid"]));
        }
        let own = || format!("/var/lib/kubelet/{}/volumes/{}", self.name, text(&volume["name"]));
        volume["hostPath"]["path"].as_str().map_or_else(own, str::to_owned)
    }

    fn environment(&self, container: &Value) -> Vec<String> {
        let mut all = Vec::new();
        for variable in each(&container["env"]) {
            let (from, secret) = (&variable["valueFrom"], &variable["valueFrom"]["secretKeyRef"]);
            let value = if secret.is_object() {
                let data = &self.cluster.get(&format!("secret/{}", text(&secret["name"])))["data"];
                let bytes = Base64::decode_vec(text(&data[text(&secret["key"])]));
                String::from_utf8(bytes.unwrap()).unwrap()
            } else if let Some(name) = from["configMapKeyRef"]["name"].as_str() {
                let data = &self.cluster.get(&format!("configmap/{name}"))["data"];
                let Some(value) = data[text(&from["configMapKeyRef"]["key"])].as_str() else {
                    assert_eq!(from["configMapKeyRef"]["optional"], true);
                    continue;
                };
                value.into()
            } else if from["fieldRef"]["fieldPath"] == "spec.nodeName" {
                NODE.into()
            } else {
                text(&variable["value"]).into()
            };
            all.push(format!("{}={value}", text(&variable["name"])));
        }
        all
    }

    fn arguments(&self, container: &Value) -> Vec<String> {
        let file = text(&container["image"]).replace("localhost/", "").replace(':', "-");
        let image = self.cluster.sh(&format!("cat /opt/kubernetes/images/{file}.json")).json();
        let image = &image["OCIv1"]["config"];
        let parts = match (&container["command"], &container["args"]) {
            (Value::Null, Value::Null) => [&image["Entrypoint"], &image["Cmd"]],
            (Value::Null, arguments) => [&image["Entrypoint"], arguments],
            (command, arguments) => [command, arguments],
        };
        parts
            .into_iter()
            .flat_map(each)
            .map(|w| text(w).replace("0.0.0.0:", &format!("{}:", self.address)))
            .collect()
    }

    /// The command that runs the first container of `containers` or `initContainers`.
    fn runc(&self, list: &str) -> Command {
        let (container, id) = (&self.spec[list][0], format!("{}-{list}", self.name));
        let (image, bundle) = (text(&container["image"]), format!("/var/lib/kubelet/{id}"));
        let script = format!(
            "mkdir -p {bundle}/rootfs; ctr images mount --rw {image} {bundle}/rootfs >&2
            ctr containers create --seccomp --net-host {image} {id}; ctr containers info --spec {id}"
        );
        let mut config = self.cluster.sh(&script).json();

        let security = |field: &str| match &container["securityContext"][field] {
            Value::Null => self.spec["securityContext"][field].clone(),
            own => own.clone(),
        };
        assert_eq!(security("capabilities"), json!({ "drop": ["ALL"] }));
        assert_eq!(security("seccompProfile")["type"], "RuntimeDefault");
        assert!(security("privileged").is_null() && self.spec["hostPID"].is_null());
        let process = &mut config["process"];
        process["capabilities"] = json!({});
        process["noNewPrivileges"] = (security("allowPrivilegeEscalation") == false).into();
        process["user"] = json!({ "uid": security("runAsUser"), "gid": security("runAsGroup") });
        process["args"] = self.arguments(container).into();
        let environment = self.environment(container).into_iter().map(Value::from);
        process["env"].as_array_mut().unwrap().extend(environment);
        config["root"]["readonly"] = security("readOnlyRootFilesystem");
        // The machine has no cgroup controllers.
        config["linux"]["resources"] = Value::Null;

        // `ctr` gives a container a /run of its own; Kubernetes does not.
        let mounts = config["mounts"].as_array_mut().unwrap();
        mounts.retain(|mount| mount["destination"] != "/run");
        for mount in each(&container["volumeMounts"]) {
            let volume = each(&self.spec["volumes"]).find(|volume| volume["name"] == mount["name"]);
            let source = [self.source(volume.unwrap())].into_iter();
            let source = Vec::from_iter(source.chain(mount["subPath"].as_str().map(Into::into)));
            let access = if mount["readOnly"] == true { "ro" } else { "rw" };
            mounts.push(json!({
                "destination": mount["mountPath"], "type": "bind",
                "source": source.join("/"), "options": ["rbind", "rprivate", access],
            }));
        }
        self.cluster.machine.write(&format!("{bundle}/config.json"), &config.to_string());
        self.cluster.shell(&format!("exec runc run --bundle {bundle} {id}"))
    }

    pub fn run(&self, list: &str) -> Ran {
        self.runc(list).run()
    }

    pub fn start(&self, list: &str) -> Daemon {
        let log = self.cluster.machine.path(&format!("/var/log/{}-{list}.log", self.name));
        let mut daemon = Daemon::start(&mut self.runc(list), &log);
        eventually("the container runs", || {
            assert!(daemon.is_running(), "the container has ended");
            self.cluster.sh(&format!("runc state {}-{list}", self.name)).stdout.contains("running")
        });
        daemon
    }

    /// Signals a container, and waits for it to exit.
    pub fn end(&self, list: &str, signal: &str, mut daemon: Daemon) {
        self.cluster.sh(&format!("runc kill {}-{list} {signal}", self.name)).ok();
        eventually("the container has ended", || !daemon.is_running());
    }

    /// The shell command prefix that replaces `kubectl exec -i POD --`.
    pub fn exec(&self) -> String {
        format!("runc exec {}-containers", self.name)
    }

    /// Whether a probe passes now.
    pub fn passes(&self, probe: &str) -> bool {
        let container = &self.spec["containers"][0];
        let get = &container[probe]["httpGet"];
        let port = each(&container["ports"]).find(|port| port["name"] == get["port"]).unwrap();
        let (scheme, path) = (text(&get["scheme"]), text(&get["path"]));
        let url = format!("{scheme}://{}:{}{path}", self.address, port["containerPort"]);
        self.cluster.sh(&format!("curl --fail --insecure --max-time 10 {url}")).succeeded()
    }
}
