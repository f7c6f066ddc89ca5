//! Approving, denying and cancelling requests.

use keylist::{Fingerprint, PersonName};
use keyvouch_api::approvals::{AccessRequest, Decide, Decision, RequestState};

use super::filing::is_requester;
use super::lookup::find;
use super::rule::ApprovalRule;
use super::sql::StoredRequest;
use crate::prelude::*;

/// Whether the person, signed in with this key, is one of the request's approvers now.
async fn is_approver(
    db: &mut Db,
    request: &AccessRequest,
    person: &PersonName,
    key: Option<Fingerprint>,
) -> Result<bool> {
    let rule = ApprovalRule { approvers: request.approvers.clone(), approvals: request.approvals };
    Ok(!rule.people(db, &request.cluster, Some(person)).await?.is_empty()
        && db.banned_keys(&request.cluster, key.as_slice()).await?.is_empty())
}

/// Why the actor may not approve the request now, or else deny it.
pub(super) async fn refusal(
    db: &mut Db,
    actor: &Actor,
    stored: &StoredRequest,
    approves: bool,
) -> Result<Option<Error>> {
    let StoredRequest { request, by_person, .. } = stored;
    let Some(sign_in) = actor.sign_in() else {
        return Ok(Some(
            Error::forbidden("only a person decides a request, and never a token")
                .hint("run `keyvouch login`"),
        ));
    };
    let person = &sign_in.person;
    // A denial wins, so it also ends a request that has been approved.
    let is_decided =
        if approves { request.state != RequestState::Pending } else { !request.state.is_open() };
    Ok(if [&request.person, by_person].iter().any(|own| own.as_ref() == Some(person)) {
        let how = if request.bot.is_some() {
            ", as this is, since you set up its bot's token or trust"
        } else {
            ""
        };
        Some(
            Error::forbidden(format!("nobody decides a request that is their own{how}"))
                .hint("ask another approver"),
        )
    } else if !is_approver(db, request, person, sign_in.fingerprint).await? {
        Some(Error::forbidden(format!(
            "this needs approval by {}, and you are not among them",
            request.needs()
        )))
    } else if is_decided {
        Some(closed(request))
    } else if approves && request.approved_by().any(|approver| approver == person) {
        Some(Error::conflict("you have approved it already").hint("it needs other approvers too"))
    } else {
        None
    })
}

fn closed(request: &AccessRequest) -> Error {
    Error::conflict(format!("the request's state is already `{}`", request.state))
}

pub(super) fn may_cancel(
    actor: &Actor,
    StoredRequest { request, by_person, .. }: &StoredRequest,
) -> bool {
    is_requester(actor, request)
        || by_person.as_ref().is_some_and(|person| actor.is(person.as_str()))
        || actor.may(Action::ManageGrants(Some(request.cluster.as_str())))
}

impl Write<'_> {
    /// Returns the request with the actor's decision added, if the actor may make it.
    async fn decide(
        &mut self,
        id: &str,
        approves: bool,
        Decide { reason }: Decide,
    ) -> Result<AccessRequest> {
        let stored = find(&mut self.db, &self.actor, id).await?;
        refusal(&mut self.db, &self.actor, &stored, approves).await?.map_or(Ok(()), Err)?;
        let mut request = stored.request;
        request.decisions.extend(self.actor.sign_in().map(|sign_in| Decision {
            person: sign_in.person.clone(),
            key: self.actor.by.1,
            at: self.origin.at,
            approves,
            reason,
        }));
        Ok(request)
    }

    async fn store_request(
        &mut self,
        request: AccessRequest,
        event: fn(AccessRequest) -> Event,
    ) -> Result<AccessRequest> {
        self.db.update_request(&request).await?;
        self.record(Some(&request.cluster), event(request.clone())).await.map(|()| request)
    }
}

#[derive(Clone)]
pub struct Approve<'a>(pub &'a str, pub Decide);

impl Change for Approve<'_> {
    type Outcome = AccessRequest;

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<AccessRequest> {
        let mut request = write.decide(self.0, true, self.1).await?;
        // An earlier approval counts only if its maker is still an approver.
        for made in std::mem::take(&mut request.decisions) {
            if is_approver(&mut write.db, &request, &made.person, made.key).await? {
                request.decisions.push(made);
            }
        }
        if request.decisions.len() >= request.approvals as usize {
            request.state = RequestState::Approved;
            let grant = write
                .db
                .team_grant(&request.cluster, request.grant.as_ref().map_or("", Name::as_str))
                .await?;
            request.expires_at = grant
                .and_then(|grant| grant.expires_at)
                .into_iter()
                .fold(write.origin.at + request.ttl, Ord::min);
        }
        write.store_request(request, Event::RequestApproved).await
    }
}

#[derive(Clone)]
pub struct Deny<'a>(pub &'a str, pub Decide);

impl Change for Deny<'_> {
    type Outcome = AccessRequest;

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn prepare(&self, service: &Service, actor: &Actor) -> Result<Urgency> {
        let mut db = service.store.read_credentials().await?;
        let stored = find(&mut db, actor, self.0).await?;
        refusal(&mut db, actor, &stored, false).await?.map_or(Ok(Urgency::Urgent), Err)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<AccessRequest> {
        let request = write.decide(self.0, false, self.1).await?;
        let request =
            AccessRequest { state: RequestState::Denied, expires_at: write.origin.at, ..request };
        write.store_request(request, Event::RequestDenied).await
    }
}

/// Withdraws a request, or gives up what is left of its approved time.
#[derive(Clone)]
pub struct Cancel<'a>(pub &'a str);

impl Change for Cancel<'_> {
    type Outcome = AccessRequest;

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn prepare(&self, service: &Service, actor: &Actor) -> Result<Urgency> {
        let stored = find(&mut service.store.read_credentials().await?, actor, self.0).await?;
        let ends_access =
            stored.request.state == RequestState::Approved && may_cancel(actor, &stored);
        Ok(if ends_access { Urgency::Urgent } else { Urgency::Ordinary })
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<AccessRequest> {
        let stored = find(&mut write.db, &write.actor, self.0).await?;
        if !may_cancel(&write.actor, &stored) {
            return Err(Error::forbidden(
                "only whoever asked, or an operator, may cancel a request",
            )
            .hint("deny it"));
        } else if !stored.request.state.is_open() {
            return Err(closed(&stored.request));
        }
        let request = AccessRequest {
            state: RequestState::Cancelled,
            expires_at: write.origin.at,
            ..stored.request
        };
        write.store_request(request, Event::RequestCancelled).await
    }
}
