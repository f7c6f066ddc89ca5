//! `keyvouch init`: a new service's secrets, for replicas that are handed them and keep no disk.

use anyhow::{Result, ensure};

use super::Database;
use crate::data_dir::keyring::Keyring;
use crate::data_dir::{DataDir, write_file};
use crate::secret;

/// Make a new service's keys and admin token without serving, to hand to its replicas
#[derive(clap::Args)]
#[command(after_help = "\
The database is not contacted; the first `serve` sets it up.

Examples:
  keyvouch init --data-dir keyvouch-data --database postgres://keyvouch@db/keyvouch")]
pub struct Init {
    #[command(flatten)]
    database: Database,
}

impl Init {
    pub fn run(self, dir: &DataDir) -> Result<Vec<String>> {
        let (location, path) = (self.database.locate(dir)?, dir.path().display());
        let is_new = || {
            ensure!(
                !dir.keyring().exists(),
                "{path} holds a service already, whose keys are never overwritten; give another --data-dir"
            );
            Ok(())
        };
        // Before the claim, which makes files; and again, in case another `init` was at work.
        is_new()?;
        let _turn = (dir.claim(&location)?, dir.lock_keys()?);
        is_new()?;
        dir.save_database(&location)?;
        write_file(&dir.admin_token(), &format!("{}\n", secret::token("kva")), 0o600)?;
        Keyring::create(dir)?;
        write_file(&dir.ca_certificate(), &Keyring::load(dir)?.tls_authority.certificate, 0o644)?;
        dir.hand_over()?;
        Ok(vec![format!(
            "Made a new service's keys in {path}. Keep that safe: whoever reads it can log in to every node."
        )])
    }
}
