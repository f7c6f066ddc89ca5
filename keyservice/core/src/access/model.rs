//! The one model of the ways in. Every answer to "who can get in" is a search of it.
//!
//! A search goes through one cluster at a time, and through each kind of way in turn. A kind is read
//! in batches, in an order that a cursor can resume, so a page costs what it holds.

use std::collections::HashSet;

use keylist::{Account, Fingerprint, Options, PersonName};
use keyvouch_api::access::{Access, Via};

use super::node::NodeView;
use crate::db::sql::Sql;
use crate::prelude::*;

/// The largest batch. A search reads more at a time while its batches yield too little.
const BATCH: usize = 2000;
/// How many pairs of a CA and an account a search follows for the keys that it is about.
const MOST_CERTIFIED: usize = 100;

pub(super) const ROOT: &str = "root";

/// The kinds of way in that rest on a grant of the latest list.
pub(crate) const GRANTS: [Via; 4] = [Via::Key, Via::Person, Via::Group, Via::Short];

/// What to search for. Each field that is set narrows the search.
#[derive(Clone, Default)]
pub(crate) struct Filter {
    /// A node's id.
    pub node: Option<Name>,
    pub person: Option<PersonName>,
    pub keys: Option<Vec<Fingerprint>>,
    /// A CA that has certified `keys` for `account`, besides those that logins have shown.
    pub authority: Option<Fingerprint>,
    pub account: Option<Account>,
    /// If `account` is root, also finds the ways into accounts whose privileges lead there.
    pub with_sudo: bool,
    pub grant: Option<Name>,
    pub vias: Option<Vec<Via>>,
    /// Answer as if every node had the latest list, and had acted on it.
    pub is_settled: bool,
}

impl Filter {
    pub(super) fn wants(&self, via: Via) -> bool {
        self.vias.as_ref().is_none_or(|vias| vias.contains(&via))
    }

    pub(super) fn is_about_someone(&self) -> bool {
        self.person.is_some() || self.keys.is_some()
    }
}

/// A place within one kind of way. Each kind gives the three numbers a meaning of its own.
pub(super) type Place = [i64; 3];
pub(super) const START: Place = [0; 3];

/// A way in, and its place. The keys of one person under one grant share a place.
pub(crate) struct Way {
    pub access: Access,
    pub(super) place: Place,
    /// Whether it is dormant only until the node fetches, which a lookup of the key sets off.
    pub(super) is_unfetched: bool,
    pub cursor: Cursor,
}

impl Way {
    pub(super) fn new(place: Place, access: Access) -> Self {
        Self { access, place, is_unfetched: false, cursor: Cursor::default() }
    }
}

/// The ways up to some place, and that place if there may be more after it.
#[derive(Default)]
pub(super) struct Batch {
    pub ways: Vec<Way>,
    pub more: Option<Place>,
}

#[derive(Clone, Copy)]
enum Kind {
    Grants,
    Requests,
    Tokens,
    KeyFiles,
    OldLists,
    Connections,
}

impl Kind {
    const ALL: [Self; 6] = [
        Self::Grants,
        Self::Requests,
        Self::Tokens,
        Self::KeyFiles,
        Self::OldLists,
        Self::Connections,
    ];

    fn vias(self) -> &'static [Via] {
        match self {
            Self::Grants => &GRANTS,
            Self::Requests => &[Via::OnRequest, Via::Role],
            Self::Tokens => &[Via::Role],
            Self::KeyFiles => &[Via::KeyFile],
            Self::OldLists => &[Via::OldList],
            Self::Connections => &[Via::Connection],
        }
    }
}

row! {
    /// A key that has logged in to an account with a certificate from a CA.
    pub(super) struct Certified {
        pub fingerprint: Fingerprint,
        pub authority: Fingerprint,
        pub account: String,
        pub person: Option<PersonName>,
    }
}

/// A search of one cluster.
pub(super) struct Search<'a> {
    pub db: &'a mut Db,
    pub cluster: &'a ClusterRow,
    pub filter: &'a Filter,
    pub node: Option<NodeView>,
    pub certified: Vec<Certified>,
    /// Whether the cluster has an own-account grant, or a node may still hold one with privileges.
    pub has_own_accounts: bool,
}

/// Returns a page of the ways into these clusters, which must be oldest first.
pub(crate) async fn page(
    db: &mut Db,
    clusters: &[ClusterRow],
    filter: &Filter,
    window: Window,
) -> Result<Listing<Way>> {
    let limit = window.limit as usize;
    let after = window.after.unwrap_or_default();
    let [first_cluster, first_kind, within] = after.part.unwrap_or_default();
    let mut ways = Vec::<Way>::new();
    for cluster in clusters.iter().filter(|cluster| cluster.seq >= first_cluster) {
        let Some(mut search) = Search::begin(db, cluster, filter).await? else { continue };
        for (number, kind) in (0..).zip(Kind::ALL) {
            let mut next = match (cluster.seq, number).cmp(&(first_cluster, first_kind)) {
                _ if !kind.vias().iter().any(|via| filter.wants(*via)) => None,
                std::cmp::Ordering::Less => None,
                std::cmp::Ordering::Equal => Some([within, after.number, after.tie.unwrap_or(0)]),
                std::cmp::Ordering::Greater => Some(START),
            };
            let mut most = (limit + 1).min(BATCH);
            while let Some(after) = next {
                let Batch { ways: mut found, more } = search.read(kind, after, most).await?;
                search.add_accounts(&mut found).await?;
                for mut way in found.into_iter().filter(|way| filter.wants(way.access.via)) {
                    let [within, place, tie] = way.place;
                    way.cursor = Cursor {
                        number: place,
                        tie: Some(tie),
                        part: Some([cluster.seq, number, within]),
                    };
                    let last = ways.last().map(|last| last.cursor);
                    if ways.len() >= limit && last != Some(way.cursor) {
                        return Ok(Listing { items: ways, next: last });
                    }
                    ways.push(way);
                }
                next = more;
                most = (most * 4).min(BATCH);
            }
        }
    }
    Ok(Listing { items: ways, next: None })
}

/// Returns about the first `most` ways into one cluster. `filter` may have any number of keys.
pub(crate) async fn first(
    db: &mut Db,
    cluster: &ClusterRow,
    filter: &Filter,
    most: usize,
) -> Result<Vec<Access>> {
    let narrowed = |keys: &[Fingerprint]| Filter { keys: Some(keys.into()), ..filter.clone() };
    let filters = match &filter.keys {
        Some(keys) => keys.chunks(500).map(narrowed).collect(),
        None => vec![filter.clone()],
    };
    let mut found = Vec::new();
    for filter in filters {
        let Some(left @ 1..) = most.checked_sub(found.len()) else { break };
        let window = Window { limit: left.try_into().unwrap_or(u32::MAX), after: None };
        let ways = page(db, std::slice::from_ref(cluster), &filter, window).await?.items;
        found.extend(ways.into_iter().map(|way| way.access));
    }
    Ok(found)
}

impl<'a> Search<'a> {
    /// Returns `None` if the filter's node is in another cluster, or is gone.
    async fn begin(
        db: &'a mut Db,
        cluster: &'a ClusterRow,
        filter: &'a Filter,
    ) -> Result<Option<Self>> {
        let mut node = None;
        if let Some(id) = &filter.node {
            let row = db.node(&cluster.name, id.as_str()).await?;
            let Some(row) = row.filter(|row| row.gone_at.is_none()) else { return Ok(None) };
            node = Some(NodeView::load(db, row).await?);
        }
        let own = sql!(
            "SELECT 1 FROM team_grants WHERE cluster = $cluster.name AND account IS NULL
             UNION ALL SELECT 1 FROM ended_grants WHERE cluster = $cluster.name AND privileges IS NOT NULL"
        );
        let has_own_accounts = db.exists(own).await?;
        let mut search =
            Self { db, cluster, filter, node, certified: Vec::new(), has_own_accounts };
        if filter.is_about_someone() {
            let sql = sql!(
                "SELECT DISTINCT fingerprint, authority, account, CAST(NULL AS TEXT) AS person FROM logins
                 WHERE authority IS NOT NULL AND cluster || '' = $cluster.name AND"
            );
            let sql = sql.then(search.is_own_key()).then(sql!("LIMIT {MOST_CERTIFIED}"));
            search.certified = search.db.all(sql).await?;
            search.certified.iter_mut().for_each(|key| key.person = filter.person.clone());
        }
        if let (Some(keys), Some(authority), Some(account)) =
            (&filter.keys, filter.authority, &filter.account)
        {
            let certified = |&fingerprint| Certified {
                fingerprint,
                authority,
                account: account.to_string(),
                person: None,
            };
            search.certified = keys.iter().map(certified).collect();
        }
        Ok(Some(search))
    }

    async fn read(&mut self, kind: Kind, after: Place, most: usize) -> Result<Batch> {
        match kind {
            Kind::Grants => self.grants(after, most).await,
            Kind::Requests => self.requests(after, most).await,
            Kind::Tokens => self.tokens(after, most).await,
            Kind::KeyFiles => self.key_files(after, most).await,
            Kind::OldLists => self.old_lists(after, most).await,
            Kind::Connections => self.connections(after, most).await,
        }
    }

    /// An SQL condition: `fingerprint` is one of the filter's keys, and of its person's.
    pub fn is_own_key(&self) -> Sql {
        let cluster = &self.cluster.name;
        let mut sql = sql!("1 = 1");
        if let Some(keys) = &self.filter.keys {
            sql = sql.and_in("fingerprint", keys);
        }
        if let Some(person) = &self.filter.person {
            sql = sql.then(sql!(
                "AND fingerprint IN (SELECT r.fingerprint FROM registrations r WHERE r.person = $person
                    UNION SELECT k.fingerprint FROM key_grants k WHERE k.person = $person AND k.cluster = $cluster
                    UNION SELECT k.fingerprint FROM listed_keys k WHERE k.attributed_to = $person AND k.cluster = $cluster)"
            ));
        }
        sql
    }

    pub fn is_for_root(&self) -> bool {
        self.has_own_accounts
            && self.filter.with_sudo
            && self.filter.account.as_ref().is_some_and(|account| account.as_str() == ROOT)
    }

    /// Narrows `sql` to the filter's account. A null account, which a role has, is any.
    pub fn of_account(&self, sql: Sql) -> Sql {
        if !self.is_for_root() {
            return sql.and("COALESCE(account, ?) = ?", &self.filter.account);
        }
        let name = &self.cluster.name;
        sql.then(sql!(
            "AND (COALESCE(account, $ROOT) = $ROOT OR account IN (
                SELECT o.login FROM own_account_grants JOIN people o ON o.name = holder WHERE cluster = $name AND privileges IS NOT NULL
                UNION SELECT o.account FROM ended_grants o WHERE o.cluster = $name AND o.privileges IS NOT NULL))"
        ))
    }

    /// Narrows `sql` to the filter's account, and to its keys and their CAs. If the rows are `asked_for`,
    /// as short grants are, those that name the filter's person count whichever key they have.
    pub fn narrowed(&self, sql: Sql, asked_for: bool) -> Sql {
        let sql = self.of_account(sql);
        if !self.filter.is_about_someone() {
            return sql;
        }
        let mut sql = sql.then(sql!("AND (")).then(self.is_own_key());
        if let Some(person) =
            self.filter.person.as_ref().filter(|_| asked_for && self.filter.keys.is_none())
        {
            sql = sql.then(sql!("OR person = $person"));
        }
        if !self.certified.is_empty() {
            let authorities = Vec::from_iter(self.certified.iter().map(|key| key.authority));
            sql = sql.then(sql!("OR 1 = 1")).and_in("fingerprint", &authorities);
        }
        sql.then(sql!(")"))
    }

    /// The ways that one line of a list or a key file gives to the filter's keys: to the line's own
    /// key and, if that is a CA, to the keys that it has certified for the account.
    pub fn with_certified(&self, line: Access) -> Vec<Access> {
        let is_authority =
            line.options.as_ref().is_some_and(|options: &Options| options.has("cert-authority"));
        let signed = Vec::from_iter(
            self.certified.iter().filter(|key| Some(key.authority) == line.fingerprint),
        );
        let is_own = signed.is_empty()
            || match &self.filter.keys {
                Some(keys) => line.fingerprint.is_some_and(|key| keys.contains(&key)),
                None => line.person == self.filter.person,
            };
        let certified = |key: &Certified| Access {
            fingerprint: Some(key.fingerprint),
            authority: Some(key.authority),
            person: key.person.clone(),
            note: None,
            ..line.clone()
        };
        let is_here =
            |key: &&Certified| is_authority && line.account.as_ref() == Some(&key.account);
        let others = Vec::from_iter(signed.into_iter().filter(is_here).map(certified));
        is_own.then_some(line).into_iter().chain(others).collect()
    }

    /// Those of `keys`, and of the certified keys, that are banned in the cluster.
    pub async fn banned(
        &mut self,
        keys: impl Iterator<Item = Fingerprint> + Send,
    ) -> Result<HashSet<Fingerprint>> {
        let keys =
            HashSet::<_>::from_iter(keys.chain(self.certified.iter().map(|key| key.fingerprint)));
        let banned = self.db.banned_keys(&self.cluster.name, &Vec::from_iter(keys)).await?;
        Ok(banned.into_iter().map(|ban| ban.0).collect())
    }
}

/// Whether a way's key, or the CA of its certificate, is among `keys`.
pub(super) fn is_among(way: &Access, keys: &HashSet<Fingerprint>) -> bool {
    way.fingerprint.iter().chain(&way.authority).any(|key| keys.contains(key))
}

/// Makes a query's rows a batch. If the query hit its limit of `most`, the rows at the last place
/// may be incomplete, so they are left for the next batch. Returns the place to go on from.
pub(super) fn cut<T>(rows: &mut Vec<T>, most: usize, place: impl Fn(&T) -> Place) -> Option<Place> {
    let end = rows.get(most - 1).map(&place)?;
    rows.retain(|row| place(row) < end);
    rows.last().map(place)
}

/// How many rows to ask for, so that [`cut`] leaves at least `most`.
pub(super) fn with_spare(most: usize) -> usize {
    most + limits::KEYS_PER_PERSON + 1
}
