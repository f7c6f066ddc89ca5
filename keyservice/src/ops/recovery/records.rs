//! What each kind of audit record does when it is applied again.

use keylist::head::{NodeStatus, Settings};
use keylist::{Account, Digest, Fingerprint, Labels, Name, PersonName, Span};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::revocations::{Ban, Revocation};
use crate::ops::write::Write;
use crate::ops::{Error, Result, revocations};
use crate::store::audit::Entry;
use crate::store::clusters::ClusterRow;
use crate::store::nodes::NewNode;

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
        "key.remove" => remove_key_grants(write, cluster, vec![record.get("id")?]).await?,
        "key.expire" => remove_key_grants(write, cluster, record.get("ids")?).await?,
        "grant.remove" => {
            let id = record.get("id")?;
            let keys = write.db.keys_covered_by(&id).await?;
            write.touch(cluster).keys.extend(keys);
            write.db.delete_team_grant(&id).await?;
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
        "revocation.create" => {
            revoke(write, record.get("revocation")?, record.get("keys")?, record.get("fresh_keys")?)
                .await?
        }
        "role.remove" => write.db.delete_role_binding(&record.get("id")?).await?,
        "token.remove" => write.db.delete_token(&record.get("id")?).await?,
        "token.reset" => {
            for id in record.get::<Vec<Name>>("ended")? {
                write.db.delete_token(&id).await?;
            }
        }
        "group.members" | "group.remove" => {
            let group = record.get("group")?;
            let members = write.db.members(&group).await?;
            write.changing(&members).await?;
            if action == "group.remove" {
                write.db.delete_group(&group).await?;
            } else {
                write.db.delete_members(&group, &record.get::<Vec<_>>("removed")?).await?;
                return Ok(record.get::<Vec<PersonName>>("added")?.is_empty());
            }
        }
        "person.suspend" | "person.resume" | "person.change" | "person.remove"
        | "person.key.remove" => {
            let Some(mut person) =
                write.db.person(record.get::<PersonName>("person")?.as_str()).await?
            else {
                return Ok(true);
            };
            write.changing(std::slice::from_ref(&person.name)).await?;
            match action {
                "person.remove" => write.db.delete_person(&person.name).await?,
                "person.key.remove" => {
                    let key: Fingerprint = record.get("fingerprint")?;
                    // It may be on someone else here, whose lists must follow too.
                    if let Some(holder) = write.db.person_key(&key).await? {
                        write.changing(&[holder.person]).await?;
                    }
                    write.db.delete_person_keys(&[key]).await?
                }
                _ => {
                    person.login = record.get::<Option<Account>>("login")?;
                    person.suspended_at = person
                        .suspended_at
                        .or((action == "person.suspend").then_some(record.entry.at));
                    write.db.update_person(&person).await?;
                    return Ok(action != "person.resume");
                }
            }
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
            format!(
                "the root, TLS authority or URLs changed at {at}; restore the backup made then, or a later one"
            ),
        ));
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

async fn remove_key_grants(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    ids: Vec<Name>,
) -> Result<()> {
    for id in &ids {
        let grant = write.db.key_grant(&cluster.name, id.as_str()).await?;
        write.touch(cluster).keys.extend(grant.map(|grant| grant.fingerprint));
    }
    Ok(write.db.delete_key_grants(&ids).await?)
}

async fn revoke(
    write: &mut Write<'_>,
    revocation: Revocation,
    mut bans: Vec<Ban>,
    mut fresh_keys: Vec<Ban>,
) -> Result<()> {
    if write.db.revocation(revocation.id.as_str()).await?.is_some() {
        return Ok(());
    }
    let clusters = write.db.all_clusters().await?;
    let is_here = |ban: &Ban| {
        ban.cluster.as_ref().is_none_or(|name| clusters.iter().any(|cluster| cluster.name == *name))
    };
    bans.retain(is_here);
    if let Some(person) = &revocation.person {
        write.changing(std::slice::from_ref(person)).await?;
    }
    write.db.insert_revocation(&revocation, &bans).await?;
    for (cluster, keys) in revocations::by_cluster(&mut write.db, &bans).await? {
        let grants: Vec<_> = write
            .db
            .covers(&cluster.name, &keys)
            .await?
            .into_iter()
            .map(|cover| cover.id)
            .collect();
        write.db.delete_key_grants(&grants).await?;
        write.touch(&cluster).keys.extend(keys);
        let touched = write.as_touched(&cluster).clone();
        write.db.insert_mark(&revocation.id, &touched).await?;
    }
    write.shut_out(&revocation, &bans).await?;

    // Those of short grants that were lost too, whose connections may be open.
    let banned = write.db.fresh_key_bans(&revocation.id).await?;
    fresh_keys.retain(|ban| is_here(ban) && !banned.contains(ban));
    write.db.insert_fresh_key_bans(&revocation.id, &fresh_keys).await?;
    for (cluster, keys) in revocations::by_cluster(&mut write.db, &fresh_keys).await? {
        write.touch(&cluster).keys.extend(keys);
    }
    Ok(())
}
