//! Counting the nodes that selectors match, without reading every node.

use std::collections::{BTreeSet, HashMap};

use keylist::{Labels, Selector, Time};

use super::sql::and_listed;
use crate::db::prelude::*;
use crate::drift::sshd::SshdRules;
use crate::secret;

/// Nodes that no selector of a [`Census`] can tell apart.
pub(crate) struct NodeClass {
    name: Name,
    pub labels: Labels,
    pub count: u64,
    pub sshd: SshdRules,
    /// The latest time at which a login there may have gone unrecorded.
    unrecorded_at: Option<Time>,
}

/// What a census finds out besides the nodes' names and labels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    Labels,
    /// Whether they record logins.
    Logins,
    /// Which keys and accounts their sshd takes.
    Sshd,
}

row! {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Traits {
        labels: String,
        sshd as _: SshdRules,
    }
}

row! {
    struct Counted {
        traits as _: Traits,
        count: u64,
        unrecorded_at: Option<Time>,
    }
}

row! {
    struct Named {
        traits as _: Traits,
        name: Name,
        unrecorded_at: Option<Time>,
    }
}

/// A cluster's listed nodes, in as much detail as some selectors need.
pub(crate) struct Census {
    pub classes: Vec<NodeClass>,
    by_name: HashMap<String, usize>,
}

impl Census {
    pub async fn take(
        db: &mut Db,
        cluster: &Name,
        selectors: &[&Selector],
        detail: Detail,
    ) -> Result<Self> {
        let unrecorded_at = match detail {
            // A helper that does not say whether it records logins is believed once it has sent one.
            Detail::Logins => sql!(
                "CASE WHEN records_logins = 0 OR records_logins IS NULL
                    AND NOT EXISTS (SELECT 1 FROM logins l WHERE l.node = n.id) THEN $db.now ELSE unrecorded_at END"
            ),
            _ => sql!("CAST(NULL AS BIGINT)"),
        };
        let (types, accounts) = match detail {
            Detail::Sshd => ("COALESCE(refused_key_types, '')", "accounts"),
            _ => ("CAST('' AS TEXT)", "CAST(NULL AS TEXT)"),
        };
        let nodes = sql!("SELECT name, labels, {types} AS refused_key_types, {accounts} AS accounts,")
            .then(unrecorded_at)
            .then(sql!("AS unrecorded_at FROM nodes n LEFT JOIN scans sc ON sc.node = n.id WHERE cluster = $cluster"))
            .then(and_listed(db.now));
        let counts = sql!("SELECT labels, refused_key_types, accounts, COUNT(*) AS count, MAX(unrecorded_at) AS unrecorded_at FROM (")
            .then(nodes.clone())
            .then(sql!(") AS listed GROUP BY 1, 2, 3"));
        let counts = db.all::<Counted>(counts).await?.into_iter();
        let mut unnamed = HashMap::<_, _>::from_iter(
            counts.map(|row| (row.traits, (row.count, row.unrecorded_at))),
        );

        let names =
            BTreeSet::from_iter(selectors.iter().flat_map(|s| s.names()).map(|name| name.0));
        let mut census = Self { classes: Vec::new(), by_name: HashMap::new() };
        for Named { traits, name, unrecorded_at } in
            db.all_in(nodes, "name", &Vec::from_iter(names)).await?
        {
            unnamed.entry(traits.clone()).and_modify(|(count, _)| *count = count.saturating_sub(1));
            census.by_name.insert(name.to_string(), census.classes.len());
            census.add(name, traits, (1, unrecorded_at))?;
        }
        let stranger = secret::id("n");
        for (traits, counted) in unnamed.into_iter().filter(|(_, (count, _))| *count > 0) {
            census.add(stranger.clone(), traits, counted)?;
        }
        Ok(census)
    }

    fn add(
        &mut self,
        name: Name,
        traits: Traits,
        (count, unrecorded_at): (u64, Option<Time>),
    ) -> Result<()> {
        let labels = serde_json::from_str(&traits.labels)?;
        self.classes.push(NodeClass { name, labels, count, sshd: traits.sshd, unrecorded_at });
        Ok(())
    }

    /// The classes that one of the census's selectors matches, or all for `None`.
    pub fn matching<'a>(
        &'a self,
        selector: Option<&'a Selector>,
    ) -> impl Iterator<Item = &'a NodeClass> {
        let only = selector.and_then(|selector| selector.names().find(|(_, is_only)| *is_only));
        let candidates = match only.map(|(name, _)| self.by_name.get(name)) {
            Some(Some(&index)) => &self.classes[index..=index],
            Some(None) => &[],
            None => &self.classes[..],
        };
        candidates.iter().filter(move |class| class.matches(selector))
    }

    pub fn count(&self, selector: Option<&Selector>) -> u64 {
        self.matching(selector).map(|class| class.count).sum()
    }

    /// For each selector, how many nodes it matches, and until when logins there may have gone unrecorded.
    pub async fn counts(
        db: &mut Db,
        cluster: &Name,
        selectors: &[Option<Selector>],
        detail: Detail,
    ) -> Result<Vec<(u64, Option<Time>)>> {
        if selectors.is_empty() {
            return Ok(Vec::new());
        }
        let census =
            Self::take(db, cluster, &Vec::from_iter(selectors.iter().flatten()), detail).await?;
        let mut known = HashMap::new();
        let counts = selectors.iter().map(Option::as_ref).map(|selector| {
            let count = || {
                (
                    census.count(selector),
                    census.matching(selector).filter_map(|class| class.unrecorded_at).max(),
                )
            };
            *known.entry(selector.map(Selector::as_str)).or_insert_with(count)
        });
        Ok(counts.collect())
    }
}

impl NodeClass {
    pub fn matches(&self, selector: Option<&Selector>) -> bool {
        selector.is_none_or(|selector| selector.matches(&self.name, &self.labels))
    }
}
