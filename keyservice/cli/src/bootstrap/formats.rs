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
    /// For Fedora CoreOS and Flatcar
    Ignition,
    /// The same as Butane's YAML, to merge with your own
    Butane,
    /// For a pool of OpenShift nodes
    Machineconfig,
    /// A POSIX shell script, to run as root
    Shell,
}

/// The values of the script's variables.
pub struct ScriptVariables<'a> {
    pub token: &'a str,
    pub list: String,
    /// `ARCHITECTURE=HASH` entries. The script uses the last one that matches the machine.
    pub pins: Vec<String>,
    pub sources: Vec<String>,
    pub proxy: &'a str,
    /// The arguments for `keyvouch-helper setup`.
    pub arguments: Vec<String>,
}

pub fn render(format: ConfigFormat, values: &ScriptVariables<'_>, role: &str) -> Result<String> {
    // Keep the script on OpenShift, which treats a node as broken if a file that it wrote is gone.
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

/// Uses Ignition 3.2, the oldest version that OpenShift, Fedora CoreOS and Flatcar all accept.
fn ignition(script: &str) -> String {
    // Percent-encode the script, because base64 would make the list in it another third longer.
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
