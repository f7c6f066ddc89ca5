//! The TOML files in the user's configuration folder.

use std::io::ErrorKind;

use anyhow::{Context, Result, anyhow};
use keyvouch_data_dir::{create_private_dir, user_dirs, write_file};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A TOML file in the user's configuration folder. A missing file reads as `Self::default()`.
pub trait ConfigFile: Default + Serialize + DeserializeOwned {
    const NAME: &str;

    fn load() -> Result<Self> {
        let Some(path) = user_dirs().get_config_file(Self::NAME) else {
            return Ok(Self::default());
        };
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        // Print only the message. The full error quotes the line, which may hold a token.
        toml::from_str(&text)
            .map_err(|error| anyhow!("fix or delete {}: {}", path.display(), error.message()))
    }

    /// Changes the file under a lock, so that concurrent commands lose no update.
    fn update<T>(change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let folder = user_dirs().get_config_home();
        let folder = folder.context("there is no home directory; set XDG_CONFIG_HOME")?;
        create_private_dir(&folder)?;
        let lock = std::fs::File::open(&folder)?;
        lock.lock()?;
        let mut contents = Self::load()?;
        let result = change(&mut contents)?;
        write_file(&folder.join(Self::NAME), &toml::to_string(&contents)?, 0o600)?;
        Ok(result)
    }
}
