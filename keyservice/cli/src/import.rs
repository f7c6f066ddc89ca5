//! `keyvouch import`: reads keys from files and directories, and grants them in one batch.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressIterator, ProgressStyle};
use keylist::{Account, Name, Note, PersonName, Selector};
use keyvouch_api::limits;
use keyvouch_import as import;
use keyvouch_import::{Found, KeyBatch, Settings, Unreadable};

use crate::batch::BatchArgs;
use crate::key_file;
use crate::session::Session;
use crate::time::now;

/// Grant the keys found in files of many formats. By default, one error cancels the whole import
#[derive(clap::Args)]
#[command(after_help = "\
Formats, detected from the content: authorized_keys and .pub, RFC 4716 (PuTTY), PEM, GitHub's and
GitLab's key lists, Google Compute metadata, cloud-init, autoinstall, Ignition, Butane,
MachineConfig, Kubermatic's UserSSHKey and MachineDeployment, kubectl lists of those, LDIF, the
users of Ansible, Puppet and Salt, and the output of `keyvouch-helper scan` and `keyvouch export`.
To make people and groups instead of granting single keys, use `keyvouch person import`.

Examples:
  keyvouch import prod --account core authorized_keys team/ --dry-run
  ssh web-1 sudo keyvouch-helper scan | keyvouch import prod -
  oc get machineconfig -o yaml | keyvouch import prod -")]
pub struct ImportCommand {
    cluster: Name,
    /// Files, directories, or `-` for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The account (login name) for keys whose file names no account
    #[arg(long, allow_hyphen_values = true)]
    account: Option<Account>,
    /// Attribute the keys to this person, which gives no further access
    #[arg(long)]
    person: Option<PersonName>,
    /// Limit the grants to these nodes, in addition to any limit that a file sets
    #[arg(long, value_name = "SELECTOR")]
    nodes: Option<Selector>,
    /// Let keys work on every node, where their file limits them to a node, a pool or some hosts
    #[arg(long)]
    all_nodes: bool,
    /// Add these sshd options to every grant, such as from="192.0.2.0/24"
    #[arg(long)]
    options: Option<String>,
    /// A field beside the keys that neither limits nor ends them, whatever its name suggests
    #[arg(long = "ignore-field", value_name = "NAME")]
    ignored_fields: Vec<String>,
    /// The reason, for the audit trail
    #[arg(long)]
    reason: Option<Note>,
    /// This cluster's id in Kubermatic's UserSSHKey objects [default: the cluster's name]
    #[arg(long, value_name = "ID")]
    kubermatic_cluster: Option<Name>,
    /// Import even if a `!=` term of a selector keeps no node out
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    batch_args: BatchArgs,
}

impl ImportCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let settings = Settings {
            cluster: self.kubermatic_cluster.unwrap_or_else(|| self.cluster.clone()),
            account: self.account,
            person: self.person,
            reason: self.reason,
            nodes: self.nodes,
            all_nodes: self.all_nodes,
            options: self.options,
            ignored_fields: self.ignored_fields,
            now: now(),
        };
        // Pair each path with true if it was found in a directory, and false if the user named it.
        let mut files = Vec::new();
        for path in self.files {
            if path != Path::new("-") && path.is_dir() {
                let found =
                    files_in(&path).with_context(|| format!("cannot list {}", path.display()))?;
                files.extend(found.into_iter().map(|file| (file, true)));
            } else {
                files.push((path, false));
            }
        }
        let style = ProgressStyle::with_template("{bar:30} {pos} of {len} files read")?;
        let bar = match files.len() as u64 {
            0 | 1 => ProgressBar::hidden(),
            total => ProgressBar::new(total),
        };
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        let (mut outcomes, mut total) = (Vec::new(), 0);
        for (path, is_from_directory) in files.into_iter().progress_with(bar) {
            let found = read(&path, &settings);
            total += found.as_ref().map_or(0, |found| found.entries.len());
            ensure!(
                total <= limits::IMPORT,
                "the files hold over {} keys; split the import",
                limits::IMPORT
            );
            outcomes.push((key_file::name(&path), found, is_from_directory));
        }
        import::reconcile(
            &mut Vec::from_iter(outcomes.iter_mut().flat_map(|(_, found, _)| found)),
            &settings,
        );
        let mut batch = KeyBatch::default();
        for (name, found, is_from_directory) in outcomes {
            match found {
                Ok(found) => batch.add(name, found),
                Err(error) => batch.remarks.refuse_file(name, error, is_from_directory),
            }
        }
        if self.force {
            batch.force();
        }
        self.batch_args.import(session, &self.cluster, batch)
    }
}

fn read(path: &Path, settings: &Settings) -> Result<Found, Unreadable> {
    let bytes = key_file::bytes(path, limits::IMPORT_BODY)?;
    let is_user_key_file =
        path.extension().is_some_and(|extension| extension == "pub" || extension == "keys")
            || ["authorized_keys", "authorized_keys2"].iter().any(|name| path.ends_with(name))
            || path.parent().is_some_and(|parent| parent.ends_with("authorized_keys.d"));
    if is_user_key_file {
        import::read_plain(&bytes, settings)
    } else {
        import::read(&bytes, settings)
    }
}

/// Lists the files below a directory, sorted by name. It skips hidden and special files, and does
/// not follow links to directories.
fn files_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            files.extend(files_in(&path)?);
        } else if path.is_file() || !path.exists() {
            // Keep a broken link, so that reading it reports an error.
            files.push(path);
        }
    }
    Ok(files)
}
