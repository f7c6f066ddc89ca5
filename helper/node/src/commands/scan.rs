//! `scan`: the keys that work here without keyvouch, for `keyvouch import` or as a drift report.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use keylist::Line;

use crate::local_node::LocalNode;
use crate::output::{Output, say, say_json};
use crate::state::last_good;
use crate::{drift, scan};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  keyvouch-helper scan -o text
  ssh web-1 sudo keyvouch-helper scan | keyvouch import prod -")]
pub struct ScanArgs {
    /// The output format. `keyvouch import` reads JSON
    #[arg(short, long, value_enum, default_value = "json")]
    output: Output,
    /// Print nothing, and leave the result for the agent to report as drift
    #[arg(long, conflicts_with = "output")]
    save: bool,
}

impl ScanArgs {
    pub fn run(self, config: &Path) -> Result<ExitCode> {
        let local = LocalNode::load(config)?;
        // Detect a clone and record the result for the agent. Only root can read the hardware id
        // that reveals a clone, and root's timer runs `scan --save` regularly.
        if self.save {
            local.is_clone();
            local.record_running_sshd()?;
            let _ = local.config.as_ref().map(|settings| last_good::keep_roots(settings, config));
        }
        let scan = scan::scan(&local)?;
        match self.output {
            _ if self.save => drift::save(&local, scan)?,
            Output::Json => say_json(&scan)?,
            Output::Text => print(&scan),
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print(scan: &keylist::scan::Scan) {
    let width = scan.strays.iter().map(|stray| stray.account.len()).max().unwrap_or(0);
    for stray in &scan.strays {
        let (key, comment) = Line::parse(&stray.line)
            .map_or(("(not understood)".into(), ""), |l| {
                (l.offer.fingerprint().to_string(), l.comment)
            });
        let status = if stray.live { "live " } else { "inert" };
        let row =
            format!("{:width$}  {status}  {key:50}  {}  {comment}", stray.account, stray.source);
        say(row.trim_end());
    }
    scan.gaps.iter().for_each(|gap| say(format!("Not covered: {gap}")));
    let live = scan.strays.iter().filter(|stray| stray.live).count();
    say(format!(
        "{}: {live} live, {} inert. sshd {} the helper, and {} its KRL.",
        scan.node,
        scan.strays.len() - live,
        if scan.wired { "asks" } else { "does not ask" },
        if scan.reads_krl { "reads" } else { "does not read" },
    ));
}
