//! `keyvouch plan`, `apply` and `config`: access as code.

mod files;
mod report;
mod schema;

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use keylist::{Name, Note};
use keyvouch_api::config::{Apply, ConfigFilter, ExportedConfig, Plan};
use keyvouch_import::config::Places;

use self::report::Stage;
use crate::client::ServiceError;
use crate::output::{self, OutputFormat, count, note, note_left_out};
use crate::session::Session;

#[derive(clap::Args)]
pub struct SourceArgs {
    /// The name that owns what these files make. Give each repository its own [default: default]
    #[arg(long, value_name = "NAME")]
    source: Option<Name>,
    /// Take over what the files name, if it was made by hand or by another source
    #[arg(long)]
    adopt: bool,
}

/// Say what `apply` would change, and who would gain and lose access. It changes nothing
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch plan access/
  keyvouch plan access/ -o markdown > comment.md
  keyvouch plan access/ --check
  keyvouch plan access/ --out plan.json")]
pub struct PlanCommand {
    /// YAML files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
    /// Exit with 2 if there is a change
    #[arg(long)]
    check: bool,
    /// Save the plan, for `apply --plan`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Plan as `apply --force` would
    #[arg(long)]
    force: bool,
}

/// Bring people, groups, roles, grants and settings to what YAML files say, in one transaction
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch apply access/
  keyvouch apply access/ --yes --reason 'pull request 41'
  keyvouch apply --plan plan.json")]
pub struct ApplyCommand {
    /// YAML files, or folders of them
    #[arg(required_unless_present = "plan", value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
    /// Apply what `plan --out` saved, unless it would now do anything else
    #[arg(long, value_name = "FILE", conflicts_with_all = ["paths", "source", "adopt"])]
    plan: Option<PathBuf>,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// The reason, for the audit trail
    #[arg(long)]
    reason: Option<Note>,
    /// Go ahead despite empty files, a large loss, or the end of the last admin or break-glass key
    #[arg(long)]
    force: bool,
}

/// Write the present state as files for `apply`, or print their schema
#[derive(clap::Subcommand)]
pub enum ConfigCommand {
    /// Write people, groups, roles, grants and settings to YAML files
    Export {
        /// A folder that has no YAML files yet
        dir: PathBuf,
        /// Only what this source owns
        #[arg(long, value_name = "NAME")]
        source: Option<Name>,
    },
    /// Print the files' JSON Schema, for editors
    Schema,
}

impl SourceArgs {
    fn request(self, session: &Session, paths: &[PathBuf]) -> Result<(Apply, Places)> {
        let (config, places) = files::read(paths)?
            .finish()
            .or_else(|errors| report::fail(session.global.output, errors))?;
        Ok((
            Apply {
                config,
                source: self.source,
                adopt: self.adopt,
                force: false,
                reason: None,
                digest: None,
            },
            places,
        ))
    }
}

impl PlanCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let (mut request, places) = self.source.request(session, &self.paths)?;
        request.force = self.force;
        let plan = send(session, "plan", &request, &places)?;
        report::print(session.global.output, &plan, &places, Stage::Planned)?;
        ensure_checks_hold(&plan)?;
        if let Some(path) = &self.out {
            files::save_plan(path, Apply { digest: Some(plan.digest), force: false, ..request })?;
        }
        if self.check && !plan.changes.is_empty() {
            output::finish()?;
            std::process::exit(2);
        }
        Ok(())
    }
}

impl ApplyCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let (mut request, places) = match &self.plan {
            Some(path) => (files::load_plan(path)?, Places::default()),
            None => self.source.request(session, &self.paths)?,
        };
        (request.force, request.reason) = (self.force, self.reason);
        let format = session.global.output;
        let mut stage = Stage::Applied;
        if !self.yes && self.plan.is_none() {
            let plan = send(session, "plan", &request, &places)?;
            if format == OutputFormat::Table || !plan.changes.is_empty() {
                report::print(format, &plan, &places, Stage::Planned)?;
                stage = Stage::AppliedAsShown;
            }
            ensure_checks_hold(&plan)?;
            ensure!(
                plan.needs_force.is_empty() || self.force,
                "nothing was applied; if you mean it, add --force"
            );
            if plan.changes.is_empty() && stage == Stage::AppliedAsShown {
                return Ok(());
            } else if !plan.changes.is_empty() {
                confirm(&plan)?;
            }
            request.digest = Some(plan.digest);
        }
        report::print(format, &send(session, "apply", &request, &places)?, &places, stage)
    }
}

fn ensure_checks_hold(plan: &Plan) -> Result<()> {
    ensure!(
        plan.failed_checks.is_empty(),
        "this cannot be applied, with {}",
        count(plan.failed_checks.len(), "failed check")
    );
    Ok(())
}

fn confirm(plan: &Plan) -> Result<()> {
    ensure!(
        std::io::stdin().is_terminal(),
        "nothing was applied, since nobody is here to confirm it; add --yes"
    );
    note(format!("Apply {}? Type yes:", count(plan.changes.len(), "change")));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was applied");
    Ok(())
}

/// Sends the request. If the service refuses parts of it, names the file and line of each.
fn send(session: &Session, action: &str, request: &Apply, places: &Places) -> Result<Plan> {
    session.client()?.post(&["config", action], request).or_else(|error| {
        let Some(ServiceError(problem)) = error.downcast_ref() else { return Err(error) };
        let mut lines =
            Vec::from_iter(problem.errors.iter().map(|item| report::remark(item, places)));
        let place = problem.field.as_ref().and_then(|field| places.find(field));
        lines.extend(
            place.filter(|_| lines.is_empty()).map(|place| format!("{place}: {}", problem.detail)),
        );
        if lines.is_empty() { Err(error) } else { report::fail(session.global.output, lines) }
    })
}

impl ConfigCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Export { dir, source } => {
                let exported: ExportedConfig =
                    session.client()?.query(&["config"], &ConfigFilter { source })?;
                let written = files::export(&dir, &exported.config)?;
                session.print(&exported, |_| {
                    output::say(format!("Wrote {} to {}.", count(written, "file"), dir.display()))
                })?;
                note_left_out(exported.left_out.as_ref());
                Ok(())
            }
            Self::Schema => output::json(&schema::of_files()),
        }
    }
}
