//! The steps of `setup`, each of which does nothing if it is done already.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keylist::Digest;
use keylist::bootstrap::SignedBootstrap;
use keylist::head::NodeStatus;
use keylist::join::JoinToken;
use keylist::protocol::{EnrollReply, EnrollRequest};
use keylist::trust::Trust;
use reqwest::StatusCode;

use crate::cache::Cache;
use crate::commands::enroll::{Enroll, NO_TOKEN, Terms, make_folders, save_config};
use crate::commands::say;
use crate::config::Config;
use crate::install::edit::Root;
use crate::install::{self, Request, access, services};
use crate::node::Node;
use crate::service::{Refused, Service, block_on};
use crate::site::Site;
use crate::sshd::Sshd;
use crate::sshd::settings::{FILES, Settings};
use crate::state::State;
use crate::state::identity::{Enrolment, Identity};
use crate::state::pace::Failure;
use crate::{bootstrap, log, refresh};

pub struct Job {
    path: PathBuf,
    root: Root,
    enroll: Enroll,
    token: Option<JoinToken>,
    list: Option<SignedBootstrap>,
    config: Config,
}

impl Job {
    /// Changes nothing, and fails only for what no later try would cure.
    pub fn new(
        path: PathBuf,
        root: Root,
        urls: Vec<String>,
        terms: Terms,
        list: Option<&Path>,
    ) -> Result<Self> {
        let (token, site) = (terms.token()?, Site::load(&path)?);
        let is_blank = site.config.is_none()
            || !site.state_dir().exists()
            || State::visit(site.state_dir(), |state| Identity::load(&state))?.enrolment.is_none();
        ensure!(!is_blank || token.is_some(), "this node is not enrolled; {NO_TOKEN}");
        ensure!(site.config.is_some() || !urls.is_empty(), "give the service's URL");
        // Pins that no enrolment rests on give way to the token's, but never to a superseded root.
        if let (true, Some(config), Some(token)) = (is_blank, &site.config, &token) {
            ensure!(
                config.root_version <= token.pin.version,
                "{} pins a later root than this token; make a new token, or delete that file",
                path.display()
            );
        }
        let mut enroll = Enroll { urls, terms, force: is_blank };
        let config = enroll.config(&path, token.as_ref())?;
        enroll.force = false;
        let job =
            Self { path, root, enroll, token, list: list.map(read_list).transpose()?, config };
        job.check_cluster().map(|()| job)
    }

    /// A token does not say which cluster it is for, but its list does, and so does the service.
    fn check_cluster(&self) -> Result<()> {
        let Some(list) = &self.list else { return self.ask_about_token() };
        let pin = self.token.as_ref().context(NO_TOKEN)?.pin.clone();
        let (cluster, site) = (list.verify(&Trust::new(pin))?.cluster, self.site());
        if let Ok(own) = site.visit(|node| Ok(node.enrolment.cluster.clone())) {
            ensure!(
                own == cluster || site.is_clone(),
                "this node is enrolled in {own}, not {cluster}; to move it, run `enroll` with --force"
            );
        }
        Ok(())
    }

    /// Only a clear objection counts: an enrolled node needs neither the service nor a valid token.
    fn ask_about_token(&self) -> Result<()> {
        let site = self.site();
        let Some(token) = self.token.as_ref().filter(|_| !site.is_clone()) else { return Ok(()) };
        let asked = site.visit(|node| {
            // Once the service is seen to know the credential, enrolling with it changes nothing.
            reach_service(node)?;
            let Enrolment { name, credential, .. } = node.enrolment.clone();
            let (credential, host_keys) = (Digest::of(credential), Vec::new());
            let request = EnrollRequest { name, credential, ssh_address: None, host_keys };
            let trust = refresh::connect(node)?.trust().clone();
            let service = Service::new(&node.config, trust, &Digest(token.secret).to_string())?;
            block_on(service.call::<EnrollReply>("enroll", &request))
        });
        let status = |error: &anyhow::Error| Some(error.downcast_ref::<Refused>()?.status);
        ensure!(
            asked.err().as_ref().and_then(status) != Some(StatusCode::CONFLICT),
            "the token is for another cluster than this node's; to move it, run `enroll` with --force"
        );
        Ok(())
    }

    pub fn is_first_boot(&self) -> bool {
        self.list.is_some()
    }

    fn site(&self) -> Site {
        Site { config_path: self.path.clone(), config: Some(self.config.clone()) }
    }

    fn is_configured(&self) -> bool {
        Config::load(&self.path).is_ok_and(|found| found == self.config)
    }

    pub fn rehearse(&self, is_placed: bool, request: &Request) -> Result<()> {
        if !self.is_configured() {
            say(format!("Would write {}", self.path.display()));
        }
        let site = self.site();
        if site.visit(|_| Ok(())).is_err() || site.is_clone() {
            say("Would enrol, and then wire sshd");
        } else if is_placed {
            install::install(&self.path, &self.root, request)?;
        }
        Ok(())
    }

    pub fn configure(&self) -> Result<()> {
        make_folders(&self.path, &self.config)?;
        if !self.is_configured() {
            // A mistyped URL must not cut a whole fleet off from its revocations.
            if let Ok(tried) = self.site().visit(|node| Ok(reach_service(node))) {
                tried
                    .context("the service does not answer by the new settings, so the old stay")?;
            }
            save_config(&self.path, &self.config)?;
            say(format!("Done: write {}", self.path.display()));
        }
        let Some(list) = &self.list else { return Ok(()) };
        let plant = |state| bootstrap::plant(&self.config, &state, list);
        if State::visit(self.config.state_dir(), plant).context("the bootstrap list")? {
            say("Done: keep the bootstrap list");
        }
        Ok(())
    }

    /// At first boot the platform's keys are closed by force, with nobody watching. So that waits
    /// until the helper has a key that sshd would let in to a shell.
    pub fn check_way_in(&self, request: &Request) -> Result<()> {
        if !self.is_first_boot() {
            return Ok(());
        }
        let site = Site::load(&self.path)?;
        let grants = || match site.cache() {
            Ok(mut cache) => access::grants(&mut cache),
            Err(_) => bootstrap::grants(&self.path).context("there is no list to go by")?,
        };
        grants()?;
        services::wake_sshd(&self.root, site.sshd_config());
        let survey = Sshd::find(site.sshd_config())?.survey()?;
        let is_closed = |settings: &Settings| {
            settings.other_command().is_some()
                || (request.exclusive && !settings.list(FILES).is_empty())
        };
        if survey.find(is_closed).is_none() {
            return Ok(());
        }
        // No agent runs yet, to bring the key that is awaited.
        let _ = site.cache().map(|_| site.sync());
        ensure!(
            access::has_way_in(&grants()?, &survey),
            "no key in the list would get a shell here; grant one for an account that sshd lets in"
        );
        Ok(())
    }

    pub fn wire(&self, request: &Request) -> Result<()> {
        install::install(&self.path, &self.root, request)
    }

    /// Sees to it that the node is enrolled and has a list. If it has, that needs no network.
    pub fn join(&self) -> Result<()> {
        // Afresh, since someone may have run `enroll` meanwhile.
        let site = Site::load(&self.path)?;
        let config = site.config.as_ref().unwrap_or(&self.config);
        let give_up = |error: anyhow::Error, is_reachable: bool| {
            let _ = State::visit(config.state_dir(), |state| {
                if is_reachable && let Err(error) = bootstrap::recheck(config, &state) {
                    log::warning(&format!("could not recheck the bootstrap list: {error:#}"));
                }
                if Identity::load(&state)?.enrolment.is_none() {
                    Failure::record(&state, &error);
                }
                Ok(())
            });
            error
        };
        let is_new = site.visit(|_| Ok(())).is_err() || site.is_clone();
        if is_new {
            let token = self.token.as_ref();
            let token = token.with_context(|| format!("this machine is a clone; {NO_TOKEN}"))?;
            let request = self.enroll.request().map_err(|error| give_up(error, true))?;
            let enrolment = self.enroll.enrol(config, token, request).map_err(|error| {
                let is_reachable = error.is::<Refused>();
                give_up(error, is_reachable)
            })?;
            say(format!("Done: enrol as {} in cluster {}", enrolment.name, enrolment.cluster));
        }
        if is_new || site.cache().is_err() {
            site.sync().map_err(|error| give_up(error, true))?;
            services::restart_daemons(&self.root);
            say("Done: fetch the list");
        }
        // Enrolling it again unasked would undo its removal at every boot.
        if site.cache().is_ok_and(|cache| cache.head.node.status != NodeStatus::Active) {
            say("Note: This node was removed, so only break-glass keys work; run `enroll`.");
        }
        Ok(())
    }
}

/// Whether the service that the node is enrolled with answers it. A failure is not remembered.
fn reach_service(node: &Node) -> Result<()> {
    let report = refresh::report(node, Cache::open(node).ok().as_mut());
    block_on(async { refresh::connect(node)?.call("report", &report).await })
}

fn read_list(file: &Path) -> Result<SignedBootstrap> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    serde_json::from_slice(&bytes).ok().with_context(|| {
        format!("{} is no bootstrap list; `keyvouch bootstrap` makes one", file.display())
    })
}
