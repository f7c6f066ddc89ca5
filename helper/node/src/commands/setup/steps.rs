//! The steps of `setup`. Each step does nothing if its work is already done.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use keylist::Digest;
use keylist::bootstrap::SignedBootstrap;
use keylist::head::NodeStatus;
use keylist::protocol::{EnrollReply, EnrollRequest};
use keylist::trust::Trust;
use keyvouch_lookup::config::Config;
use keyvouch_lookup::log;
use keyvouch_lookup::state::StateDir;
use keyvouch_lookup::state::identity::{Enrolment, Identity};
use keyvouch_lookup::state::throttle::{Cause, RefreshFailure};
use reqwest::StatusCode;

use crate::commands::enroll::{
    Enroll, EnrollArgs, NO_TOKEN, Ticket, make_folders, reach_service, save_config, try_settings,
};
use crate::install::edit::SystemRoot;
use crate::install::options::InstallOptions;
use crate::install::{access, installer, services};
use crate::local_node::LocalNode;
use crate::output::say;
use crate::refresh::recheck::recheck;
use crate::service::{ErrorResponse, ServiceClient, block_on};
use crate::sshd::Sshd;
use crate::sshd::settings::{FILES, SshdSettings};
use crate::{bootstrap, refresh};

pub struct SetupSteps {
    path: PathBuf,
    root: SystemRoot,
    enroll: Enroll,
    token: Option<Ticket>,
    list: Option<SignedBootstrap>,
    config: Config,
}

impl SetupSteps {
    /// Validates the input and changes nothing. It fails only for errors that a retry cannot fix.
    pub fn new(
        path: PathBuf,
        root: SystemRoot,
        urls: Vec<String>,
        args: EnrollArgs,
        list: Option<&Path>,
    ) -> Result<Self> {
        let token = args.token()?;
        let local = LocalNode::load_strictly(&path)?;
        let is_unenrolled = local.config.is_none()
            || !local.state_dir().exists()
            || StateDir::as_owner(local.state_dir(), |state| Identity::load(&state))?
                .enrolment
                .is_none();
        ensure!(!is_unenrolled || token.is_some(), "this node is not enrolled; {NO_TOKEN}");
        ensure!(local.config.is_some() || !urls.is_empty(), "give the service's URL");
        // On an unenrolled node the token's pin replaces the config's, unless its root is older.
        if let (true, Some(config), Some(token)) = (is_unenrolled, &local.config, &token) {
            ensure!(
                config.root_version <= token.pin.version,
                "{} pins a later root than this token; make a new token, or delete that file",
                path.display()
            );
        }
        let mut enroll = Enroll { urls, args, force: is_unenrolled };
        let config = enroll.config(&path, token.as_ref())?;
        enroll.force = false;
        let steps =
            Self { path, root, enroll, token, list: list.map(read_list).transpose()?, config };
        steps.check_cluster().map(|()| steps)
    }

    /// Fails if the node is enrolled in another cluster than the token's. A token does not name its
    /// cluster, so this takes the name from the bootstrap list, or else asks the service.
    fn check_cluster(&self) -> Result<()> {
        let Some(list) = &self.list else { return self.check_token_cluster() };
        let pin = self.token.as_ref().context(NO_TOKEN)?.pin.clone();
        let cluster = list.verify(&Trust::new(pin))?.cluster;
        let local = self.local();
        if let Ok(own) = local.with_node(|node| Ok(node.enrolment.cluster.clone())) {
            ensure!(
                own == cluster || local.is_clone(),
                "this node is enrolled in {own}, not {cluster}; to move it, run `enroll` with --force"
            );
        }
        Ok(())
    }

    /// Asks the service whether the token is for this node's cluster, and fails only if it says no.
    /// An outage or an expired token must not fail `setup` on an enrolled node.
    fn check_token_cluster(&self) -> Result<()> {
        let local = self.local();
        let Some(token) = self.token.as_ref().filter(|_| !local.is_clone()) else { return Ok(()) };
        let asked = local.with_node(|node| {
            // The question is an `enroll` request, which changes nothing only if the service
            // already knows the credential. So check that first.
            reach_service(node)?;
            let Enrolment { name, credential, .. } = node.enrolment.clone();
            let credential = Digest::of(credential);
            let request = EnrollRequest { name, credential, ssh_address: None, host_keys: vec![] };
            let trust = refresh::connect(node)?.trust().clone();
            let service = ServiceClient::new(&node.config, trust, &token.bearer)?;
            block_on(service.call::<EnrollReply>("enroll", &request))
        });
        let status = |error: &anyhow::Error| Some(error.downcast_ref::<ErrorResponse>()?.status);
        ensure!(
            asked.err().as_ref().and_then(status) != Some(StatusCode::CONFLICT),
            "the token is for another cluster than this node's; to move it, run `enroll` with --force"
        );
        Ok(())
    }

    pub fn is_first_boot(&self) -> bool {
        self.list.is_some()
    }

    fn local(&self) -> LocalNode {
        LocalNode::new(self.path.clone(), Some(self.config.clone()))
    }

    fn is_configured(&self) -> bool {
        Config::read(&self.path).is_ok_and(|found| found == self.config)
    }

    pub fn dry_run(&self, is_placed: bool, options: &InstallOptions) -> Result<()> {
        if !self.is_configured() {
            say(format!("Would write {}", self.path.display()));
        }
        let local = self.local();
        if local.check_enrolled().is_err() || local.is_clone() {
            say("Would enrol, and then wire sshd");
        } else if is_placed {
            installer::install(&self.path, &self.root, options)?;
        }
        Ok(())
    }

    pub fn configure(&self) -> Result<()> {
        make_folders(&self.path, &self.config)?;
        if !self.is_configured() {
            if let Ok(tried) = self.local().with_node(|node| Ok(try_settings(node))) {
                tried?;
            }
            save_config(&self.path, &self.config)?;
            say(format!("Done: write {}", self.path.display()));
        }
        let Some(list) = &self.list else { return Ok(()) };
        let save = |state| bootstrap::install(&self.config, &state, list);
        if StateDir::as_owner(self.config.state_dir(), save).context("the bootstrap list")? {
            say("Done: keep the bootstrap list");
        }
        Ok(())
    }

    /// On first boot, fails if wiring would turn off the platform's own keys before any granted key
    /// would get a shell. First boot runs unattended with `--force`, so nothing else prevents that.
    pub fn check_shell_key(&self, options: &InstallOptions) -> Result<()> {
        if !self.is_first_boot() {
            return Ok(());
        }
        let local = LocalNode::load(&self.path)?;
        let grants = || match local.cache() {
            Ok(mut cache) => access::grants(&mut cache),
            Err(_) => bootstrap::grants(&self.path)
                .context("this node has neither a list nor a bootstrap list")?,
        };
        grants()?;
        services::start_idle_sshd(&self.root, local.sshd_config());
        let effective = Sshd::find(local.sshd_config())?.effective_config()?;
        let loses_keys = |settings: &SshdSettings| {
            settings.rival_command().is_some()
                || (options.exclusive && !settings.list(FILES).is_empty())
        };
        if effective.find(loses_keys).is_none() {
            return Ok(());
        }
        // The agent is not running yet, so sync here in case a key has just been granted.
        let _ = local.cache().map(|_| local.sync());
        access::way_in(&grants()?, &effective).map(drop).map_err(|why| {
            anyhow!("no key in the list would get a shell here{why}; grant one that sshd lets in")
        })
    }

    pub fn wire(&self, options: &InstallOptions) -> Result<()> {
        installer::install(&self.path, &self.root, options)
    }

    /// Enrols the node and fetches a list. If both are already done, this needs no network.
    pub fn join(&self) -> Result<()> {
        // Reload the config, since someone may have run `enroll` in the meantime.
        let local = LocalNode::load(&self.path)?;
        let config = local.config.as_ref().unwrap_or(&self.config);
        let on_failure = |error: anyhow::Error, is_reachable: bool| {
            let _ = StateDir::as_owner(config.state_dir(), |state| {
                if is_reachable && let Err(error) = recheck(config, &state) {
                    log::warning(&format!("could not recheck the bootstrap list: {error:#}"));
                }
                if Identity::load(&state)?.enrolment.is_none() {
                    RefreshFailure::record(&state, Cause::Outage, &error);
                }
                Ok(())
            });
            error
        };
        let is_new = local.check_enrolled().is_err() || local.is_clone();
        if is_new {
            let token = self.token.as_ref();
            let token = token.with_context(|| format!("this machine is a clone; {NO_TOKEN}"))?;
            let request = self.enroll.request().map_err(|error| on_failure(error, true))?;
            let enrolment = self.enroll.enrol(config, token, request).map_err(|error| {
                let is_reachable = error.is::<ErrorResponse>();
                on_failure(error, is_reachable)
            })?;
            say(format!("Done: enrol as {} in cluster {}", enrolment.name, enrolment.cluster));
        }
        if is_new || local.cache().is_err() {
            local.sync().map_err(|error| on_failure(error, true))?;
            services::restart_daemons(&self.root);
            say("Done: fetch the list");
        }
        // Only warn: enrolling again automatically would undo the node's removal at every boot.
        if local.cache().is_ok_and(|cache| cache.head.node.status != NodeStatus::Active) {
            say("Note: This node was removed, so only break-glass keys work; run `enroll`.");
        }
        Ok(())
    }
}

fn read_list(file: &Path) -> Result<SignedBootstrap> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    serde_json::from_slice(&bytes).ok().with_context(|| {
        format!("{} is not a bootstrap list; `keyvouch bootstrap` makes one", file.display())
    })
}
