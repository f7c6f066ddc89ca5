//! Reads first-boot configs: cloud-init, Ignition and Butane.

use keylist::{LabelValue, Selector};

use crate::found::{KeyMetadata, Reader, expiry, field, keys};
use crate::tree::{Node, Value};

const ROLE: &str = "machineconfiguration.openshift.io/role";
const KEYS: [&str; 3] = ["ssh_authorized_keys", "ssh-authorized-keys", "sshAuthorizedKeys"];
/// Fields that refer to keys stored elsewhere.
const KEY_REFERENCES: [&str; 3] = ["ssh_import_id", "ssh-import-id", "ssh_authorized_keys_local"];

pub fn is_cloud_config(node: &Node, text: &str) -> bool {
    text.trim_start().starts_with("#cloud-config")
        || node.any(&KEYS).or(node.any(&["users", "user"])).is_some()
}

/// Reads a cloud-config. It ignores `ssh_keys`, which holds the machine's host keys.
pub fn cloud_init(reader: &mut Reader<'_>, config: &Node) {
    let defaults = [config.at(&["user"]), config.at(&["system_info", "default_user"])];
    let name = defaults.iter().flatten().find_map(|user| user.text_at(&["name"]).or(user.text()));
    for holder in [config].into_iter().chain(defaults.into_iter().flatten()) {
        user(reader, holder, name, None);
    }
    for entry in config.items_at(&["users"]) {
        match entry.fields() {
            Some(users) if entry.any(&KEYS).or(entry.at(&["name"])).is_none() => {
                users.iter().for_each(|(name, entry)| user(reader, entry, Some(name), None));
            }
            _ => named_user(reader, entry, None),
        }
    }
    warn_of_key_files(reader, config.items_at(&["write_files"]));
}

/// Reads Ignition or Butane. Butane's `openshift` variant names a role, like a MachineConfig.
pub fn ignition(reader: &mut Reader<'_>, config: &Node) {
    if config.text_at(&["variant"]) != Some("openshift") {
        return ignition_on(reader, config, None);
    }
    machine_config(reader, config, config);
}

fn ignition_on(reader: &mut Reader<'_>, config: &Node, nodes: Option<&Selector>) {
    let is_false = |node: &Node| match &node.value {
        Value::Bool(value) => !value,
        _ => {
            node.text().is_some_and(|text| ["false", "no", "off"].contains(&&*text.to_lowercase()))
        }
    };
    for entry in config.items_at(&["passwd", "users"]) {
        if entry.any(&["shouldExist", "should_exist"]).is_some_and(is_false) {
            let name = entry.text_at(&["name"]).unwrap_or_default();
            reader.skip(entry.line, format!("the config deletes the account {name:.64}"));
        } else {
            named_user(reader, entry, nodes);
        }
    }
    for name in ["merge", "append", "replace"] {
        for other in config.items_at(&["ignition", "config", name]) {
            if other.any(&["source", "inline", "local"]).is_some() {
                reader.warn(
                    other.line,
                    "this names another config, which is not read; import it too",
                );
            }
        }
    }
    warn_of_key_files(reader, config.items_at(&["storage", "files"]));
}

fn named_user(reader: &mut Reader<'_>, entry: &Node, nodes: Option<&Selector>) {
    match entry.text_at(&["name"]) {
        Some(name) => user(reader, entry, Some(name), nodes),
        None if entry.any(&KEYS).is_some() => {
            reader.error(entry.line, "the user's `name` is missing or not text; give it in quotes");
        }
        None => {}
    }
}

fn user(reader: &mut Reader<'_>, user: &Node, account: Option<&str>, nodes: Option<&Selector>) {
    let info = match expiry(user, "expiredate") {
        Ok(expires_at) => {
            KeyMetadata { account, nodes: nodes.cloned(), expires_at, ..Default::default() }
        }
        Err(error) => return reader.error(user.line, error),
    };
    KEYS.iter().filter_map(|name| user.at(&[name])).for_each(|list| keys(reader, list, &info));
    for (name, node) in KEY_REFERENCES.iter().filter_map(|name| Some((name, user.at(&[name])?))) {
        reader
            .warn(node.line, format!("the keys that `{name}` names are not read; import them too"));
    }
}

fn warn_of_key_files(reader: &mut Reader<'_>, files: &[Node]) {
    for file in files {
        if let Some(path) = file.text_at(&["path"]).filter(|path| path.contains("authorized_keys"))
        {
            reader.warn(
                file.line,
                format!("the keys written to {path:.200} are not read; import a node's scan"),
            );
        }
    }
}

/// Reads the keys in `config`, and limits them to the nodes that have `object`'s role.
pub fn machine_config(reader: &mut Reader<'_>, object: &Node, config: &Node) {
    if config.items_at(&["passwd", "users"]).is_empty() {
        return ignition_on(reader, config, None);
    }
    let Some(role) = object.text_at(&["metadata", "labels", ROLE]) else {
        // The Machine Config Operator's rendered configs have no role, and only repeat the others.
        let cause = format!("the MachineConfig has no label {ROLE} to say which nodes it is for");
        return reader.skip(object.line, cause);
    };
    let role = field::<LabelValue>("the role", role);
    match role.and_then(|role| format!("role={role}").parse::<Selector>()) {
        Ok(nodes) => ignition_on(reader, config, Some(&nodes)),
        Err(error) => reader.error(object.line, error),
    }
}
