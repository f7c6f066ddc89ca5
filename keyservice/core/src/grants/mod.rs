//! Granting access to people, groups and bots.

pub mod editing;
pub mod rules;
pub(crate) mod selection;
pub mod sql;
pub mod terms;

use std::collections::BTreeSet;

use keylist::accounts::Privileges;
use keylist::{Fingerprint, Span, Time};
use keyvouch_api::grants::{AddGrant, AddedGrant, GrantFilter, TeamGrant};
use keyvouch_api::keys::KeyGrant;
use keyvouch_api::ssh::ShortGrant;

use self::rules::{GrantLimits, lifetime, outlasted, outlasts, overlap};
use self::selection::Selection;
use crate::approvals::rule::ApprovalRule;
use crate::clusters::lookup::find_cluster;
use crate::db::Origin;
use crate::nodes::census::{Census, Detail};
use crate::people::names;
use crate::prelude::*;
use crate::{keys, people, secret};

const MOST_BYTES: usize = 32 * 1024;
const MOST_WARNINGS: usize = 10;
const DEFAULT_MAX_TTL: Span = Span::from_secs(3600);

pub enum AnyGrant {
    Key(KeyGrant),
    /// A grant to a person, group or bot, with the numbers of people and keys that it covers.
    Team(TeamGrant, (u64, u64)),
    Short(ShortGrant),
}

impl Service {
    pub async fn grants(
        &self,
        actor: &Actor,
        cluster: &str,
        filter: GrantFilter,
    ) -> Result<Listing<TeamGrant>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let mut listing = db
            .team_grants(&cluster.name, &filter, Window::new(filter.limit, filter.after)?)
            .await?;
        count_nodes(&mut db, &cluster, &mut listing.items).await?;
        Ok(listing)
    }

    pub async fn grant(&self, actor: &Actor, cluster: &str, id: &str) -> Result<TeamGrant> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let mut grant = find(&mut db, &cluster, id).await?;
        count_nodes(&mut db, &cluster, std::slice::from_mut(&mut grant)).await?;
        Ok(grant)
    }

    pub async fn any_grant(&self, actor: &Actor, cluster: &str, id: &Name) -> Result<AnyGrant> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        if let Some(mut grant) = db.key_grant(&cluster.name, id.as_str()).await? {
            keys::describe(&mut db, &cluster, std::slice::from_mut(&mut grant), None).await?;
            return Ok(AnyGrant::Key(grant));
        }
        if let Some(mut grant) = db.team_grant(&cluster.name, id.as_str()).await? {
            count_nodes(&mut db, &cluster, std::slice::from_mut(&mut grant)).await?;
            return Ok(AnyGrant::Team(grant, db.count_covered(id).await?));
        }
        let short = db.short_grant(&cluster.name, id.as_str()).await?;
        let listed_by = format!("access --cluster {}", cluster.name);
        short.map(AnyGrant::Short).ok_or_else(|| Error::not_found("grant", id.as_str(), &listed_by))
    }
}

async fn count_nodes(db: &mut Db, cluster: &ClusterRow, grants: &mut [TeamGrant]) -> Result<()> {
    let selectors = Vec::from_iter(grants.iter().map(|grant| grant.nodes.clone()));
    let counts = Census::counts(db, &cluster.name, &selectors, Detail::Labels).await?;
    grants.iter_mut().zip(counts).for_each(|(grant, (count, _))| grant.nodes_matched = Some(count));
    Ok(())
}

#[derive(Clone)]
pub struct GrantAccess<'a>(pub &'a str, pub AddGrant);

impl Change for GrantAccess<'_> {
    type Outcome = AddedGrant;
    const URGENCY: Urgency = Urgency::Long("grant.add");

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<AddedGrant> {
        let Self(cluster, request) = self;
        let cluster = write.cluster(cluster).await?;
        let mut selection =
            Selection::load(&mut write.db, &cluster.name, &Vec::from_iter(&request.nodes)).await?;
        let (mut added, keys) = write.add_grant(&cluster, request, &mut selection).await?;
        added.warnings.extend(write.grant_warnings(&cluster, &added.grant, &keys).await?);
        Ok(added)
    }
}

impl Write<'_> {
    /// [`GrantAccess`] without [`Self::grant_warnings`], for a caller who has authorized it and has
    /// loaded the selection. Also returns the keys that the grant covers.
    pub(crate) async fn add_grant(
        &mut self,
        cluster: &ClusterRow,
        request: AddGrant,
        selection: &mut Selection,
    ) -> Result<(AddedGrant, Vec<Fingerprint>)> {
        let seq = self.db.next_seq(1).await?;
        let force = request.force == Some(true);
        let Stored { mut grant, created, renewed_from, outlasted_by, mut warnings } =
            self.store_team_grant(cluster, request, seq, selection).await?;
        if let Some(older) = outlasted_by.filter(|_| !force) {
            let fix = format!(
                "shorten it with `keyvouch grant set {} {} --ttl DURATION`",
                cluster.name, older.id
            );
            return Err(outlasted(&older.id, older.expires_at, &fix));
        }
        warnings.extend(selection.warning(grant.nodes.as_ref()));
        let keys = self.db.keys_covered_by(&grant.id).await?;
        if created || renewed_from.is_some() {
            self.touch(cluster).keys.extend(&keys);
            self.record(
                Some(&cluster.name),
                Event::GrantAdded { grant: grant.clone(), renewed_from, by: self.origin.author() },
            )
            .await?;
        }
        grant.nodes_matched = Some(selection.count(grant.nodes.as_ref()));
        Ok((AddedGrant { grant, created, renewed_from, keys: keys.len(), warnings }, keys))
    }

    /// Why a stored grant may do less than its maker expects.
    pub(crate) async fn grant_warnings(
        &mut self,
        cluster: &ClusterRow,
        grant: &TeamGrant,
        keys: &[Fingerprint],
    ) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if keys.is_empty() && grant.max_ttl.is_none() {
            warnings.push("it covers no key yet: that takes an active person with a registered key and a login name".into());
        }
        if !grant.privileges.is_empty() && !self.db.has_nodes_with_accounts(&cluster.name).await? {
            warnings.push("sudo and unix groups take effect only on nodes that manage accounts, and none does yet; run `keyvouch-helper install --accounts` on them".into());
        }
        if let Some(name) = &grant.person {
            let bound = names::revocations_of(&mut self.db, name).await?;
            let here = bound.iter().find(|revocation| revocation.holds_in(&cluster.name));
            let standing =
                self.db.bare_person(name).await?.map(|person| person.standing(self.origin.at));
            let why = here
                .map(|ban| names::why_revoked(name, ban))
                .or(standing.and_then(|standing| standing.why_not(name)));
            warnings.extend(why.map(|why| format!("it admits nobody for now: {why}")));
        }
        warnings.extend(overlaps(&mut self.db, cluster, grant, keys).await?);
        Ok(warnings)
    }
}

#[derive(Clone)]
pub struct RemoveGrant<'a>(pub &'a str, pub &'a str);

impl Change for RemoveGrant<'_> {
    type Outcome = ();

    fn action(&self) -> Action<'_> {
        Action::ManageGrants(Some(self.0))
    }

    async fn prepare(&self, service: &Service, _: &Actor) -> Result<Urgency> {
        urgency(service, "grant.remove", self.0, self.1).await
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(cluster, id) = self;

        let cluster = write.cluster(cluster).await?;
        let grant = find(&mut write.db, &cluster, id).await?;
        write.warn_if_owned(&grant.owner, "this grant");
        write.remove_team_grant(&cluster.name, &grant.id).await?;
        write.record(Some(&cluster.name), Event::GrantRemoved(grant)).await
    }
}

/// The urgency of a change that may take away what a grant gives. A group's may cover thousands of keys.
async fn urgency(
    service: &Service,
    name: &'static str,
    cluster: &str,
    id: &str,
) -> Result<Urgency> {
    let mut db = service.store.read_credentials().await?;
    let cluster = find_cluster(&mut db, cluster).await?;
    Ok(match find(&mut db, &cluster, id).await?.group {
        Some(_) => Urgency::BulkRemoval(name, limits::BULK_REMOVAL_GIVES_WAY),
        None => Urgency::Urgent,
    })
}

pub(crate) struct Stored {
    pub grant: TeamGrant,
    pub created: bool,
    pub renewed_from: Option<Time>,
    /// An older grant that allows all that this new one does, for longer.
    outlasted_by: Option<TeamGrant>,
    pub warnings: Vec<String>,
}

impl Write<'_> {
    /// Stores the grant's selector, options, expiry and reason.
    pub(crate) async fn update_team_grant(
        &mut self,
        cluster: &ClusterRow,
        grant: &TeamGrant,
    ) -> Result<()> {
        self.db.update_team_grant(grant).await?;
        let keys = self.db.keys_covered_by(&grant.id).await?;
        self.touch(cluster).keys.extend(keys);
        self.touch_accounts_of_grant(&cluster.name, &grant.id).await
    }

    pub(crate) async fn remove_team_grant(&mut self, cluster: &Name, id: &Name) -> Result<()> {
        let keys = self.db.keys_covered_by(id).await?;
        self.touch_accounts_of_grant(cluster, id).await?;
        self.db.delete_team_grant(id).await?;
        self.touch_keys(cluster, keys).await
    }

    /// Stores or renews a grant to a person, group or bot. The caller must then mark the covered
    /// keys with [`Write::touch`], so that the cluster's list is rebuilt.
    pub(crate) async fn store_team_grant(
        &mut self,
        cluster: &ClusterRow,
        mut request: AddGrant,
        seq: i64,
        selection: &mut Selection,
    ) -> Result<Stored> {
        let force = request.force == Some(true);
        request.person =
            people::check_holder(&mut self.db, &request.person, &request.group, &request.bot)
                .await?;
        let (new, mut warnings) = propose(request, seq, &self.origin)?;
        if let Some(rule) = ApprovalRule::stored(&new.approvers, new.approvals) {
            warnings.extend(rule.check(&mut self.db, &cluster.name).await?);
        }
        let like = self.db.team_grants_like(&cluster.name, &new).await?;
        check_size(like.iter().chain([&new]))?;
        let is_unguarded = |old: &&TeamGrant| {
            new.approvals.is_some()
                && old.approvals.is_none()
                && old.account == new.account
                && old.nodes.iter().zip(&new.nodes).all(|(old, new)| old.may_overlap(new))
                && old.privileges.include(&new.privileges)
        };
        warnings.extend(
            like.iter()
                .find(is_unguarded)
                .map(|old| format!("on any node that it selects too, the grant {} opens the same account with no approval", old.id)),
        );
        let mut stored = Stored {
            grant: new.clone(),
            created: false,
            renewed_from: None,
            outlasted_by: None,
            warnings,
        };
        match like.iter().find(|old| is_same(old, &new)).cloned() {
            Some(old) if old.expires_at == new.expires_at => stored.grant = old,
            Some(old) => {
                stored.renewed_from = old.expires_at;
                stored.grant = TeamGrant {
                    expires_at: new.expires_at,
                    reason: new.reason.or(old.reason),
                    ..old
                };
                self.db.renew_team_grant(&stored.grant).await?;
            }
            None => {
                selection.check(new.nodes.as_ref(), force)?;
                stored.outlasted_by = like
                    .into_iter()
                    .find(|old| includes(old, &new) && outlasts(old.expires_at, new.expires_at));
                stored.created = true;
                self.db.insert_team_grant(&cluster.name, &new, &self.origin).await?;
            }
        }
        self.touch_accounts_of_grant(&cluster.name, &stored.grant.id).await?;
        Ok(stored)
    }
}

/// Checks the size of one holder's grants. Otherwise, grants too large for a key's record in the list
/// would fail only when someone joins the group.
fn check_size<'a>(grants: impl Iterator<Item = &'a TeamGrant>) -> Result<()> {
    let size = |grant: &TeamGrant| {
        200 + grant.privileges.size()
            + grant.options.as_ref().map_or(0, |o| o.as_str().len())
            + grant.nodes.as_ref().map_or(0, |n| n.as_str().len())
    };
    if grants.map(size).sum::<usize>() > MOST_BYTES {
        let cause =
            format!("one person's or group's grants in a cluster may take {MOST_BYTES} bytes");
        return Err(Error::invalid("options", cause).hint("remove some"));
    }
    Ok(())
}

pub(crate) async fn find(db: &mut Db, cluster: &ClusterRow, id: &str) -> Result<TeamGrant> {
    let listed_by = format!("grant list {}", cluster.name);
    db.team_grant(&cluster.name, id)
        .await?
        .ok_or_else(|| Error::not_found("grant with the id", id, &listed_by))
}

pub(crate) fn propose(
    request: AddGrant,
    seq: i64,
    origin: &Origin,
) -> Result<(TeamGrant, Vec<String>)> {
    if request.account.is_some() == (request.own_account == Some(true)) {
        return Err(Error::exactly_one(&["account", "own_account"]));
    }
    if request.bot.is_some() && (request.on_request != Some(true) || request.account.is_none()) {
        return Err(Error::invalid("bot", "a bot has no key or login of its own")
            .hint("give --account and --on-request"));
    }
    let options = ("options", request.options.as_deref());
    let GrantLimits { options, expires_at, warnings } =
        GrantLimits::read(options, request.ttl, request.expires_at, origin.at)?;
    if options.as_ref().is_some_and(|options| options.has("cert-authority")) {
        return Err(Error::invalid("options", "`cert-authority` would make people's keys CAs")
            .hint("grant a CA with `keyvouch key add`"));
    }
    let max_ttl = max_ttl(&request)?;
    let rule = match (&request.approvers, request.approvals) {
        (None, None) => None,
        (None, Some(_)) => {
            return Err(
                Error::invalid("approvers", "is missing").hint("name the group that approves")
            );
        }
        (group, count) => Some(ApprovalRule::new(group.clone(), count)?),
    };
    let privileges = privileges(&request)?;
    let grant = TeamGrant {
        id: secret::id("g"),
        seq,
        person: request.person,
        group: request.group,
        bot: request.bot,
        account: request.account,
        privileges,
        options,
        nodes: request.nodes,
        ttl: request.ttl,
        expires_at,
        break_glass: request.break_glass.unwrap_or_default(),
        reason: request.reason,
        max_ttl,
        needs_reason: request.needs_reason.unwrap_or_default(),
        tasks_only: request.tasks_only.unwrap_or_default(),
        approvals: rule.as_ref().map(|rule| rule.approvals),
        approvers: rule.and_then(|rule| rule.approvers),
        last_used_at: None,
        owner: None,
        nodes_matched: None,
        created_at: origin.at,
        created_by: origin.by.clone(),
    };
    Ok((grant, warnings))
}

fn privileges(request: &AddGrant) -> Result<Privileges> {
    let privileges = Privileges {
        sudo: request.sudo == Some(true),
        sudo_commands: BTreeSet::from_iter(&request.sudo_commands).into_iter().cloned().collect(),
        unix_groups: BTreeSet::from_iter(&request.unix_groups).into_iter().cloned().collect(),
    };
    if !privileges.is_empty() && request.account.is_some() {
        Err(Error::invalid(
            "own_account",
            "sudo and unix groups would go to everybody who shares that account",
        )
        .hint("give --own-account in place of --account"))
    } else if privileges.sudo && !privileges.sudo_commands.is_empty() {
        Err(Error::invalid("sudo", "allows every command")
            .hint("give it or --sudo-command, not both"))
    } else if privileges.size() > limits::PRIVILEGES {
        let cause = format!("with the unix groups, may take {} bytes", limits::PRIVILEGES);
        Err(Error::invalid("sudo_commands", cause).hint("grant a script"))
    } else {
        Ok(privileges)
    }
}

/// Returns an on-request grant's `max_ttl`, or `None` for other grants. Refuses conflicting fields.
fn max_ttl(request: &AddGrant) -> Result<Option<Span>> {
    let flags = [request.needs_reason, request.tasks_only];
    match request.on_request {
        Some(true) if request.break_glass == Some(true) => Err(Error::invalid(
            "break_glass",
            "asking needs the service, so an on-request grant is no way in without it",
        )),
        Some(true) => lifetime("max_ttl", request.max_ttl.unwrap_or(DEFAULT_MAX_TTL)).map(Some),
        _ if request.max_ttl.is_some()
            || request.approvers.is_some()
            || flags.contains(&Some(true)) =>
        {
            Err(Error::invalid(
                "on_request",
                "`max_ttl`, `needs_reason`, `tasks_only` and `approvers` need it to be true",
            ))
        }
        _ => Ok(None),
    }
}

/// Whether `new` repeats `old`. As with key grants, repeating the same `ttl` renews the grant.
fn is_same(old: &TeamGrant, new: &TeamGrant) -> bool {
    (&old.account, &old.options, &old.nodes, old.break_glass)
        == (&new.account, &new.options, &new.nodes, new.break_glass)
        && old.privileges == new.privileges
        && (&old.approvers, old.approvals) == (&new.approvers, new.approvals)
        && (old.max_ttl, old.needs_reason, old.tasks_only)
            == (new.max_ttl, new.needs_reason, new.tasks_only)
        && (old.expires_at == new.expires_at || (new.ttl.is_some() && old.ttl == new.ttl))
        && old.expires_at.is_none_or(|at| at > new.created_at)
}

/// Whether `old` allows all that `new` does, while both last.
fn includes(old: &TeamGrant, new: &TeamGrant) -> bool {
    (&old.account, old.max_ttl, old.needs_reason, old.tasks_only)
        == (&new.account, new.max_ttl, new.needs_reason, new.tasks_only)
        && (old.options.is_none() || old.options == new.options)
        && (old.nodes.is_none() || old.nodes == new.nodes)
        && old.break_glass >= new.break_glass
        && (&old.approvers, old.approvals) == (&new.approvers, new.approvals)
        && old.privileges.include(&new.privileges)
}

async fn overlaps(
    db: &mut Db,
    cluster: &ClusterRow,
    grant: &TeamGrant,
    keys: &[Fingerprint],
) -> Result<Vec<String>> {
    let grants = db.effective_grants(&cluster.name, keys).await?;
    let mut warnings = BTreeSet::new();
    for of_key in grants.chunk_by(|a, b| a.fingerprint == b.fingerprint) {
        let mut parts = of_key.split_inclusive(|effective| effective.id == grant.id);
        if let Some([older @ .., new]) = parts.next() {
            warnings.extend(
                older.iter().find_map(|older| overlap(&older.grant(), &new.grant(), db.now)),
            );
        }
    }
    Ok(warnings.into_iter().take(MOST_WARNINGS).collect())
}
