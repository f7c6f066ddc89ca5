//! `keyvouch console`: signs a browser in to the web console with a one-time link.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::process::{Command, Stdio};

use anyhow::Result;
use keyvouch_api::console::ConsoleLink;
use serde_json::json;

use crate::output::{note, say};
use crate::session::Session;

/// Open the web console with a sign-in link that works once, within a minute
#[derive(clap::Args)]
#[command(after_help = "\
The browser acts as you do here, and is signed out when your token or sign-in ends.

Examples:
  keyvouch console
  keyvouch console --no-open
  keyvouch console --sign-out")]
pub struct ConsoleCommand {
    /// Print the link without opening a browser
    #[arg(long)]
    no_open: bool,
    /// Sign out every browser that was signed in with your current token or sign-in
    #[arg(long, conflicts_with = "no_open")]
    sign_out: bool,
}

impl ConsoleCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        if self.sign_out {
            return session.remove(&["console-sign-ins"], "Signed out of the console everywhere.");
        }
        let client = session.client()?;
        let link: ConsoleLink = client.post(&["console-sign-ins"], &json!({}))?;
        let url = client.page_url(&link.path)?;
        let reply = json!({ "url": url, "path": link.path, "expires_at": link.expires_at });
        session.print(&reply, |_| {
            say(&url);
            let is_open = !self.no_open
                && std::io::stdout().is_terminal()
                && browser().is_some_and(|browser| open(&browser, &url));
            let step = if is_open { "Opening it in your browser" } else { "Open it in a browser" };
            note(format!("{step}. It works once, within a minute."));
        })
    }
}

/// The program that opens a URL in a browser, or `None` if there is no desktop.
pub fn browser() -> Option<OsString> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    match variable("BROWSER") {
        None if cfg!(target_os = "macos") => Some("open".into()),
        None => variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).map(|_| "xdg-open".into()),
        browser => browser,
    }
}

/// Returns false if the browser did not start.
pub fn open(browser: &OsStr, url: &str) -> bool {
    let mut command = Command::new(browser);
    command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command.env_remove("KEYVOUCH_TOKEN").spawn().is_ok()
}
