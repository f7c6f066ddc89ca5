//! The commands that run on the service's host. Access to the data directory authorizes them.

mod backup;
mod backup_file;
mod database;
mod init;
mod restore;
mod rotate;
mod serve;

use anyhow::Result;
use keylist::Span;
use keyvouch_api::made::Made;
use keyvouch_cli::output::say;
use keyvouch_core::service::Service;
use keyvouch_core::{error, setup};
use keyvouch_data_dir::DataDir;

use self::database::{block_on, existing_keyring, existing_store};

#[derive(clap::Subcommand)]
pub enum HostCommand {
    Serve(serve::ServeCommand),
    Init(init::InitCommand),
    Backup(backup::BackupCommand),
    Restore(restore::RestoreCommand),
    Rotate(rotate::RotateCommand),
    /// Set the service's time back to this host's, after a clock was ahead. What has expired
    /// since that time works again
    #[command(after_help = "Examples:\n  keyvouch reset-clock")]
    ResetClock,
}

impl HostCommand {
    pub fn run(self, dir: &DataDir) -> Result<()> {
        match self {
            Self::Serve(serve) => serve.run(dir),
            Self::Init(init) => init.run(dir),
            Self::Backup(backup) => backup.run(dir),
            Self::Restore(restore) => restore.run(dir),
            Self::Rotate(rotate) => rotate.run(dir),
            Self::ResetClock => {
                let back = on_service(dir, async |service| service.reset_clock().await)?;
                say(format!(
                    "The service's time went back by {}. Every replica follows within a second.",
                    Span::roughly(back)
                ));
                Ok(())
            }
        }
    }
}

/// Replaces the admin token, whether or not the service is running. Returns the credentials that
/// the old token made, which end with it.
pub fn reset_admin_token(dir: &DataDir) -> Result<Vec<Made>> {
    on_service(dir, async |service| setup::reset_admin_token(service, dir).await)
}

/// Works on the service's database, whether or not the service is running.
fn on_service<T>(dir: &DataDir, work: impl AsyncFnOnce(&Service) -> error::Result<T>) -> Result<T> {
    let keyring = existing_keyring(dir)?;
    block_on(async {
        let service =
            Service::offline(existing_store(&dir.saved_database()?, &keyring).await?, keyring);
        let outcome = work(&service).await?;
        service.close().await;
        dir.chown_to_owner()?;
        Ok(outcome)
    })
}
