//! Validating a key grant, alone and against the key's existing grants.

use std::collections::HashMap;

use keylist::decision::{Form, check_strength};
use keylist::limits::NOTE;
use keylist::list::Grant;
use keylist::{Fingerprint, Line, Note};
use keyvouch_api::keys::{AddKey, KeyGrant};

use super::sql::KeyRow;
use crate::db::Origin;
use crate::grants::rules::{GrantLimits, outlasted, outlasts, overlap};
use crate::people::names_sql::fold;
use crate::prelude::*;

/// A key grant that is validated but not yet stored, and its warnings.
pub struct Proposal {
    pub row: KeyRow,
    pub force: bool,
    pub warnings: Vec<String>,
}

pub fn propose(
    key: AddKey,
    (id, seq): (Name, i64),
    cluster: &ClusterRow,
    origin: &Origin,
) -> Result<Proposal> {
    let invalid = |error| Error::invalid("public_key", error);
    let line = Line::parse(&key.public_key).map_err(invalid)?;
    let public_key = line.key().map_err(invalid)?;
    let minimum = cluster.settings.min_rsa_bits;
    if let Some(bits) =
        public_key.rsa_bits().filter(|_| check_strength(&public_key, Form::Any, minimum).is_err())
    {
        let cause = format!(
            "the RSA key has {bits} bits, and the cluster's `min_rsa_bits` is {minimum}; make an Ed25519 key"
        );
        return Err(Error::invalid("public_key", cause));
    }
    let options = match (line.options, key.options.as_deref().filter(|text| !text.is_empty())) {
        (Some(_), Some(_)) => {
            return Err(Error::invalid("options", "the key's line has options too")
                .hint("give them in one place"));
        }
        (Some(leading), None) => ("public_key: options", Some(leading)),
        (None, given) => ("options", given),
    };
    let GrantLimits { options, expires_at, mut warnings } =
        GrantLimits::read(options, key.ttl, key.expires_at, origin.at)?;
    if line.hides_a_key() {
        warnings.push(
            "the comment holds a second key, which is not granted; give it a line of its own"
                .into(),
        );
    }
    let comment = line.comment[..line.comment.floor_char_boundary(NOTE)].replace('\t', " ");
    let grant = KeyGrant {
        id,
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
        owner: None,
        nodes_matched: None,
        refused: None,
        person_expires_at: None,
    };
    Ok(Proposal { row: KeyRow { grant, ttl: key.ttl }, force: key.force == Some(true), warnings })
}

/// The existing grants of a batch's keys, including grants added earlier in the same batch.
pub struct ExistingGrants {
    rows: HashMap<Fingerprint, Vec<KeyRow>>,
    grants: HashMap<Fingerprint, Vec<Grant>>,
}

impl ExistingGrants {
    /// The most grants that could fit in a key's record in the list. Checking this early bounds the
    /// pairwise comparison of grants in a batch.
    const MOST_GRANTS: usize = keylist::limits::RECORD / 40;

    pub async fn load(db: &mut Db, cluster: &ClusterRow, keys: &[Fingerprint]) -> Result<Self> {
        let mut known = Self { rows: HashMap::new(), grants: HashMap::new() };
        for row in db.key_grants_of(&cluster.name, keys).await? {
            known.rows.entry(row.grant.fingerprint).or_default().push(row);
        }
        for effective in db.effective_grants(&cluster.name, keys).await? {
            known.grants.entry(effective.fingerprint).or_default().push(effective.grant());
        }
        Ok(known)
    }

    /// Finds an unexpired grant that `new` repeats. Reasons and notes may differ, and the old grant
    /// may lack a person.
    pub fn same(&mut self, new: &KeyRow, origin: &Origin) -> Option<&mut KeyGrant> {
        let is_same = |old: &&mut KeyRow| {
            let (a, b) = (&old.grant, &new.grant);
            let folded = |grant: &KeyGrant| grant.person.as_ref().map(|name| fold(name.as_str()));
            (&a.account, &a.options, &a.nodes, a.break_glass)
                == (&b.account, &b.options, &b.nodes, b.break_glass)
                && (a.person.is_none() || folded(a) == folded(b))
                && (a.expires_at == b.expires_at || (new.ttl.is_some() && old.ttl == new.ttl))
                && a.expires_at.is_none_or(|at| at > origin.at)
        };
        let rows = self.rows.get_mut(&new.grant.fingerprint)?;
        rows.iter_mut().find(is_same).map(|row| &mut row.grant)
    }

    /// Fails if an older grant of the key allows all that `new` does, and for longer.
    pub fn check_not_outlasted(&self, new: &KeyGrant, cluster: &Name) -> Result<()> {
        let listed = as_listed(new);
        let includes = |old: &&Grant| {
            outlasts(old.expires_at, new.expires_at)
                && old.account == new.account
                && (old.options == new.options || old.options.is_none() && !listed.is_authority())
                && (old.nodes.is_none() || old.nodes == new.nodes)
                && old.break_glass >= new.break_glass
                && !old.is_marked("short")
        };
        let mut older = self.grants.get(&new.fingerprint).into_iter().flatten();
        let Some(Grant { id, expires_at, .. }) = older.find(includes) else { return Ok(()) };
        let fix = match self
            .rows
            .get(&new.fingerprint)
            .into_iter()
            .flatten()
            .any(|row| row.grant.id == *id)
        {
            true => format!("shorten it with `keyvouch key set {cluster} {id} --ttl DURATION`"),
            false => format!(
                "it is the key's person's or their group's, so see `keyvouch grant show {cluster} {id}`"
            ),
        };
        Err(outlasted(id, *expires_at, &fix))
    }

    /// Adds the grant. Returns a warning if it overlaps an older one.
    pub fn add(&mut self, row: &KeyRow, origin: &Origin) -> Result<Option<String>> {
        let (new, fingerprint) = (as_listed(&row.grant), row.grant.fingerprint);
        let older = self.grants.entry(fingerprint).or_default();
        if older.len() >= Self::MOST_GRANTS {
            return Err(keylist::list::Fault::TooLarge(fingerprint).into());
        }
        let mut sharing_nodes = older.iter().filter(|older| !are_apart(older, &new));
        let warning = sharing_nodes.find_map(|older| overlap(older, &new, origin.at));
        older.push(new);
        self.rows.entry(fingerprint).or_default().push(row.clone());
        Ok(warning)
    }
}

pub fn as_listed(grant: &KeyGrant) -> Grant {
    let KeyGrant { id, account, options, nodes, break_glass, .. } = grant.clone();
    Grant { id, account, options, nodes, expires_at: grant.ends_at(), break_glass, info: None }
}

/// Whether the grants each select one node by name, and not the same node, so cannot overlap.
fn are_apart(a: &Grant, b: &Grant) -> bool {
    fn node(grant: &Grant) -> Option<&str> {
        grant.nodes.as_ref()?.as_str().strip_prefix("name=")?.split(',').next().map(str::trim)
    }
    node(a).zip(node(b)).is_some_and(|(a, b)| a != b)
}
