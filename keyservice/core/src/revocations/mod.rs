//! Revoking keys and people, and lifting a revocation.

pub mod bans;
pub mod follow_up;
pub mod made_sql;
mod obstacles;
pub mod pages;
pub mod receipts;
pub mod receipts_sql;
pub mod sql;
pub(crate) mod standing;
pub mod take_back;

use keylist::Line;
use keyvouch_api::revocations::{
    Lift, Revocation, RevocationFilter, RevocationKind, Revoke, Revoked,
};
use keyvouch_api::roles::Role;

use self::bans::{AppliedRevocation, Target, bans_of_key, bans_of_person};
use self::follow_up::FollowUp;
use self::take_back::TakenBack;
use crate::access::break_glass::BreakGlass;
use crate::access::effects::{Subjects, Watched};
use crate::auth::permissions::has_admin;
use crate::clusters::lookup::find_cluster;
use crate::lists::sql::EffectiveGrant;
use crate::near_miss::{Kind, with_suggestion};
use crate::people::keys::{is_suspect, owns_key};
use crate::people::names;
use crate::prelude::*;

impl Service {
    /// Lists the revocations that the actor may see, or only those that apply in `cluster`.
    pub async fn revocations(
        &self,
        actor: &Actor,
        cluster: Option<&str>,
        filter: RevocationFilter,
    ) -> Result<Listing<Revocation>> {
        let (mut db, viewed) = self.view_clusters(actor, cluster).await?;
        let cluster = cluster.and(viewed.first());
        let among = actor.view_scope()?;
        let window = Window::new(filter.limit, filter.after)?;
        Ok(db.revocations(among.as_deref(), cluster, filter.fingerprint, window).await?)
    }
}

/// Revokes a key or person in the named cluster or, for `None`, wherever the actor may revoke.
#[derive(Clone)]
pub struct RevokeIn<'a>(pub Option<&'a str>, pub Revoke);

impl Change for RevokeIn<'_> {
    type Outcome = Revoked;

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    fn is_dry_run(&self) -> bool {
        self.1.dry_run == Some(true)
    }

    async fn prepare(&self, service: &Service, actor: &Actor) -> Result<Urgency> {
        let Self(cluster, request) = self;
        // Authorize now, so that a caller who may not revoke never takes the write lock.
        scope(&mut service.store.read_credentials().await?, actor, *cluster, target(request))
            .await?;
        match request.with_made {
            // Removing what the target created may be slow, so let urgent writes interrupt it. But
            // the ban is in the same write, so allow that only once.
            Some(true) => Ok(Urgency::BulkRemoval("revocation.create", limits::AFTER_INTERRUPTION)),
            _ => Ok(Urgency::Urgent),
        }
    }

    fn check(&self) -> Result<()> {
        let Revoke { with_made, since, only, .. } = &self.1;
        if *with_made != Some(true) && (since.is_some() || only.is_some()) {
            return Err(Error::invalid("with_made", "`since` and `only` need it to be true"));
        }
        Ok(())
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Revoked> {
        let Self(cluster, request) = self;
        let with_made = request.with_made == Some(true);
        let (target, scope) = scope(&mut write.db, &write.actor, cluster, target(&request)).await?;
        let (target, bans, seen) = match target {
            Target::Key(key) => {
                (target, bans_of_key(key, scope.as_deref()), write.db.knows_key(&key).await?)
            }
            Target::Person(given) => {
                let person = names::person(&mut write.db, &given).await?;
                let name = person.as_ref().unwrap_or(&given);
                let bans = bans_of_person(&mut write.db, name, scope.as_deref()).await?;
                if person.is_none()
                    && bans.is_empty()
                    && write.db.made_by_person(name).await?.is_empty()
                {
                    let cause =
                        format!("nobody is called `{name}`, and no key is attributed to that name");
                    let error = Error::new(Code::NotFound, cause).field("person");
                    let error = error.hint("see `keyvouch person list`");
                    return Err(
                        with_suggestion(error, &mut write.db, Kind::Person, name.as_str()).await
                    );
                }
                (Target::Person(name.clone()), bans, true)
            }
        };

        let had_admin = has_admin(&mut write.db).await?;
        let break_glass = write.break_glass().await?;
        let reason = request.reason.clone();
        let mut revocation = write
            .find_or_draft(RevocationKind::Revocation, target, scope.as_deref(), reason)
            .await?;
        revocation.meant_for_all = cluster.is_none() && scope.is_some();
        let mut applied = write.apply_revocation(revocation, bans).await?;
        let taken = if with_made {
            write.take_back(&mut applied, &request).await?
        } else {
            TakenBack::default()
        };
        // `record` would refuse to remove the last admin even with `force`, so check below instead.
        write.cancel_admin_check();
        if request.force != Some(true) {
            if let Some(harm) = write.lockout_warnings(&applied, break_glass).await?.first() {
                return Err(Error::needs_force(harm));
            }
            if had_admin && !has_admin(&mut write.db).await? {
                let cause = "this is the last admin's last key, and without an admin you must run \
                             `keyvouch token reset-admin` on the service's host";
                return Err(
                    Error::needs_force(cause).hint("make another admin first, or add --force")
                );
            }
        }

        let detail = write.detail(&applied).await?;
        let has_changed = applied.has_changed || !taken.taken.is_empty();

        let unlinked = std::mem::take(&mut applied.unlinked);
        let mut revoked = write.outcome(applied).await?;
        revoked.warnings.extend(unlinked.iter().map(|person| format!(
            "this key linked {person} to the identity provider, so that sign-on has stopped until they or an admin link it again"
        )));
        revoked.seen = seen;
        revoked.taken_back = taken.taken;
        revoked.not_taken_back = taken.not_taken;
        revoked.warnings.extend(taken.warning);
        revoked.warnings.extend(write.role_warning(&revoked.revocation).await?);
        if has_changed {
            write.record(revoked.revocation.cluster.as_ref(), Event::Revoked(detail)).await?;
        }
        Ok(revoked)
    }
}

/// Lifts a revocation, so its keys can be granted again. The grants that it removed stay removed.
#[derive(Clone)]
pub struct LiftRevocation<'a>(pub &'a str, pub Lift);

impl Change for LiftRevocation<'_> {
    type Outcome = Revocation;

    fn action(&self) -> Action<'_> {
        Action::LiftRevocation
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Revocation> {
        let Self(id, request) = self;
        let found = find(&mut write.db, id).await?;
        if request.reason.as_str().trim().is_empty() {
            return Err(
                Error::invalid("reason", "is empty").hint("say why the key is safe after all")
            );
        }
        if let Some(at) = found.lifted_at {
            return Err(
                Error::conflict(format!("it was lifted at {at}")).hint("there is nothing to do")
            );
        }
        if found.kind == RevocationKind::Suspension {
            return Err(
                Error::conflict("it is a suspension").hint("end it with `keyvouch person resume`")
            );
        }
        let (person, key) = &write.actor.by;
        let bans = write.db.bans(&found.id).await?;
        if (found.person.is_some() && found.person == *person)
            || bans.iter().any(|ban| Some(ban.fingerprint) == *key)
        {
            let cause = "this revocation is against you or your key, which may be a thief's";
            return Err(Error::forbidden(cause)
                .hint("ask another admin, or sign in with a key that it does not ban"));
        }
        let lifted = match request.keep_keys {
            Some(true) if !found.binds_person => {
                let cause = "it holds against no person's future keys";
                return Err(Error::invalid("keep_keys", cause).hint("leave it out"));
            }
            Some(true) => write.unbind(&found).await.map(|()| Vec::new())?,
            _ => write.lift(&found.id, Some(&request.reason)).await?,
        };
        if let Some(name) = found.person.as_ref().filter(|_| found.binds_person) {
            write.keep_suspended(name).await?;
        }
        let event = Event::RevocationLifted {
            id: found.id,
            reason: Some(request.reason),
            keys: lifted,
            keep_keys: request.keep_keys == Some(true),
        };
        let now = find(&mut write.db, id).await?;
        write.record(found.cluster.as_ref(), event).await?;
        Ok(now)
    }
}

impl Write<'_> {
    /// Warns of each CA that this write bans, and each cluster that loses its last break-glass key.
    /// `break_glass` is what [`Self::break_glass`] returned before the write.
    pub(crate) async fn lockout_warnings(
        &mut self,
        applied: &AppliedRevocation,
        break_glass: BreakGlass,
    ) -> Result<Vec<String>> {
        let describe = |key: &EffectiveGrant| {
            format!("{} is a CA of cluster {}", key.fingerprint, key.cluster)
        };
        let mut lockout_warnings = Vec::from_iter(applied.authorities.iter().map(describe));
        lockout_warnings.extend(self.lost_break_glass(break_glass).await?);
        Ok(lockout_warnings)
    }

    /// Warns if the target is an admin, or an admin's key, and is banned in only some clusters.
    async fn role_warning(&mut self, revocation: &Revocation) -> Result<Option<String>> {
        let Some(person) = self.owner(revocation).await?.filter(|_| revocation.scope().is_some())
        else {
            return Ok(None);
        };
        let is_admin = self.db.roles_of(&person).await?.iter().any(|held| held.role == Role::Admin);
        Ok(is_admin.then(|| format!(
            "{person} is an admin, and can still sign in as one; if the key is stolen, have an admin revoke it in all clusters"
        )))
    }

    pub(crate) async fn outcome(&mut self, applied: AppliedRevocation) -> Result<Revoked> {
        let AppliedRevocation { revocation, keys, ended, is_new, .. } = applied;
        let db = &mut self.db;
        let actor = &self.actor;
        let FollowUp { still_works, made, bot_tokens, hidden } =
            FollowUp::of(db, actor, &revocation, &keys).await?;
        Ok(Revoked {
            other_keys: follow_up::other_keys(db, actor, &revocation).await?,
            revocation,
            created: is_new && !self.is_dry_run,
            seen: true,
            keys,
            still_works,
            made,
            ended,
            bot_tokens,
            taken_back: Vec::new(),
            not_taken_back: Vec::new(),
            warnings: Vec::from_iter((!hidden.is_empty()).then(|| {
                format!("{} more tokens, roles or memberships go back to this, which you may not view; ask an admin to run it too", hidden.len())
            })),
        })
    }
}

pub(crate) async fn find(db: &mut Db, id: &str) -> Result<Revocation> {
    db.revocation(id).await?.ok_or_else(|| not_found(id))
}

pub(crate) fn not_found(id: &str) -> Error {
    Error::not_found("revocation", id, "revocation list")
}

/// Returns the target and the clusters to revoke it in (`None` for all), limited to `named`. Admins
/// and a registered key's owner may revoke in all clusters, operators in their own clusters, and
/// anyone in the clusters that attribute the key to them.
async fn scope(
    db: &mut Db,
    actor: &Actor,
    named: Option<&str>,
    target: Result<Target>,
) -> Result<(Target, Option<Vec<Name>>)> {
    let key = if let Ok(Target::Key(key)) = target { Some(key) } else { None };
    // An actor whose sign-in key is revoked may be a thief, so counts as the owner of no other key.
    let key = match actor.sign_in_key() {
        Some(own) if Some(own) != key && is_suspect(db, &own).await? => None,
        _ => key,
    };
    if named.is_none() && (actor.may(Action::RevokeEverywhere) || owns_key(db, actor, key).await?) {
        return Ok((target?, None));
    }
    let mut own = Vec::new();
    if let Some((key, sign_in)) = key.zip(actor.sign_in()) {
        own = db.attributed_keys(&sign_in.person).await?;
        own.retain(|(attributed, _)| *attributed == key);
    }
    let is_registered = owns_key(db, actor, key).await?;
    let mut clusters = Vec::new();
    for cluster in db.cluster_names().await? {
        if named.is_some_and(|name| name != cluster.as_str()) {
            continue;
        }
        // An owner gets only clusters where the key had access, so the reply reveals no others.
        let person = actor.sign_in().map(|sign_in| &sign_in.person);
        let is_own = own.iter().any(|(_, there)| *there == cluster)
            || (is_registered && db.had_access(&cluster, key.as_slice(), person).await?);
        if is_own || actor.may(Action::Revoke(cluster.as_str())) {
            clusters.push(cluster);
        }
    }
    match named {
        _ if !clusters.is_empty() => Ok((target?, Some(clusters))),
        Some(name) => {
            actor.authorize(Action::Revoke(name))?;
            let cluster = find_cluster(db, name).await?;
            Ok((target?, Some(vec![cluster.name])))
        }
        None => Err(Error::forbidden(
            "this needs the role operator in some cluster, or a key of your own",
        )
        .hint("ask an admin")),
    }
}

fn target(request: &Revoke) -> Result<Target> {
    match (request.fingerprint, &request.public_key, &request.person) {
        (Some(key), None, None) => Ok(Target::Key(key)),
        (None, Some(line), None) => {
            let line = Line::parse(line).map_err(|error| Error::invalid("public_key", error))?;
            if line.hides_a_key() {
                return Err(Error::invalid("public_key", "the line holds two keys")
                    .hint("revoke each by itself"));
            }
            Ok(Target::Key(line.offer.fingerprint()))
        }
        (None, None, Some(person)) => Ok(Target::Person(person.clone())),
        _ => Err(Error::exactly_one(&["fingerprint", "public_key", "person"])),
    }
}

impl Watched for LiftRevocation<'_> {
    async fn subjects(&self, db: &mut Db) -> Result<Subjects> {
        let revocation = find(db, self.0).await?;
        let keys = db.bans(&revocation.id).await?.into_iter().map(|ban| ban.fingerprint).collect();
        Ok(Subjects {
            keys,
            people: Vec::from_iter(revocation.person),
            ..Subjects::of_requesters()
        })
    }
}
