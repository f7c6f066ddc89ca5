//! `keyvouch grant`: manages grants to people, groups and bots.

use anyhow::Result;
use keylist::accounts::{SudoCommand, UnixGroup};
use keylist::{Account, Name, PersonName, Span};
use keyvouch_api::approvals::approval_remark;
use keyvouch_api::grants::{AddGrant, AddedGrant, GrantFilter, TeamGrant};

use crate::holders::holder;
use crate::ids::id_of;
use crate::keys::{GrantArgs, SetGrantArgs, limits, matched, say_renewal};
use crate::output::{Tabular, count, joined, or_dash, say, warn};
use crate::session::Session;
use crate::time::relative;

/// Let people, groups and bots into a cluster
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch grant add prod --group sre --account core
  keyvouch grant add prod --group devs --own-account --nodes role=worker
  keyvouch grant add prod --group sre --own-account --sudo
  keyvouch grant add prod --person ann --account root --ttl 8h --reason 'kernel upgrade'
  keyvouch grant add prod --group oncall --account root --on-request --max-ttl 1h --needs-reason
  keyvouch grant set prod g_5f0c8e1a9b3d7246 --nodes role=web --dry-run")]
pub enum GrantCommand {
    /// Let a person's or a group's registered keys into an account
    Add(AddGrantArgs),
    /// List grants to people, groups and bots
    List {
        /// [default: all that you may view]
        cluster: Option<Name>,
        #[arg(long)]
        person: Option<PersonName>,
        #[arg(long)]
        group: Option<Name>,
        #[arg(long)]
        bot: Option<Name>,
    },
    /// Show a grant
    Show { cluster: Name, id: String },
    /// Change a grant's expiry, nodes, options or reason
    Set(SetGrantArgs),
    /// Remove a grant
    Remove { cluster: Name, id: String },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct HolderArgs {
    #[arg(long)]
    pub person: Option<PersonName>,
    #[arg(long)]
    pub group: Option<Name>,
    #[arg(long)]
    pub bot: Option<Name>,
}

#[derive(clap::Args)]
pub struct AddGrantArgs {
    cluster: Name,
    #[command(flatten)]
    holder: HolderArgs,
    /// The account (login name) on the nodes
    #[arg(long, allow_hyphen_values = true, required_unless_present = "own_account")]
    account: Option<Account>,
    /// Let each person into the account with their own login name
    #[arg(long, conflicts_with = "account")]
    own_account: bool,
    /// With --own-account: any command through sudo. On request, it takes `keyvouch ssh --sudo`
    #[arg(long)]
    sudo: bool,
    /// With --own-account: this command through sudo, by its full path. With no arguments, it may have any
    #[arg(long = "sudo-command", value_name = "CMD")]
    sudo_commands: Vec<SudoCommand>,
    /// With --own-account: membership of this group on the nodes
    #[arg(long = "unix-group", value_name = "GROUP")]
    unix_groups: Vec<UnixGroup>,
    #[command(flatten)]
    grant_args: GrantArgs,
    /// Admit no key directly, but let the holder request short grants with `keyvouch ssh`
    #[arg(long)]
    on_request: bool,
    /// The longest time that a requested short grant may last [default: 1h]
    #[arg(long, requires = "on_request", value_name = "DURATION")]
    max_ttl: Option<Span>,
    /// Require a --reason with each request for a short grant
    #[arg(long, requires = "on_request", visible_alias = "require-reason")]
    needs_reason: bool,
    /// Allow short grants only for entering containers, with `keyvouch ssh --task`
    #[arg(long, requires = "on_request")]
    tasks_only: bool,
    /// The group whose members must approve each request
    #[arg(long, requires = "on_request", value_name = "GROUP")]
    approvers: Option<Name>,
    /// How many of them must approve [default: 1]
    #[arg(long, requires = "approvers", value_name = "N")]
    approvals: Option<u32>,
}

fn account(grant: &TeamGrant) -> String {
    match (&grant.account, &grant.privileges) {
        (Some(account), _) => account.to_string(),
        (None, privileges) if privileges.is_empty() => "(their own)".into(),
        (None, privileges) => format!("(their own, with {privileges})"),
    }
}

impl GrantCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Add(args) => {
                let HolderArgs { person, group, bot } = args.holder;
                let GrantArgs { ttl, expires_at, options, nodes, break_glass, reason, force } =
                    args.grant_args;
                let request = AddGrant {
                    person,
                    group,
                    bot,
                    account: args.account,
                    own_account: Some(args.own_account),
                    sudo: args.sudo.then_some(true),
                    sudo_commands: args.sudo_commands,
                    unix_groups: args.unix_groups,
                    options,
                    nodes,
                    ttl,
                    expires_at,
                    break_glass: Some(break_glass),
                    reason,
                    on_request: Some(args.on_request),
                    max_ttl: args.max_ttl,
                    needs_reason: Some(args.needs_reason),
                    tasks_only: Some(args.tasks_only),
                    approvers: args.approvers,
                    approvals: args.approvals,
                    force: force.then_some(true),
                };
                let path = ["clusters", args.cluster.as_str(), "grants"];
                session.print(&session.client()?.post(&path, &request)?, describe)
            }
            Self::List { cluster, person, group, bot } => {
                let empty = "No such grants. Add one: keyvouch grant add CLUSTER --group GROUP --account ACCOUNT";
                let filter = GrantFilter { person, group, bot, ..GrantFilter::default() };
                session.list_in::<TeamGrant>(cluster, "grants", &filter, empty)
            }
            Self::Show { cluster, id } => {
                let id =
                    id_of::<TeamGrant>(session, &["clusters", cluster.as_str(), "grants"], id)?;
                session.show(&["clusters", cluster.as_str(), "grants", &id])
            }
            Self::Set(args) => args.run(session, "grants", |grant: &TeamGrant| {
                (grant.nodes_matched, grant.expires_at)
            }),
            Self::Remove { cluster, id } => {
                let id =
                    id_of::<TeamGrant>(session, &["clusters", cluster.as_str(), "grants"], id)?;
                session.remove(
                    &["clusters", cluster.as_str(), "grants", &id],
                    &format!("Removed grant {id}."),
                )
            }
        }
    }
}

fn describe(AddedGrant { grant, keys, renewed_from, warnings, .. }: &AddedGrant) {
    let holder = holder(&grant.person, &grant.group, &grant.bot);
    let keys = count(*keys, "key");
    let effect = on_request(grant).unwrap_or_else(|| format!("it covers {keys}"));
    let nodes = matched(grant.nodes_matched);
    say(format!(
        "Grant {} is for {holder}, account {}, on {nodes}; {effect}.",
        grant.id,
        account(grant)
    ));
    say_renewal(*renewed_from, grant.expires_at);
    warnings.iter().for_each(warn);
}

fn on_request(grant: &TeamGrant) -> Option<String> {
    let what = if grant.tasks_only { "tasks " } else { "" };
    let reason = if grant.needs_reason { " with a reason" } else { "" };
    let approval =
        approval_remark(&grant.approvers, &grant.approvals).map(|needs| format!(", and {needs}"));
    Some(format!(
        "{what}on request{reason} for up to {}{}",
        grant.max_ttl?,
        approval.unwrap_or_default()
    ))
}

impl Tabular for TeamGrant {
    const HEADER: &[&str] =
        &["ID", "FOR", "ACCOUNT", "NODES", "EXPIRES", "LAST USED", "TERMS", "REASON"];

    fn row(&self) -> Vec<String> {
        let limits = limits(self.break_glass, &self.nodes, &self.options);
        cells![
            self.id,
            holder(&self.person, &self.group, &self.bot),
            account(self),
            or_dash(&self.nodes_matched),
            relative(self.expires_at),
            relative(self.last_used_at),
            joined(on_request(self).into_iter().chain(Some(limits).filter(|text| text != "-"))),
            format!("{:.40}", or_dash(&self.reason)),
        ]
    }
}
