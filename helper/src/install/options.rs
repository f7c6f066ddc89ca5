//! The flags of `install`, which `setup` also sets.

use keylist::Span;

#[derive(Default, clap::Args)]
#[group(id = "request")]
pub struct InstallOptions {
    /// Run the checks and show the steps, but change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Take over from another AuthorizedKeysCommand, if nobody loses access by it
    #[arg(long)]
    pub replace_command: bool,
    /// Turn key files off, if nobody loses access by it. They are never edited or deleted
    #[arg(long)]
    pub exclusive: bool,
    /// Go on even if someone would lose access, or there is no break-glass key
    #[arg(long)]
    pub force: bool,
    /// Undo this install unless `install --confirm` is run from a new login within this long
    #[arg(long, value_name = "DURATION", conflicts_with = "root")]
    pub confirm_within: Option<Span>,
}
