//! `keyvouch cluster`: creates, changes, removes and resumes clusters.

use anyhow::{Result, ensure};
use keylist::head::EndConnections;
use keylist::{Name, Span};
use keyvouch_api::Force;
use keyvouch_api::audit::read_export;
use keyvouch_api::clusters::{Cluster, ClusterSettings, Resume, Resumed, end_connections};

use crate::output::{Tabular, enum_name, note, say};
use crate::session::Session;

/// Make and change clusters
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch cluster create prod
  keyvouch cluster set prod --max-offline 3d --refresh-after 10s
  keyvouch cluster set prod --require-approval --approvers leads")]
pub enum ClusterCommand {
    /// Make a cluster
    Create(ClusterArgs),
    /// Change a cluster's settings
    Set(ClusterArgs),
    /// List clusters
    List,
    /// Show a cluster
    Show { name: Name },
    /// Remove a cluster that has no nodes
    Remove {
        name: Name,
        /// Remove the cluster even if it has grants, or removed nodes that may still hold its list
        #[arg(long)]
        force: bool,
    },
    /// Resume signing lists for a cluster that was halted by a database rollback. This ends every
    /// sign-in and open invitation, since the rollback may have revived them
    Resume {
        name: Name,
        /// An audit export (`keyvouch audit list -o jsonl`) from before the rollback. Its lost
        /// changes are made again, in all clusters
        #[arg(long, value_name = "AUDIT", conflicts_with = "accept_loss")]
        replay: Option<std::path::PathBuf>,
        /// Believe records that have no valid seal, as in an older keyvouch's export
        #[arg(long, requires = "replay")]
        trust_unsealed: bool,
        /// Also replay every history in the export whose loss was accepted, additions too
        #[arg(long, requires = "replay")]
        even_given_up: bool,
        /// Accept that the changes which the rollback lost are gone, including revocations
        #[arg(long)]
        accept_loss: bool,
    },
}

#[derive(clap::Args)]
pub struct ClusterArgs {
    name: Name,
    /// How long nodes may use a list that they cannot refresh [default: 7d]
    #[arg(long, value_name = "DURATION")]
    max_offline: Option<Span>,
    /// The cache age at which a node refreshes before a lookup; 0s means always [default: 30s]
    #[arg(long, value_name = "DURATION")]
    refresh_after: Option<Span>,
    /// The smallest RSA key size to accept, 1024 or more [default: 2048]
    #[arg(long, value_name = "BITS")]
    min_rsa_bits: Option<u32>,
    /// Which open connections nodes end: never (none), revoked (those of revoked keys), or
    /// ungranted (also those whose grant has ended) [default: revoked]
    #[arg(long, value_name = "WHICH", value_parser = end_connections)]
    end_connections: Option<EndConnections>,
    /// How long login records are kept [default: 90d]
    #[arg(long, value_name = "DURATION")]
    login_retention: Option<Span>,
    /// Make operators get approval for short grants and for new standing access; =false ends that
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    require_approval: Option<bool>,
    /// The group whose members approve that [default: the cluster's other operators]
    #[arg(long, value_name = "GROUP")]
    approvers: Option<Name>,
    /// How many of them must approve [default: 1]
    #[arg(long, value_name = "N")]
    approvals: Option<u32>,
}

impl From<&ClusterArgs> for ClusterSettings {
    fn from(args: &ClusterArgs) -> Self {
        Self {
            name: Some(args.name.clone()),
            max_offline: args.max_offline,
            refresh_after: args.refresh_after,
            min_rsa_bits: args.min_rsa_bits,
            end_connections: args.end_connections,
            login_retention: args.login_retention,
            require_approval: args.require_approval,
            approvers: args.approvers.clone(),
            approvals: args.approvals,
        }
    }
}

impl ClusterCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Create(settings) => {
                let cluster =
                    session.client()?.post(&["clusters"], &ClusterSettings::from(&settings))?;
                session.print(&cluster, |Cluster { name, .. }| {
                    say(format!("Created cluster {name}."));
                    note(format!(
                        "Next: keyvouch grant add {name} --group GROUP --account ACCOUNT"
                    ));
                })
            }
            Self::Set(settings) => {
                let path = ["clusters", settings.name.as_str()];
                let cluster = session.client()?.patch(&path, &ClusterSettings::from(&settings))?;
                session
                    .print(&cluster, |Cluster { name, .. }| say(format!("Changed cluster {name}.")))
            }
            Self::List => {
                let empty = "No clusters. Make one: keyvouch cluster create NAME";
                session.list::<Cluster>(&["clusters"], &(), empty)
            }
            Self::Show { name } => session.show(&["clusters", name.as_str()]),
            Self::Remove { name, force } => {
                let force = Force { force: Some(force) };
                session.client()?.delete(&["clusters", name.as_str()], &force)?;
                session.done(&format!("Removed cluster {name}."))
            }
            Self::Resume { name, replay, trust_unsealed, even_given_up, accept_loss } => {
                let client = session.client()?;
                let read = |path| crate::audit::beyond_trail(client, read_export(path)?);
                let replay = replay.as_deref().map(read).transpose()?;
                let path = ["clusters", name.as_str(), "resume"];
                let resumed: Resumed = client
                    .post(&path, &Resume { replay, trust_unsealed, even_given_up, accept_loss })?;
                let is_resumed = resumed.cluster.halted_at.is_none();
                session.print(&resumed, |Resumed { cluster, notes }| {
                    if is_resumed {
                        say(format!(
                            "Cluster {name} is serving, at generation {}.",
                            cluster.generation
                        ));
                    }
                    notes.iter().for_each(say);
                })?;
                ensure!(
                    is_resumed,
                    "the export was replayed, but cluster {name} stays halted; the warnings above say why"
                );
                Ok(())
            }
        }
    }
}

impl Tabular for Cluster {
    const HEADER: &[&str] =
        &["NAME", "STATE", "GENERATION", "MAX OFFLINE", "REFRESH AFTER", "ENDS CONNECTIONS"];

    fn row(&self) -> Vec<String> {
        let state = if self.halted_at.is_some() { "HALTED: rolled back" } else { "serving" };
        cells![
            self.name,
            state,
            self.generation,
            self.max_offline,
            self.refresh_after,
            enum_name(self.end_connections)
        ]
    }
}
