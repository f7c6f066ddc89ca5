//! `setup`: whatever is still to do for this machine to be a node. First boot, Kubernetes, Ansible
//! and the packages all call it. Each change is a line that begins with `Done: `.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keylist::bootstrap::{Bootstrap, SignedBootstrap};
use keylist::head::NodeStatus;
use keylist::join::JoinToken;
use keylist::trust::Trust;

use super::enroll::{Enroll, NO_TOKEN, Terms, make_folders, save_config};
use super::say;
use crate::agent::jitter;
use crate::config::Config;
use crate::install::edit::Root;
use crate::install::place::{self, Place};
use crate::install::{self, Request, services, upgrade};
use crate::service::Refused;
use crate::site::Site;
use crate::state::State;
use crate::state::identity::Identity;
use crate::state::pace::Failure;
use crate::{bootstrap, log};

/// The exit status while only the bootstrap list works: sysexits' "try again later".
const NOT_ENROLLED_YET: u8 = 75;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch-helper setup https://keys.example.com:7422 --token-file join.token
  keyvouch-helper setup --exclusive --dry-run")]
pub struct Setup {
    /// The service's URLs, in the order to try them. An enrolled node needs none, nor a token
    #[arg(value_name = "URL")]
    urls: Vec<String>,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    wiring: WiringFlags,
    /// A signed bootstrap list, whose keys work until the node has its first real list
    #[arg(long, value_name = "FILE")]
    bootstrap: Option<PathBuf>,
    /// Keep trying until the node has enrolled
    #[arg(long)]
    retry: bool,
    /// For packages: if sshd names this binary, renew the units and restart the daemons
    #[arg(long, conflicts_with_all = ["urls", "WiringFlags", "bootstrap", "retry"])]
    upgrade: bool,
}

#[derive(clap::Args)]
struct WiringFlags {
    /// Show the steps, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take over from another AuthorizedKeysCommand, if nobody loses access by it
    #[arg(long)]
    replace_command: bool,
    /// Turn key files off, if nobody loses access by it
    #[arg(long)]
    exclusive: bool,
    /// Wire sshd even if someone would lose access, or there is no break-glass key
    #[arg(long)]
    force: bool,
}

impl Setup {
    pub fn run(self, path: &Path) -> Result<ExitCode> {
        let (root, path) = (super::install::root(None)?, absolute(path)?);
        if self.upgrade {
            return upgrade::upgrade(&path, &root).map(|()| ExitCode::SUCCESS);
        }
        rustix::process::umask(0o022.into());
        let WiringFlags { dry_run, replace_command, exclusive, force } = self.wiring;
        let is_placed = match place::settle(&root, dry_run)? {
            Place::At(program) => {
                let error = Command::new(&program).args(std::env::args_os().skip(1)).exec();
                return Err(error).with_context(|| format!("cannot run {}", program.display()));
            }
            Place::Here => true,
            Place::Due => false,
        };
        let list = self.bootstrap.as_deref().map(read_list).transpose()?;
        let job = Job::new(path, root, self.urls, self.terms)?;
        let request = Request { dry_run, replace_command, exclusive, force, confirm_within: None };
        if dry_run {
            return job.rehearse(is_placed, &request).map(|()| ExitCode::SUCCESS);
        }
        list.iter().try_for_each(|list| job.check_cluster(list))?;
        job.configure(list.as_ref())?;
        job.join_and_wire(&request, self.retry)
    }
}

fn read_list(file: &Path) -> Result<SignedBootstrap> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    serde_json::from_slice(&bytes).ok().with_context(|| {
        format!("{} is no bootstrap list; `keyvouch bootstrap` makes one", file.display())
    })
}

struct Job {
    path: PathBuf,
    root: Root,
    enroll: Enroll,
    token: Option<JoinToken>,
    config: Config,
}

impl Job {
    fn new(path: PathBuf, root: Root, urls: Vec<String>, terms: Terms) -> Result<Self> {
        let (token, site) = (terms.token()?, Site::load(&path)?);
        let is_blank = site.config.is_none()
            || !site.state_dir().exists()
            || State::visit(site.state_dir(), |state| Identity::load(&state))?.enrolment.is_none();
        ensure!(!is_blank || token.is_some(), "this node is not enrolled; {NO_TOKEN}");
        ensure!(site.config.is_some() || !urls.is_empty(), "give the service's URL");
        // Pins that no enrolment rests on give way to the token's.
        let mut enroll = Enroll { urls, terms, force: is_blank };
        let config = enroll.config(&path, token.as_ref())?;
        enroll.force = false;
        Ok(Self { path, root, enroll, token, config })
    }

    fn site(&self) -> Site {
        Site { config_path: self.path.clone(), config: Some(self.config.clone()) }
    }

    fn is_configured(&self) -> bool {
        Config::load(&self.path).is_ok_and(|found| found == self.config)
    }

    fn rehearse(&self, is_placed: bool, request: &Request) -> Result<()> {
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

    /// A token does not say which cluster it is for, but its list does.
    fn check_cluster(&self, list: &SignedBootstrap) -> Result<()> {
        let site = self.site();
        let own = site.visit(|node| Ok(node.enrolment.cluster.clone())).ok();
        let list = self.token.as_ref().map(|token| list.verify(&Trust::new(token.pin.clone())));
        if let (Some(own), Some(Ok(Bootstrap { cluster, .. }))) = (own, list) {
            ensure!(
                own == cluster || site.is_clone(),
                "this node is enrolled in {own}, not {cluster}; to move it, run `enroll` with --force"
            );
        }
        Ok(())
    }

    fn configure(&self, list: Option<&SignedBootstrap>) -> Result<()> {
        make_folders(&self.path, &self.config)?;
        if !self.is_configured() {
            save_config(&self.path, &self.config)?;
            say(format!("Done: write {}", self.path.display()));
        }
        let Some(list) = list else { return Ok(()) };
        let plant = |state| bootstrap::plant(&self.config, &state, list);
        if State::visit(self.config.state_dir(), plant).context("the bootstrap list")? {
            say("Done: keep the bootstrap list");
        }
        Ok(())
    }

    /// The service is tried first, so that a list that is out of date admits nobody while it is up.
    /// sshd is left alone for as long as the helper would admit nobody.
    fn join_and_wire(&self, request: &Request, retry: bool) -> Result<ExitCode> {
        let (mut is_wired, mut pause, mut last_news) = (false, FIRST_PAUSE, String::new());
        loop {
            let joined = self.join();
            if !is_wired && (joined.is_ok() || bootstrap::admits_anyone(&self.path)) {
                install::install(&self.path, &self.root, request)?;
                is_wired = true;
            }
            let Err(error) = joined else { return Ok(ExitCode::SUCCESS) };
            if !retry && !is_wired {
                return Err(error);
            }
            let news = format!("{error:#}");
            if news != last_news {
                let works =
                    if is_wired { "only break-glass keys work" } else { "sshd is as it was" };
                log::warning(&format!("{works} so far: {news}"));
                last_news = news;
            }
            if !retry {
                return Ok(NOT_ENROLLED_YET.into());
            }
            std::thread::sleep(jitter(pause, 0.5));
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Sees to it that the node is enrolled and has a list. If it has, that needs no network.
    fn join(&self) -> Result<()> {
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
