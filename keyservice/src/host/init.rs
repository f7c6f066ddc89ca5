//! `keyvouch init`: sets up a service in advance, for replicas that have no persistent disk.

use anyhow::{Result, ensure};
use keyvouch_cli::output::say;
use keyvouch_core::service::Service;
use keyvouch_core::setup;
use keyvouch_data_dir::DataDir;

use super::database::{DatabaseArgs, block_on, open};

/// Set up a new service's database, keys and admin token, without starting the service
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch init --data-dir keyvouch-data --database postgres://keyvouch@db/keyvouch")]
pub struct InitCommand {
    #[command(flatten)]
    database: DatabaseArgs,
}

impl InitCommand {
    pub fn run(self, dir: &DataDir) -> Result<()> {
        let location = self.database.locate(dir)?;
        let path = dir.path().display();
        ensure!(
            !dir.keyring().exists(),
            "{path} holds a service already, whose keys are never overwritten; give another --data-dir"
        );
        let _lock = dir.create_and_lock(&location)?;
        block_on(async {
            let (store, keyring) = open(dir, &location, true).await?;
            dir.save_database(&location)?;
            dir.save_ca_certificate(&keyring.tls_authority.certificate)?;
            let service = Service::offline(store, keyring);
            setup::start(&service, dir).await?;
            service.close().await;
            Ok(())
        })?;
        dir.chown_to_owner()?;
        say(format!(
            "Made a new service in {path}. Keep that safe: whoever reads it can log in to every node."
        ));
        Ok(())
    }
}
