//! Reads first-boot configs: cloud-init, Ignition and Butane.

use keylist::{LabelValue, Selector};

use crate::collector::{Collector, KeyMetadata, expiry, field};
use crate::tree::{Element, Value};

const ROLE: &str = "machineconfiguration.openshift.io/role";
const KEYS: [&str; 3] = ["ssh_authorized_keys", "ssh-authorized-keys", "sshAuthorizedKeys"];
/// Fields that refer to keys stored elsewhere.
const KEY_REFERENCES: [&str; 3] = ["ssh_import_id", "ssh-import-id", "ssh_authorized_keys_local"];

pub fn is_cloud_config(element: &Element, text: &str) -> bool {
    text.trim_start().starts_with("#cloud-config")
        || element.any(&KEYS).or(element.any(&["users", "user"])).is_some()
}

/// Reads a cloud-config. It ignores `ssh_keys`, which holds the machine's host keys.
pub fn cloud_init(out: &mut Collector<'_>, config: &Element) {
    let defaults = [config.at(&["user"]), config.at(&["system_info", "default_user"])];
    let name = defaults.iter().flatten().find_map(|user| user.text_at(&["name"]).or(user.text()));
    for holder in [config].into_iter().chain(defaults.into_iter().flatten()) {
        user(out, holder, name, None);
    }
    for entry in config.items_at(&["users"]) {
        match entry.fields() {
            Some(users) if entry.any(&KEYS).or(entry.at(&["name"])).is_none() => {
                users.iter().for_each(|(name, entry)| user(out, entry, Some(name), None));
            }
            _ => named_user(out, entry, None),
        }
    }
    warn_of_key_files(out, config.items_at(&["write_files"]));
}

/// Reads Ignition or Butane. Butane's `openshift` variant limits its keys to one role of nodes.
pub fn ignition(out: &mut Collector<'_>, config: &Element) {
    if config.text_at(&["variant"]) != Some("openshift") {
        return ignition_on(out, config, None);
    }
    machine_config(out, config, config);
}

fn ignition_on(out: &mut Collector<'_>, config: &Element, nodes: Option<&Selector>) {
    let is_false = |element: &Element| match &element.value {
        Value::Bool(value) => !value,
        _ => element
            .text()
            .is_some_and(|text| ["false", "no", "off"].contains(&&*text.to_lowercase())),
    };
    for entry in config.items_at(&["passwd", "users"]) {
        if entry.any(&["shouldExist", "should_exist"]).is_some_and(is_false) {
            let name = entry.text_at(&["name"]).unwrap_or_default();
            out.skip(entry.line, format!("the config deletes the account {name:.64}"));
        } else {
            named_user(out, entry, nodes);
        }
    }
    for name in ["merge", "append", "replace"] {
        for other in config.items_at(&["ignition", "config", name]) {
            if other.any(&["source", "inline", "local"]).is_some() {
                out.warn(other.line, "this names another config, which is not read; import it too");
            }
        }
    }
    warn_of_key_files(out, config.items_at(&["storage", "files"]));
}

fn named_user(out: &mut Collector<'_>, entry: &Element, nodes: Option<&Selector>) {
    match entry.text_at(&["name"]) {
        Some(name) => user(out, entry, Some(name), nodes),
        None if entry.any(&KEYS).is_some() => {
            out.error(entry.line, "the user's `name` is missing or not text; give it in quotes");
        }
        None => {}
    }
}

fn user(out: &mut Collector<'_>, user: &Element, account: Option<&str>, nodes: Option<&Selector>) {
    let info = match expiry(user, "expiredate") {
        Ok(expires_at) => {
            KeyMetadata { account, nodes: nodes.cloned(), expires_at, ..Default::default() }
        }
        Err(error) => return out.error(user.line, error),
    };
    KEYS.iter().filter_map(|name| user.at(&[name])).for_each(|list| out.keys(list, &info));
    for (name, element) in KEY_REFERENCES.iter().filter_map(|name| Some((name, user.at(&[name])?)))
    {
        let warning = format!("the keys that `{name}` names are not read; import them too");
        out.warn(element.line, warning);
    }
}

fn warn_of_key_files(out: &mut Collector<'_>, files: &[Element]) {
    for file in files {
        if let Some(path) = file.text_at(&["path"]).filter(|path| path.contains("authorized_keys"))
        {
            out.warn(
                file.line,
                format!("the keys written to {path:.200} are not read; import a node's scan"),
            );
        }
    }
}

/// Reads the keys in the Ignition `config`, for the nodes that have the role in `object`'s labels.
pub fn machine_config(out: &mut Collector<'_>, object: &Element, config: &Element) {
    if config.items_at(&["passwd", "users"]).is_empty() {
        return ignition_on(out, config, None);
    }
    let Some(role) = object.text_at(&["metadata", "labels", ROLE]) else {
        // OpenShift's rendered configs have no role, and only repeat other MachineConfigs' keys.
        let cause = format!("the MachineConfig has no label {ROLE} to say which nodes it is for");
        return out.skip(object.line, cause);
    };
    let role = field::<LabelValue>("the role", role);
    match role.and_then(|role| format!("role={role}").parse::<Selector>()) {
        Ok(nodes) => ignition_on(out, config, Some(&nodes)),
        Err(error) => out.error(object.line, error),
    }
}
