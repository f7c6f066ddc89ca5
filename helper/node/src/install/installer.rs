//! The steps of `install`, in order.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use super::edit::{Content, FileEdit, SystemRoot};
use super::journal::{Journal, Undo};
use super::options::InstallOptions;
use super::selinux::Mode;
use super::templates::Templates;
use super::wiring::Wiring;
use super::{checks, opt_in, pam, prepare, selinux, services, trial};
use crate::local_node::LocalNode;
use crate::output::say;
use crate::program;
use crate::sshd::settings::SshdSettings;
use crate::sshd::{EffectiveConfig, Sshd, config, location};

pub(super) struct Installer<'a> {
    options: &'a InstallOptions,
    local: LocalNode,
    root: SystemRoot,
    templates: Templates,
    sshd: Sshd,
    wiring: Wiring,
    /// The file that PAM reads for sshd. The checks find it.
    pam_file: Option<PathBuf>,
    notes: Vec<String>,
}

pub fn install(config: &Path, root: &SystemRoot, options: &InstallOptions) -> Result<()> {
    // The `keyvouch` user must be able to enter every directory made here, whatever the umask.
    rustix::process::umask(0o022.into());
    let mut journal = Journal::open(root)?;
    ensure!(
        !journal.log.is_on_trial(),
        "the last install is waiting for `install --confirm` from a new login, or `install --undo`"
    );
    if !journal.log.is_committed() {
        ensure!(!options.dry_run, "the last install was interrupted; run `install --undo` first");
        say("Undoing an install that was interrupted.");
        journal.undo()?;
    }
    if let Some(local) = LocalNode::load(config).ok().filter(|_| root.is_live()) {
        services::start_idle_sshd(root, local.sshd_config());
    }
    let mut installer = Installer::new(config, root, options).context("nothing was changed")?;
    installer.check().context("nothing was changed")?;
    if root.is_live() && !options.dry_run {
        trial::start_watcher()?;
    }
    installer.apply(&mut journal).map_err(|error| installer.roll_back(&mut journal, error))
}

impl<'a> Installer<'a> {
    pub(super) fn new(
        config: &Path,
        root: &SystemRoot,
        options: &'a InstallOptions,
    ) -> Result<Self> {
        let config_path = std::path::absolute(config)?;
        let settings = LocalNode::load_strictly(&root.at(&config_path)?)?.config;
        let local = LocalNode::new(config_path, settings);
        let templates = Templates::new(&local, root)?;
        let sshd = if root.is_live() {
            Sshd::find(local.sshd_config())?
        } else {
            let config =
                local.chosen_sshd_config().map_or_else(|| location::usual(&root.0), Into::into);
            let directives = config::read_under(&root.0, &config);
            let directives = directives.context("cannot read the image's sshd_config")?;
            Sshd { config, directives, listeners: Vec::new() }
        };
        let wiring = Wiring::new(&sshd, root, &templates, options.exclusive)
            .with_context(|| format!("cannot edit {}", sshd.config.display()))?;
        Ok(Self {
            options,
            local,
            root: root.clone(),
            templates,
            sshd,
            wiring,
            pam_file: None,
            notes: Vec::new(),
        })
    }

    fn manages_accounts(&self) -> bool {
        self.options.accounts || self.local.manages_accounts()
    }

    fn check(&mut self) -> Result<()> {
        if self.options.accounts && !self.local.manages_accounts() {
            opt_in::check(&self.local, &self.root, self.options.force)?;
        }
        let Self { local, sshd, wiring, options, .. } = self;
        if !self.root.is_live() {
            let global = SshdSettings::from_directives(&sshd.directives);
            self.pam_file = pam::file(&self.root, None, &global);
            let mut now = EffectiveConfig::uniform(global);
            // `Match` blocks cannot be evaluated without sshd, so assume each applies to someone.
            let blocks =
                sshd.directives.iter().filter(|d| d.condition.is_some() && !wiring.is_exempt(d));
            if let Some((_, cases)) = now.0.first_mut().filter(|(_, c)| !c[0].asks_helper()) {
                let alone = |d: &config::Directive| {
                    SshdSettings::from_dump(&format!("{} {}", d.keyword, d.value()), &[])
                };
                *cases = cases.iter().cloned().chain(blocks.map(alone)).collect();
            }
            ensure!(
                checks::disabled_sources(sshd, &now, wiring, options)?.is_empty() || options.force,
                "with --root, the helper cannot tell who would lose access; add --force"
            );
            self.notes
                .push("No sshd was run; run `keyvouch-helper doctor` on a booted copy.".into());
            return Ok(());
        }
        sshd.check_config_in_use()?;
        sshd.test().context("sshd's configuration is broken already; fix it first")?;
        let now = sshd.effective_config()?;
        let disabled_sources = checks::disabled_sources(sshd, &now, wiring, options)?;
        let after = wiring.preview(sshd)?;
        checks::takes_effect(sshd, &after, wiring)?;
        checks::own_commands_stay(&now, &after)?;
        if !disabled_sources.is_empty() {
            let configs = [&now, &after];
            checks::nobody_is_locked_out(local, sshd, configs, &disabled_sources, options.force)?;
        }
        self.pam_file = pam::file(&self.root, sshd.program().as_deref(), &after.0[0].1[0]);
        self.notes = checks::notes(local, sshd, &after);
        Ok(())
    }

    fn apply(&mut self, journal: &mut Journal) -> Result<()> {
        self.prepare()?;
        if self.root.is_live() && !self.options.dry_run {
            // The test lookup changes nothing, so it bypasses `step` and prints no `Done:` line.
            let title = "try a lookup as sshd will";
            let tried = checks::lookup_works(&self.local, &self.wiring);
            tried.and_then(|()| after_step(title)).with_context(|| format!("could not {title}"))?;
            self.local.record_running_sshd()?;
        }
        let agent_only = Vec::from_iter(selinux::agent_only(&self.local, &self.root));
        self.edit("leave fetching to the agent", &agent_only, None, journal)?;
        self.opt_in(journal)?;
        self.add_units(journal)?;
        self.add_hook(journal)?;
        self.wire_sshd(journal)?;

        if self.local.config.is_none() {
            self.notes.push("The node is not enrolled yet; run `keyvouch-helper enroll`.".into());
        }
        let keys =
            if self.wiring.is_exclusive { "key files are off" } else { "key files still work" };
        let outcome = match self.options.confirm_within {
            _ if self.options.dry_run => "Nothing was changed.".to_owned(),
            _ if journal.log.is_committed() => format!("Already installed; {keys}."),
            Some(length) => {
                trial::begin(journal, length)?;
                format!(
                    "Installed on trial; {keys}. This is undone in {length} unless you run \
                     `keyvouch-helper install --confirm` as root from a new SSH login."
                )
            }
            None => journal.commit().map(|()| format!("Installed; {keys}."))?,
        };
        self.notes.iter().for_each(|note| say(format!("Note: {note}")));
        say(outcome);
        Ok(())
    }

    fn prepare(&mut self) -> Result<()> {
        let Self { local, root, templates, .. } = &*self;
        if prepare::ids(root).is_none() {
            self.step("add the user keyvouch", || prepare::add_user(root, templates))?;
        }
        let state_dir = local.state_dir();
        if !prepare::is_state_ready(local, root)? {
            let title = format!("give keyvouch {}, with a valid KRL", state_dir.display());
            self.step(&title, || prepare::make_state(local, root))?;
        }
        let mode = selinux::mode(root);
        if mode == Mode::Off || selinux::is_ready(root, state_dir)? {
            return Ok(());
        }
        ensure!(
            root.is_live(),
            "the image enforces SELinux, and its labels cannot be set from outside; run `install` \
             at its first boot"
        );
        match self.step("label it for SELinux", || selinux::label(state_dir, templates)) {
            Err(error) if mode == Mode::Permissive => self
                .notes
                .push(format!("{error:#}. Run `install` again before SELinux is set to enforce.")),
            labelled => labelled?,
        }
        Ok(())
    }

    fn opt_in(&self, journal: &mut Journal) -> Result<()> {
        let config = &self.local.config_path;
        if !self.manages_accounts() {
            return Ok(());
        }
        // Even if the setting was made by hand, `uninstall` must take the sudo rules away.
        let is_logged = journal.log.entries.iter().any(|undo| matches!(undo, Undo::OptOut(_)));
        if is_logged && self.local.manages_accounts() {
            return Ok(());
        }
        self.step(&format!("set `accounts = true` in {}", config.display()), || {
            journal.push(Undo::OptOut(config.clone()))?;
            opt_in::set(config, &self.root, true)
        })
    }

    fn add_hook(&mut self, journal: &mut Journal) -> Result<()> {
        let Some(found) = &self.pam_file else {
            self.notes.push("There is no /etc/pam.d/sshd, so logins are not recorded.".into());
            return Ok(());
        };
        let own = Path::new(pam::FOLDERS[0]).join(found.file_name().unwrap_or_default());
        if *found != own {
            // The distribution's file is not ours to edit, and a file in /etc takes its place.
            let text = std::fs::read_to_string(self.root.at(found)?)?;
            let title = format!("copy {} to {}", found.display(), own.display());
            self.step(&title, || journal.add_copy(&own, text))?;
        }
        self.edit(
            "add the login hook",
            &self.needed(vec![self.templates.pam(&own)])?,
            None,
            journal,
        )
    }

    fn add_units(&mut self, journal: &mut Journal) -> Result<()> {
        if !services::has_systemd(&self.root) {
            self.notes.push(
                "There is no systemd. At boot, run `keyvouch-helper repair` before sshd and \
                 `install --watch` after it; keep `agent` and `enforce` running; and run \
                 `scan --save` from cron."
                    .into(),
            );
            self.notes.extend(
                self.manages_accounts().then(|| "Keep `accounts --watch` running too.".into()),
            );
            return Ok(());
        }
        let (edits, units) = self.templates.units(&self.root, self.manages_accounts());
        let edits = self.needed(edits)?;
        let is_logged = |unit: &&String| {
            journal
                .log
                .entries
                .iter()
                .any(|undo| matches!(undo, Undo::Stop(units) if units.contains(unit)))
        };
        let new = Vec::from_iter(units.iter().filter(|unit| !is_logged(unit)).cloned());
        self.edit("add the units", &edits, Some(Undo::ReloadSystemd), journal)?;
        if edits.is_empty() || !self.root.is_live() {
            return Ok(());
        }
        self.step("start the units", || {
            DirBuilder::new().recursive(true).mode(0o700).create(self.local.run_dir())?;
            if !new.is_empty() {
                journal.push(Undo::Stop(new))?;
            }
            services::systemctl("daemon-reload", &[])?;
            services::systemctl("restart", &units)
        })
    }

    /// Rewrites the systemd units after an upgrade. It enables and starts only new units, since an
    /// admin may have turned existing ones off.
    pub(super) fn renew_units(&self, journal: &mut Journal) -> Result<()> {
        let (mut edits, mut units) = self.templates.units(&self.root, self.manages_accounts());
        let is_new = |name: &Path| !self.root.has(Path::new("/etc/systemd/system").join(name));
        units.retain(|name| is_new(name.as_ref()));
        edits.retain(|edit| match &edit.content {
            Content::Link(Some(unit)) => is_new(unit),
            _ => true,
        });
        let edits = self.needed(edits)?;
        if edits.is_empty() {
            return Ok(());
        }
        self.edit("renew the units", &edits, Some(Undo::ReloadSystemd), journal)?;
        services::systemctl("daemon-reload", &[])?;
        if !units.is_empty() {
            journal.push(Undo::Stop(units.clone()))?;
            services::systemctl("start", &units)?;
        }
        Ok(())
    }

    fn wire_sshd(&mut self, journal: &mut Journal) -> Result<()> {
        let edits = self.needed(self.wiring.edits())?;
        let config = &self.sshd.config;
        self.edit("wire sshd", &edits, Some(Undo::ReloadSshd(config.clone())), journal)?;
        if edits.is_empty() || !self.root.is_live() {
            return Ok(());
        }
        self.step("check the result with sshd", || {
            let sshd = Sshd::find(config)?;
            sshd.test()?;
            checks::takes_effect(&sshd, &sshd.effective_config()?, &self.wiring)
        })?;
        if self.sshd.listeners.is_empty() {
            self.notes.push("No sshd is listening, so none needs a reload.".into());
            return Ok(());
        }
        self.step("reload sshd", || services::reload_sshd(config))
    }

    fn needed(&self, edits: Vec<FileEdit>) -> Result<Vec<FileEdit>> {
        let mut needed = Vec::new();
        for edit in edits {
            if edit.inverse(&self.root)? != edit {
                needed.push(edit);
            }
        }
        Ok(needed)
    }

    /// Applies the edits, if any, as one step. A rollback undoes them and then runs `then`.
    fn edit(
        &self,
        title: &str,
        edits: &[FileEdit],
        then: Option<Undo>,
        journal: &mut Journal,
    ) -> Result<()> {
        let title = match edits {
            [] => return Ok(()),
            [one] => format!("{title} in {}", one.path.display()),
            [first, ..] => {
                format!("{title} in {}", first.path.parent().unwrap_or(&first.path).display())
            }
        };
        self.step(&title, || {
            then.map(|undo| journal.push(undo)).transpose()?;
            edits.iter().try_for_each(|edit| journal.apply(edit))
        })?;
        for edit in edits.iter().filter(|_| self.options.dry_run && edits.len() < 3) {
            if let Content::File(Some(text)) | Content::Block(_, Some(text)) = &edit.content {
                text.lines()
                    .filter(|line| !line.starts_with('#'))
                    .for_each(|line| say(format!("    {line}")));
            }
        }
        Ok(())
    }

    fn step(&self, title: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.options.dry_run {
            say(format!("Would {title}"));
            return Ok(());
        }
        work().and_then(|()| after_step(title)).with_context(|| format!("could not {title}"))?;
        say(format!("Done: {title}"));
        Ok(())
    }

    pub(super) fn roll_back(&self, journal: &mut Journal, error: anyhow::Error) -> anyhow::Error {
        if self.options.dry_run {
            return error;
        }
        let undone = match journal.undo() {
            Ok(()) => "The install was rolled back".to_owned(),
            Err(error) => format!("Rolling back failed too, and is being retried: {error:#}"),
        };
        if !self.sshd.listeners.is_empty() && !services::ensure_sshd_runs(&self.sshd.config) {
            return anyhow!(
                "{error:#}. {undone}. SSHD IS NOT RUNNING: stay logged in, and start it"
            );
        }
        anyhow!("{error:#}. {undone}")
    }
}

/// In debug builds, runs a test's program after each step, to try a login or break the install.
fn after_step(title: &str) -> Result<()> {
    if cfg!(debug_assertions)
        && let Some(hook) = std::env::var_os("KEYVOUCH_AFTER_STEP")
    {
        program::run_checked(Command::new(hook).arg(title))?;
    }
    Ok(())
}
