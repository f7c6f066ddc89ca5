//! The files of `sshd-config/first-boot/`, filled in. Every format delivers the same script and the
//! same unit, and only the script holds anything that a user wrote.

use std::fmt::Write;

use anyhow::{Result, ensure};
use serde_json::json;

macro_rules! shipped {
    ($name:literal) => {
        include_str!(concat!("../../../../sshd-config/first-boot/", $name))
    };
}

const SCRIPT: &str = shipped!("first-boot.sh");
const UNIT: &str = shipped!("keyvouch-first-boot.service");

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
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
pub struct Settings<'a> {
    pub token: &'a str,
    pub list: String,
    /// `ARCHITECTURE=HASH`, of which the last that fits counts.
    pub pins: Vec<String>,
    pub sources: Vec<String>,
    pub proxy: &'a str,
    /// For `keyvouch-helper setup`.
    pub arguments: Vec<String>,
}

pub fn render(format: Format, settings: &Settings<'_>, role: &str) -> Result<String> {
    // OpenShift takes a node to be broken if a file that it wrote is gone.
    let script = script(settings, format == Format::Machineconfig)?;
    let with_files = |template| embed(template, &[("@SCRIPT@", &script), ("@UNIT@", UNIT)]);
    Ok(match format {
        Format::CloudInit => with_files(shipped!("cloud-init.yaml")),
        Format::Butane => with_files(shipped!("butane.yaml")),
        Format::Shell => with_files(shipped!("shell.sh")),
        Format::Ignition => ignition(&script) + "\n",
        Format::Machineconfig => shipped!("machineconfig.yaml")
            .replace("@ROLE@", role)
            .replace("@IGNITION@", &ignition(&script)),
    })
}

fn script(settings: &Settings<'_>, keep: bool) -> Result<String> {
    let variables = [
        ("token", settings.token),
        ("list", &settings.list),
        ("pins", &settings.pins.join(" ")),
        ("sources", &settings.sources.join(" ")),
        ("proxy", settings.proxy),
        ("keep", if keep { "yes" } else { "" }),
    ];
    let mut script = String::new();
    for line in SCRIPT.lines() {
        match variables.iter().find(|(name, _)| line.strip_suffix("=''") == Some(name)) {
            Some((name, value)) => writeln!(script, "{name}={}", quote(value)?)?,
            None if line.starts_with("set -- ") => {
                let words: Result<Vec<_>> = settings.arguments.iter().map(|a| quote(a)).collect();
                writeln!(script, "{line} {}", words?.join(" "))?;
            }
            None => writeln!(script, "{line}")?,
        }
    }
    Ok(script)
}

/// One shell word. It has no line break, so it cannot end a YAML block or a here-document either.
fn quote(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    ensure!(is_plain, "{text:?} cannot go in a config; percent-encode what is not printable ASCII");
    Ok(format!("'{}'", text.replace('\'', r"'\''")))
}

/// Puts each text in the place of the line that is its marker, at that line's indentation.
fn embed(template: &str, texts: &[(&str, &str)]) -> String {
    let mut whole = String::new();
    for line in template.lines() {
        let Some((marker, text)) = texts.iter().find(|(marker, _)| line.trim() == *marker) else {
            whole.extend([line, "\n"]);
            continue;
        };
        let indent = line.trim_end_matches(marker);
        for line in text.lines() {
            whole.extend([if line.is_empty() { "" } else { indent }, line, "\n"]);
        }
    }
    whole
}

/// Version 3.2 is the oldest that OpenShift, Fedora CoreOS and Flatcar all take.
fn ignition(script: &str) -> String {
    // Not base64, which would make the list a third longer again.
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
    let (storage, systemd) = (json!({ "files": [file] }), json!({ "units": [unit] }));
    json!({ "ignition": { "version": "3.2.0" }, "storage": storage, "systemd": systemd })
        .to_string()
}
