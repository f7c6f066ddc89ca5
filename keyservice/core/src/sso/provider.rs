//! The OpenID Connect client: discovery, the code flow with PKCE, and renewal.

use base64ct::{Base64UrlUnpadded, Encoding};
use jsonwebtoken::jwk::Jwk;
use keylist::{Digest, Time};
use keyvouch_api::sso::SsoSettings;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use serde_json::Map;
use url::{Url, form_urlencoded};

use super::claims::Claims;
use super::id_token::{self, Expected};
use crate::oidc::discovery::{self, Discovered, get};
use crate::outbound::{self, Failure};
use crate::secret;

const USUAL_SCOPES: [&str; 4] = ["email", "profile", "groups", "offline_access"];
/// The errors with which a token endpoint refuses the person, and not the client or the request.
const REFUSALS: [&str; 7] = [
    "invalid_grant",
    "access_denied",
    "interaction_required",
    "login_required",
    "consent_required",
    "unauthorized",
    "admin_policy_enforced",
];

#[derive(Deserialize)]
struct Metadata {
    authorization_endpoint: String,
    token_endpoint: String,
    userinfo_endpoint: Option<String>,
    scopes_supported: Option<Vec<String>>,
    grant_types_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

pub struct Provider {
    pub settings: SsoSettings,
    client_secret: String,
    issuer: Discovered,
    metadata: Metadata,
    authorization_endpoint: Url,
}

/// The random values that tie the provider's answer to one browser's visit.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: String,
    redirect_uri: String,
}

impl Attempt {
    pub fn new(redirect_uri: String) -> Self {
        let [state, nonce, verifier] = [(); 3].map(|()| hex::encode(secret::random()));
        Self { state, nonce, verifier, redirect_uri }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tokens {
    access_token: Option<String>,
    id_token: Option<String>,
    pub refresh_token: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

pub enum Renewal {
    Granted(Tokens),
    Refused,
    Failed(Failure),
}

fn offers(list: &Option<Vec<String>>, value: &str) -> Option<bool> {
    list.as_ref().map(|list| list.iter().any(|offered| offered == value))
}

impl Provider {
    pub async fn discover(settings: SsoSettings, client_secret: String) -> Result<Self, Failure> {
        let (issuer, metadata): (_, Metadata) =
            discovery::discover(&settings.issuer, settings.ca.as_deref()).await?;
        for endpoint in metadata.userinfo_endpoint.iter().chain([&metadata.token_endpoint]) {
            issuer.endpoint(endpoint)?;
        }
        let authorization_endpoint = issuer.endpoint(&metadata.authorization_endpoint)?;
        Ok(Self { settings, client_secret, issuer, metadata, authorization_endpoint })
    }

    pub async fn keys(&self) -> Result<Vec<Jwk>, Failure> {
        self.issuer.keys().await
    }

    pub fn scopes(&self) -> Vec<String> {
        let is_offered = |scope: &&str| {
            offers(&self.metadata.scopes_supported, scope).unwrap_or(*scope != "groups")
        };
        let usual = || USUAL_SCOPES.into_iter().filter(is_offered).map(Into::into).collect();
        let others: Vec<String> = self.settings.scopes.clone().unwrap_or_else(usual);
        ["openid".into()]
            .into_iter()
            .chain(others.into_iter().filter(|scope| scope != "openid"))
            .collect()
    }

    /// False if the provider says that it gives no refresh tokens.
    pub fn may_renew(&self) -> bool {
        offers(&self.metadata.grant_types_supported, "refresh_token") != Some(false)
    }

    pub fn authorization_url(&self, attempt: &Attempt) -> Url {
        let mut url = self.authorization_endpoint.clone();
        // The standard gives a refresh token only with consent. Entra gives one anyway, and when
        // asked for consent it turns away users who may not give it.
        let is_entra =
            url.host_str().is_some_and(|host| host.starts_with("login.microsoftonline."));
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &self.settings.client_id)
            .append_pair("redirect_uri", &attempt.redirect_uri)
            .append_pair("scope", &self.scopes().join(" "))
            .append_pair("state", &attempt.state)
            .append_pair("nonce", &attempt.nonce)
            .append_pair(
                "code_challenge",
                &Base64UrlUnpadded::encode_string(&Digest::of(&attempt.verifier).0),
            )
            .append_pair("code_challenge_method", "S256")
            // Google's way to ask for a refresh token.
            .append_pair("access_type", "offline")
            .extend_pairs((!is_entra).then_some(("prompt", "consent")));
        url
    }

    /// Exchanges the code that a browser has brought. Returns the claims and any refresh token.
    pub async fn redeem(
        &self,
        code: &str,
        attempt: &Attempt,
        now: Time,
    ) -> Result<(Claims, Option<String>), Failure> {
        let (status, tokens) = self.send_code(code, attempt).await?;
        if status != 200 {
            return Err(tokens.failure(status));
        } else if tokens.id_token.is_none() {
            return Err(Failure::new("it sent no ID token"));
        }
        let claims = self.claims(&tokens, &self.keys().await?, Some(&attempt.nonce), now).await?;
        Ok((claims, tokens.refresh_token))
    }

    /// Fails unless the provider accepts the client's id and secret. It sends a code that cannot be
    /// right, and sees whether the provider objects to the code or to the client.
    pub async fn check_client(&self, redirect_uri: String) -> Result<(), Failure> {
        let attempt = Attempt::new(redirect_uri);
        let (status, tokens) = self.send_code("keyvouch-self-test", &attempt).await?;
        match (status, tokens.error.as_deref()) {
            (_, Some("invalid_client" | "unauthorized_client")) | (401, _) => Err(Failure::new(
                format!("{}; check the client's id and secret", tokens.failure(status)),
            )),
            (400 | 403, Some(_)) => Ok(()),
            _ => Err(tokens.failure(status)),
        }
    }

    async fn send_code(&self, code: &str, attempt: &Attempt) -> Result<(u16, Tokens), Failure> {
        self.ask_for_tokens(&[
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &attempt.redirect_uri),
            ("code_verifier", &attempt.verifier),
        ])
        .await
    }

    pub async fn renew(&self, refresh_token: &str) -> Renewal {
        let form = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        match self.ask_for_tokens(&form).await {
            Ok((200, tokens)) if tokens.access_token.is_some() => Renewal::Granted(tokens),
            Ok((400..=403, tokens))
                if tokens.error.as_deref().is_some_and(|error| REFUSALS.contains(&error)) =>
            {
                Renewal::Refused
            }
            Ok((status, tokens)) => Renewal::Failed(tokens.failure(status)),
            Err(failure) => Renewal::Failed(failure),
        }
    }

    async fn ask_for_tokens(&self, fields: &[(&str, &str)]) -> Result<(u16, Tokens), Failure> {
        let mut request = self.issuer.http.post(&self.metadata.token_endpoint);
        let mut fields = fields.to_vec();
        let (id, secret) = (&self.settings.client_id, &self.client_secret);
        if offers(&self.metadata.token_endpoint_auth_methods_supported, "client_secret_basic")
            == Some(false)
        {
            fields.extend([("client_id", id.as_str()), ("client_secret", secret)]);
        } else {
            let encoded =
                |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
            request = request.basic_auth(encoded(id), Some(encoded(secret)));
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let answer = outbound::send(request.header(ACCEPT, "application/json").body(form)).await?;
        Ok((answer.status, serde_json::from_slice(&answer.body).unwrap_or_default()))
    }

    /// Verifies the ID token, if there is one, and adds what the userinfo endpoint says.
    pub async fn claims(
        &self,
        tokens: &Tokens,
        keys: &[Jwk],
        nonce: Option<&str>,
        now: Time,
    ) -> Result<Claims, Failure> {
        let usual = ["RS256".to_owned()];
        let algorithms = self.issuer.algorithms.as_deref().unwrap_or(&usual);
        let SsoSettings { issuer, client_id, .. } = &self.settings;
        let expected = Expected { keys, algorithms, issuer, client_id, nonce, now };
        let id_token = tokens.id_token.as_ref().map(|token| id_token::verify(token, &expected));
        let id_token = id_token
            .transpose()
            .map_err(|fault| Failure::new(format!("its ID token is refused: {fault}")))?;
        let mut userinfo = Map::new();
        if let Some((endpoint, token)) =
            self.metadata.userinfo_endpoint.as_ref().zip(tokens.access_token.as_ref())
        {
            userinfo = get("userinfo", self.issuer.http.get(endpoint).bearer_auth(token)).await?;
            if id_token.as_ref().is_some_and(|claims| claims.get("sub") != userinfo.get("sub")) {
                return Err(Failure::new(
                    "its userinfo is about another account than its ID token",
                ));
            }
        }
        Ok(Claims { id_token, userinfo })
    }
}

impl Tokens {
    fn failure(&self, status: u16) -> Failure {
        let said = [&self.error, &self.error_description].into_iter().flatten();
        let said = String::from_iter(said.map(|text| format!(": {text:.300}")));
        let cause = format!("its token endpoint answers {status}{said}");
        // With other statuses, a proxy may have given up while the provider went on.
        if matches!(status, 300..=499 | 503) {
            Failure::new(cause)
        } else {
            Failure::in_doubt(cause)
        }
    }
}
