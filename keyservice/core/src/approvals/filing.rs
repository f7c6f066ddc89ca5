//! Filing a request, and finding the approvals that an actor may use.

use keylist::{Account, Note, PersonName, Selector, Span};
use keyvouch_api::approvals::{AccessRequest, ChangeStep, CreateRequest, RequestState};

use super::rule::ApprovalRule;
use crate::db::Origin;
use crate::grants::rules::bounded_lifetime;
use crate::prelude::*;
use crate::secret;

const DEFAULT_TTL: Span = Span::from_secs(3600);

/// What allows somebody to ask: an on-request grant, or else the operator role.
pub(crate) struct Offer {
    pub grant: Option<Name>,
    pub nodes: Option<Selector>,
    pub max_ttl: Span,
    pub rule: ApprovalRule,
}

pub(crate) struct Draft {
    cluster: Name,
    account: Option<Account>,
    nodes: Option<Selector>,
    sudo: bool,
    ttl: Span,
    reason: Option<Note>,
    grant: Option<Name>,
    change: Vec<ChangeStep>,
    rule: ApprovalRule,
}

impl Draft {
    pub fn to_log_in(request: CreateRequest, offer: Offer) -> Result<Self> {
        let CreateRequest { cluster, account, nodes, ttl, reason, sudo } = request;
        if reason.as_str().trim().is_empty() {
            return Err(Error::invalid("reason", "the approvers need one").hint("add --reason"));
        }
        Ok(Self {
            cluster,
            account: Some(account),
            nodes: nodes.or(offer.nodes),
            sudo: sudo == Some(true),
            ttl: bounded_lifetime(ttl, DEFAULT_TTL.min(offer.max_ttl), offer.max_ttl)?,
            reason: Some(reason),
            grant: offer.grant,
            change: Vec::new(),
            rule: offer.rule,
        })
    }

    pub fn to_change(cluster: Name, change: Vec<ChangeStep>, rule: ApprovalRule) -> Self {
        let reason = change.iter().find_map(|step| step.get("reason")?.as_str()?.parse().ok());
        let ttl = Span::roughly(limits::PENDING_CHANGE);
        Self {
            cluster,
            account: None,
            nodes: None,
            sudo: false,
            ttl,
            reason,
            grant: None,
            change,
            rule,
        }
    }

    fn repeats(&self, open: &AccessRequest) -> bool {
        (&self.account, &self.nodes, self.sudo, self.ttl, &self.reason, &self.grant, &self.change)
            == (
                &open.account,
                &open.nodes,
                open.sudo,
                open.ttl,
                &open.reason,
                &open.grant,
                &open.change,
            )
    }
}

/// The person who is behind a credential. For a bot, that is whoever saw its token, or made the trust.
pub(super) async fn person_behind(db: &mut Db, actor: &Actor) -> Result<Option<PersonName>> {
    Ok(match &actor.permissions.workload {
        Some(job) => db.maker_of_trust(&job.rule).await?,
        None => actor.by.0.clone(),
    })
}

/// Whether the actor is the person, the token or the job that asked.
pub(super) fn is_requester(actor: &Actor, request: &AccessRequest) -> bool {
    match (&request.workload, &request.token, &request.person) {
        // A job gets a new token while it waits. With no run, only its token tells it from another.
        (Some(job), ..) if job.run.is_some() => actor.permissions.workload.as_ref() == Some(job),
        (_, Some(token), _) => actor.token() == Some(token),
        (_, None, person) => person.as_ref().is_some_and(|person| actor.is(person.as_str())),
    }
}

/// The actor's open requests in the cluster, oldest first. It leaves out any that they approved,
/// as somebody may have who has come by a bot's token since.
pub(crate) async fn open_requests_of(
    db: &mut Db,
    actor: &Actor,
    cluster: &Name,
) -> Result<Vec<AccessRequest>> {
    let behind = person_behind(db, actor).await?;
    let open = db.open_requests(Some(cluster)).await?.into_iter().map(|stored| stored.request);
    let is_usable = |request: &AccessRequest| {
        request.expires_at > db.now
            && is_requester(actor, request)
            && request.approved_by().all(|approver| Some(approver) != behind.as_ref())
    };
    Ok(open.filter(is_usable).collect())
}

impl Write<'_> {
    /// Files the request, unless the actor has the same one open. Also returns whether it is new.
    pub(crate) async fn file_request(&mut self, draft: Draft) -> Result<(AccessRequest, bool)> {
        let open = open_requests_of(&mut self.db, &self.actor, &draft.cluster).await?;
        if let Some(same) = open.iter().find(|open| draft.repeats(open)) {
            return Ok((same.clone(), false));
        }
        if open.len() >= limits::OPEN_REQUESTS {
            let cause = format!("you have {} open requests in {}", open.len(), draft.cluster);
            return Err(Error::conflict(cause).hint("cancel some with `keyvouch request cancel`"));
        }
        let Draft { cluster, account, nodes, sudo, ttl, reason, grant, change, rule } = draft;
        let origin = Origin {
            person: person_behind(&mut self.db, &self.actor).await?,
            ..self.origin.clone()
        };
        let mut others = rule.people(&mut self.db, &cluster, None).await?;
        others.retain(|person| Some(person) != origin.person.as_ref());
        let waits = if account.is_some() { limits::PENDING_LOGIN } else { limits::PENDING_CHANGE };
        let permissions = &self.actor.permissions;
        let request = AccessRequest {
            id: secret::id("q"),
            state: RequestState::Pending,
            person: permissions.person.clone(),
            bot: permissions.bot.clone(),
            token: self.actor.token().cloned(),
            workload: permissions.workload.clone(),
            approvers: rule.approvers,
            approvals: rule.approvals,
            decisions: Vec::new(),
            expires_at: origin.at + waits,
            created_at: origin.at,
            created_by: origin.by.clone(),
            cluster,
            account,
            nodes,
            sudo,
            ttl,
            reason,
            grant,
            change,
        };
        if others.len() < request.approvals as usize {
            let able = match others.len() {
                0 => "nobody else".into(),
                some => format!("only {some}"),
            };
            let needs = request.needs();
            self.warnings
                .push(format!("this needs approval by {needs}, but {able} can give it now"));
        }
        self.db.insert_request(&request, &origin).await?;
        let event = Event::RequestFiled { request: request.clone(), by: origin.author() };
        self.record(Some(&request.cluster), event).await?;
        Ok((request, true))
    }
}

/// The refusal of something whose approval has been requested.
pub(crate) fn waiting(service: &Service, request: &AccessRequest) -> Error {
    let page = format!("{}/console/requests/{}", service.audience(""), request.id);
    let cause = format!(
        "this needs approval by {}, and the request is waiting for that at {page}",
        request.needs()
    );
    let error = Error::new(Code::NeedsApproval, cause)
        .hint("nothing else is stored, so repeat this once it is approved");
    Error { request: Some(request.id.as_str().into()), ..error }
}
