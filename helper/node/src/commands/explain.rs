//! `explain`: prints the decision that a lookup would make now, and its reason.

use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use keylist::decision::{Decision, Subject};
use keylist::explain::{Attempt, GrantVerdict, reasons, verdicts};
use keylist::{Account, Fingerprint, Line, Offer, limits};
use keyvouch_lookup::answer::answer;
use keyvouch_lookup::bootstrap;
use keyvouch_lookup::cache::Cache;
use keyvouch_lookup::clock::wall_clock;
use keyvouch_lookup::ledger::with_holder;
use keyvouch_lookup::node::Node;
use keyvouch_lookup::question::{Answer, Question};

use crate::output::{Output, exit_code, say, say_json};
use crate::users;

/// Say why a key would be admitted or refused here, now. Exits 1 if it would be refused
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch-helper explain core ~/.ssh/id_ed25519.pub
  keyvouch-helper explain root SHA256:W01lpry4WEGh5wiATPIo0i2eS2l9IOjPpJlsz4NzwtI")]
pub struct Explain {
    account: Account,
    /// A public key or certificate file, `-` for standard input, or a fingerprint
    #[arg(allow_hyphen_values = true)]
    key: String,
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

impl Explain {
    pub fn run(self, config: &Path) -> Result<ExitCode> {
        let (subject, offer) = subject(&self.key)?;
        let question = Question { account: self.account.clone(), subject: Some(subject) };
        let Answer { decisions, refresh_error, config_fault } = match Node::open(config) {
            Err(error) => bootstrap::answer(config, &question).ok_or(error)?,
            Ok(_) => answer(config, &question),
        };
        let lines: Vec<_> = decisions.iter().flatten().flat_map(Decision::lines).collect();
        let attempt = Attempt { account: &self.account, offer: offer.as_ref(), now: wall_clock() };
        let verdicts = Node::open(config).and_then(|node| {
            let account = &self.account;
            Ok(Cache::open(&node)?.ask(|list, at| {
                with_holder(&node.config, account, at, |at| verdicts(list, at, account, &subject))
            })?)
        });
        let verdicts = verdicts.unwrap_or_default();
        let (admitted, reason, mut checks) = match decisions.as_deref() {
            Ok([decision, ..]) => judge(decision, &verdicts, &attempt),
            Ok([]) => (false, String::new(), Vec::new()),
            Err(error) => (false, format!("refused: {error:#}"), Vec::new()),
        };
        if admitted && users::named(self.account.as_str()).is_none() {
            checks.push(format!("that the account {} exists, which it does not", self.account));
        }
        if self.output == Output::Json {
            say_json(&serde_json::json!({
                "account": self.account, "fingerprint": subject.key, "admitted": admitted,
                "reason": reason, "lines": lines, "refresh_error": refresh_error,
                "grants": verdicts, "sshd_checks": checks,
            }))?;
        } else {
            say(format!("{} as {}: {reason}", subject.key, self.account));
            lines.iter().for_each(|line| say(format!("  {line}")));
            checks.iter().for_each(|check| say(format!("sshd still checks {check}.")));
            refresh_error.iter().for_each(|why| say(format!("The list was not refreshed: {why}")));
            config_fault.iter().for_each(|fault| say(format!("This node is {fault}")));
        }
        Ok(exit_code(admitted))
    }
}

/// Whether the key gets in, why, and what sshd still checks.
fn judge(
    decision: &Decision,
    verdicts: &[GrantVerdict],
    attempt: &Attempt,
) -> (bool, String, Vec<String>) {
    let mut refusals = reasons(decision, verdicts, attempt.account);
    if let Decision::Admit { grants, .. } = decision {
        for options in grants.iter().map(|grant| grant.options.as_ref()) {
            match attempt.refusal(options) {
                Some(refusal) => refusals.push(refusal),
                None => return (true, decision.to_string(), attempt.checks(options)),
            }
        }
    }
    refusals.dedup();
    (false, format!("refused: {}", refusals.join("; ")), Vec::new())
}

fn subject(key: &str) -> Result<(Subject, Option<Offer>)> {
    let offered = |line: Line| (Subject::from(&line.offer), Some(line.offer));
    keylist::refuse_private_key(key)?;
    if key.starts_with("SHA256:") || key.starts_with("MD5:") {
        return Ok((key.parse::<Fingerprint>().context("the fingerprint")?.into(), None));
    }
    if let Ok(line) = Line::parse(key) {
        return Ok(offered(line));
    }
    let mut text = String::new();
    std::fs::File::open(if key == "-" { "/dev/stdin" } else { key })
        .and_then(|file| file.take(2 * limits::KEY_BASE64 as u64).read_to_string(&mut text))
        .with_context(|| format!("cannot read {key}; give a .pub file or a SHA256: fingerprint"))?;
    Ok(offered(Line::parse(&text).with_context(|| key.to_owned())?))
}
