//! `keyvouch init`: sets up a service, for replicas that are given its keys and have no lasting disk.

use anyhow::{Result, ensure};
use keyvouch_core::service::Service;
use keyvouch_core::setup;
use keyvouch_data_dir::{DataDir, write_file};

use super::{Database, block_on, serve};

/// Set up a new service's database, keys and admin token as the first `serve` does, without serving
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch init --data-dir keyvouch-data --database postgres://keyvouch@db/keyvouch")]
pub struct Init {
    #[command(flatten)]
    database: Database,
}

impl Init {
    pub fn run(self, dir: &DataDir) -> Result<Vec<String>> {
        let location = self.database.locate(dir)?;
        let path = dir.path().display();
        ensure!(
            !dir.keyring().exists(),
            "{path} holds a service already, whose keys are never overwritten; give another --data-dir"
        );
        let _lock = dir.create_and_lock(&location)?;
        block_on(async {
            let (store, keyring) = serve::open(dir, &location, true).await?;
            dir.save_database(&location)?;
            write_file(&dir.ca_certificate(), &keyring.tls_authority.certificate, 0o644)?;
            let service = Service::offline(store, keyring);
            setup::start(&service, dir).await?;
            service.close().await;
            Ok(())
        })?;
        dir.chown_to_owner()?;
        Ok(vec![format!(
            "Made a new service in {path}. Keep that safe: whoever reads it can log in to every node."
        )])
    }
}
