//! One account's three sources of keys: its files, another key command, and trusted CAs.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keylist::{Line, Options};
use nix::unistd::{User, geteuid};

use super::files::ReadRequest;
use super::found::{FoundKey, FoundKeys, KeySource, KeyStatus};
use crate::sshd::paths;
use crate::sshd::settings::{COMMAND_USER, FILES, SshdSettings};
use crate::{program, users};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the account's keys, and whether each run of another AuthorizedKeysCommand succeeded.
pub fn collect(user: &User, cases: &[SshdSettings], wildcards: bool) -> (FoundKeys, Vec<bool>) {
    let open: Vec<_> = cases.iter().filter(|settings| settings.accepts_key_for(user)).collect();
    let named = open.iter().flat_map(|settings| settings.list(FILES));
    let request = ReadRequest {
        paths: named.filter_map(|path| paths::fill(path, user)).collect(),
        wildcards,
        strict_modes: !cases.iter().any(|settings| settings.is_off("strictmodes")),
    };
    let mut findings = read_files(user, &request).unwrap_or_else(|error| {
        let origin = (!request.paths.is_empty()).then_some(KeySource::File);
        let gap = format!("the key files of {} could not be read: {error:#}", user.name);
        FoundKeys { keys: Vec::new(), gaps: vec![(origin, gap)] }
    });

    let mut answers = Vec::new();
    let mut asked = HashSet::new();
    for settings in &open {
        if let Some(command) = settings.other_command().filter(|&command| asked.insert(command)) {
            match ask(user, command, settings, &mut findings) {
                Ok(answer) => answers.extend(answer),
                Err(error) => {
                    let gap = format!("AuthorizedKeysCommand {}: {error:#}", command.join(" "));
                    findings.gaps.push((Some(KeySource::Command), gap));
                }
            }
        }
        if let Err(error) = authorities(user, settings, &mut findings) {
            findings.gaps.push((Some(KeySource::Authority), format!("{error:#}")));
        }
    }

    // If a command prints the keys of a file that sshd does not read itself, as on Fedora CoreOS,
    // list those keys only under the command.
    let served = findings.keys.iter().filter(|found| found.origin == KeySource::Command);
    let served: HashSet<_> = served.map(|found| found.stray.line.clone()).collect();
    let mut seen = HashSet::new();
    findings.keys.retain(|found| {
        (found.stray.live || !served.contains(&found.stray.line))
            && seen.insert((found.stray.source.clone(), found.stray.line.clone()))
    });
    for found in findings.keys.iter_mut().filter(|found| is_refused(found, &open)) {
        found.status = KeyStatus::Inert;
        found.stray.live = false;
    }
    let sources = |s: &SshdSettings| {
        (s.accepts_key_for(user), s.list(FILES).to_vec(), s.other_command().map(<[_]>::to_vec))
    };
    if cases.windows(2).any(|pair| sources(&pair[0]) != sources(&pair[1]))
        && findings.keys.iter().any(|found| found.stray.live)
    {
        findings.gaps.push((None, keylist::scan::Scan::match_gap(&user.name)));
    }
    (findings, answers)
}

/// Whether sshd refuses the key's type or size in every case.
fn is_refused(found: &FoundKey, cases: &[&SshdSettings]) -> bool {
    let Ok(line) = Line::parse(&found.stray.line) else { return false };
    let Ok(options) = line.options.map(Options::with_expiry).transpose() else { return false };
    let is_authority =
        options.and_then(|(options, _)| options).is_some_and(|o| o.has("cert-authority"));
    cases.iter().all(|settings| settings.refusal_of(&line.offer, is_authority).is_some())
}

fn read_files(user: &User, request: &ReadRequest) -> Result<FoundKeys> {
    let mut reader = users::command_as(user);
    reader.arg("--read").arg(serde_json::to_string(request)?);
    Ok(serde_json::from_str(&program::run(&mut reader, TIMEOUT)?.output()?)?)
}

/// Runs another AuthorizedKeysCommand as sshd would, and adds its keys to `findings`. Returns
/// whether it succeeded, or `None` if sshd would refuse to run it.
fn ask(
    user: &User,
    command: &[String],
    settings: &SshdSettings,
    findings: &mut FoundKeys,
) -> Result<Option<bool>> {
    let runner = settings.first(COMMAND_USER).and_then(|name| paths::fill(name, user));
    let runner = runner.and_then(|name| users::named(&name));
    let Some(runner) = runner.filter(|_| paths::check_program(command[0].as_ref()).is_ok()) else {
        return Ok(None);
    };
    ensure!(geteuid().is_root() || geteuid() == runner.uid, "only root can run it");
    let filled: Option<Vec<_>> = command[1..].iter().map(|word| paths::fill(word, user)).collect();
    let mut arguments =
        filled.context("it answers for one key at a time, so none can be listed")?;
    if arguments.is_empty() {
        arguments.push(user.name.clone());
    }
    let mut run = users::command_as(&runner);
    let ran = program::run(run.args(["--", &command[0]]).args(arguments), TIMEOUT)?;
    if ran.status.success() {
        let source = |_| format!("command {}", command[0]);
        findings.add(user, &ran.stdout, KeySource::Command, KeyStatus::Live, source);
    }
    Ok(Some(ran.status.success()))
}

/// Adds each trusted CA as a `cert-authority` line that admits the same certificates.
fn authorities(user: &User, settings: &SshdSettings, findings: &mut FoundKeys) -> Result<()> {
    let Some(file) = settings.first("trustedusercakeys") else { return Ok(()) };
    let keys = fs::read_to_string(file).with_context(|| format!("TrustedUserCAKeys {file}"))?;
    // Skip accounts without a shell, such as `daemon`, which would flood the report.
    if !users::has_shell(user) {
        return Ok(());
    }
    let limit = ["authorizedprincipalsfile", "authorizedprincipalscommand"]
        .into_iter()
        .find_map(|keyword| settings.first(keyword));
    if let Some(limit) = limit {
        // A plain `cert-authority` line would not admit the same certificates as sshd does now.
        anyhow::bail!(
            "the CAs in {file} admit the principals that {limit} gives; grant each CA with \
             cert-authority,principals=\"...\""
        );
    }
    // Add `principals`, or the line would accept certificates without a principal, which
    // TrustedUserCAKeys refuses.
    let name = &user.name;
    ensure!(!name.contains([',', '"']), "no line can say that the CAs in {file} admit {name}");
    let lines = keys.lines().map(str::trim).map(|key| match key {
        comment if comment.starts_with('#') => String::new(),
        key => format!("cert-authority,principals=\"{name}\" {key}"),
    });
    let source = |line| format!("{file}:{line}");
    let text = lines.collect::<Vec<_>>().join("\n");
    findings.add(user, &text, KeySource::Authority, KeyStatus::Live, source);
    Ok(())
}
