//! Finds the service from a flag, the environment, the current context or the local data directory.

use anyhow::{Context, Result};
use keyvouch_data_dir::DataDir;

use crate::client::Endpoint;
use crate::contexts::Contexts;
use crate::key_file::read_trimmed as read;
use crate::{Global, authority};

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn endpoint(global: &Global) -> Result<Endpoint> {
    let dir = || global.data_dir();
    let no_service = "no service is set up here: run `keyvouch login URL`, set KEYVOUCH_URL and KEYVOUCH_TOKEN, give --data-dir, or run `keyvouch serve`";
    if global.has_data_dir_flag {
        let dir = dir()?;
        let named = variable("KEYVOUCH_URL");
        let url = read(dir.local_url()).context(no_service)?;
        // KEYVOUCH_TOKEN belongs to KEYVOUCH_URL, so it must not be sent to a different service.
        if named.is_some_and(|named| named.trim_end_matches('/') != url) {
            let token =
                read(dir.admin_token()).context("unset KEYVOUCH_URL, or leave out --data-dir")?;
            return Ok(Endpoint { url, token, ca: Some(read(dir.ca_certificate())?), key: None });
        }
    } else if let Some(name) = &global.context {
        return Contexts::load()?.get(name).cloned();
    }
    let token = match variable("KEYVOUCH_TOKEN") {
        None => {
            variable("KEYVOUCH_TOKEN_FILE").map(read).transpose().context("KEYVOUCH_TOKEN_FILE")?
        }
        token => token.map(|token| token.trim().to_owned()),
    };
    let ca = variable("KEYVOUCH_CA").map(|ca| authority::read_pem(&ca));
    let url = variable("KEYVOUCH_URL");
    let ca = ca.transpose().context("KEYVOUCH_CA")?;
    if (url.is_none() || token.is_none())
        && global.data_dir.is_none()
        && let contexts = Contexts::load()?
        && let Some(name) = contexts.name_for(url.as_deref().map(|url| url.trim_end_matches('/')))
    {
        let saved = contexts.get(&name)?;
        return Ok(Endpoint {
            token: token.unwrap_or(saved.token.clone()),
            ca: ca.or(saved.ca.clone()),
            ..saved.clone()
        });
    }
    match (url, token) {
        (Some(url), Some(token)) => {
            let is_own = |dir: &DataDir| read(dir.local_url()).is_ok_and(|own| own == url);
            let own_ca = || read(dir().ok().filter(is_own)?.ca_certificate()).ok();
            Ok(Endpoint { ca: ca.or_else(own_ca), url, token, key: None })
        }
        // Send the local admin token only to a server that the local CA has certified.
        (url, token) => {
            let dir = dir()?;
            let own_url = read(dir.local_url()).context(no_service)?;
            let url = url.unwrap_or_else(|| own_url.clone());
            anyhow::ensure!(
                url == own_url || url.starts_with("https://"),
                "set KEYVOUCH_TOKEN for {url}"
            );
            let token =
                token.map_or_else(|| read(dir.admin_token()), Ok).context("set KEYVOUCH_TOKEN")?;
            Ok(Endpoint { url, token, ca: Some(read(dir.ca_certificate())?), key: None })
        }
    }
}
