//! `enroll`: join a cluster, write the config, and complete a first sync.

use std::fs;
use std::path::{Path, PathBuf, absolute};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use keylist::join::{JoinToken, Pin};
use keylist::protocol::{EnrollReply, EnrollRequest};
use keylist::trust::{Root, Trust};
use keylist::{Digest, Name};
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::config::Config;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::state::StateDir;
use keyvouch_lookup::state::identity::{Enrolment, Identity};
use reqwest::StatusCode;

use super::host_keys;
use super::sync::sync_and_report;
use crate::install::edit::SystemRoot;
use crate::install::prepare::make_state_dir;
use crate::install::selinux;
use crate::install::selinux::Mode;
use crate::local_node::LocalNode;
use crate::output::say;
use crate::refresh;
use crate::service::{ErrorResponse, ServiceClient, block_on};
use crate::state::machine::{MachineIds, MachineRecord};
use crate::state::{Saved, krl, last_good, new_credential, replace};

pub(super) const NO_TOKEN: &str = "give a join token: --token, --token-file or KEYVOUCH_JOIN_TOKEN; or for a join rule, --pin and --jwt-file";
const SYSTEM_BUNDLES: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
];

/// Join a cluster. Running it again is harmless. Without a token, an enrolled node moves to these URLs
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch-helper enroll https://keys.example.com:7422 --token-file join.token
  KEYVOUCH_JOIN_TOKEN=kvj1_... keyvouch-helper enroll https://a:7422 https://b:7422 --name web-1
  keyvouch-helper enroll https://keys.example.com:7422 --pin kvp1_... --jwt-file platform.jwt
  keyvouch-helper enroll https://new.example.com:7422")]
pub struct Enroll {
    /// The service's URLs, in the order to try them
    #[arg(required = true, value_name = "URL")]
    pub(super) urls: Vec<String>,
    #[command(flatten)]
    pub(super) args: EnrollArgs,
    /// Discard the current enrolment, and enrol as a new node
    #[arg(long)]
    pub(super) force: bool,
}

// The flags that `enroll` and `setup` share.
#[derive(clap::Args)]
pub struct EnrollArgs {
    /// A token from `keyvouch join-token create`
    #[arg(long, env = "KEYVOUCH_JOIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Read the token from a file, or from standard input with `-`
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// In place of a join token: the pin that `keyvouch join-rule add` prints
    #[arg(long, requires = "jwt_file", conflicts_with_all = ["token", "token_file"])]
    pin: Option<String>,
    /// With --pin: a file with this machine's token from its platform, or `-` for standard input
    #[arg(long, value_name = "FILE", requires = "pin")]
    jwt_file: Option<PathBuf>,
    /// The node's name [default: the host name]
    #[arg(long)]
    name: Option<Name>,
    /// Where to keep the credential, cache and KRL [default: /var/lib/keyvouch]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The address at which people reach this node's sshd
    #[arg(long, value_name = "HOST:PORT")]
    ssh_address: Option<String>,
    /// A public host key file of this node's sshd [default: /etc/ssh/ssh_host_*_key.pub]
    #[arg(long, value_name = "PUB")]
    host_key: Vec<PathBuf>,
    /// Reach the service through this HTTP proxy
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Verify the service with these certificates, if a proxy in front of it terminates TLS
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

/// What lets this machine enrol: a bearer token, and the pin of the service to give it to.
pub(super) struct Ticket {
    pub bearer: String,
    pub pin: Root,
}

impl EnrollArgs {
    /// Returns `None` if no token was given, or it is empty.
    pub(super) fn token(&self) -> Result<Option<Ticket>> {
        let text = match self.jwt_file.as_ref().or(self.token_file.as_ref()) {
            Some(file) if file == Path::new("-") => std::io::read_to_string(std::io::stdin())?,
            Some(file) => fs::read_to_string(file)
                .with_context(|| format!("cannot read the token from {}", file.display()))?,
            None => self.token.clone().unwrap_or_default(),
        };
        Ok(match (text.trim_start_matches('\u{feff}').trim(), &self.pin) {
            ("", _) => None,
            (jwt, Some(pin)) => {
                let is_jwt =
                    jwt.split('.').count() == 3 && jwt.bytes().all(|c| c.is_ascii_graphic());
                ensure!(is_jwt, "--jwt-file must hold one JWT, and nothing else");
                Some(Ticket { bearer: jwt.into(), pin: pin.parse::<Pin>()?.0 })
            }
            (token, None) => {
                let JoinToken { secret, pin } = token.parse()?;
                Some(Ticket { bearer: Digest(secret).to_string(), pin })
            }
        })
    }
}

impl Enroll {
    pub fn run(self, path: &Path) -> Result<ExitCode> {
        let path = absolute(path)?;
        let Some(token) = self.args.token()? else { return self.change_urls(&path) };
        let config = self.config(&path, Some(&token))?;
        let local = LocalNode::new(path.clone(), Some(config.clone()));
        let before = local.with_node(|node| Ok(node.enrolment.id.clone())).ok();
        let request = self.request()?;
        make_folders(&path, &config)?;
        let enrolment = self.enrol(&config, &token, request)?;
        save_config(&path, &config)?;
        let node = Node::from_state(config.clone(), StateDir::become_owner(config.state_dir())?)?;
        sync_and_report(&node)
            .context("enrolled, but the first sync failed; run `keyvouch-helper sync`")?;
        if before == Some(enrolment.id.clone()) {
            self.check_name(&node)?;
        }
        say(format!("Enrolled as {} in cluster {}.", enrolment.name, enrolment.cluster));
        Ok(ExitCode::SUCCESS)
    }

    /// Saves the new URLs, but only once the service that this node pins has answered at one of them.
    fn change_urls(&self, path: &Path) -> Result<ExitCode> {
        ensure!(!self.force, NO_TOKEN);
        let config = self.config(path, None)?;
        let local = LocalNode::new(path.into(), Some(config.clone()));
        local.with_node(|_| Ok(())).context(NO_TOKEN)?;
        // A service that has lost this node must hear from it, since that proves the loss.
        let is_unknown =
            |no: &ErrorResponse| no.status == StatusCode::UNAUTHORIZED && config.ca_file.is_none();
        match local.with_node(try_settings) {
            Err(error) if !error.downcast_ref().is_some_and(is_unknown) => return Err(error),
            _ => {}
        }
        save_config(path, &config)?;
        local.sync().context("the URLs are saved, but the sync failed")?;
        say(format!("This node now reaches the service at {}.", config.urls.join(" and ")));
        local.with_node(|node| self.check_name(node))?;
        Ok(ExitCode::SUCCESS)
    }

    /// Fails if `--name` asks a node that was enrolled already for another name. An autoscaled node's
    /// name may have been given a suffix, and a join rule may choose the name itself.
    fn check_name(&self, node: &Node) -> Result<()> {
        let Some(asked) = self.args.name.as_ref().filter(|_| self.args.jwt_file.is_none()) else {
            return Ok(());
        };
        let (Enrolment { id, cluster, .. }, name) =
            (&node.enrolment, &crate::refresh::own_name(node));
        let suffixed = format!("{asked}-{:.8}", id.as_str().trim_start_matches("n_"));
        ensure!(
            name == asked || name.as_str() == suffixed,
            "this node is enrolled as {name} already, and --name does not rename it; have an operator run `keyvouch node rename {cluster} {name} {asked}`"
        );
        Ok(())
    }

    pub(super) fn request(&self) -> Result<EnrollRequest> {
        let EnrollArgs { name, ssh_address, host_key, .. } = &self.args;
        Ok(EnrollRequest {
            name: name.clone().map_or_else(host_name, Ok)?,
            credential: Digest::default(),
            ssh_address: ssh_address.clone(),
            host_keys: host_keys::read(host_key)?.iter().map(ToString::to_string).collect(),
        })
    }

    /// The config to write: the existing one, updated with this command's flags.
    pub(super) fn config(&self, path: &Path, token: Option<&Ticket>) -> Result<Config> {
        let mut config = match path.exists().then(|| Config::read(path)) {
            Some(Ok(config)) => config,
            Some(Err(error)) if !self.force => return Err(error),
            _ => Config::new(Vec::new(), &token.context(NO_TOKEN)?.pin),
        };
        let pin = token.map_or_else(|| config.pin(), |token| token.pin.clone());
        if self.force {
            (config.root_version, config.root_key) = (pin.version, pin.key);
            config.tls_pins = pin.tls.clone();
        } else if pin.version == config.root_version && pin.key != config.root_key {
            let path = path.display();
            bail!("{path} pins another service; to leave that one, run `enroll` with --force");
        }
        for url in &self.urls {
            ensure!(
                reqwest::Url::parse(url).is_ok(),
                "{url} is not a URL; write https://HOST:PORT"
            );
        }
        if !self.urls.is_empty() {
            config.urls = self.urls.clone();
        }
        let EnrollArgs { proxy, state_dir, ca_file, .. } = &self.args;
        config.proxy = proxy.clone().or(config.proxy);
        config.state_dir = state_dir.as_ref().map(absolute).transpose()?.or(config.state_dir);
        config.ca_file = ca_file.as_ref().map(absolute).transpose()?.or(config.ca_file);
        if config.ca_file.is_none() && pin.tls.is_empty() {
            let bundle = SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|path| path.exists());
            config.ca_file = Some(bundle.context("this service is behind a proxy; add --ca-file")?);
        }
        // SELinux keeps lookups off the network. `install` normally sets `agent_only` for that, but
        // here it ran before there was a config to edit.
        if !path.exists()
            && selinux::is_labelled(config.state_dir())
            && selinux::mode(&SystemRoot("/".into())) == Mode::Enforcing
        {
            config.agent_only = Some(true);
        }
        config.checked()
    }

    pub(super) fn enrol(
        &self,
        config: &Config,
        token: &Ticket,
        request: EnrollRequest,
    ) -> Result<Enrolment> {
        let here = MachineIds::this();
        let join = |state| self.join(&state, config, token, request, &here);
        StateDir::as_owner(config.state_dir(), join)
    }

    fn join(
        &self,
        state: &StateDir,
        config: &Config,
        token: &Ticket,
        request: EnrollRequest,
        here: &MachineIds,
    ) -> Result<Enrolment> {
        let lock = state.lock()?;
        krl::repair(state, &lock, None)?;
        let mut identity = match Identity::load(state) {
            Err(_) if self.force => Identity::default(),
            other => other?,
        };
        // Do not reuse a credential from a disk image, or all of its clones would be one node.
        let mut machines = MachineRecord::load(state);
        let is_fresh_start = self.force || machines.is_clone(here);
        identity.proposed.take_if(|_| machines.proposed.differs_from(here));
        let service = ServiceClient::new(config, Trust::new(config.pin()), &token.bearer)?;
        let enrol = async |credential: &str| {
            let request = EnrollRequest { credential: Digest::of(credential), ..request.clone() };
            let EnrollReply { id, name, cluster } = service.call("enroll", &request).await?;
            anyhow::Ok(Enrolment { id, name, cluster, credential: credential.to_owned() })
        };
        let is_gone = |error: &anyhow::Error| {
            error.downcast_ref::<ErrorResponse>().is_some_and(|no| no.status == StatusCode::GONE)
        };

        let enrolment = block_on(async {
            let present =
                identity.enrolment.iter().filter(|_| !is_fresh_start).map(|e| &e.credential);
            for credential in present.chain(&identity.proposed) {
                match enrol(credential).await {
                    Err(error) if is_gone(&error) => {}
                    other => return other,
                }
            }
            let credential = new_credential()?;
            identity.proposed = Some(credential.clone());
            identity.save(state, &lock)?;
            machines.proposed = here.clone();
            machines.save(state, &lock)?;
            enrol(&credential).await
        });
        let enrolment = enrolment.context("could not enrol")?;
        Identity { enrolment: Some(enrolment.clone()), proposed: None }.save(state, &lock)?;
        MachineRecord::of(here).save(state, &lock)?;
        Ok(enrolment)
    }
}

/// Checks that the service responds and accepts the node's credential. A failure is not recorded.
pub(super) fn reach_service(node: &Node) -> Result<()> {
    let report = refresh::report(node, Cache::open(node).ok().as_mut());
    block_on(async { refresh::connect(node)?.call("report", &report).await })
}

/// Tries a config before it is saved, or a mistyped URL could cut a whole fleet off from revocations.
pub(super) fn try_settings(node: &Node) -> Result<()> {
    reach_service(node)
        .context("the service does not answer with the new settings, so the old ones are kept")
}

pub(super) fn make_folders(path: &Path, config: &Config) -> Result<()> {
    // The `keyvouch` user must be able to enter every directory made here, whatever the umask.
    rustix::process::umask(0o022.into());
    let folder = path.parent().context("--config must name a file")?;
    fs::create_dir_all(folder).with_context(|| cannot_make(folder))?;
    make_state_dir(config.state_dir()).with_context(|| cannot_make(config.state_dir()))
}

/// Writes the config only if it has changed, since writing drops the file's comments.
pub(super) fn save_config(path: &Path, config: &Config) -> Result<()> {
    if Config::read(path).ok().as_ref() != Some(config) {
        replace(path, toml::to_string(config)?.as_bytes(), 0o644)?;
    }
    last_good::keep_roots(config, path)
}

fn cannot_make(path: &Path) -> String {
    format!("cannot make {}; run as root, or give --config and --state-dir", path.display())
}

fn host_name() -> Result<Name> {
    let name = rustix::system::uname().nodename().to_string_lossy().parse();
    name.context("the host name is not a valid node name; add --name")
}
