//! The flags of `install`, which `setup` also sets.

use keylist::Span;

#[derive(Default, clap::Args)]
#[group(id = "request")]
pub struct InstallOptions {
    /// Run the checks and show the steps, but change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Replace another AuthorizedKeysCommand, unless someone would lose access
    #[arg(long)]
    pub replace_command: bool,
    /// Stop sshd from reading authorized_keys files, unless someone would lose access. The files
    /// are never edited or deleted
    #[arg(long)]
    pub exclusive: bool,
    /// Make each person's own account, with its sudo rules and groups, unless an existing one clashes
    #[arg(long)]
    pub accounts: bool,
    /// Go on even if someone would lose access, or there is no break-glass key
    #[arg(long)]
    pub force: bool,
    /// Undo this install unless `install --confirm` is run from a new login within this long
    #[arg(long, value_name = "DURATION", conflicts_with = "root")]
    pub confirm_within: Option<Span>,
}
