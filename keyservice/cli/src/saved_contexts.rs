//! The services that this user has saved, with their tokens.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use keylist::Name;
use keyvouch_api::near_miss::did_you_mean;

use crate::client::Endpoint;
use crate::config_file::ConfigFile;

#[derive(Default, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contexts {
    pub current: Option<Name>,
    #[serde(default)]
    pub contexts: BTreeMap<Name, Endpoint>,
}

impl ConfigFile for Contexts {
    const NAME: &str = "contexts.toml";
}

impl Contexts {
    pub fn get(&self, name: &Name) -> Result<&Endpoint> {
        self.contexts.get(name).with_context(|| {
            let hint = did_you_mean(name.as_str(), self.contexts.keys().map(Name::as_str));
            format!(
                "there is no context {name}; {}",
                hint.unwrap_or("see `keyvouch context list`".into())
            )
        })
    }

    /// The name of a context that has this URL, preferring the current context. With no URL, the
    /// name of the current context.
    pub fn name_for(&self, url: Option<&str>) -> Option<Name> {
        let Some(url) = url else { return self.current.clone() };
        let has_url = |name: &&Name| self.get(name).is_ok_and(|saved| saved.url == url);
        self.current.iter().chain(self.contexts.keys()).find(has_url).cloned()
    }

    /// Saves a context, and makes it current if `make_current` is set or no context is current.
    pub fn save(name: &Name, endpoint: Endpoint, make_current: bool) -> Result<()> {
        Self::update(|saved| {
            saved.contexts.insert(name.clone(), endpoint);
            if make_current || saved.current.is_none() {
                saved.current = Some(name.clone());
            }
            Ok(())
        })
    }
}
