//! `keyvouch bootstrap`: a config that makes a new machine a node at its first boot.

mod formats;

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use keylist::{Digest, Name};
use keyvouch_api::bootstrap::{BootstrapQuery, Helper, NewBootstrap};
use url::{Host, Url};

use self::formats::{ConfigFormat, ScriptVariables};
use crate::join_tokens::JoinTokenArgs;
use crate::output::{count, note, warn};
use crate::session::Session;
use crate::time::timestamp;

/// EC2's size limit for user data, which is the lowest of any platform.
const MAX_CONFIG_SIZE: usize = 16 * 1024 - 1;

/// Print a config that makes a new machine a node
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch bootstrap prod --format cloud-init --label role=worker > user-data
  keyvouch bootstrap prod --format ignition --ephemeral --ttl 30d > worker.ign
  keyvouch bootstrap prod --format shell --uses 1 | ssh web-1 sudo sh")]
pub struct BootstrapCommand {
    cluster: Name,
    #[arg(long, value_enum)]
    format: ConfigFormat,
    #[command(flatten)]
    token_args: JoinTokenArgs,
    /// Where nodes reach the service [default: the service's own --url]
    #[arg(long = "node-url", value_name = "URL", value_parser = |text: &str| url(text, &["https"]))]
    node_urls: Vec<String>,
    /// Download the helper from this URL, with the service as the fallback. {arch} and {sha256} in
    /// the URL are filled in. keyvouch-node comes from the same URL, with its name in place of
    /// keyvouch-helper
    #[arg(long = "helper-url", value_name = "URL", value_parser = |text: &str| url(text, &["https", "http"]))]
    helper_urls: Vec<String>,
    /// Require these hashes of keyvouch-helper and keyvouch-node, not those of the service's copies.
    /// ARCH is as in `uname -m`
    #[arg(long, value_name = "[ARCH=]HASH[,HASH]", value_parser = pin, requires = "helper_urls")]
    helper_sha256: Vec<Helper>,
    /// Do not download the helper, because the machine's image already has it
    #[arg(long, conflicts_with = "helper_urls")]
    no_download: bool,
    /// An HTTP proxy through which nodes reach the service and download the helper
    #[arg(long, value_name = "URL", value_parser = |text: &str| url(text, &["http"]))]
    proxy: Option<String>,
    /// Stop sshd from reading key files, so that keys installed by the platform do not work
    #[arg(long)]
    exclusive: bool,
    /// Have the node make personal accounts and sudo rules
    #[arg(long)]
    accounts: bool,
    /// The pool that a MachineConfig is for
    #[arg(long, default_value = "worker", value_parser = pool)]
    pool: String,
}

fn url(text: &str, schemes: &[&str]) -> Result<String> {
    let url = Url::parse(text).ok().filter(|url| schemes.contains(&url.scheme()));
    let url = url.with_context(|| format!("write {}://HOST[:PORT]", schemes[0]))?;
    let has_no_credentials = url.username().is_empty() && url.password().is_none();
    ensure!(has_no_credentials, "a config holds no password; leave out the part before the @");
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_plain, "percent-encode blanks and what is not ASCII");
    Ok(text.trim_end_matches('/').to_owned())
}

fn pin(text: &str) -> Result<Helper> {
    let (architecture, hashes) = text.split_once('=').unwrap_or(("any", text));
    let is_word = architecture.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    ensure!(is_word && !architecture.is_empty(), "write ARCH as `uname -m` prints it");
    let architecture = match architecture {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        other => other,
    };
    let (helper, node) = hashes.split_once(',').map_or((hashes, None), |(a, b)| (a, Some(b)));
    let node_sha256 = node.map(str::parse::<Digest>).transpose()?;
    Ok(Helper { architecture: architecture.into(), sha256: helper.parse()?, node_sha256 })
}

fn pool(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    let is_label = is_plain && (1..=63).contains(&text.len()) && text.trim_matches('-') == text;
    ensure!(is_label, "a pool's name has small letters, digits and inner dashes");
    Ok(text.into())
}

fn is_loopback(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        None => false,
    })
}

impl BootstrapCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        let cluster = self.cluster.as_str();
        let request = self.token_args.clone().request()?;
        let query = BootstrapQuery { with_node: Some(true) };
        let mut new: NewBootstrap =
            client.post_with(&["clusters", cluster, "bootstrap"], &query, &request)?;
        if !self.node_urls.is_empty() {
            new.joining.urls = self.node_urls.clone();
        }
        if self.no_download || !self.helper_sha256.is_empty() {
            let own = std::mem::replace(&mut new.helpers, self.helper_sha256.clone());
            for helper in new.helpers.iter_mut().filter(|helper| helper.node_sha256.is_none()) {
                let same = own.iter().find(|own| own.sha256 == helper.sha256);
                helper.node_sha256 = same.and_then(|same| same.node_sha256);
                if same.is_none() {
                    new.warnings.push(format!(
                        "no hash of keyvouch-node is given for {}, so this config works only with \
                         a helper that is a single file; write --helper-sha256 HELPER,NODE",
                        helper.architecture
                    ));
                }
            }
            new.helpers.sort_by_key(|helper| helper.architecture != "any");
        }
        let names_the_file = |url: &&String| {
            url.contains("{sha256}")
                || url.rsplit('/').next().is_some_and(|name| name.contains("keyvouch-helper"))
        };
        let needs_node = new.helpers.iter().any(|helper| helper.node_sha256.is_some());
        for url in self.helper_urls.iter().filter(|url| needs_node && !names_the_file(url)) {
            new.warnings.push(format!(
                "keyvouch-node cannot come from {url}; put {{sha256}} in it, or keyvouch-helper in the file's name"
            ));
        }
        let id = new.joining.join_token.id.clone();
        let config = self.render(&new).inspect_err(|_| {
            let _ = client.delete(&["clusters", cluster, "join-tokens", id.as_str()], &());
        })?;

        let mut reply = serde_json::to_value(&new)?;
        reply["config"] = config.clone().into();
        let mut written = Ok(());
        session.print_secret(&reply, |_| {
            written = std::io::stdout().write_all(config.as_bytes());
            self.explain(&new);
        })?;
        written.context("cannot write the config")
    }

    fn render(&self, new: &NewBootstrap) -> Result<String> {
        let NewBootstrap { joining, list, helpers, .. } = new;
        if helpers.is_empty() && !self.no_download {
            bail!(
                "the service has no keyvouch-helper beside it, with keyvouch-node; install them, or give \
                 --helper-url and --helper-sha256, or --no-download"
            );
        }
        let own = joining.urls.iter().map(|url| format!("{url}/v1/helpers/{{sha256}}"));
        let mut arguments = joining.urls.clone();
        arguments.extend(self.proxy.iter().map(|proxy| format!("--proxy={proxy}")));
        arguments.extend(self.exclusive.then(|| "--exclusive".into()));
        arguments.extend(self.accounts.then(|| "--accounts".into()));
        let pin_entry = |Helper { architecture, sha256, node_sha256 }: &Helper| {
            let node = node_sha256.map(|hash| format!(",{hash}")).unwrap_or_default();
            format!("{architecture}={sha256}{node}")
        };
        let values = ScriptVariables {
            token: &joining.token,
            list: serde_json::to_string(list)?,
            pins: helpers.iter().map(pin_entry).collect(),
            sources: self.helper_urls.iter().cloned().chain(own).collect(),
            proxy: self.proxy.as_deref().unwrap_or_default(),
            arguments,
        };
        let config = formats::render(self.format, &values, &self.pool)?;
        let size = config.len();
        ensure!(
            size <= MAX_CONFIG_SIZE,
            "the config would take {size} bytes, over 16 KiB; give fewer URLs"
        );
        Ok(config)
    }

    fn explain(&self, new: &NewBootstrap) {
        let token = &new.joining.join_token;
        let cluster = &self.cluster;
        note(format!("Its join token expires at {}. To withdraw it:", timestamp(token.expires_at)));
        note(format!("  keyvouch join-token remove {cluster} {}", token.id));
        if new.break_glass_keys > 0 {
            let keys = count(new.break_glass_keys, "break-glass key");
            let until = timestamp(new.list_expires_at);
            note(format!("Before enrolment it admits {keys}, until {until}."));
        }
        if !new.helpers.is_empty() {
            let kinds = Vec::from_iter(new.helpers.iter().map(|one| one.architecture.as_str()));
            note(format!("It installs the helper on {} machines.", kinds.join(" and ")));
        }
        new.warnings.iter().for_each(warn);
        if new.joining.urls.iter().all(|url| is_loopback(url)) {
            warn(
                "the service has only loopback URLs, which no other machine can reach; run \
                    `keyvouch serve` with --listen and --url",
            );
        }
    }
}
