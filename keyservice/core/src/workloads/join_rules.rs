//! Join rules, by which a machine enrols with its platform's token.

use keylist::join::Pin;
use keyvouch_api::workloads::{AddJoinRule, JoinRule};

use super::attest::{Attested, refusal};
use super::{claims, issuers};
use crate::prelude::*;
use crate::{join_tokens, secret};

/// Where a token that is bound to a pod names the pod's node.
const KUBERNETES_NODE: &str = "/kubernetes.io/node/name";

/// A token that matches a join rule.
pub(crate) struct RuleMatch {
    pub token: Attested,
    pub rule: JoinRule,
    /// The node's name, if the token decides it.
    pub name: Option<Name>,
}

impl Service {
    pub async fn join_rules(
        &self,
        actor: &Actor,
        cluster: &str,
        paging: Paging,
    ) -> Result<Listing<JoinRule>> {
        let (mut db, cluster) = self.view(actor, cluster).await?;
        Ok(db.join_rules(&cluster.name, Window::of(paging)?).await?.map(|rule| self.with_pin(rule)))
    }

    fn with_pin(&self, rule: JoinRule) -> JoinRule {
        JoinRule { pin: Some(Pin(self.pin()).to_string()), ..rule }
    }

    pub(crate) async fn match_join_rule(&self, jwt: &str) -> Result<RuleMatch> {
        let token = self.attest(jwt).await?;
        let mut db = self.store.read().await?;
        let mut rules = Vec::new();
        for issuer in &token.issuers {
            rules.extend(db.join_rules_in(&issuer.name).await?);
        }
        rules.retain(|rule| token.has(&rule.claims));
        if let [first, second, ..] = &rules[..] {
            let cause = format!(
                "it matches both {} of {} and {} of {}",
                first.id, first.cluster, second.id, second.cluster
            );
            return Err(refusal(cause)
                .hint("remove one of these join rules, or give them claims that tell them apart"));
        }
        let rule = rules.pop().ok_or_else(|| token.matches_no("join rule"))?;
        let claim = rule.name_claim.as_ref().map(|claim| claim.as_str());
        let named = |claim| {
            let name = token.claim(claim).and_then(|name| name.parse().ok());
            name.ok_or_else(|| {
                refusal(format!("it has no node's name in `{claim}`"))
                    .hint("with Kubernetes, use a token that is bound to a pod")
            })
        };
        let name = claim
            .or(token.is_from_kubernetes().then_some(KUBERNETES_NODE))
            .map(named)
            .transpose()?;
        Ok(RuleMatch { token, rule, name })
    }
}

#[derive(Clone)]
pub struct MakeJoinRule<'a>(pub &'a str, pub AddJoinRule);

impl Change for MakeJoinRule<'_> {
    type Outcome = JoinRule;

    fn action(&self) -> Action<'_> {
        Action::AddJoinRule(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<JoinRule> {
        let Self(cluster, AddJoinRule { issuer, claims, labels, ephemeral, name_claim, force }) =
            self;
        let cluster = write.cluster(cluster).await?.name;
        claims::check(&claims, &issuers::find(&mut write.db, issuer.as_str()).await?, force)?;
        let rule = JoinRule {
            id: secret::id("u"),
            labels: join_tokens::checked(labels.unwrap_or_default())?,
            ephemeral: ephemeral == Some(true),
            pin: None,
            created_at: write.origin.at,
            created_by: write.origin.by.clone(),
            cluster,
            issuer,
            claims,
            name_claim,
        };
        let includes = |a: &JoinRule, b: &JoinRule| {
            a.claims.iter().all(|(name, value)| b.claims.get(name) == Some(value))
        };
        let gives = |rule: &JoinRule| {
            (rule.cluster.clone(), rule.labels.clone(), rule.ephemeral, rule.name_claim.clone())
        };
        let others = write.db.join_rules_in(&rule.issuer).await?;
        match others.into_iter().find(|old| includes(old, &rule) || includes(&rule, old)) {
            Some(old) if old.claims == rule.claims && gives(&old) == gives(&rule) => {
                return Ok(write.service.with_pin(old));
            }
            Some(JoinRule { id, cluster, .. }) => {
                let cause =
                    format!("a token would match both this and the join rule {id} of {cluster}");
                return Err(Error::conflict(cause)
                    .field("claims")
                    .hint("remove that one first, or give claims that tell them apart"));
            }
            None => {}
        }
        if write.db.join_rules(&rule.cluster, Window::new(None, None)?).await?.items.len()
            >= limits::RULES
        {
            return Err(Error::conflict(format!(
                "a cluster may have {} join rules",
                limits::RULES
            ))
            .hint("remove one"));
        }
        write.db.insert_join_rule(&rule, &write.origin).await?;
        let event = Event::JoinRuleAdded { rule: rule.clone(), by: write.origin.author() };
        write.record(Some(&rule.cluster), event).await?;
        Ok(write.service.with_pin(rule))
    }
}

/// Removes a join rule. Nodes that enrolled by it stay.
#[derive(Clone)]
pub struct RemoveJoinRule<'a>(pub &'a str, pub &'a str);

impl Change for RemoveJoinRule<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageJoinTokens(self.0)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(cluster, id) = self;
        let cluster = write.cluster(cluster).await?.name;
        let rule = write.db.join_rule(id).await?.filter(|rule| rule.cluster == cluster);
        let rule = rule.ok_or_else(|| {
            Error::not_found("join rule with the id", id, &format!("join-rule list {cluster}"))
        })?;
        write.db.delete_join_rule(&rule.id).await?;
        write.record(Some(&cluster), Event::JoinRuleRemoved { id: rule.id }).await
    }
}
