//! Fills in the templates in `sshd-config/first-boot/`. Every format delivers the same script and
//! systemd unit, and only the script contains user input.

use std::fmt::Write;

use anyhow::{Result, ensure};
use serde_json::json;

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../../../sshd-config/first-boot/", $name))
    };
}

const SCRIPT: &str = template!("first-boot.sh");
const UNIT: &str = template!("keyvouch-first-boot.service");

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ConfigFormat {
    /// User data for cloud-init
    CloudInit,
    /// An Ignition config, for Fedora CoreOS and Flatcar
    Ignition,
    /// The Ignition config as Butane YAML, to merge with your own
    Butane,
    /// A MachineConfig, for a pool of OpenShift nodes
    Machineconfig,
    /// A POSIX shell script, to run as root
    Shell,
}

/// The values that are filled in at the top of `first-boot.sh`.
pub struct ScriptVariables<'a> {
    pub token: &'a str,
    pub list: String,
    /// The two programs' hashes, as `ARCH=HELPER,NODE`. The script uses the last that matches.
    pub pins: Vec<String>,
    pub sources: Vec<String>,
    pub proxy: &'a str,
    /// The arguments for `keyvouch-helper setup`.
    pub arguments: Vec<String>,
}

pub fn render(format: ConfigFormat, values: &ScriptVariables<'_>, role: &str) -> Result<String> {
    // The script normally deletes itself, but OpenShift treats a node that lacks a file as broken.
    let script = script(values, format == ConfigFormat::Machineconfig)?;
    let with_files = |template| embed(template, &[("@SCRIPT@", &script), ("@UNIT@", UNIT)]);
    Ok(match format {
        ConfigFormat::CloudInit => with_files(template!("cloud-init.yaml")),
        ConfigFormat::Butane => with_files(template!("butane.yaml")),
        ConfigFormat::Shell => with_files(template!("shell.sh")),
        ConfigFormat::Ignition => ignition(&script) + "\n",
        ConfigFormat::Machineconfig => template!("machineconfig.yaml")
            .replace("@ROLE@", role)
            .replace("@IGNITION@", &ignition(&script)),
    })
}

fn script(values: &ScriptVariables<'_>, keep: bool) -> Result<String> {
    let variables = [
        ("token", values.token),
        ("list", &values.list),
        ("pins", &values.pins.join(" ")),
        ("sources", &values.sources.join(" ")),
        ("proxy", values.proxy),
        ("keep", if keep { "yes" } else { "" }),
    ];
    let mut script = String::new();
    for line in SCRIPT.lines() {
        match variables.iter().find(|(name, _)| line.strip_suffix("=''") == Some(name)) {
            Some((name, value)) => writeln!(script, "{name}={}", quote(value)?)?,
            None if line.starts_with("set -- ") => {
                let words: Result<Vec<_>> = values.arguments.iter().map(|a| quote(a)).collect();
                writeln!(script, "{line} {}", words?.join(" "))?;
            }
            None => writeln!(script, "{line}")?,
        }
    }
    Ok(script)
}

/// Quotes one shell word. Line breaks are refused: they could end a YAML block or here-document.
fn quote(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    ensure!(is_plain, "{text:?} cannot go in a config; percent-encode what is not printable ASCII");
    Ok(shlex::try_quote(text)?.into())
}

/// Replaces each marker line in `template` with its text, indented like the marker.
fn embed(template: &str, texts: &[(&str, &str)]) -> String {
    let mut output = String::new();
    for line in template.lines() {
        let Some((marker, text)) = texts.iter().find(|(marker, _)| line.trim() == *marker) else {
            output.extend([line, "\n"]);
            continue;
        };
        let indent = line.trim_end_matches(marker);
        for line in text.lines() {
            output.extend([if line.is_empty() { "" } else { indent }, line, "\n"]);
        }
    }
    output
}

/// Builds the config in Ignition 3.2, the oldest that OpenShift, Fedora CoreOS and Flatcar accept.
fn ignition(script: &str) -> String {
    // Percent-encode the script: base64 would make its bootstrap list a third longer.
    let mut source = String::from("data:,");
    for byte in script.bytes() {
        match byte.is_ascii_alphanumeric() || b"-._~/:=$".contains(&byte) {
            true => source.push(byte.into()),
            false => source += &format!("%{byte:02X}"),
        }
    }
    let path = "/etc/keyvouch/first-boot.sh";
    let file =
        json!({ "path": path, "mode": 0o600, "overwrite": true, "contents": { "source": source } });
    let unit = json!({ "name": "keyvouch-first-boot.service", "enabled": true, "contents": UNIT });
    let storage = json!({ "files": [file] });
    let systemd = json!({ "units": [unit] });
    json!({ "ignition": { "version": "3.2.0" }, "storage": storage, "systemd": systemd })
        .to_string()
}
