//! Runs the real sshd, with the listener's arguments, to test a configuration or get its settings.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::unistd::User;

use super::config::Directive;
use super::listener::Listener;
use super::location::USUAL;
use super::settings::{COMMAND, SshdSettings};
use super::{config, location};
use crate::{program, users};

#[derive(Clone)]
pub struct Sshd {
    pub config: PathBuf,
    pub directives: Vec<Directive>,
    /// The listeners that use `config`. Empty if sshd is stopped or is started per connection.
    pub listeners: Vec<Listener>,
}

/// Each account's effective sshd settings: for a typical connection, then for each `Match` case.
pub struct EffectiveConfig(pub Vec<(User, Arc<[SshdSettings]>)>);

impl EffectiveConfig {
    pub fn uniform(settings: SshdSettings) -> Self {
        let settings = Arc::from([settings]);
        Self(users::all().into_iter().map(|user| (user, Arc::clone(&settings))).collect())
    }

    pub fn cases(&self) -> impl Iterator<Item = (&User, &SshdSettings)> {
        self.0.iter().flat_map(|(user, all)| all.iter().map(move |settings| (user, settings)))
    }

    pub fn find(&self, test: impl Fn(&SshdSettings) -> bool) -> Option<(&User, &SshdSettings)> {
        self.cases().find(|(_, settings)| test(settings))
    }

    /// The accounts that keep a key command of their own.
    pub fn with_own_command(&self) -> BTreeSet<&str> {
        let own = self.cases().filter(|(_, settings)| settings.has_own_command);
        own.map(|(user, _)| user.name.as_str()).collect()
    }

    pub fn all(&self, test: impl Fn(&SshdSettings) -> bool) -> bool {
        self.cases().all(|(_, settings)| test(settings))
    }
}

impl Sshd {
    /// The configuration file of this machine's main sshd. One that was given an unusual file with
    /// `-f` may be a second server, so it does not count.
    pub fn default_config() -> PathBuf {
        let listeners = Listener::all();
        let is_usual = |path: &PathBuf| USUAL.iter().any(|usual| path == Path::new(usual));
        let without_file = || listeners.iter().find(|one| one.values('f').next().is_none());
        let installed = || program::find("sshd").filter(|_| listeners.is_empty());
        let running = listeners.iter().map(Listener::config).find(is_usual);
        let found = running.or_else(|| without_file().map(Listener::config));
        let found = found.or_else(|| installed().map(|sshd| location::built_in(&sshd)));
        found.unwrap_or_else(|| location::usual("/".as_ref()))
    }

    pub fn find(config: &Path) -> Result<Self> {
        let directives = config::read(config).with_context(|| {
            format!(
                "cannot read {} or what it includes; run as root, or set `sshd_config` in \
                 helper.toml",
                config.display()
            )
        })?;
        Ok(Self { config: config.to_owned(), directives, listeners: Self::listeners_of(config) })
    }

    pub fn listeners_of(config: &Path) -> Vec<Listener> {
        let real = config.canonicalize().ok();
        let reads_it = |listener: &Listener| listener.config().canonicalize().ok() == real;
        Listener::all().into_iter().filter(reads_it).collect()
    }

    /// Fails if sshd is running, but only with some other configuration file.
    pub fn check_config_in_use(&self) -> Result<()> {
        match Listener::all().first() {
            Some(other) if self.listeners.is_empty() => bail!(
                "the running sshd reads {}, not {}; set `sshd_config` in helper.toml",
                other.config().display(),
                self.config.display()
            ),
            _ => Ok(()),
        }
    }

    /// The line with this keyword, if its file has changed since sshd last started or reloaded, so
    /// that the line may not be in force. sshd writes its PidFile at both.
    pub fn unloaded(&self, keyword: &str, effective: &EffectiveConfig) -> Option<&Directive> {
        let pid_file = Path::new(effective.cases().next()?.1.first("pidfile")?);
        let id: u32 = std::fs::read_to_string(pid_file).ok()?.trim().parse().ok()?;
        let changed_at = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        let loaded_at =
            changed_at(pid_file).filter(|_| self.listeners.iter().any(|one| one.id == id))?;
        self.directives
            .iter()
            .find(|d| d.keyword == keyword && changed_at(&d.file) > Some(loaded_at))
    }

    /// Describes each running sshd that reads another configuration file than this one.
    pub fn others(&self) -> Vec<String> {
        let others = Listener::all().into_iter().filter(|one| !self.listeners.contains(one));
        let describe = |one: Listener| {
            format!("another sshd (process {}) reads {}", one.id, one.config().display())
        };
        others.map(describe).collect()
    }

    /// The accounts to which a `Match User` block gives a key command other than the helper.
    pub fn own_command_accounts(&self) -> BTreeSet<&str> {
        let is_other = |d: &&Directive| {
            let settings = SshdSettings::from_dump(&format!("{COMMAND} {}", d.value()), &[]);
            d.keyword == COMMAND && settings.other_command().is_some()
        };
        self.directives.iter().filter(is_other).flat_map(Directive::named_accounts).collect()
    }

    /// The keywords and arguments of the listeners' `-o` options.
    pub fn options(&self) -> impl Iterator<Item = (String, Vec<String>)> {
        self.listeners.iter().flat_map(|listener| listener.values('o')).filter_map(config::split)
    }

    pub fn program(&self) -> Option<PathBuf> {
        self.listeners.first().map(|one| one.program.clone()).or_else(|| program::find("sshd"))
    }

    fn command(&self) -> Result<Command> {
        let listener = self.listeners.first();
        let mut command =
            Command::new(self.program().context("there is no sshd; install OpenSSH")?);
        command.arg("-f").arg(&self.config);
        for flag in ['h', 'c', 'o'] {
            for value in listener.iter().flat_map(|listener| listener.values(flag)) {
                command.arg(format!("-{flag}")).arg(value);
            }
        }
        Ok(command)
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        let run = || program::run(self.command()?.args(arguments), program::TOOL_TIMEOUT);
        let output = run().and_then(|ran| {
            // Debian's unit makes this directory, so it is missing until sshd first starts.
            let no_dir = ran.stderr.trim_end().ends_with("separation directory: /run/sshd");
            let is_fixed = no_dir && std::fs::create_dir("/run/sshd").is_ok();
            if is_fixed { run()?.output() } else { ran.output() }
        });
        output.with_context(|| format!("`sshd {}` failed", arguments[0]))
    }

    pub fn test(&self) -> Result<()> {
        self.run(&["-t"]).map(drop)
    }

    /// Whether `AuthorizedKeysFile` takes wildcards, as it does from OpenSSH 10.0.
    pub fn supports_wildcards(&self) -> bool {
        let major = || {
            let ran = program::run(self.command().ok()?.arg("-V"), Duration::from_secs(30)).ok()?;
            ran.stderr.split_once("OpenSSH_")?.1.split('.').next()?.parse::<u32>().ok()
        };
        major().is_none_or(|major| major >= 10)
    }

    pub fn effective_config(&self) -> Result<EffectiveConfig> {
        let criteria: BTreeSet<_> =
            self.directives.iter().filter_map(|d| d.condition.as_deref()).collect();
        let connections: BTreeSet<_> = criteria
            .iter()
            .flat_map(|text| [connection(text, false), connection(text, true)])
            .collect();
        let own_commands = self.own_command_accounts();
        let ask = |user: &User| -> Result<Arc<[SshdSettings]>> {
            let mut all = Vec::new();
            let usual = connection("", false);
            for from in [&usual].into_iter().chain(connections.iter().filter(|c| **c != usual)) {
                let dump = self.run(&["-T", "-C", &format!("user={},{from}", user.name)])?;
                let mut settings = SshdSettings::from_dump(&dump, &self.directives);
                settings.has_own_command =
                    own_commands.contains(&*user.name) && settings.other_command().is_some();
                all.push(settings);
            }
            Ok(all.into())
        };
        let depends_on_user = |text: &&str| {
            ["user", "group"].iter().any(|word| text.to_ascii_lowercase().contains(word))
        };
        let mut effective: Vec<(User, Arc<[SshdSettings]>)> = Vec::new();
        for user in users::try_all()?.into_iter().filter(|user| !user.name.contains(',')) {
            let settings = match effective.first() {
                Some((_, same)) if !criteria.iter().any(depends_on_user) => Arc::clone(same),
                _ => ask(&user)?,
            };
            effective.push((user, settings));
        }
        anyhow::ensure!(!effective.is_empty(), "this machine lists no accounts");
        Ok(EffectiveConfig(effective))
    }

    /// Describes where the keyword's value was set: a file and line, `-o`, or sshd's default.
    pub fn origin(&self, keyword: &str, settings: &SshdSettings) -> String {
        let is_value = |arguments: &[String]| match settings.list(keyword) {
            [] => arguments == ["none"],
            value => arguments == value,
        };
        let written = || self.directives.iter().filter(|d| d.keyword == keyword);
        let location = |conditional| {
            let mut found = written().filter(|d| d.condition.is_some() == conditional);
            found.find(|d| is_value(&d.arguments)).map(Directive::location)
        };
        let option = self.options().find(|(name, value)| name == keyword && is_value(value));
        let option = option.map(|_| "`-o` on the command line of the running sshd".to_owned());
        location(true).or(option).or_else(|| location(false)).unwrap_or("sshd's default".into())
    }
}

/// Builds a sample connection for `sshd -T -C` that meets these `Match` criteria, apart from the
/// account. If `excepted`, it matches their negated patterns instead.
fn connection(criteria: &str, excepted: bool) -> String {
    let words: Vec<_> = criteria.split([' ', '=']).collect();
    let example = |criterion: &str, usual: &str| {
        let list = words.windows(2).find(|pair| pair[0].eq_ignore_ascii_case(criterion));
        let pattern =
            list.and_then(|pair| pair[1].split(',').find(|p| p.starts_with('!') == excepted));
        let pattern = pattern.map(|pattern| pattern.trim_start_matches('!'));
        let pattern = pattern.filter(|&pattern| pattern != "*").unwrap_or(usual);
        let mut example = pattern.split('/').next().unwrap_or(usual).replace(['*', '?'], "1");
        let is_ipv4 = example.bytes().all(|b| b == b'.' || b.is_ascii_digit());
        while criterion.ends_with("address") && is_ipv4 && example.matches('.').count() < 3 {
            example += ".1";
        }
        example
    };
    format!(
        "host={},addr={},laddr={},lport={}",
        example("host", "client.invalid"),
        example("address", "192.0.2.1"),
        example("localaddress", "198.51.100.1"),
        example("localport", "22")
    )
}
