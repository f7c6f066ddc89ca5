//! Granting single keys, and removing those grants.

use std::collections::{HashMap, HashSet};

use keylist::list::Grant;
use keylist::{Fingerprint, Line, Note, limits::NOTE};
use serde_json::json;

use super::actor::Actor;
use super::terms::{Terms, overlap};
use super::{Error, Kind, Result, Service, ago, window};
use crate::api::import::Import;
use crate::api::keys::{AddKey, AddKeys, AddedKey, AddedKeys, KeyFilter, KeyGrant};
use crate::api::roles::Role;
use crate::api::{ItemProblem, Listing};
use crate::secret;
use crate::store::clusters::ClusterRow;
use crate::store::keys::KeyRow;
use crate::store::{Db, Origin};

pub(super) struct Granted {
    /// The keys that were taken, in the order given.
    pub items: Vec<AddedKey>,
    pub skipped: Vec<ItemProblem>,
    /// How many grants to people and groups are new.
    pub team_grants: usize,
}

/// A grant that has been read and checked, and what there is to say about it.
struct Proposal {
    row: KeyRow,
    warnings: Vec<String>,
}

impl Service {
    pub async fn keys(
        &self,
        actor: &Actor,
        cluster: &str,
        filter: KeyFilter,
    ) -> Result<Listing<KeyGrant>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        let window = window(filter.limit, filter.after)?;
        Ok(db.key_grants(&cluster.name, &filter, filter.unused_for.map(ago), window).await?)
    }

    pub async fn key(&self, actor: &Actor, cluster: &str, id: &str) -> Result<KeyGrant> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        find(&mut db, &cluster, id).await
    }

    pub async fn add_key(&self, actor: &Actor, cluster: &str, key: AddKey) -> Result<AddedKey> {
        match self.add_keys(actor, cluster, AddKeys { keys: vec![key], dry_run: false }).await {
            Ok(mut added) => Ok(added.items.remove(0)),
            Err(mut error) => {
                Err(error.items.pop().map_or(error.clone(), |item| error.kind.because(item.detail)))
            }
        }
    }

    /// All or nothing. A refusal lists every key that is at fault.
    pub async fn add_keys(
        &self,
        actor: &Actor,
        cluster: &str,
        request: AddKeys,
    ) -> Result<AddedKeys> {
        let request = Import {
            keys: request.keys,
            grants: Vec::new(),
            dry_run: request.dry_run,
            skip_invalid: false,
        };
        let Granted { items, .. } = self.grant_keys(actor, cluster, request, "key.add").await?;
        Ok(AddedKeys { created: items.iter().filter(|key| key.created).count(), items, next: None })
    }

    pub(super) async fn grant_keys(
        &self,
        actor: &Actor,
        cluster: &str,
        request: Import,
        action: &str,
    ) -> Result<Granted> {
        let (mut write, cluster) = self.begin_in(actor, Role::Operator, cluster).await?;
        let (count, mut teams) = (request.keys.len(), request.grants);
        teams.sort_by_key(|team| team.after_keys);
        let first = write.db.next_seq(count + teams.len()).await?;
        let seq_of =
            |index| first + (index + teams.partition_point(|team| team.after_keys <= index)) as i64;
        let proposals: Vec<_> = request
            .keys
            .into_iter()
            .enumerate()
            .map(|(index, key)| propose(key, seq_of(index), &cluster, &write.origin))
            .collect();
        let keys =
            HashSet::<_>::from_iter(proposals.iter().flatten().map(|p| p.row.grant.fingerprint));
        let keys = Vec::from_iter(keys);
        let banned = write.db.banned_keys(&cluster.name, &keys).await?;
        let (proposals, refusal) = sift(proposals, &banned.into_iter().map(|ban| ban.0).collect());
        let skipped = match refusal {
            Some(refusal) if !request.skip_invalid => return Err(refusal),
            refusal => refusal.map(|refusal| refusal.items).unwrap_or_default(),
        };

        let mut known = Known::load(&mut write.db, &cluster, &keys).await?;
        let (mut items, mut new, mut renewed) = (Vec::new(), Vec::new(), Vec::new());
        for Proposal { row, mut warnings } in proposals {
            if let Some(same) = known.same(&row, &write.origin) {
                // The same `ttl` again means that long from now.
                if same.expires_at != row.grant.expires_at {
                    same.expires_at = row.grant.expires_at;
                    write.db.renew_key_grant(same).await?;
                    renewed.push(same.clone());
                }
                items.push(AddedKey { grant: same.clone(), created: false, warnings });
            } else {
                warnings.extend(known.add(&row, &write.origin)?);
                items.push(AddedKey { grant: row.grant.clone(), created: true, warnings });
                new.push(row);
            }
        }

        let mut grants = Vec::new();
        for (index, placed) in teams.into_iter().enumerate() {
            let seq = first + (placed.after_keys.min(count) + index) as i64;
            let team = write.store_team_grant(&cluster, placed.grant, seq).await?;
            if team.is_news {
                let covered = write.db.keys_covered_by(&team.grant.id).await?;
                write.touch(&cluster).keys.extend(covered);
                grants.push(team.grant);
            }
        }

        let team_grants = grants.len();
        if !request.dry_run && new.len() + renewed.len() + team_grants > 0 {
            write.db.insert_key_grants(&cluster.name, &new, &write.origin).await?;
            let added: Vec<_> = new.iter().map(|row| &row.grant).collect();
            let changed = added.iter().copied().chain(&renewed).map(|grant| grant.fingerprint);
            write.touch(&cluster).keys.extend(changed);
            let detail = Added {
                added: added.into_iter().map(summary).collect(),
                renewed: renewed.iter().map(summary).collect(),
                grants,
            };
            write.commit(action, Some(&cluster.name), &detail).await?;
        }
        Ok(Granted { items, skipped, team_grants })
    }

    pub async fn remove_key(&self, actor: &Actor, cluster: &str, id: &str) -> Result<()> {
        let (mut write, cluster) = self.begin_in(actor, Role::Operator, cluster).await?;
        let grant = find(&mut write.db, &cluster, id).await?;
        write.db.delete_key_grants(std::slice::from_ref(&grant.id)).await?;
        write.touch(&cluster).keys.insert(grant.fingerprint);
        write.commit("key.remove", Some(&cluster.name), &summary(&grant)).await.map(drop)
    }
}

#[derive(serde::Serialize)]
struct Added {
    added: Vec<Summary>,
    renewed: Vec<Summary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    grants: Vec<crate::api::grants::TeamGrant>,
}

/// A grant as the audit trail records it, held as text since an import has many.
type Summary = Option<Box<serde_json::value::RawValue>>;

fn summary(grant: &KeyGrant) -> Summary {
    let KeyGrant { id, account, fingerprint, options, nodes, expires_at, person, reason, .. } =
        grant;
    let mut summary = json!({
        "id": id, "account": account, "fingerprint": fingerprint, "options": options, "nodes": nodes,
        "expires_at": expires_at, "person": person, "break_glass": grant.break_glass.then_some(true),
        "reason": reason,
    });
    summary.as_object_mut()?.retain(|_, value| !value.is_null());
    serde_json::value::to_raw_value(&summary).ok()
}

async fn find(db: &mut Db, cluster: &ClusterRow, id: &str) -> Result<KeyGrant> {
    let listed_by = format!("key list {}", cluster.name);
    db.key_grant(&cluster.name, id)
        .await?
        .ok_or_else(|| Error::not_found("grant with the id", id, &listed_by))
}

fn propose(key: AddKey, seq: i64, cluster: &ClusterRow, origin: &Origin) -> Result<Proposal> {
    let invalid = |error| Error::invalid("public_key", error);
    let line = Line::parse(&key.public_key).map_err(invalid)?;
    let public_key = line.key().map_err(invalid)?;
    let minimum = cluster.settings.min_rsa_bits;
    if let Some(bits) = public_key.rsa_bits().filter(|&bits| bits < minimum) {
        let cause = format!(
            "the RSA key has {bits} bits, and the cluster's `min_rsa_bits` is {minimum}; make an Ed25519 key"
        );
        return Err(Error::invalid("public_key", cause));
    }
    let options = match (line.options, key.options.as_deref().filter(|text| !text.is_empty())) {
        (Some(_), Some(_)) => {
            return Err(Error::invalid(
                "options",
                "the key's line has options too; give them in one place",
            ));
        }
        (Some(leading), None) => ("public_key: options", Some(leading)),
        (None, given) => ("options", given),
    };
    let Terms { options, expires_at, mut warnings } =
        Terms::read(options, key.ttl, key.expires_at, origin.at)?;
    if line.hides_a_key() {
        warnings.push(
            "the comment holds a second key, which is not granted; give it a line of its own"
                .into(),
        );
    }
    let comment = line.comment[..line.comment.floor_char_boundary(NOTE)].replace('\t', " ");
    let grant = KeyGrant {
        id: secret::id("g"),
        seq,
        account: key.account,
        fingerprint: public_key.fingerprint(),
        public_key,
        options,
        nodes: key.nodes,
        expires_at,
        person: key.person,
        break_glass: key.break_glass.unwrap_or_default(),
        reason: key.reason,
        note: key.note.or_else(|| comment.parse::<Note>().ok().filter(|_| !comment.is_empty())),
        created_at: origin.at,
        created_by: origin.by.clone(),
        last_used_at: None,
    };
    Ok(Proposal { row: KeyRow { grant, ttl: key.ttl }, warnings })
}

/// The sound proposals, and a refusal that lists the others.
fn sift(
    proposals: Vec<Result<Proposal>>,
    banned: &HashSet<Fingerprint>,
) -> (Vec<Proposal>, Option<Error>) {
    let (mut sound, mut items, mut kind) = (Vec::new(), Vec::new(), Kind::Conflict);
    for (index, proposal) in proposals.into_iter().enumerate() {
        let detail = match proposal {
            Ok(Proposal { row, .. }) if banned.contains(&row.grant.fingerprint) => format!(
                "public_key: {} is revoked; use a new key, or ask an admin to lift the revocation",
                row.grant.fingerprint
            ),
            Ok(proposal) => {
                sound.push(proposal);
                continue;
            }
            Err(error) => {
                kind = error.kind;
                error.detail
            }
        };
        items.push(ItemProblem { index, detail });
    }
    let Some(ItemProblem { index, detail }) = items.first() else { return (sound, None) };
    let detail = format!("keys[{index}].{detail} ({} refused; nothing was stored)", items.len());
    (sound, Some(Error { kind, detail, items }))
}

/// The grants that a batch's keys have so far, the batch's own included.
struct Known {
    rows: HashMap<Fingerprint, Vec<KeyRow>>,
    grants: HashMap<Fingerprint, Vec<Grant>>,
}

impl Known {
    /// No record within the format's limit holds more, and a batch is checked pair by pair.
    const MOST_GRANTS: usize = keylist::limits::RECORD / 40;

    async fn load(db: &mut Db, cluster: &ClusterRow, keys: &[Fingerprint]) -> Result<Self> {
        let mut known = Self { rows: HashMap::new(), grants: HashMap::new() };
        for row in db.key_grants_of(&cluster.name, keys).await? {
            known.rows.entry(row.grant.fingerprint).or_default().push(row);
        }
        for cover in db.covers(&cluster.name, keys).await? {
            known.grants.entry(cover.fingerprint).or_default().push(cover.grant());
        }
        Ok(known)
    }

    /// The live grant with the same terms. Its reason and note may differ.
    fn same(&mut self, new: &KeyRow, origin: &Origin) -> Option<&mut KeyGrant> {
        let is_same = |old: &&mut KeyRow| {
            let (a, b) = (&old.grant, &new.grant);
            (&a.account, &a.options, &a.nodes, &a.person, a.break_glass)
                == (&b.account, &b.options, &b.nodes, &b.person, b.break_glass)
                && (a.expires_at == b.expires_at || (new.ttl.is_some() && old.ttl == new.ttl))
                && a.expires_at.is_none_or(|at| at > origin.at)
        };
        self.rows
            .get_mut(&new.grant.fingerprint)?
            .iter_mut()
            .find(is_same)
            .map(|row| &mut row.grant)
    }

    /// Returns a warning if the new grant meets an older one.
    fn add(&mut self, row: &KeyRow, origin: &Origin) -> Result<Option<String>> {
        let KeyGrant { id, account, options, nodes, expires_at, break_glass, fingerprint, .. } =
            row.grant.clone();
        let new = Grant { id, account, options, nodes, expires_at, break_glass, info: None };
        let older = self.grants.entry(fingerprint).or_default();
        if older.len() >= Self::MOST_GRANTS {
            return Err(keylist::list::Fault::TooLarge(fingerprint).into());
        }
        let warning = older
            .iter()
            .filter(|older| !are_apart(older, &new))
            .find_map(|older| overlap(older, &new, origin.at));
        older.push(new);
        self.rows.entry(fingerprint).or_default().push(row.clone());
        Ok(warning)
    }
}

/// Whether two grants are each for one named node, and not the same, as those from scans are.
fn are_apart(a: &Grant, b: &Grant) -> bool {
    fn node(grant: &Grant) -> Option<&str> {
        grant.nodes.as_ref()?.as_str().strip_prefix("name=")?.split(',').next().map(str::trim)
    }
    node(a).zip(node(b)).is_some_and(|(a, b)| a != b)
}
