//! Kubernetes objects that hold keys: OpenShift's MachineConfig, and Kubermatic's.

use crate::found::{KeyMetadata, Reader, keys};
use crate::provisioning::machine_config;
use crate::tree::Node;

pub fn read(reader: &mut Reader<'_>, object: &Node, kind: &str) {
    let name = object.text_at(&["metadata", "name"]).unwrap_or_default();
    let name = format!("{kind:.64} {name:.253}");
    if object.at(&["metadata", "deletionTimestamp"]).is_some() {
        return reader.skip(object.line, format!("{name} is being deleted"));
    }
    match kind {
        "MachineConfig" => {
            machine_config(reader, object, object.at(&["spec", "config"]).unwrap_or(object));
        }
        "UserSSHKey" => user_key(reader, object, &name),
        "MachineDeployment" | "MachineSet" => {
            let path = ["spec", "template", "spec", "providerSpec", "value", "sshPublicKeys"];
            object
                .at(&path)
                .into_iter()
                .for_each(|list| keys(reader, list, &KeyMetadata::default()));
        }
        _ => reader
            .warn(object.line, format!("{name} is of no kind that holds keys, and is not read")),
    }
}

fn user_key(reader: &mut Reader<'_>, object: &Node, name: &str) {
    let cluster = &reader.settings.cluster;
    let clusters = object.items_at(&["spec", "clusters"]);
    if !clusters.iter().any(|listed| listed.text() == Some(cluster.as_str())) {
        let cause = format!("{name} is not assigned to {cluster}; see --kubermatic-cluster");
        return reader.skip(object.line, cause);
    }
    let info = KeyMetadata { title: object.text_at(&["spec", "name"]), ..KeyMetadata::default() };
    match object.at(&["spec", "publicKey"]) {
        Some(key) => keys(reader, key, &info),
        None => reader.error(object.line, format!("{name} has no `spec.publicKey`; add it")),
    }
}
