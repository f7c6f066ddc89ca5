//! Adding and removing issuers. Only admins may, since an issuer's keys stand for all who trust it.

use keyvouch_api::workloads::{AddIssuer, Issuer, SetIssuerKeys};
use serde_json::{Map, Value};

use super::keys;
use crate::near_miss::{Kind, missing};
use crate::oidc::jwt;
use crate::prelude::*;

impl Service {
    pub async fn issuers(&self, actor: &Actor, paging: Paging) -> Result<Listing<Issuer>> {
        actor.authorize(Action::ViewAnyCluster)?;
        Ok(self.store.read().await?.issuers(Window::of(paging)?).await?)
    }

    pub async fn issuer(&self, actor: &Actor, name: &str) -> Result<Issuer> {
        actor.authorize(Action::ViewAnyCluster)?;
        find(&mut self.store.read().await?, name).await
    }
}

impl Change for AddIssuer {
    type Outcome = Issuer;

    fn action(&self) -> Action<'_> {
        Action::ManageBots
    }

    async fn prepare(&self, _: &Service, _: &Actor) -> Result<Urgency> {
        check_keys(&self.url, &self.jwks, &self.ca).await.map(|()| Urgency::Ordinary)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Issuer> {
        let Self { name, url, jwks, ca } = self;
        if write.db.issuer(name.as_str()).await?.is_some() {
            return Err(Error::exists(format!("the issuer {name}"), "issuer list"));
        }
        if write.db.count_issuers().await? >= limits::ISSUERS {
            return Err(Error::conflict(format!("there may be {} issuers", limits::ISSUERS))
                .hint("remove one"));
        }
        let issuer = Issuer {
            name,
            url,
            jwks,
            ca,
            created_at: write.origin.at,
            created_by: write.origin.by.clone(),
        };
        write.db.put_issuer(&issuer, &write.origin).await?;
        write
            .record(None, Event::IssuerAdded { issuer: issuer.clone(), by: write.origin.author() })
            .await?;
        Ok(issuer)
    }
}

#[derive(Clone)]
pub struct ReplaceIssuerKeys<'a>(pub &'a str, pub SetIssuerKeys);

impl Change for ReplaceIssuerKeys<'_> {
    type Outcome = Issuer;

    fn action(&self) -> Action<'_> {
        Action::ManageBots
    }

    async fn prepare(&self, service: &Service, actor: &Actor) -> Result<Urgency> {
        let Issuer { url, .. } = service.issuer(actor, self.0).await?;
        check_keys(&url, &self.1.jwks, &self.1.ca).await.map(|()| Urgency::Urgent)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Issuer> {
        let Self(name, SetIssuerKeys { jwks, ca }) = self;
        let old = find(&mut write.db, name).await?;
        if (&old.jwks, &old.ca) == (&jwks, &ca) {
            return Ok(old);
        }
        let issuer = Issuer {
            jwks,
            ca,
            created_at: write.origin.at,
            created_by: write.origin.by.clone(),
            ..old
        };
        write.db.put_issuer(&issuer, &write.origin).await?;
        write
            .record(
                None,
                Event::IssuerKeysSet { issuer: issuer.clone(), by: write.origin.author() },
            )
            .await?;
        Ok(issuer)
    }
}

/// Removes an issuer with its trusts and join rules, and ends the tokens that came of them.
#[derive(Clone)]
pub struct RemoveIssuer<'a>(pub &'a str);

impl Change for RemoveIssuer<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageBots
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Issuer { name, .. } = find(&mut write.db, self.0).await?;
        write.remove_issuer(&name).await?;
        write.record(None, Event::IssuerRemoved { name }).await
    }
}

impl Write<'_> {
    pub(crate) async fn remove_issuer(&mut self, name: &Name) -> Result<()> {
        for trust in self.db.trusts_in(name).await? {
            self.remove_trust(&trust.id).await?;
        }
        Ok(self.db.delete_issuer(name).await?)
    }
}

pub(crate) async fn find(db: &mut Db, name: &str) -> Result<Issuer> {
    match db.issuer(name).await? {
        Some(found) => Ok(found),
        None => Err(missing(db, Kind::Issuer, name).await),
    }
}

/// Checks the keys that are given, or else that discovery finds some.
async fn check_keys(
    url: &str,
    jwks: &Option<Map<String, Value>>,
    ca: &Option<String>,
) -> Result<()> {
    if url.is_empty()
        || url.len() > keylist::limits::NOTE
        || !url.bytes().all(|c| c.is_ascii_graphic())
    {
        return Err(Error::invalid(
            "url",
            "must be the `iss` of its tokens, such as https://gitlab.com",
        ));
    }
    let texts =
        [("jwks", jwks.as_ref().map(|set| serde_json::json!(set).to_string())), ("ca", ca.clone())];
    for (field, text) in texts.iter().filter_map(|(field, text)| Some((field, text.as_ref()?))) {
        keylist::refuse_private_key(text).map_err(|error| Error::invalid(field, error))?;
        if text.len() > limits::ISSUER_KEYS {
            return Err(Error::invalid(field, format!("may take {} bytes", limits::ISSUER_KEYS)));
        }
    }
    let Some(set) = jwks else {
        return keys::discover(url, ca.as_deref()).await.map(drop).map_err(|failure| {
            Error::invalid("url", format!("discovery failed: {failure}"))
                .hint("check the URL and --ca, or if the service cannot reach the issuer give its keys with --jwks")
        });
    };
    let mut given = set.get("keys").and_then(Value::as_array).into_iter().flatten();
    if set.contains_key("d") || given.any(|key| key.get("d").or(key.get("k")).is_some()) {
        Err(Error::invalid("jwks", "it holds a private or a shared key")
            .hint("give only public keys"))
    } else if jwt::keys_in(set).is_empty() {
        Err(Error::invalid("jwks", "it holds no public key")
            .hint("give a JWK set, which looks like {\"keys\": [...]}"))
    } else if ca.is_some() {
        Err(Error::invalid("ca", "only discovery uses it").hint("give it or `jwks`, not both"))
    } else {
        Ok(())
    }
}
