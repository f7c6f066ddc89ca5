//! Counting the nodes that selectors match, without reading every node.

use std::collections::{BTreeSet, HashMap};

use keylist::{Labels, Selector, Time};

use super::sql::and_listed;
use crate::db::prelude::*;
use crate::secret;

/// Nodes that no selector of a [`Census`] can tell apart.
pub(crate) struct NodeClass {
    name: Name,
    labels: Labels,
    pub count: u64,
    /// Separated by commas.
    pub refused_key_types: String,
    /// Whether a login there may have gone unrecorded.
    pub is_blind: bool,
}

row! {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Traits {
        labels: String,
        refused_key_types: String,
        is_blind: bool,
    }
}

row! {
    struct Counted {
        traits as _: Traits,
        count: u64,
    }
}

row! {
    struct Named {
        traits as _: Traits,
        name: Name,
    }
}

/// A cluster's listed nodes, in as much detail as some selectors need.
pub(crate) struct Census {
    pub classes: Vec<NodeClass>,
    by_name: HashMap<String, usize>,
}

impl Census {
    /// With `recorded_since`, it also finds the nodes that have not recorded all logins since then.
    pub async fn take(
        db: &mut Db,
        cluster: &Name,
        selectors: &[&Selector],
        recorded_since: Option<Time>,
    ) -> Result<Self> {
        // A helper that does not say whether it records logins is believed once it has sent one.
        let is_blind = recorded_since.map_or(sql!("0"), |since| {
            sql!(
                "CASE WHEN unrecorded_at >= $since OR records_logins = 0 OR records_logins IS NULL
                    AND NOT EXISTS (SELECT 1 FROM logins l WHERE l.node = n.id) THEN 1 ELSE 0 END"
            )
        });
        let nodes = sql!("SELECT name, labels, COALESCE(refused_key_types, '') AS refused_key_types, CAST(")
            .then(is_blind)
            .then(sql!("AS BIGINT) AS is_blind FROM nodes n LEFT JOIN scans sc ON sc.node = n.id WHERE cluster = $cluster"))
            .then(and_listed(db.now));
        let counts = sql!("SELECT labels, refused_key_types, is_blind, COUNT(*) AS count FROM (")
            .then(nodes.clone())
            .then(sql!(") AS listed GROUP BY 1, 2, 3"));
        let counts =
            db.all::<Counted>(counts).await?.into_iter().map(|row| (row.traits, row.count));
        let mut unnamed = HashMap::<_, _>::from_iter(counts);

        let names =
            BTreeSet::from_iter(selectors.iter().flat_map(|s| s.names()).map(|name| name.0));
        let mut census = Self { classes: Vec::new(), by_name: HashMap::new() };
        for Named { traits, name } in db.all_in(nodes, "name", &Vec::from_iter(names)).await? {
            unnamed.entry(traits.clone()).and_modify(|count| *count = count.saturating_sub(1));
            census.by_name.insert(name.to_string(), census.classes.len());
            census.add(name, traits, 1)?;
        }
        let stranger = secret::id("n");
        for (traits, count) in unnamed.into_iter().filter(|(_, count)| *count > 0) {
            census.add(stranger.clone(), traits, count)?;
        }
        Ok(census)
    }

    fn add(
        &mut self,
        name: Name,
        Traits { labels, refused_key_types, is_blind }: Traits,
        count: u64,
    ) -> Result<()> {
        let labels = serde_json::from_str(&labels)?;
        self.classes.push(NodeClass { name, labels, count, refused_key_types, is_blind });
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

    /// For each selector, how many nodes it matches, and whether all of them record logins.
    pub async fn counts(
        db: &mut Db,
        cluster: &Name,
        selectors: &[Option<Selector>],
        recorded_since: Option<Time>,
    ) -> Result<Vec<(u64, bool)>> {
        if selectors.is_empty() {
            return Ok(Vec::new());
        }
        let census =
            Self::take(db, cluster, &Vec::from_iter(selectors.iter().flatten()), recorded_since)
                .await?;
        let mut known = HashMap::new();
        let counts = selectors.iter().map(Option::as_ref).map(|selector| {
            let count =
                || (census.count(selector), census.matching(selector).all(|class| !class.is_blind));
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
