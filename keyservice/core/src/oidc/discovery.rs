//! OpenID Connect discovery.

use jsonwebtoken::jwk::Jwk;
use reqwest::header::ACCEPT;
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use url::Url;

use super::jwt;
use crate::outbound::{self, Answer, Failure};

/// An issuer's configuration. `More` holds the fields that only the caller needs.
#[derive(Deserialize)]
struct Configuration<More> {
    issuer: String,
    jwks_uri: String,
    id_token_signing_alg_values_supported: Option<Vec<String>>,
    #[serde(flatten)]
    more: More,
}

pub struct Discovered {
    pub http: Client,
    /// The algorithms that it says it signs with.
    pub algorithms: Option<Vec<String>>,
    home: Url,
    jwks_uri: String,
}

pub async fn get<T: DeserializeOwned>(what: &str, request: RequestBuilder) -> Result<T, Failure> {
    match outbound::send(request.header(ACCEPT, "application/json")).await? {
        Answer { status: 200, body } => serde_json::from_slice(&body).map_err(|error| {
            Failure::new(format!("its {what} cannot be read: {:.200}", error.to_string()))
        }),
        Answer { status, .. } => Err(Failure::new(format!("it answers {status} for its {what}"))),
    }
}

pub async fn discover<More: DeserializeOwned>(
    issuer: &str,
    ca: Option<&str>,
) -> Result<(Discovered, More), Failure> {
    let home =
        outbound::callable(issuer).ok_or_else(|| Failure::new("the issuer is not an HTTPS URL"))?;
    let http = outbound::client(&home, ca)?;
    let address = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let found: Configuration<More> =
        get(&format!("configuration at {address}"), http.get(&address)).await?;
    if found.issuer != issuer {
        let cause =
            format!("it calls itself `{:.200}`, and the issuer must be exactly that", found.issuer);
        return Err(Failure::new(cause));
    }
    let algorithms = found.id_token_signing_alg_values_supported;
    let discovered = Discovered { http, algorithms, home, jwks_uri: found.jwks_uri };
    discovered.endpoint(&discovered.jwks_uri)?;
    Ok((discovered, found.more))
}

impl Discovered {
    /// Checks a URL from the configuration. An issuer elsewhere must not point the service at its own host.
    pub fn endpoint(&self, text: &str) -> Result<Url, Failure> {
        outbound::callable(text)
            .filter(|url| outbound::is_loopback(&self.home) || !outbound::is_loopback(url))
            .ok_or_else(|| {
                Failure::new(format!(
                    "its endpoint {text:.200} is not an HTTPS URL of another host"
                ))
            })
    }

    pub async fn keys(&self) -> Result<Vec<Jwk>, Failure> {
        let set: Map<String, Value> = get("keys", self.http.get(&self.jwks_uri)).await?;
        let keys = jwt::keys_in(&set);
        if keys.is_empty() { Err(Failure::new("it publishes no signing key")) } else { Ok(keys) }
    }
}
