//! `doctor`: prints the results of the checks, as text or as JSON for monitoring.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use crate::doctor;
use crate::doctor::report::Level;
use crate::output::{Output, say, say_json};

#[derive(clap::Args)]
pub struct Doctor {
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

impl Doctor {
    pub fn run(self, config: &Path) -> Result<ExitCode> {
        let findings = doctor::examine(config);
        let worst = findings.iter().map(|finding| finding.level).max().unwrap_or(Level::Ok);
        if self.output == Output::Json {
            say_json(&serde_json::json!({ "level": worst, "findings": findings }))?;
        } else {
            for finding in &findings {
                let level = ["ok", "warning", "PROBLEM"][finding.level as usize];
                say(format!("{level:8} {:12} {}", finding.check, finding.message));
                finding.fix.iter().for_each(|fix| say(format!("{:21} Fix: {fix}", "")));
            }
        }
        Ok(ExitCode::from(worst as u8))
    }
}
