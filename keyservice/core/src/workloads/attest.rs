//! Verifying an issuer's token, and using it up.

use std::time::Duration;

use futures_util::future::join_all;
use keylist::{Digest, Time};
use keyvouch_api::workloads::{Claims, Issuer, Workload};
use serde_json::Value;

use super::claims;
use crate::clipping::clipped;
use crate::oidc::jwt::{LEEWAY, signed_claims};
use crate::prelude::*;

/// The claims that say which job a token is for: GitHub's, and then GitLab's.
const REPOSITORY: [&str; 2] = ["repository", "project_path"];
const RUN: [&str; 2] = ["run_id", "pipeline_id"];

/// A token that an issuer has signed for this service, and that has not expired.
pub struct Attested {
    /// Each issuer whose keys verify it. There is at least one.
    pub(super) issuers: Vec<Issuer>,
    claims: Value,
    /// What marks it as used.
    once: Digest,
}

pub(super) fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Unauthenticated, format!("the token is refused: {cause}"))
}

impl Service {
    pub(super) async fn attest(&self, jwt: &str) -> Result<Attested> {
        let jwt = jwt.trim();
        let unverified = jsonwebtoken::dangerous::insecure_decode::<Value>(jwt);
        let unverified = unverified.map_err(|_| refusal("it is not a signed JWT"))?;
        let url = clipped(unverified.claims["iss"].as_str().unwrap_or_default());
        let candidates = self.store.read().await?.issuers_at(&url).await?;
        let mut error = refusal(format!("the service knows no issuer `{url:.200}`"))
            .hint("an admin adds it with `keyvouch issuer add`");
        let key_id = unverified.header.kid.as_deref();
        let sets =
            join_all(candidates.iter().map(|issuer| self.issuer_keys.of(issuer, key_id))).await;
        let mut issuers = Vec::new();
        let mut claims = None;
        for (issuer, set) in candidates.into_iter().zip(sets) {
            match set.map(|set| signed_claims(jwt, &set.keys, set.algorithms.as_deref())) {
                Ok(Ok(signed)) => {
                    claims = Some(Value::Object(signed));
                    issuers.push(issuer);
                }
                Ok(Err(fault)) => error = refusal(fault),
                Err(_) => {
                    error = Error::new(
                        Code::Unavailable,
                        "the service cannot get the keys of the token's issuer",
                    )
                    .hint("see the service's log")
                }
            }
        }
        let claims = claims.ok_or(error)?;
        self.check_time_and_audience(&claims)?;
        // An ECDSA signature has a twin that anyone can work out, so it is no part of this.
        let signed = jwt.rsplit_once('.').map(|(signed, _)| signed);
        let once = Digest::of(
            serde_json::json!([url, claims::text(&claims, "jti").as_deref().or(signed)])
                .to_string(),
        );
        Ok(Attested { issuers, claims, once })
    }

    fn check_time_and_audience(&self, claims: &Value) -> Result<()> {
        let now = self.now().unix_ms() as f64 / 1000.0;
        let has_begun = |name| {
            claims.get(name).is_none_or(|at| at.as_f64().is_some_and(|at| at < now + LEEWAY))
        };
        let urls = &self.endpoints.urls;
        let is_ours = |audience: &Value| {
            audience
                .as_str()
                .is_some_and(|named| urls.iter().any(|url| url == named.trim_end_matches('/')))
        };
        if !claims["exp"].as_f64().is_some_and(|at| now < at) {
            Err(refusal("it has expired, or has no `exp`")
                .hint("get a new one, and check both clocks"))
        } else if !claims["iat"].is_number() {
            Err(refusal("it has no `iat`").hint("have the issuer say when it issued the token"))
        } else if !has_begun("iat") || !has_begun("nbf") {
            Err(refusal("it is not valid yet").hint("check both clocks"))
        } else if !is_ours(&claims["aud"])
            && !claims["aud"].as_array().is_some_and(|all| all.iter().any(is_ours))
        {
            Err(refusal(format!("its audience is {:.200}", claims["aud"].to_string()))
                .hint(format!("it must be {}", urls.join(" or "))))
        } else {
            Ok(())
        }
    }
}

impl Attested {
    pub(super) fn has(&self, wanted: &Claims) -> bool {
        claims::are_in(wanted, &self.claims)
    }

    pub(super) fn claim(&self, name: &str) -> Option<String> {
        claims::text(&self.claims, name)
    }

    pub(super) fn is_from_kubernetes(&self) -> bool {
        self.claims.get("kubernetes.io").is_some()
    }

    pub(crate) fn workload(&self, issuer: &Name, rule: &Name) -> Workload {
        let first = |names: &[&str]| {
            names.iter().find_map(|name| self.claim(name)).map(|text| clipped(&text))
        };
        Workload {
            issuer: issuer.clone(),
            rule: rule.clone(),
            subject: first(&["sub"]),
            repository: first(&REPOSITORY),
            git_ref: first(&["ref"]),
            run: first(&RUN),
        }
    }

    /// Says what the token's holder needs to know to write a rule for it.
    pub(super) fn matches_no(&self, rule: &str) -> Error {
        let telling = ["repository_id", "project_id", "ref", "sub"];
        let found =
            telling.iter().filter_map(|name| Some(format!("{name}={:.200}", self.claim(name)?)));
        refusal(format!("it is from the issuer {}, but matches no {rule}", self.issuers[0].name))
            .hint(format!("among its claims are {}", Vec::from_iter(found).join(" ")))
    }

    /// Marks the token as used. It fails if it was used, or if `issuer` is no longer as it was.
    pub(crate) async fn spend(&self, db: &mut Db, issuer: &Name) -> Result<()> {
        if !db.issuer(issuer.as_str()).await?.is_some_and(|now| self.issuers.contains(&now)) {
            return Err(refusal("its issuer has just been changed").hint("try again"));
        }
        let time = |name| {
            Time::from_unix_ms((self.claims[name].as_f64().unwrap_or_default() * 1000.0) as i64)
        };
        if time("iat") + Duration::from_secs(1) <= db.recovered_at().await? {
            return Err(
                refusal("it is from before the service's last recovery").hint("get a new one")
            );
        }
        // The token may have expired while this waited for the write lock.
        match db.use_challenge(self.once, time("exp"), Duration::from_secs(3600)).await? {
            true => Ok(()),
            false => Err(refusal("it has been used, and works only once").hint("get a new one")),
        }
    }
}
