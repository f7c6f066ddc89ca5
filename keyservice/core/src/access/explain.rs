//! Why one key gets into one account on one node, or does not.

use keylist::decision::{Decision, Form, Refusal, Subject, decide};
use keylist::explain::{Attempt, GrantVerdict, reasons, verdicts};
use keylist::head::NodeStatus;
use keylist::list::List;
use keylist::{Line, Offer};
use keyvouch_api::access::{Access, Explanation, Question, Via};
use keyvouch_api::approvals::approval_remark;
use keyvouch_api::revocations::RevocationKind;
use ssh_key::Certificate;

use super::model::{self, Filter, GRANTS, Way};
use super::node::NodeView;
use crate::lists;
use crate::prelude::*;

impl Service {
    pub async fn explain(
        &self,
        actor: &Actor,
        node: &str,
        question: Question,
    ) -> Result<Explanation> {
        let cluster = question.cluster.as_ref();
        let view = cluster.map_or(Action::ViewAnyCluster, |name| Action::View(Some(name.as_str())));
        let own = match actor.sign_in() {
            Some(sign_in) if !actor.may(view) => Some(sign_in.person.clone()),
            _ => actor.authorize(view).map(|()| None)?,
        };
        let missing = || Error::invalid("account", "is missing").hint("name the account");
        let account = question.account.ok_or_else(missing)?;
        let mut is_vouched = false;
        let (subject, offer) = match (question.fingerprint, question.public_key) {
            (Some(key), None) => (Subject::from(key), None),
            (None, Some(line)) => {
                let offer =
                    Line::parse(&line).map_err(|error| Error::invalid("public_key", error))?.offer;
                is_vouched = offer.authority().is_some() && is_signed(&line);
                (Subject::from(&offer), Some(offer))
            }
            _ => return Err(Error::exactly_one(&["fingerprint", "public_key"])),
        };
        self.fleet.reports.flush_for_read().await;
        let mut scope =
            self.scope(actor, question.cluster.as_ref(), own, Some(subject.key)).await?;
        if let Some(person) = &scope.person
            && !scope.db.keys_owned_by(person).await?.contains(&subject.key)
        {
            let attributed = scope.db.attributed_keys(person).await?;
            scope
                .clusters
                .retain(|cluster| attributed.contains(&(subject.key, cluster.name.clone())));
            if scope.clusters.is_empty() {
                let cause = "the key is not registered on you, and other keys need the role viewer";
                return Err(
                    Error::forbidden(cause).hint("register it with `keyvouch person key add`")
                );
            }
        }
        let (cluster, node) = scope.locate(actor, node).await?;
        let db = &mut scope.db;
        // A certificate leads to its CA's grants, which are not the asker's own.
        let is_of_others = subject.granted_key() != subject.key
            && !actor.may(Action::View(Some(cluster.name.as_str())));
        if is_of_others && !is_vouched {
            return Err(Error::invalid(
                "public_key",
                "the certificate's signature cannot be verified",
            )
            .hint("get a new one from its CA"));
        }

        let described = node.described();
        let at = cluster.situation(Some(&described), db.now);
        let (decision, mut grants) = lists::read(db, &cluster.name, |pages| {
            let list = &mut List::open(cluster.root, pages)?;
            Ok((decide(list, &at, &account, &subject)?, verdicts(list, &at, &account, &subject)?))
        })
        .await?;
        grants.retain(|verdict| !is_of_others || verdict.account == account);
        let filter = Filter {
            node: Some(node.id.clone()),
            keys: Some(vec![subject.key]),
            authority: offer.as_ref().and_then(Offer::authority),
            account: Some(account.clone()),
            with_sudo: true,
            ..Filter::default()
        };
        let window = Window { limit: limits::PAGE, after: None };
        let mut ways =
            model::page(db, std::slice::from_ref(&cluster), &filter, window).await?.items;
        let is_direct = |way: &Way| way.access.account.as_deref() == Some(account.as_str());
        let through_sudo = Vec::from_iter(ways.extract_if(.., |way| !is_direct(way)));
        ways.retain(|way| fits(&way.access, &subject, &decision));

        let node = NodeView::load(db, node).await?;
        let attempt = Attempt { account: &account, offer: offer.as_ref(), now: db.now };
        let (admitted, reason, sshd_checks) = match judge(&ways, &attempt, &node) {
            Ok((reason, checks)) => (true, reason, checks),
            Err(mut refusals) => {
                if refusals.is_empty() {
                    refusals =
                        helpers_reasons(db, &cluster, (&decision, &grants), &subject, &attempt)
                            .await?;
                    refusals.extend(node.sshd_refusal(Some(account.as_str()), None));
                }
                refusals.extend(ways.iter().find_map(|way| other_way(&way.access)));
                refusals.extend(through_sudo.iter().find_map(|way| to_root(&way.access)));
                (false, format!("refused: {}", refusals.join("; ")), Vec::new())
            }
        };
        let mut ways_in =
            Vec::from_iter(ways.into_iter().chain(through_sudo).map(|way| way.access));
        super::describe(db, &mut ways_in).await?;
        let mut caveats = caveats(&cluster, &node, admitted, &decision);
        if admitted {
            caveats.extend(
                ways_in.iter().map(|way| way.account_problems.clone()).max().unwrap_or_default(),
            );
        }
        let node = node.row;
        Ok(Explanation {
            fingerprint: subject.key,
            lines: decision.lines(),
            behind: node.lags(&cluster),
            expired: node.is_expired(db.now),
            generation: cluster.generation(),
            node_generation: node.generation(),
            last_seen: node.last_seen,
            node: node.name,
            cluster: cluster.name,
            account,
            admitted,
            reason,
            grants,
            ways_in,
            sshd_checks,
            caveats,
        })
    }
}

/// What the service cannot know, and what could make the node answer otherwise.
fn caveats(
    cluster: &ClusterRow,
    node: &NodeView,
    admitted: bool,
    decision: &Decision,
) -> Vec<String> {
    let is_revoked = matches!(decision, Decision::Refuse(Refusal::Revoked));
    let is_krl_unread = node.row.krl_read_by_sshd == Some(false)
        || node.scan.as_ref().is_some_and(|scan| !scan.reads_krl);
    let caveats = [
        (
            cluster.halted_at.is_some(),
            "the database was rolled back, and the node goes by a list from before, which may say otherwise, and by the bans that its agent has taken since; `keyvouch-helper explain` there knows",
        ),
        (
            node.row.gone_at.is_some(),
            "this rests on an operator's word that the machine is destroyed",
        ),
        (node.row.status != NodeStatus::Active, "the node was removed"),
        (
            !admitted && is_revoked && is_krl_unread,
            "sshd there does not read the KRL, so a key file that no scan has seen would admit the key",
        ),
        (
            !admitted && !is_revoked && node.scan.is_none(),
            "the node has sent no scan, so a key file there may admit the key",
        ),
    ];
    caveats.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.into()).collect()
}

/// Whether the line is a certificate that the CA which it names has signed.
fn is_signed(line: &str) -> bool {
    Certificate::from_openssh(line.trim())
        .is_ok_and(|certificate| certificate.verify_signature().is_ok())
}

/// Whether a way in serves the key in the form in which it is offered.
fn fits(way: &Access, subject: &Subject, decision: &Decision) -> bool {
    let is_for_certificates =
        way.options.as_ref().is_some_and(|options| options.has("cert-authority"));
    match subject.form {
        _ if way.via.is_request() || way.via == Via::Connection => true,
        Form::Plain => !is_for_certificates,
        Form::Any => true,
        // Only the certificate shows whether its own key is strong enough.
        Form::Certificate { .. }
            if GRANTS.contains(&way.via) && matches!(decision, Decision::Refuse(_)) =>
        {
            false
        }
        Form::Certificate { authority, .. } => way.authority == Some(authority),
    }
}

/// Returns why the key gets in and what sshd still checks, or else why each way in fails.
fn judge(
    ways: &[Way],
    attempt: &Attempt,
    node: &NodeView,
) -> Result<(String, Vec<String>), Vec<String>> {
    let mut refusals = Vec::new();
    let mut open = Vec::new();
    for Way { access: way, is_unfetched, .. } in ways {
        if way.via.is_request() || way.via == Via::Connection {
            continue;
        }
        let dormant = way.dormant.clone().filter(|_| !is_unfetched);
        match dormant.or_else(|| attempt.refusal(way.options.as_ref())) {
            Some(refusal) if refusals.contains(&refusal) => {}
            Some(refusal) => refusals.push(refusal),
            None => open.push(way),
        }
    }
    open.sort_by_key(|way| way.dormant.is_some());
    let first = open.first().ok_or(refusals)?;
    let granted = open.iter().filter(|way| GRANTS.contains(&way.via));
    let granted =
        Vec::from_iter(granted.filter_map(|way| way.grant.as_ref()).map(Name::as_str)).join(", ");
    let reason = match (first.via, &first.grant, first.expires_at) {
        (Via::KeyFile, ..) => format!(
            "admitted by the key file {}, without keyvouch",
            first.source.as_deref().unwrap_or_default()
        ),
        (Via::OldList, Some(grant), until) => format!(
            "admitted by grant {grant} of the node's old list, until the node syncs{}",
            until.map(|until| format!(" or {until}")).unwrap_or_default()
        ),
        _ if open.iter().all(|way| way.dormant.is_some()) => {
            format!(
                "admitted by grant {granted} once the node has fetched it, and refused until then"
            )
        }
        _ => format!("admitted by grant {granted}"),
    };
    let reason = first.privileges.iter().fold(reason, |reason, held| {
        format!("{reason}; grant {} gives the account {held}", held.grant)
    });
    let mut checks = attempt.checks(first.options.as_ref());
    if node.scan.as_ref().is_none_or(|scan| scan.sshd.accounts.is_none()) {
        checks.push(format!("that the account {} exists", attempt.account));
    }
    if node.row.manages_accounts {
        checks.push("that the account has not expired, as a personal one does with its last own-account grant".into());
    }
    checks.push("its own rules for the account, such as AllowUsers and PAM's".into());
    Ok((reason, checks))
}

/// Why the helper refuses the key, with what only the service knows of the cause.
async fn helpers_reasons(
    db: &mut Db,
    cluster: &ClusterRow,
    (decision, grants): (&Decision, &[GrantVerdict]),
    subject: &Subject,
    attempt: &Attempt<'_>,
) -> Result<Vec<String>> {
    let mut bans = db.revocations_banning(&subject.key).await?;
    bans.retain(|revocation| revocation.holds_in(&cluster.name));
    let is_suspension = bans.iter().all(|revocation| revocation.kind == RevocationKind::Suspension);
    let owner = match db.person_key(&subject.key).await? {
        Some(registered) => Some(registered.person),
        None if grants.is_empty() => None,
        None => db.attributed_to(&subject.key).await?.pop(),
    };
    if let Some(owner) = owner
        && let Some(person) = db.bare_person(&owner).await?
        && let Some(why) = person.standing(db.now).why_not(&person.name).filter(|_| bans.is_empty())
    {
        return Ok(vec![why]);
    }
    Ok(match (decision, bans.first().and_then(|revocation| revocation.person.as_ref())) {
        (Decision::Refuse(Refusal::Revoked), Some(person)) if is_suspension => {
            vec![format!("the key is revoked while {person} is suspended")]
        }
        (Decision::Admit { .. }, _) => {
            vec!["the node is gone, or was removed before this grant was made".into()]
        }
        _ => reasons(decision, grants, attempt.account),
    })
}

/// What the key can do there, although no new login with it succeeds.
fn other_way(way: &Access) -> Option<String> {
    match (way.via, &way.person) {
        (Via::Connection, _) => Some("but a connection with it is still open".into()),
        (Via::OnRequest | Via::Role, Some(person)) if way.dormant.is_none() => {
            let approval = approval_remark(&way.approvers, &way.approvals)
                .map(|needs| format!(", which {needs}"));
            Some(format!(
                "but {person} can get in with `keyvouch ssh`, through the {}{}",
                way.kind(),
                approval.unwrap_or_default()
            ))
        }
        _ => None,
    }
}

/// How a way into another account leads on to root.
fn to_root(way: &Access) -> Option<String> {
    let held = way.privileges.iter().find(|held| held.privileges.lead_to_root())?;
    let account = way.account.as_ref().filter(|_| way.dormant.is_none())?;
    Some(format!(
        "but it leads to root from the account {account}, to which grant {} gives {held}",
        held.grant
    ))
}
