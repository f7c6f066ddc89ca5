//! `install --accounts`: the check that opting in locks nobody out, and the setting itself.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use keylist::accounts::AccountProblemKind;

use super::edit::{Content, FileEdit, SystemRoot};
use crate::accounts::manager::preview;
use crate::local_node::LocalNode;
use crate::output::say_list;
use crate::program;

const SETTING: &str = "accounts = true\n";

pub fn check(local: &LocalNode, root: &SystemRoot, force: bool) -> Result<()> {
    ensure!(
        local.config.is_some(),
        "--accounts is a setting of an enrolled node; run `enroll` first, or `setup --accounts`"
    );
    if !root.is_live() {
        return Ok(());
    }
    for tool in ["useradd", "usermod", "groupadd", "gpasswd"] {
        program::find(tool)
            .with_context(|| format!("`{tool}` is not installed; install shadow's tools"))?;
    }
    if let Err(error) = local.sync() {
        ensure!(
            force,
            "cannot look for clashes without the latest list: {error:#}; try again, or add --force"
        );
        if local.cache().is_err() {
            return Ok(());
        }
    }
    let (_, mut problems) = preview(local)?;
    problems.retain(|problem| problem.kind == AccountProblemKind::Clash);
    say_list(
        "These people's own-account grants would not work here:",
        &Vec::from_iter(problems.iter().map(ToString::to_string)),
    );
    ensure!(
        force || problems.is_empty(),
        "some accounts clash; settle each as it says above, or add --force"
    );
    Ok(())
}

/// Turns `accounts` on or off in the config, and leaves its other lines as they are.
pub fn set(config: &Path, root: &SystemRoot, is_on: bool) -> Result<()> {
    let Content::File(Some(old)) =
        FileEdit::new(config, Content::File(None)).inverse(root)?.content
    else {
        return Ok(());
    };
    let is_setting = |line: &&str| {
        line.split('=')
            .next()
            .is_some_and(|name| name.trim().trim_matches(['"', '\'']) == "accounts")
    };
    let mut text = String::from_iter(old.split_inclusive('\n').filter(|line| !is_setting(line)));
    if is_on {
        text.extend([if text.ends_with('\n') { "" } else { "\n" }, SETTING]);
    }
    FileEdit::new(config, Content::File(Some(text))).apply(root)
}
