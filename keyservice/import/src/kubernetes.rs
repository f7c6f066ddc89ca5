//! Reads keys from OpenShift MachineConfigs, and from Kubermatic UserSSHKeys and machine templates.

use crate::collector::{Collector, KeyMetadata};
use crate::provisioning::machine_config;
use crate::tree::Element;

pub fn read(out: &mut Collector<'_>, object: &Element, kind: &str) {
    let name = object.text_at(&["metadata", "name"]).unwrap_or_default();
    let name = format!("{kind:.64} {name:.253}");
    if object.at(&["metadata", "deletionTimestamp"]).is_some() {
        return out.skip(object.line, format!("{name} is being deleted"));
    }
    match kind {
        "MachineConfig" => {
            machine_config(out, object, object.at(&["spec", "config"]).unwrap_or(object));
        }
        "UserSSHKey" => user_key(out, object, &name),
        "MachineDeployment" | "MachineSet" => {
            let path = ["spec", "template", "spec", "providerSpec", "value", "sshPublicKeys"];
            if let Some(list) = object.at(&path) {
                out.keys(list, &KeyMetadata::default());
            }
        }
        _ => out.warn(
            object.line,
            format!("{name} is not read, because objects of its kind hold no keys"),
        ),
    }
}

fn user_key(out: &mut Collector<'_>, object: &Element, name: &str) {
    let cluster = &out.settings.cluster;
    let clusters = object.items_at(&["spec", "clusters"]);
    if !clusters.iter().any(|listed| listed.text() == Some(cluster.as_str())) {
        let cause = format!("{name} is not assigned to {cluster}; see --kubermatic-cluster");
        return out.skip(object.line, cause);
    }
    let info = KeyMetadata { title: object.text_at(&["spec", "name"]), ..Default::default() };
    match object.at(&["spec", "publicKey"]) {
        Some(key) => out.keys(key, &info),
        None => out.error(object.line, format!("{name} has no `spec.publicKey`; add it")),
    }
}
