//! The results of `doctor`'s checks.

use serde::Serialize;

/// A finding's severity. The worst level is `doctor`'s exit status, as monitoring plugins expect.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok = 0,
    Warning = 1,
    /// Logins or revocations are failing, or will.
    Problem = 2,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    #[serde(rename = "cure")]
    pub fix: Option<String>,
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn ok(&mut self, check: &'static str, message: impl Into<String>) {
        self.0.push(Finding { check, level: Level::Ok, message: message.into(), fix: None });
    }

    pub fn warning(&mut self, check: &'static str, message: impl Into<String>, fix: &str) {
        self.add(check, Level::Warning, message.into(), fix);
    }

    pub fn problem(&mut self, check: &'static str, message: impl Into<String>, fix: &str) {
        self.add(check, Level::Problem, message.into(), fix);
    }

    fn add(&mut self, check: &'static str, level: Level, message: String, fix: &str) {
        self.0.push(Finding { check, level, message, fix: Some(fix.into()) });
    }
}
