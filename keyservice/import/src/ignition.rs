//! Reads Ignition, Butane and OpenShift's MachineConfigs.

use keylist::{LabelValue, Selector};

use crate::collector::{Collector, Source};
use crate::tree::Element;
use crate::user::{User, owner, parse};

const ROLE: &str = "machineconfiguration.openshift.io/role";

pub fn is_config(element: &Element) -> bool {
    element.any(&["ignition", "variant"]).or(element.at(&["passwd", "users"])).is_some()
}

/// Butane's `openshift` variant limits its keys to one role of nodes.
pub fn read(out: &mut Collector<'_>, config: &Element) {
    if config.text_at(&["variant"]) == Some("openshift")
        || config.at(&["metadata", "labels", ROLE]).is_some()
    {
        machine_config(out, config, config);
    } else {
        read_for(out, config, None);
    }
}

/// Reads the keys in the Ignition `config`, for the nodes that have the role in `object`'s labels.
pub fn machine_config(out: &mut Collector<'_>, object: &Element, config: &Element) {
    let Some(role) = object.text_at(&["metadata", "labels", ROLE]) else {
        // OpenShift's rendered configs have no role, and only repeat other MachineConfigs' keys.
        let cause = format!("the MachineConfig has no label {ROLE} to say which nodes it is for");
        return out.report.skip_all(object, cause);
    };
    match parse::<LabelValue>("the role", role).and_then(|role| format!("role={role}").parse()) {
        Ok(nodes) => read_for(out, config, Some(nodes)),
        Err(error) => out.refuse_all(object, error),
    }
}

fn read_for(out: &mut Collector<'_>, config: &Element, nodes: Option<Selector>) {
    for entry in config.items_at(&["passwd", "users"]) {
        let mut user = User::read(&out.report, entry.line, entry.fields());
        let account = entry.text_at(&["name"]);
        if account.is_none() {
            user.terms.refuse("the user's `name` is missing; give one");
        }
        let person = account.and_then(owner);
        out.user(user, &Source { account, person, nodes: nodes.clone(), ..Source::default() });
    }
    for name in ["merge", "append", "replace"] {
        for other in config.items_at(&["ignition", "config", name]) {
            if other.any(&["source", "inline", "local"]).is_some() {
                out.report.warn(
                    other.line,
                    "this names another config, which is not read; import it too",
                );
            }
        }
    }
    out.warn_of_key_files(config.items_at(&["storage", "files"]));
}
