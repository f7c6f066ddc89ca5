//! What each kind of audit record does when it is applied again.

use keylist::head::{NodeStatus, Settings};
use keylist::{Account, Digest, Labels, Name, PersonName, Span};
use keyvouch_api::revocations::{Ban, Made, Revocation, RevocationKind};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::audit::sql::Entry;
use crate::clusters::sql::ClusterRow;
use crate::error::{Error, Result};
use crate::nodes::sql::NewNode;
use crate::revocations::Target;
use crate::revocations::bans::bans_of_person;
use crate::write::Write;

#[derive(serde::Deserialize)]
struct Named {
    id: Name,
}

pub struct Record<'a> {
    entry: &'a Entry,
    detail: Value,
}

impl<'a> Record<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        Self { entry, detail: serde_json::from_str(&entry.detail).unwrap_or_default() }
    }

    fn get<T: DeserializeOwned>(&self, field: &str) -> Result<T> {
        let cause = || {
            format!(
                "the `{field}` of record {} cannot be read; use a newer keyvouch",
                self.entry.seq
            )
        };
        T::deserialize(&self.detail[field]).map_err(|_| Error::invalid("replay", cause()))
    }
}

/// Returns whether it is a kind of record that is applied.
pub async fn in_cluster(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    record: &Record<'_>,
) -> Result<bool> {
    match record.entry.action.as_str() {
        "node.enroll" => return enrol(write, cluster, record).await,
        action @ ("node.remove" | "node.label" | "node.credential") => {
            let Some(mut node) =
                write.db.node(&cluster.name, record.get::<Name>("id")?.as_str()).await?
            else {
                return Ok(false);
            };
            match action {
                "node.remove" => node.status = NodeStatus::Removed,
                "node.label" => node.labels = record.get::<Labels>("labels")?,
                _ => write.db.set_credential(&node.id, record.get::<Digest>("credential")?).await?,
            }
            write.change_node(cluster, &node).await?;
        }
        // The keys that it replaced may have been stolen.
        "node.host_keys" => {
            let id = record.get::<Name>("id")?;
            let Some(mut node) = write.db.node(&cluster.name, id.as_str()).await? else {
                return Ok(false);
            };
            (node.host_keys, node.held_host_keys) = (record.get("host_keys")?, Vec::new());
            write.db.update_node_reach(&node).await?;
        }
        "short_grant.remove" => write.unlist_short_grants(cluster, &[record.get("id")?]).await?,
        "short_grant.release" | "short_grant.end" => {
            let ids = Vec::from_iter(
                record.get::<Vec<Named>>("grants")?.into_iter().map(|grant| grant.id),
            );
            write.unlist_short_grants(cluster, &ids).await?;
        }
        "key.remove" => write.remove_key_grants(&cluster.name, &[record.get("id")?]).await?,
        "key.expire" => {
            write.remove_key_grants(&cluster.name, &record.get::<Vec<_>>("ids")?).await?
        }
        "grant.remove" => write.remove_team_grant(&cluster.name, &record.get("id")?).await?,
        "join-token.set" => {
            let bot = bot(write, record).await?;
            write.db.give_join_token_to_bot(&record.get("id")?, &bot).await?;
        }
        "join-token.remove" => write.db.delete_join_token(&record.get("id")?).await?,
        "cluster.change" => {
            let changed = &mut write.touch(cluster).cluster;
            (changed.settings, changed.login_retention) =
                (record.get::<Settings>("settings")?, record.get::<Span>("login_retention")?);
        }
        "cluster.remove" => write.remove_cluster(cluster).await?,
        _ => return Ok(false),
    }
    Ok(true)
}

pub async fn anywhere(write: &mut Write<'_>, record: &Record<'_>) -> Result<bool> {
    let action = record.entry.action.as_str();
    match action {
        "revocation.create" => revoke(write, record, "keys").await?,
        "revocation.extend" => {
            let id = record.get::<Name>("id")?;
            if let Some(revocation) = write.db.revocation(id.as_str()).await? {
                let bans = in_known_clusters(write, record.get("keys")?).await?;
                write.add_bans(&revocation, bans).await?;
            }
        }
        "revocation.take_back" => {
            let cluster = record.entry.cluster.as_ref().and_then(|name| name.parse().ok());
            write.remove_made(cluster.as_ref(), &record.get::<Vec<Made>>("made")?).await?;
        }
        "role.remove" => write.db.delete_role_binding(&record.get("id")?).await?,
        "token.remove" => drop(write.end_tokens(&[record.get("id")?]).await?),
        "token.reset" => drop(write.end_tokens(&record.get::<Vec<_>>("ended")?).await?),
        "token.rotate" => {
            write
                .replace_secret(&record.get("id")?, record.get("digest")?, record.get("keep_made")?)
                .await?;
        }
        // The token must not go back to what it held before, nor end with its maker.
        "token.set" => {
            let bot = bot(write, record).await?;
            write.db.give_token_to_bot(&record.get("id")?, &bot).await?;
        }
        "bot.create" => drop(bot(write, record).await?),
        "bot.remove" => drop(write.remove_bot(&record.get("bot")?).await?),
        "group.remove" => drop(write.remove_group(&record.get("group")?).await?),
        "group.members" => {
            write
                .change_members(&record.get("group")?, &[], &record.get::<Vec<_>>("removed")?)
                .await?;
            return Ok(record.get::<Vec<PersonName>>("added")?.is_empty());
        }
        "person.key.remove" => drop(write.unregister(record.get("fingerprint")?).await?),
        "person.suspend" | "person.resume" | "person.change" | "person.remove" => {
            return change_person(write, record).await;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// Nodes of a cluster that the database has lost keep their lists until its grants are back: an
/// empty list would lock everybody out.
pub async fn make_halted(write: &mut Write<'_>, name: &str, record: &Record<'_>) -> Result<String> {
    let name = name.parse().map_err(|error| Error::invalid("replay", error))?;
    let cluster =
        write.db.insert_cluster(&name, record.get("login_retention")?, record.entry.at).await?;
    let (banned, now) = (write.db.keys_banned_everywhere().await?, write.origin.at);
    let made = write.touch(&cluster);
    made.keys.extend(banned);
    (made.cluster.settings, made.cluster.halted_at) = (record.get("settings")?, Some(now));
    Ok(format!(
        "warning: cluster {name} is back without its grants, and halted. Add them, then run `keyvouch cluster resume {name} --accept-loss`."
    ))
}

/// Nodes refuse keys older than they have seen, so the service must not go on with them.
pub async fn note_rotation(write: &mut Write<'_>, record: &Record<'_>) -> Result<Option<String>> {
    let (rotated, newest) = (
        (record.get("root_version")?, record.get("serial")?),
        write.db.newest_keys().await?.unwrap_or_default(),
    );
    if rotated.0 > newest.0 {
        let at = record.entry.at;
        return Err(Error::invalid(
            "replay",
            format!("the root, TLS authority or URLs changed at {at}"),
        )
        .hint("restore the backup made then, or a later one"));
    }
    write.db.set_newest_keys(rotated.max(newest)).await?;
    Ok((rotated > newest).then(|| "warning: a newer signing key was lost, so nothing is signed until you run `keyvouch rotate signing-key`.".into()))
}

async fn enrol(write: &mut Write<'_>, cluster: &ClusterRow, record: &Record<'_>) -> Result<bool> {
    let node: NewNode = record.get("node")?;
    if write.db.node(&cluster.name, node.id.as_str()).await?.is_some() {
        return Ok(true);
    }
    if let Some(mut holder) = write.db.active_node(&cluster.name, node.name.as_str()).await? {
        // Another machine has enrolled under the name since the rollback.
        if record.get::<Option<Name>>("replaced")?.as_ref() != Some(&holder.id) {
            return Ok(false);
        }
        holder.status = NodeStatus::Replaced;
        write.change_node(cluster, &holder).await?;
    }
    if write.db.node_by_credential(node.credential).await?.is_some() {
        return Ok(false);
    }
    write.db.insert_node(&cluster.name, &node, record.entry.at).await?;
    if let Some(token) =
        record.entry.actor.rsplit_once("join-token:").and_then(|(_, id)| id.parse().ok())
    {
        write.db.use_join_token(&token).await?;
    }
    Ok(true)
}

/// The bot that the record names. If it was lost, it comes back holding nothing.
async fn bot(write: &mut Write<'_>, record: &Record<'_>) -> Result<Name> {
    let name: Name = record.get("bot")?;
    if write.db.bot(name.as_str()).await?.is_none() {
        write.db.insert_bot(&name, &write.origin).await?;
    }
    Ok(name)
}

async fn change_person(write: &mut Write<'_>, record: &Record<'_>) -> Result<bool> {
    let action = record.entry.action.as_str();
    let mut person = write.db.person(record.get::<PersonName>("person")?.as_str()).await?;
    if let Some(person) = person.as_mut().filter(|_| action != "person.remove") {
        write.changing(std::slice::from_ref(&person.name)).await?;
        person.login = record.get::<Option<Account>>("login")?;
        write.db.update_person(person).await?;
    }
    let (kind, bans) = match action {
        "person.suspend" => (RevocationKind::Suspension, "keys"),
        "person.remove" => (RevocationKind::Removal, "bans"),
        _ => return Ok(person.is_none() || action != "person.resume"),
    };
    if record.get::<Option<Revocation>>("revocation")?.is_some() {
        revoke(write, record, bans).await?;
    } else if let Some(person) = person {
        // An older release recorded no revocation.
        let revocation = write.draft(kind, Target::Person(person.name.clone()), None, None).await?;
        let bans = bans_of_person(&mut write.db, &person.name, None).await?;
        write.enact(revocation, bans).await?;
    }
    Ok(true)
}

async fn in_known_clusters(write: &mut Write<'_>, mut bans: Vec<Ban>) -> Result<Vec<Ban>> {
    let clusters = write.db.all_clusters().await?;
    bans.retain(|ban| {
        ban.cluster.is_none() || clusters.iter().any(|cluster| ban.holds_in(&cluster.name))
    });
    Ok(bans)
}

/// `field` is where the record has the bans.
async fn revoke(write: &mut Write<'_>, record: &Record<'_>, field: &str) -> Result<()> {
    let mut revocation: Revocation = record.get("revocation")?;
    let known = write.db.revocation(revocation.id.as_str()).await?;
    if known.is_some_and(|known| known.lifted_at.is_some()) {
        return Ok(());
    }
    let mut bans = in_known_clusters(write, record.get(field)?).await?;
    if let Some(person) = &revocation.person {
        // Here they may still have keys that they had lost by then.
        bans.extend(bans_of_person(&mut write.db, person, revocation.scope()).await?);
        revocation.binds_person = revocation.kind != RevocationKind::Removal;
    }
    let id = write.enact(revocation, bans).await?.revocation.id;

    // Those of short grants that were lost too, whose connections may be open.
    let banned = write.db.fresh_key_bans(&id).await?;
    let mut fresh_keys = in_known_clusters(write, record.get("fresh_keys")?).await?;
    fresh_keys.retain(|ban| !banned.contains(ban));
    write.db.insert_fresh_key_bans(&id, &fresh_keys).await?;
    write.touch_banned(&fresh_keys).await
}
