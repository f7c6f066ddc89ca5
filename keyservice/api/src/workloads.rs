//! Programs and machines that prove who they are with a token from their platform, and so keep no secret.

use std::collections::BTreeMap;
use std::fmt;

use keylist::{Invalid, Labels, Name, Note, Time};
use serde_json::{Map, Value};

/// What a token must say, by the claim's name. A name that starts with `/` is a JSON pointer.
pub type Claims = BTreeMap<Note, Note>;

requests! {
    pub struct AddIssuer {
        pub name: Name,
        /// The `iss` of its tokens.
        pub url: String,
        /// Its public keys, as a JWK set. Without them, the service finds and renews them by discovery.
        #[schema(value_type = Option<Object>)]
        pub jwks: Option<Map<String, Value>>,
        /// The certificates, in PEM, by which discovery verifies the issuer. By default, the system's.
        pub ca: Option<String>,
    }

    /// Replaces how an issuer's keys are found. With no `jwks`, that is by discovery.
    pub struct SetIssuerKeys {
        #[schema(value_type = Option<Object>)]
        pub jwks: Option<Map<String, Value>>,
        pub ca: Option<String>,
    }

    pub struct AddTrust {
        pub issuer: Name,
        /// A token must have all of these, with exactly these values.
        #[schema(value_type = BTreeMap<String, String>)]
        #[serde(deserialize_with = "read_claims")]
        pub claims: Claims,
        /// Needed if anyone can get the issuer's tokens, and no claim names an owner by its id.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub force: Option<bool>,
    }

    pub struct AddJoinRule {
        pub issuer: Name,
        /// A token must have all of these, with exactly these values.
        #[schema(value_type = BTreeMap<String, String>)]
        #[serde(deserialize_with = "read_claims")]
        pub claims: Claims,
        /// The labels given to each node that enrols by the rule.
        #[schema(value_type = Option<BTreeMap<String, String>>)]
        #[serde(default, deserialize_with = "crate::labels::read_optional")]
        pub labels: Option<Labels>,
        /// Enrols ephemeral nodes, for autoscaling. A taken name gets a suffix.
        pub ephemeral: Option<bool>,
        /// The claim that holds the node's name. A Kubernetes token needs none.
        pub name_claim: Option<Note>,
        /// Needed if anyone can get the issuer's tokens, and no claim names an owner by its id.
        pub force: Option<bool>,
    }
}

replies! {
    /// A platform whose tokens the service can verify. Only trusts and join rules give them any right.
    #[derive(PartialEq)]
    pub struct Issuer {
        pub name: Name,
        pub url: String,
        /// Null if the keys are found by discovery.
        #[schema(value_type = Option<Object>)]
        pub jwks: Option<Map<String, Value>>,
        pub ca: Option<String>,
        /// When it was added, or its keys were last set.
        pub created_at: Time,
        pub created_by: String,
    }

    /// A rule by which an issuer's token signs in as a bot.
    pub struct Trust {
        pub id: Name,
        pub bot: Name,
        pub issuer: Name,
        #[schema(value_type = BTreeMap<String, String>)]
        pub claims: Claims,
        pub created_at: Time,
        pub created_by: String,
    }

    /// A rule by which an issuer's token enrols a node.
    pub struct JoinRule {
        pub id: Name,
        pub cluster: Name,
        pub issuer: Name,
        #[schema(value_type = BTreeMap<String, String>)]
        pub claims: Claims,
        #[schema(value_type = BTreeMap<String, String>)]
        pub labels: Labels,
        pub ephemeral: bool,
        pub name_claim: Option<Note>,
        /// What tells a node which service to trust. It is no secret. Audit records leave it out.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub pin: Option<String>,
        pub created_at: Time,
        pub created_by: String,
    }

    /// What an issuer's token said of its holder.
    #[derive(PartialEq, Eq)]
    pub struct Workload {
        pub issuer: Name,
        /// The id of the trust or the join rule that admitted it.
        pub rule: Name,
        pub subject: Option<String>,
        pub repository: Option<String>,
        #[serde(rename = "ref")]
        pub git_ref: Option<String>,
        /// The id of GitHub's run, or of GitLab's pipeline.
        pub run: Option<String>,
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.repository.as_deref().or(self.subject.as_deref());
        f.write_str(name.unwrap_or(self.issuer.as_str()))?;
        self.git_ref.iter().try_for_each(|git_ref| write!(f, " at {git_ref}"))?;
        self.run.iter().try_for_each(|run| write!(f, ", run {run}"))
    }
}

pub fn unique_claims(pairs: Vec<(Note, Note)>) -> Result<Claims, Invalid> {
    let mut claims = Claims::new();
    for (name, value) in pairs {
        if claims.insert(name.clone(), value).is_some() {
            return Err(Invalid(format!(
                "the claim {name} is given twice; add a rule for each value"
            )));
        }
    }
    Ok(claims)
}

/// Reads `NAME=VALUE`.
pub fn parse_claim(text: &str) -> Result<(Note, Note), Invalid> {
    let (name, value) = text.split_once('=').ok_or(Invalid("must be NAME=VALUE".into()))?;
    let is_another = |rest: &str| {
        rest.split_once('=').is_some_and(|(name, _)| name.len() > 2 && !name.contains(':'))
    };
    if value.split(',').skip(1).any(is_another) {
        return Err(Invalid("give each claim by itself, with a --claim of its own".into()));
    }
    Ok((name.parse()?, value.parse()?))
}

fn read_claims<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Claims, D::Error> {
    unique_claims(crate::labels::pairs(from)?).map_err(serde::de::Error::custom)
}

/// Writes claims as `NAME=VALUE`.
pub fn claim_terms(claims: &Claims) -> Vec<String> {
    claims.iter().map(|(name, value)| format!("{name}={value}")).collect()
}
