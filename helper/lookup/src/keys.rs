//! `keys`, which sshd runs. It prints only key lines on stdout, logs one line, and always exits 0.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use keylist::Offer;
use keylist::decision::{Decision, Form, Subject};

use crate::answer::answer;
use crate::log;
use crate::question::{Answer, Question};

pub fn run(config: &Path, words: &[OsString]) -> ExitCode {
    let question = match question(words) {
        Ok(question) => question,
        Err(error) => {
            log::info(&format!("lookup: refused: {error:#}"));
            return ExitCode::SUCCESS;
        }
    };
    let Answer { decisions, refresh_error, config_fault } = answer(config, &question);

    let lines: Vec<_> = decisions.iter().flatten().flat_map(Decision::lines).collect();
    let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    // Ignore a write error, since sshd stops reading at the first match.
    let _ = std::io::stdout().write_all(text.as_bytes());

    let (about, verdict) = match (&question.subject, decisions.as_deref()) {
        (subject, Err(error)) => (describe(subject), format!("refused: {error:#}")),
        (subject @ Some(_), Ok([decision])) => (describe(subject), decision.to_string()),
        (subject, Ok(_)) => (describe(subject), format!("{} lines", lines.len())),
    };
    let line = format!("lookup account={}{about}: {verdict}", question.account);
    let troubles = refresh_error.map(|error| format!("not refreshed: {error}"));
    let troubles = troubles.into_iter().chain(config_fault).map(|trouble| format!(" ({trouble})"));
    match String::from_iter(troubles) {
        none if none.is_empty() && decisions.is_ok() => log::info(&line),
        troubles => log::warning(&(line + &troubles)),
    }
    ExitCode::SUCCESS
}

fn question(words: &[OsString]) -> Result<Question> {
    let words: Option<Vec<_>> = words.iter().map(|word| word.to_str()).collect();
    let (account, offer) = match words.context("an argument is not UTF-8")?[..] {
        [account] => (account, None),
        [account, label, base64] => (account, Some(Offer::parse(label, base64)?)),
        _ => bail!("wrong arguments; sshd's line must end in `keys -- %u %t %k`"),
    };
    let account = account.parse().context("the account")?;
    Ok(Question { account, subject: offer.as_ref().map(Subject::from) })
}

fn describe(subject: &Option<Subject>) -> String {
    match subject {
        Some(Subject { key, form: Form::Certificate { authority, .. } }) => {
            format!(" key={key} ca={authority}")
        }
        Some(Subject { key, .. }) => format!(" key={key}"),
        None => String::new(),
    }
}
