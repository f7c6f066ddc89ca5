//! Kubernetes objects that hold keys: OpenShift's MachineConfig, and Kubermatic's.

use keylist::{LabelValue, Selector};

use crate::document::keys;
use crate::found::{KeyMetadata, Reader, field};
use crate::provisioning;
use crate::tree::Node;

const ROLE: &str = "machineconfiguration.openshift.io/role";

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

/// Reads the keys in `config`, and limits them to the nodes that have `object`'s role.
pub fn machine_config(reader: &mut Reader<'_>, object: &Node, config: &Node) {
    if config.items_at(&["passwd", "users"]).is_empty() {
        return provisioning::ignition_on(reader, config, None);
    }
    let Some(role) = object.text_at(&["metadata", "labels", ROLE]) else {
        // The Machine Config Operator's rendered configs have no role, and only repeat the others.
        let cause = format!("the MachineConfig has no label {ROLE} to say which nodes it is for");
        return reader.skip(object.line, cause);
    };
    let role = field::<LabelValue>("the role", role);
    match role.and_then(|role| format!("role={role}").parse::<Selector>()) {
        Ok(nodes) => provisioning::ignition_on(reader, config, Some(&nodes)),
        Err(error) => reader.error(object.line, error),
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
