//! Ways in through `keyvouch ssh`: on-request grants, and the roles that need none. A place is
//! `[0, the seq of the grant, binding or token, the person's]`.

use std::collections::{HashMap, HashSet};

use keylist::head::NodeStatus;
use keylist::{Options, PersonName, Selector, Span, Time};
use keyvouch_api::access::{Access, Via};
use keyvouch_api::made::MadeKind;
use keyvouch_api::roles::Role;

use super::model::{Batch, Place, Search, Way, cut, with_spare};
use crate::auth::permissions::Permissions;
use crate::people::names::Names;
use crate::prelude::*;

row! {
    struct Requester {
        seq: i64,
        person_seq: i64,
        id: Name,
        person: Option<PersonName>,
        group as "group_name": Option<Name>,
        bot: Option<Name>,
        role: Option<Role>,
        account: Option<String>,
        options: Option<Options>,
        nodes: Option<Selector>,
        expires_at: Option<Time>,
        max_ttl: Option<Span>,
        tasks_only: bool,
        approvers: Option<Name>,
        approvals: Option<u32>,
    }
}

impl Search<'_> {
    pub(super) async fn requests(
        &mut self,
        [_, seq, person_seq]: Place,
        most: usize,
    ) -> Result<Batch> {
        let (name, filter) = (&self.cluster.name, self.filter);
        let most = with_spare(most);
        let mut sql = self.of_account(sql!(
            "SELECT q.*, (SELECT approvers FROM team_grants g WHERE g.id = q.id) AS approvers,
                (SELECT approvals FROM team_grants g WHERE g.id = q.id) AS approvals
             FROM requesters q WHERE COALESCE(cluster, $name) = $name
             AND (seq, person_seq) > ($seq, $person_seq) AND COALESCE(expires_at > $self.db.now, TRUE)"
        ))
        .and("person = ?", &filter.person)
        .and("id = ?", &filter.grant);
        if let Some(keys) = &filter.keys {
            let owners =
                Vec::from_iter(self.db.key_owners(keys).await?.into_iter().map(|key| key.1));
            sql = sql.and_in("person", &owners);
        }
        let mut rows: Vec<Requester> =
            self.db.all(sql.then(sql!("ORDER BY seq, person_seq LIMIT {most}"))).await?;
        let place = |row: &Requester| [0, row.seq, row.person_seq];
        let more = cut(&mut rows, most, place);

        let people = Vec::from_iter(HashSet::<_>::from_iter(
            rows.iter().filter_map(|row| row.person.clone()),
        ));
        let names = Names::load(self.db, &people).await?;
        // A person signs in with a registered key, and a key has no rights where it is banned.
        let keys = self.db.keys_of(&people).await?;
        let banned = self.banned(keys.iter().map(|key| key.fingerprint)).await?;
        let mut usable = HashMap::<_, Vec<_>>::new();
        for key in keys.into_iter().filter(|key| !banned.contains(&key.fingerprint)) {
            usable.entry(key.person).or_default().push(key.fingerprint);
        }

        let signing_on = HashSet::<_>::from_iter(self.db.able_to_sign_on(&people).await?);

        let mut ways = Vec::new();
        for row in rows {
            let place = place(&row);
            let Requester {
                id,
                person,
                group,
                bot,
                role,
                account,
                options,
                nodes,
                expires_at,
                max_ttl,
                tasks_only,
                approvers,
                approvals,
                ..
            } = row;
            if person
                .as_ref()
                .is_some_and(|person| names.revocations(person).any(|r| r.holds_in(name)))
            {
                continue;
            }
            let keys = person.as_ref().and_then(|person| usable.get(person));
            let dormant = match &bot {
                Some(bot) => (!self.has_token(bot).await?).then_some("the bot has no token"),
                None if person.as_ref().is_some_and(|person| signing_on.contains(person)) => None,
                None => keys.is_none().then_some("the person has no key to sign in with"),
            };
            let (via, grant, binding) = match role {
                Some(_) => (Via::Role, None, Some(id)),
                None => (Via::OnRequest, Some(id), None),
            };
            let way = Access {
                dormant: dormant.map(Into::into),
                account,
                person,
                group,
                bot,
                role,
                grant,
                binding,
                options,
                nodes,
                expires_at,
                max_ttl,
                tasks_only,
                approvers,
                approvals,
                ..Access::new(name, via)
            };
            let Some(way) = self.on_the_node(way) else { continue };
            match &filter.keys {
                None => ways.push(Way::new(place, way)),
                Some(wanted) => {
                    let with_key = |key: &_| {
                        Way::new(place, Access { fingerprint: Some(*key), ..way.clone() })
                    };
                    ways.extend(
                        keys.into_iter().flatten().filter(|key| wanted.contains(key)).map(with_key),
                    );
                }
            }
        }
        Ok(Batch { ways, more })
    }

    /// The tokens that have a role of their own. A bot's other tokens are the bot itself.
    pub(super) async fn tokens(&mut self, [_, seq, _]: Place, most: usize) -> Result<Batch> {
        if self.filter.keys.is_some() || self.filter.grant.is_some() {
            return Ok(Batch::default());
        }
        let name = &self.cluster.name;
        let tokens = self.db.operating_tokens(name, seq, most).await?;
        let more = tokens.get(most - 1).map(|token| [0, token.1.seq, 0]);
        let mut ways = Vec::new();
        for row in tokens {
            let Ok(held) = Permissions::of_token(self.db, &row).await? else { continue };
            let has = |role: &Role| held.has(*role, Some(name.as_str()));
            let Some(role) = [Role::Admin, Role::Operator].into_iter().find(has) else { continue };
            if self.filter.person.is_some() && held.person != self.filter.person {
                continue;
            }
            let ends_at = held.ends_at(Role::Operator, Some(name.as_str()));
            let way = Access {
                person: held.person,
                bot: held.bot,
                role: Some(role),
                note: row.0.name.as_str().parse().ok(),
                token: Some(row.0.id),
                expires_at: row.0.expires_at.into_iter().chain(ends_at).min(),
                ..Access::new(name, Via::Role)
            };
            ways.extend(self.on_the_node(way).map(|way| Way::new([0, row.1.seq, 0], way)));
        }
        Ok(Batch { ways, more })
    }

    /// Whether the bot has a token, or a trust by which a job can get one.
    async fn has_token(&mut self, bot: &Name) -> Result<bool> {
        let credentials = self.db.credentials_of_bot(bot).await?;
        Ok(credentials.iter().any(|made| made.kind == MadeKind::Token && made.is_live(self.db.now))
            || !self.db.trusts_of_bot(bot).await?.is_empty())
    }

    /// Fits a right to the filter's account and node. Returns `None` if it is not for that node.
    fn on_the_node(&self, mut way: Access) -> Option<Access> {
        way.account = way.account.or(self.filter.account.as_ref().map(ToString::to_string));
        if way.via == Via::Role {
            (way.approvers, way.approvals) =
                (self.cluster.approvers.clone(), self.cluster.approvals);
        }
        let Some(node) = &self.node else { return Some(way) };
        let expiry = node.expiry(self.db.now).filter(|_| !self.filter.is_settled);
        way.dormant = way.dormant.or(node.sshd_refusal(way.account.as_deref(), None)).or(expiry);
        let is_selected = Selector::includes(&way.nodes, &node.row.name, &node.row.labels);
        (is_selected && node.row.status == NodeStatus::Active).then_some(way)
    }
}
