//! The files from `sshd-config/`, with the default paths replaced by this node's.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keyvouch_lookup::config::{DEFAULT_PATH, DEFAULT_RUN_DIR, DEFAULT_STATE_DIR};
use keyvouch_lookup::node_program;

use super::block::BlockPosition;
use super::edit::{Content, FileEdit, SystemRoot};
use super::services::ACCOUNTS;
use crate::local_node::LocalNode;
use crate::program;
use crate::program::HELPER;
use crate::sshd::paths;

macro_rules! template {
    ($($name:literal),+) => { include_str!(concat!("../../../../sshd-config/", $($name),+)) };
}
macro_rules! units {
    ($($name:literal),+) => { [$(($name, template!("systemd/", $name))),+] };
}

pub const DROP_IN: &str = template!("10-keyvouch.conf");
pub const SYSUSERS: &str = template!("keyvouch.sysusers");
pub const POLICY: &str = template!("keyvouch.cil");
const PAM: &str = template!("keyvouch.pam");
const TMPFILES: &str = template!("keyvouch.tmpfiles");
/// The systemd units, by name. The unit that undoes an unfinished install comes first, so that it
/// is installed first and removed last.
const UNITS: [(&str, &str); 9] = units![
    "keyvouch-undo.service",
    "keyvouch-repair.service",
    "keyvouch-agent.service",
    "keyvouch-enforce.service",
    "keyvouch-accounts.service",
    "keyvouch-sync.service",
    "keyvouch-sync.timer",
    "keyvouch-scan.service",
    "keyvouch-scan.timer"
];
pub const UNDO_UNIT: &str = UNITS[0].0;
const DEFAULT_PROGRAM: &str = "/usr/bin/keyvouch-helper";

/// Pairs of a default path and its replacement on this node.
pub struct Templates([(&'static str, String); 4]);

impl Templates {
    pub fn new(local: &LocalNode, root: &SystemRoot) -> Result<Self> {
        let mut program = unquoted(&program(root)?)?;
        let config = unquoted(&local.config_path)?;
        if config != DEFAULT_PATH {
            program += &format!(" --config {config}");
        }
        Ok(Self([
            (DEFAULT_PROGRAM, program),
            (DEFAULT_PATH, config),
            (DEFAULT_STATE_DIR, unquoted(local.state_dir())?),
            (DEFAULT_RUN_DIR, unquoted(local.run_dir())?),
        ]))
    }

    /// Replaces the default paths in one pass, since a replacement may contain a default path.
    pub fn fill(&self, mut text: &str) -> String {
        let mut filled = String::new();
        let next = |text: &str| {
            self.0.iter().filter_map(|(from, own)| Some((text.find(from)?, from, own))).min()
        };
        while let Some((at, from, own)) = next(text) {
            filled.extend([&text[..at], own]);
            text = &text[at + from.len()..];
        }
        filled + text
    }

    /// The template's lines with this node's paths, without the comments meant for manual installs.
    pub fn lines(&self, text: &str) -> Vec<String> {
        self.fill(text).lines().filter(|line| !line.starts_with('#')).map(str::to_owned).collect()
    }

    /// Adds the hook at the top of the PAM file, so that it precedes any included `session` line.
    pub fn pam(&self, file: &Path) -> FileEdit {
        FileEdit::new(
            file,
            Content::Block(BlockPosition::Top, Some(self.lines(PAM).join("\n") + "\n")),
        )
    }

    /// The edits that install and enable the units, and the units to start. Skips masked units.
    pub fn units(&self, root: &SystemRoot, with_accounts: bool) -> (Vec<FileEdit>, Vec<String>) {
        let folder = Path::new("/etc/systemd/system");
        let file = |path: PathBuf, text| FileEdit::new(path, Content::File(Some(self.fill(text))));
        let mut edits = Vec::new();
        let mut started = Vec::new();
        for (name, text) in UNITS.into_iter().filter(|(name, _)| with_accounts || *name != ACCOUNTS)
        {
            let link = root.at(folder).ok().and_then(|folder| folder.join(name).read_link().ok());
            if link.is_some_and(|target| target == Path::new("/dev/null")) {
                continue;
            }
            edits.push(file(folder.join(name), text));
            if let Some(target) = text.lines().find_map(|line| line.strip_prefix("WantedBy=")) {
                let link = folder.join(format!("{target}.wants/{name}"));
                edits.push(FileEdit::new(link, Content::Link(Some(folder.join(name)))));
                started.extend((name != UNDO_UNIT).then(|| name.to_owned()));
            }
        }
        edits.push(file("/etc/tmpfiles.d/keyvouch.conf".into(), TMPFILES));
        (edits, started)
    }
}

/// The helper's path on the system that is being wired.
fn program(root: &SystemRoot) -> Result<PathBuf> {
    let own = program::helper()?;
    if root.is_live() {
        let pair = [own.clone(), own.with_file_name(node_program::NAME)];
        pair.iter().try_for_each(|path| paths::check_program(path)).with_context(|| {
            format!(
                "sshd would refuse to run {0}; copy both programs with \
                 `install -m 755 {0} {1} /usr/local/bin/` and run that",
                pair[0].display(),
                pair[1].display()
            )
        })?;
        let is_named = own.to_string_lossy().contains(HELPER);
        ensure!(is_named, "rename {} to keyvouch-helper, by which it is known", own.display());
        return Ok(own);
    }
    let defaults = [DEFAULT_PROGRAM, "/usr/local/bin/keyvouch-helper"].map(PathBuf::from);
    let found = defaults.into_iter().chain([own]).find(|path| root.has(path));
    let image = root.0.display();
    let found = found.with_context(|| {
        format!("copy keyvouch-helper to {image}/usr/bin first, with keyvouch-node")
    })?;
    ensure!(
        root.has(found.with_file_name(node_program::NAME)),
        "copy keyvouch-node beside {image}{} first",
        found.display()
    );
    Ok(found)
}

/// Rejects a path that needs quoting, since sshd, PAM, systemd and SELinux all quote differently.
fn unquoted(path: &Path) -> Result<String> {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    ensure!(is_plain, "the path {text} may hold only letters, digits and `/._-`; move it");
    Ok(text.trim_end_matches('/').to_owned())
}
