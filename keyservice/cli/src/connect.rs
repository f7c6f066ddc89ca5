//! The global options, and how they, the environment and the saved contexts choose a service.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ArgMatches;
use clap::parser::ValueSource;
use keyvouch_data_dir::DataDir;

use crate::authority::read_pem;
use crate::client::{ApiClient, Endpoint};
use crate::config_file::ConfigFile;
use crate::job::Platform;
use crate::key_file::read_trimmed as read;
use crate::output::OutputFormat;
use crate::saved_contexts::Contexts;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalArgs {
    /// The output format. json is the API's reply; jsonl and csv are for listings, and markdown for plans
    #[arg(short, long, global = true, value_enum, default_value = "table")]
    pub(crate) output: OutputFormat,
    /// The data directory of a service on this host [default: ~/.local/share/keyvouch]
    #[arg(long, global = true, env = "KEYVOUCH_DATA_DIR", value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
    /// The context (a saved service URL and token) to use
    #[arg(long, global = true, env = "KEYVOUCH_CONTEXT", value_name = "NAME")]
    pub(crate) context: Option<keylist::Name>,
    /// Run a listing or `revoke` against every saved context, in parallel
    #[arg(long, global = true)]
    pub(crate) all_contexts: bool,
    /// How long each service gets to answer with --all-contexts
    #[arg(long, global = true, default_value = "15s", value_name = "DURATION")]
    pub(crate) deadline: keylist::Span,
    /// Whether `--data-dir` was given as a flag, which overrides the environment's service.
    #[arg(skip)]
    has_data_dir_flag: bool,
}

impl GlobalArgs {
    /// Records whether `--data-dir` was given as a flag, and refuses flags that name two services.
    pub fn check(&mut self, matches: &ArgMatches) -> Result<()> {
        let is_flag = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        self.has_data_dir_flag = is_flag("data_dir");
        ensure!(
            !self.has_data_dir_flag || !(is_flag("context") || self.all_contexts),
            "--data-dir names one service, and --context or --all-contexts another; give one of them"
        );
        Ok(())
    }

    pub fn data_dir(&self) -> Result<DataDir> {
        DataDir::locate(self.data_dir.as_deref())
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn client(global: &GlobalArgs) -> Result<ApiClient> {
    let is_named = |names: &[&str]| names.iter().any(|name| variable(name).is_some());
    let has_credential = global.has_data_dir_flag
        || global.context.is_some()
        || is_named(&["KEYVOUCH_TOKEN", "KEYVOUCH_TOKEN_FILE"]);
    let Some(url) = variable("KEYVOUCH_URL").filter(|_| !has_credential) else {
        return ApiClient::new(&endpoint(global)?);
    };
    let given = variable("KEYVOUCH_ID_TOKEN")
        .map(Platform::Variable)
        .or(variable("KEYVOUCH_ID_TOKEN_FILE").map(Platform::File));
    let github =
        variable("ACTIONS_ID_TOKEN_REQUEST_URL").zip(variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN"));
    let platform = match (given, github) {
        (Some(platform), _) => platform,
        // The job may have these for another purpose, and a saved context for this service.
        (None, Some((ask_at, bearer)))
            if Contexts::load()?.name_for(Some(url.trim_end_matches('/'))).is_none() =>
        {
            Platform::GitHub { url: ask_at, bearer }
        }
        _ => {
            let in_job = [
                ("GITHUB_ACTIONS", "`permissions: id-token: write`"),
                ("KEYVOUCH_ID_TOKEN", "a KEYVOUCH_ID_TOKEN that is not empty"),
                ("GITLAB_CI", "KEYVOUCH_ID_TOKEN in `id_tokens`"),
            ];
            let endpoint = match in_job.iter().find(|(name, _)| std::env::var_os(name).is_some()) {
                Some((_, fix)) => endpoint(global)
                    .with_context(|| format!("this job has no token; give it {fix}")),
                None => endpoint(global),
            };
            return ApiClient::new(&endpoint?);
        }
    };
    let bot =
        variable("KEYVOUCH_BOT").map(|name| name.parse()).transpose().context("KEYVOUCH_BOT")?;
    let anonymous = ApiClient::new(&Endpoint {
        url,
        token: String::new(),
        ca: named_ca()?,
        ..Endpoint::default()
    })?;
    Ok(platform.signing_in(anonymous, bot))
}

fn named_ca() -> Result<Option<String>> {
    variable("KEYVOUCH_CA").as_deref().map(read_pem).transpose().context("KEYVOUCH_CA")
}

fn endpoint(global: &GlobalArgs) -> Result<Endpoint> {
    let no_service = "no service is set up here: run `keyvouch login URL`, set KEYVOUCH_URL and KEYVOUCH_TOKEN, give --data-dir, or run `keyvouch serve`";
    if global.has_data_dir_flag {
        let dir = global.data_dir()?;
        let url = read(dir.local_url()).context(no_service)?;
        // KEYVOUCH_TOKEN belongs to KEYVOUCH_URL, so it must not be sent to a different service.
        if variable("KEYVOUCH_URL").is_some_and(|named| named.trim_end_matches('/') != url) {
            let token =
                read(dir.admin_token()).context("unset KEYVOUCH_URL, or leave out --data-dir")?;
            return Ok(Endpoint {
                url,
                token,
                ca: Some(read(dir.ca_certificate())?),
                ..Endpoint::default()
            });
        }
    } else if let Some(name) = &global.context {
        return Contexts::load()?.get(name).cloned();
    }
    let token = match variable("KEYVOUCH_TOKEN") {
        None => {
            variable("KEYVOUCH_TOKEN_FILE").map(read).transpose().context("KEYVOUCH_TOKEN_FILE")?
        }
        token => token.map(|token| token.trim().to_owned()),
    };
    let ca = named_ca()?;
    let url = variable("KEYVOUCH_URL");
    if (url.is_none() || token.is_none())
        && global.data_dir.is_none()
        && let contexts = Contexts::load()?
        && let Some(name) = contexts.name_for(url.as_deref().map(|url| url.trim_end_matches('/')))
    {
        let saved = contexts.get(&name)?.clone();
        return Ok(Endpoint { token: token.unwrap_or(saved.token), ca: ca.or(saved.ca), ..saved });
    }
    match (url, token) {
        (Some(url), Some(token)) => {
            let is_own = |dir: &DataDir| read(dir.local_url()).is_ok_and(|own| own == url);
            let own_ca = || read(global.data_dir().ok().filter(is_own)?.ca_certificate()).ok();
            Ok(Endpoint { ca: ca.or_else(own_ca), url, token, ..Endpoint::default() })
        }
        // The local admin token may be sent here, so trust only the data directory's own CA.
        (url, token) => {
            let dir = global.data_dir()?;
            let own_url = read(dir.local_url()).context(no_service)?;
            let url = url.unwrap_or_else(|| own_url.clone());
            ensure!(url == own_url || url.starts_with("https://"), "set KEYVOUCH_TOKEN for {url}");
            let token =
                token.map_or_else(|| read(dir.admin_token()), Ok).context("set KEYVOUCH_TOKEN")?;
            Ok(Endpoint {
                url,
                token,
                ca: Some(read(dir.ca_certificate())?),
                ..Endpoint::default()
            })
        }
    }
}
