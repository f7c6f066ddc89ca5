//! Signing in from a CI job, with the token that its platform gives it.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use keylist::{Digest, Name, Span, Time};
use keyvouch_api::roles::NewToken;
use keyvouch_api::sign_ins::SignIn;
use serde::{Deserialize, Serialize};

use crate::client::{ApiClient, http_for, parse_url};
use crate::config_file::ConfigFile;
use crate::key_file::read_trimmed;
use crate::time::now;

/// A bot's token is replaced when it has less than this left.
const MARGIN: Duration = Duration::from_secs(30);

/// Where a job gets its platform's token.
pub enum Platform {
    /// GitHub Actions makes a new one for each call to this URL.
    GitHub { url: String, bearer: String },
    /// GitLab puts one in a variable, for the whole job.
    Variable(String),
    /// Kubernetes keeps one current in a file.
    File(String),
}

struct BotToken {
    token: String,
    /// By this machine's clock.
    expires_at: Time,
}

/// Encrypted with the platform's token, since a runner's next job may share the home directory.
#[derive(Clone, Serialize, Deserialize)]
struct SealedToken {
    nonce: [u8; NONCE_LEN],
    text: Vec<u8>,
    expires_at: Time,
}

/// A platform's token works once, so a job's later commands use the bot's token that it was exchanged for.
#[derive(Default, Serialize, Deserialize)]
struct JobTokens(BTreeMap<Digest, SealedToken>);

impl ConfigFile for JobTokens {
    const NAME: &str = "job-tokens.toml";
}

impl Platform {
    /// Returns `client` with a way to sign in, as `bot` if that is given, whenever it needs a token.
    pub fn signing_in(self, client: ApiClient, bot: Option<Name>) -> ApiClient {
        let current = Mutex::new(None::<BotToken>);
        client.clone().with_token_from(move || {
            let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
            let token = match current.take().filter(|token| is_fresh(token.expires_at)) {
                Some(token) => token,
                None => {
                    self.sign_in(&client, &bot).context("cannot sign in with this job's token")?
                }
            };
            Ok(current.insert(token).token.clone())
        })
    }

    fn sign_in(&self, client: &ApiClient, bot: &Option<Name>) -> Result<BotToken> {
        let audience = client.endpoint.url.trim_end_matches('/');
        let jwt = match self {
            Self::GitHub { url, bearer } => {
                return exchange(client, from_github(url, bearer, audience)?, bot, None);
            }
            Self::Variable(jwt) => jwt.clone(),
            Self::File(path) => read_trimmed(path)?,
        };
        let [name, key] = ["name", "key"]
            .map(|purpose| Digest::of(format!("{purpose} {audience} {bot:?} {jwt}")));
        let cipher = RandomizedNonceKey::new(&AES_256_GCM_SIV, &key.0)?;
        JobTokens::update(|JobTokens(saved)| {
            saved.retain(|_, sealed| is_fresh(sealed.expires_at));
            if let Some(SealedToken { nonce, mut text, expires_at }) = saved.get(&name).cloned() {
                let token = cipher.open_in_place(Nonce::from(&nonce), Aad::empty(), &mut text)?;
                return Ok(BotToken { token: str::from_utf8(token)?.into(), expires_at });
            }
            let token = exchange(client, jwt, bot, Some(Span::from_secs(3600)))?;
            let mut text = token.token.clone().into_bytes();
            let nonce = *cipher.seal_in_place_append_tag(Aad::empty(), &mut text)?.as_ref();
            saved.insert(name, SealedToken { nonce, text, expires_at: token.expires_at });
            Ok(token)
        })
    }
}

fn is_fresh(expires_at: Time) -> bool {
    now() + MARGIN < expires_at
}

fn exchange(
    client: &ApiClient,
    jwt: String,
    bot: &Option<Name>,
    ttl: Option<Span>,
) -> Result<BotToken> {
    let request = SignIn { jwt: Some(jwt), bot: bot.clone(), ttl, ..SignIn::default() };
    let NewToken { token, details } = client.post(&["sign-ins"], &request)?;
    let lifetime = details.expires_at.and_then(|end| end.since(details.created_at));
    Ok(BotToken { token, expires_at: now() + lifetime.unwrap_or_default() })
}

fn from_github(url: &str, bearer: &str, audience: &str) -> Result<String> {
    #[derive(Deserialize)]
    struct Reply {
        value: String,
    }
    let mut url = parse_url(url)?;
    url.query_pairs_mut().append_pair("audience", audience);
    let request =
        http_for(&url)?.build()?.get(url).bearer_auth(bearer).timeout(Duration::from_secs(30));
    let reply = request.send().map_err(|error| {
        anyhow!("cannot reach GitHub: {}", anyhow::Error::from(error).root_cause())
    })?;
    ensure!(
        reply.status().is_success(),
        "GitHub answers {}; give the job `permissions: id-token: write`",
        reply.status()
    );
    Ok(reply.json::<Reply>().ok().context("GitHub sent no token")?.value)
}
