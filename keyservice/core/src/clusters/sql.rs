//! Clusters, and the history of their changes.

use keylist::decision::{Holder, Situation};
use keylist::head::{Generation, Node, Position, Record, Settings};
use keylist::{Digest, Span, Time};

use crate::db::prelude::*;
use crate::error::{Code, Error};
use crate::lists::due::Due;

row! {
    #[derive(Debug, Clone)]
    pub struct ClusterRow {
        pub name: Name,
        /// Distinguishes this cluster from an earlier one with the same name.
        pub seq: i64,
        pub settings: Settings,
        pub login_retention: Span,
        /// Set if operators need approval. [`Db::update_cluster`] does not store these two.
        pub approvals: Option<u32>,
        pub approvers: Option<Name>,
        pub epoch: u64,
        pub counter: u64,
        /// A hash chain over the cluster's changes, which tells diverged histories apart.
        pub change: Digest,
        /// The digest of the top page of the cluster's list.
        pub root: Digest,
        /// Read it through [`Self::due`].
        pub stored_due as "due": Due,
        /// This epoch's history has been pruned below this counter.
        pub low_water: u64,
        pub revision: i64,
        pub nodes_revision: i64,
        /// The newest audit record that the cluster's nodes witness. Heads name it.
        pub record: Option<Record>,
        pub halted_at: Option<Time>,
        /// When a witness of this halt saw the lost history. Later changes came after the rollback.
        pub lost_at: Option<Time>,
        /// The newest epoch and the newest record that witnesses of this halt have shown.
        pub halted_epoch: Option<u64>,
        pub halted_record: Option<Record>,
        /// Whether a replay left changes out, so that the halt lasts until their loss is accepted.
        pub has_loss: bool,
        /// An operator has accepted the loss of whatever a head of an earlier epoch shows.
        pub accepted_epoch: u64,
        /// The latest generation that replayed records can explain in a head that names no record.
        pub replayed_up_to: Option<Generation>,
        pub owner: Option<Name>,
        pub created_at: Time,
    }
}

impl ClusterRow {
    pub fn generation(&self) -> Generation {
        Generation { epoch: self.epoch, counter: self.counter }
    }

    pub fn due(&self) -> Due {
        self.stored_due.at(self.generation())
    }

    /// The inputs for a decision on the latest list, with `None` for any node.
    pub fn situation<'a>(&self, node: Option<&'a Node>, now: Time) -> Situation<'a> {
        Situation {
            node,
            min_rsa_bits: self.settings.min_rsa_bits,
            now,
            list_expired: false,
            holder: Holder::Unchecked,
        }
    }

    pub fn position(&self) -> Position {
        Position { generation: self.generation(), change: self.change }
    }

    pub fn check_not_halted(&self) -> Result<(), Error> {
        let Self { name, halted_at: Some(_), .. } = self else { return Ok(()) };
        let cause =
            format!("the database was rolled back, so nothing is signed for cluster {name}");
        Err(Error::new(Code::Halted, cause).hint(format!("see `keyvouch cluster resume {name}`")))
    }
}

impl Db {
    pub(crate) async fn cluster(&mut self, name: &str) -> Result<Option<ClusterRow>> {
        self.first(sql!("SELECT * FROM clusters WHERE name = $name")).await
    }

    pub(crate) async fn all_clusters(&mut self) -> Result<Vec<ClusterRow>> {
        self.all(sql!("SELECT * FROM clusters ORDER BY seq")).await
    }

    pub(crate) async fn halted_clusters(&mut self) -> Result<Vec<Name>> {
        self.all(sql!("SELECT name FROM clusters WHERE halted_at IS NOT NULL ORDER BY seq")).await
    }

    pub(crate) async fn cluster_names(&mut self) -> Result<Vec<Name>> {
        self.all(sql!("SELECT name FROM clusters ORDER BY seq")).await
    }

    pub(super) async fn clusters(
        &mut self,
        among: &[Name],
        window: Window,
    ) -> Result<Listing<ClusterRow>> {
        self.listing(sql!("SELECT * FROM clusters WHERE 1 = 1").and_in("name", among), window).await
    }

    /// Makes a cluster with an empty list, at generation 1.0.
    pub(crate) async fn insert_cluster(
        &mut self,
        name: &Name,
        login_retention: Span,
        now: Time,
    ) -> Result<ClusterRow> {
        let seq = self.next_seq(1).await?;
        let body = keylist::list::empty_page();
        let root = Digest::of(&body);
        let cluster = columns! {
            name, seq, login_retention, root, created_at: now, settings: Settings::default(),
            change: Digest::default(), epoch: 1_u64, counter: 0_u64, low_water: 0_u64,
            revision: 0_i64, nodes_revision: 0_i64
        };
        self.insert("clusters", cluster).await?;
        self.insert("pages", columns! { cluster: name, digest: root, body }).await?;
        self.one(sql!("SELECT * FROM clusters WHERE name = $name")).await
    }

    /// Saves the cluster with a higher `revision`, by which caches recognise the newer row.
    pub(crate) async fn update_cluster(&mut self, c: &mut ClusterRow) -> Result<()> {
        c.revision = self.next_seq(1).await?;
        let set = columns! { due: c.stored_due; c {
            settings, login_retention, epoch, counter, change, root, low_water, revision,
            nodes_revision, record, halted_at, lost_at, halted_epoch, halted_record, has_loss, accepted_epoch,
            replayed_up_to
        } };
        self.update("clusters", set, sql!("name = $c.name")).await
    }

    /// Makes the heads of the named cluster name `record`. Those of every cluster do so if none is
    /// named, or if it has no node to be a witness. Returns the clusters that changed.
    pub(crate) async fn set_record(
        &mut self,
        name: Option<&Name>,
        record: Record,
    ) -> Result<Vec<ClusterRow>> {
        let has_witness = name.is_some()
            && self
                .exists(sql!("SELECT 1 FROM nodes WHERE cluster = $name AND status = 'active'"))
                .await?;
        let revision = self.next_seq(1).await?;
        let update = sql!(
            "UPDATE clusters SET record = $record, revision = $revision WHERE COALESCE(record, '') <> $record"
        );
        self.all(update.and("name = ?", &name.filter(|_| has_witness)).then(sql!("RETURNING *")))
            .await
    }

    pub(crate) async fn delete_cluster(&mut self, name: &Name) -> Result<()> {
        for (table, key) in [
            ("key_grants", "id"),
            ("ended_grants", "seq"),
            ("logins", "seq"),
            ("pages", "cluster, digest"),
            ("changes", "cluster, epoch, counter"),
        ] {
            self.delete_in_batches(table, key, sql!("cluster = $name")).await?;
        }
        self.run(sql!("DELETE FROM clusters WHERE name = $name")).await
    }

    /// Adds the cluster's current generation and change digest to its history.
    pub(crate) async fn insert_change(&mut self, c: &ClusterRow) -> Result<()> {
        let row = columns! { cluster: c.name, at: self.now; c { epoch, counter, change } };
        self.insert("changes", row).await
    }

    pub(crate) async fn is_in_history(
        &mut self,
        cluster: &Name,
        position: &Position,
    ) -> Result<bool> {
        let Generation { epoch, counter } = position.generation;
        self.exists(sql!(
            "SELECT 1 FROM changes WHERE cluster = $cluster AND epoch = $epoch AND counter = $counter
                AND change = $position.change"
        ))
        .await
    }

    /// Deletes history older than `before`, except the latest change. Records in `low_water` the
    /// counter below which history is missing.
    pub(crate) async fn prune_history(&mut self, c: &mut ClusterRow, before: Time) -> Result<()> {
        let oldest_kept: Option<u64> = self
            .first(sql!(
                "SELECT counter FROM changes WHERE cluster = $c.name AND epoch = $c.epoch AND at >= $before
                 ORDER BY counter LIMIT 1"
            ))
            .await?;
        let mark = oldest_kept.unwrap_or(c.counter);
        let pruned =
            sql!("cluster = $c.name AND (epoch, counter) < ($c.epoch, $mark) AND at < $before");
        if self.delete_in_batches("changes", "cluster, epoch, counter", pruned).await? > 0 {
            c.low_water = c.low_water.max(mark);
            self.update_cluster(c).await?;
        }
        Ok(())
    }
}
