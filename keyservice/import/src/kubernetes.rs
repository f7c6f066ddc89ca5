//! Reads keys from OpenShift MachineConfigs, and from Kubermatic UserSSHKeys and machine templates.

use crate::collector::{Collector, Source};
use crate::ignition::machine_config;
use crate::tree::Element;
use crate::user::User;

pub fn read(out: &mut Collector<'_>, object: &Element, kind: &str) {
    let name = object.text_at(&["metadata", "name"]).unwrap_or_default();
    let name = format!("{kind:.64} {name:.253}");
    if object.at(&["metadata", "deletionTimestamp"]).is_some() {
        return out.report.skip_all(object, format!("{name} is being deleted"));
    }
    match kind {
        "MachineConfig" => {
            machine_config(out, object, object.at(&["spec", "config"]).unwrap_or(object));
        }
        "UserSSHKey" => user_key(out, object, &name),
        "MachineDeployment" | "MachineSet" => {
            let path = ["spec", "template", "spec", "providerSpec", "value", "sshPublicKeys"];
            let list = object.at(&path).map(|list| ("sshPublicKeys", list));
            let mut pool = User::read(&out.report, object.line, list.into_iter());
            pool.terms.limit_to(&name, "");
            out.user(pool, &Source::default());
        }
        _ => out.report.warn(object.line, format!("{name} is of a kind that is not read")),
    }
}

fn user_key(out: &mut Collector<'_>, object: &Element, name: &str) {
    let cluster = &out.settings.cluster;
    let clusters = object.items_at(&["spec", "clusters"]);
    if !clusters.iter().any(|listed| listed.text() == Some(cluster.as_str())) {
        let cause = format!("{name} is not assigned to {cluster}; see --kubermatic-cluster");
        return out.report.skip_all(object, cause);
    }
    if object.at(&["spec", "publicKey"]).is_none() {
        return out.report.error(object.line, format!("{name} has no `spec.publicKey`; add it"));
    }
    let fields = object.at(&["spec"]).into_iter().flat_map(Element::fields);
    let fields = fields.filter(|(name, _)| !["clusters", "owner", "project"].contains(name));
    let mut key = User::read(&out.report, object.line, fields);
    key.title = key.name.take();
    out.user(key, &Source { person: object.text_at(&["spec", "owner"]), ..Source::default() });
}
