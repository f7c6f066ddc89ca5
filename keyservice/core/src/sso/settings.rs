//! Setting, showing, testing and removing the identity provider.

use std::sync::Arc;
use std::time::{Duration, Instant};

use keylist::{Note, Span};
use keyvouch_api::sso::{CALLBACK_PATH, SetSso, Sso, SsoSettings, SsoTested};

use super::checks_sql::{Objection, SsoStatus};
use super::provider::Provider;
use super::sql::StoredSso;
use crate::lock::lock;
use crate::outbound::{self, Failure};
use crate::prelude::*;

const CLIENT_SECRET: &str = "client secret";
/// Anybody can start a sign-in, so that asks the provider for its configuration at most this often.
const DISCOVERY_CACHE: Duration = Duration::from_secs(60);
const DAY: u32 = 86_400;

/// What needs an admin's attention. It names nobody.
#[derive(Default)]
pub struct SsoAlerts {
    pub is_failing: bool,
    /// People whom the provider has objected to, many at once.
    pub waiting: u64,
    pub groups_unknown: u64,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::new(Code::Unavailable, format!("the identity provider failed: {failure}"))
    }
}

pub(super) async fn find(db: &mut Db) -> Result<StoredSso> {
    db.sso().await?.ok_or_else(|| {
        Error::new(Code::NotFound, "single sign-on is not set up")
            .hint("an admin runs `keyvouch sso set`")
    })
}

impl Service {
    pub async fn sso(&self, actor: &Actor) -> Result<Sso> {
        actor.authorize(Action::ManageSso)?;
        self.describe_sso(&mut self.store.read().await?).await
    }

    async fn describe_sso(&self, db: &mut Db) -> Result<Sso> {
        let settings = find(db).await?.settings;
        let SsoStatus { checked_at, failure, linked, on_lease, held_back } =
            db.sso_status().await?;
        Ok(Sso {
            settings,
            redirect_uris: self.redirect_uris(),
            checked_at,
            failure,
            linked,
            on_lease,
            held_back,
            refused: db.objected_to(Objection::Refused, true).await?,
            without_groups: db.objected_to(Objection::NoGroups, true).await?,
            groups_unknown: db.with_unknown_groups().await?,
        })
    }

    pub async fn has_sso(&self) -> Result<bool> {
        Ok(self.store.read_credentials().await?.sso().await?.is_some())
    }

    pub async fn sso_alerts(&self) -> Result<SsoAlerts> {
        let mut db = self.store.read().await?;
        if db.sso().await?.is_none() {
            return Ok(SsoAlerts::default());
        }
        let sso = self.describe_sso(&mut db).await?;
        Ok(SsoAlerts {
            is_failing: sso.failure.is_some(),
            waiting: (sso.refused.len() + sso.without_groups.len()) as u64,
            groups_unknown: sso.groups_unknown.len() as u64,
        })
    }

    pub async fn test_sso(&self, actor: &Actor) -> Result<SsoTested> {
        actor.authorize(Action::ManageSso)?;
        let sso = find(&mut self.store.read().await?).await?;
        let (provider, _) = self.working_provider(&sso).await?;
        let warnings = [
            (!provider.may_renew()).then(|| format!(
                "the provider gives no refresh tokens, so without SCIM a leaver keeps their access for up to {}",
                sso.settings.lease
            )),
            sso.settings.allow.is_empty().then(|| {
                "no --allow rule is set, so only people whom SCIM made or who are linked can sign in".into()
            }),
        ];
        Ok(SsoTested {
            scopes: provider.scopes(),
            issuer: sso.settings.issuer,
            redirect_uris: self.redirect_uris(),
            warnings: warnings.into_iter().flatten().collect(),
        })
    }

    pub fn redirect_uris(&self) -> Vec<String> {
        self.endpoints.urls.iter().map(|url| format!("{url}{CALLBACK_PATH}")).collect()
    }

    async fn discover(&self, sso: &StoredSso) -> Result<Provider, Failure> {
        let secret =
            self.keyring().decrypt(CLIENT_SECRET, &sso.client_secret).ok_or_else(|| {
                Failure::new(
                    "this replica's keyring cannot decrypt the client's secret; set that again",
                )
            })?;
        Provider::discover(sso.settings.clone(), secret).await
    }

    /// The provider and its keys, if it answers and accepts the client.
    pub(super) async fn working_provider(
        &self,
        sso: &StoredSso,
    ) -> Result<(Provider, Vec<jsonwebtoken::jwk::Jwk>), Failure> {
        let provider = self.discover(sso).await?;
        provider.check_client(self.redirect_uris().into_iter().next().unwrap_or_default()).await?;
        let keys = provider.keys().await?;
        Ok((provider, keys))
    }

    pub(super) async fn recent_provider(&self, sso: &StoredSso) -> Result<Arc<Provider>> {
        if let Some((of, at, provider)) = &*lock(&self.discovered)
            && of == sso
            && at.elapsed() < DISCOVERY_CACHE
        {
            return Ok(provider.clone());
        }
        let provider = Arc::new(self.discover(sso).await?);
        *lock(&self.discovered) = Some((sso.clone(), Instant::now(), provider.clone()));
        Ok(provider)
    }
}

/// Trims one line of text, and refuses an empty one.
fn line(field: &str, text: &str) -> Result<String> {
    let text: Note = text.trim().parse().map_err(|error| Error::invalid(field, error))?;
    if text.as_str().is_empty() {
        return Err(Error::invalid(field, "is empty").hint("fill it in"));
    }
    Ok(text.to_string())
}

fn period(field: &str, given: Option<Span>, default: u32, most: u32) -> Result<Span> {
    match given.unwrap_or(Span::from_secs(default)) {
        span if (1..=most).contains(&span.secs()) => Ok(span),
        _ => Err(Error::invalid(field, format!("must be from 1s to {}", Span::from_secs(most)))),
    }
}

pub(crate) fn checked(request: &SetSso) -> Result<SsoSettings> {
    let issuer = line("issuer", &request.issuer)?;
    let url = outbound::callable(&issuer).filter(|url| url.query().or(url.fragment()).is_none());
    let url = url.ok_or_else(|| {
        Error::invalid(
            "issuer",
            "must be an HTTPS URL with no query, such as https://login.example.com",
        )
    })?;
    if url.path().contains("/.well-known/") {
        return Err(Error::invalid("issuer", "this is the address of its configuration")
            .hint("give the `issuer` that is named there"));
    }
    if let Some(ca) = &request.ca {
        keylist::refuse_private_key(ca).map_err(|_| {
            Error::invalid("ca", "this holds a private key").hint("give only the certificates")
        })?;
        outbound::client(&url, Some(ca)).map_err(|error| Error::invalid("ca", error))?;
    }
    let allow = request.allow.clone().unwrap_or_default();
    for (claim, values) in &allow {
        if values.is_empty() {
            return Err(Error::invalid("allow", "a claim has no value")
                .hint("give one, or leave the claim out"));
        }
        values.iter().chain([claim]).try_for_each(|text| line("allow", text).map(drop))?;
    }
    let scopes = request.scopes.as_ref().map(|scopes| {
        scopes
            .iter()
            .flat_map(|text| text.split_whitespace())
            .map(|scope| line("scopes", scope))
            .collect()
    });
    Ok(SsoSettings {
        issuer,
        client_id: line("client_id", &request.client_id)?,
        ca: request.ca.clone(),
        scopes: scopes.transpose()?,
        groups_claim: line("groups_claim", request.groups_claim.as_deref().unwrap_or("groups"))?,
        login_claim: request
            .login_claim
            .as_ref()
            .map(|claim| line("login_claim", claim))
            .transpose()?,
        allow,
        check_every: period("check_every", request.check_every, 15 * 60, DAY)?,
        lease: period("lease", request.lease, 30 * DAY, 365 * DAY)?,
    })
}

/// It does not call the provider, so settings can be fixed while that is down.
impl Change for SetSso {
    type Outcome = Sso;

    fn action(&self) -> Action<'_> {
        Action::ManageSso
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<Sso> {
        let mut new = StoredSso { settings: checked(&self)?, client_secret: String::new() };
        let old = write.db.sso().await?.filter(|old| old.client() == new.client());
        new.client_secret = match (&self.client_secret, &old) {
            (Some(secret), _) => {
                write.service.keyring().encrypt(CLIENT_SECRET, &line("client_secret", secret)?)?
            }
            (None, Some(old)) => old.client_secret.clone(),
            (None, None) => {
                return Err(Error::invalid("client_secret", "is missing")
                    .hint("a new issuer or client needs its own"));
            }
        };
        if old.as_ref() != Some(&new) {
            if old.is_none_or(|old| old.settings != new.settings) {
                let owner = write.db.sso_owner().await?;
                write.warn_if_owned(&owner, "the settings of single sign-on");
            }
            write.db.put_sso(&new).await?;
            write.record(None, Event::SsoSet(new)).await?;
        }
        write.service.describe_sso(&mut write.db).await
    }
}

#[derive(Clone)]
pub struct RemoveSso;

impl Change for RemoveSso {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManageSso
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let issuer = find(&mut write.db).await?.settings.issuer;
        write.db.delete_sso().await?;
        write.record(None, Event::SsoRemoved { issuer }).await
    }
}
