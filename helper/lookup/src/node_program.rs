//! Finds and runs `keyvouch-node`, which lies beside the helper.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub const NAME: &str = "keyvouch-node";

/// This process's program file. The first argument stands in where /proc is not mounted.
pub fn own_path() -> Result<PathBuf> {
    let called_as = || Path::new(&std::env::args_os().next().unwrap_or_default()).canonicalize();
    std::env::current_exe().or_else(|_| called_as()).context("run this program by its full path")
}

/// A command for `keyvouch-node`, which gets this program's path as its own name.
pub fn command() -> Result<Command> {
    let own = own_path()?;
    let path = own.with_file_name(NAME);
    let program = fs::metadata(&path).with_context(|| {
        let effect = "so this node hears of no revocation";
        format!("cannot run {}, {effect}; install it beside keyvouch-helper", path.display())
    })?;
    // sshd checks who can change the helper and its folders, but knows nothing of this file, which
    // PAM runs as root. So nobody may be able to change it who cannot change the helper.
    let helper = fs::metadata(&own).or_else(|_| fs::metadata("/proc/self/exe"))?;
    let writers = |file: &fs::Metadata| file.mode() & 0o022;
    ensure!(
        [0, helper.uid()].contains(&program.uid()) && writers(&program) & !writers(&helper) == 0,
        "others can change {}; make it root's, with mode 755",
        path.display()
    );
    let mut command = Command::new(path);
    command.arg0(own);
    Ok(command)
}

pub fn exec(arguments: &[OsString]) -> Result<Infallible> {
    let mut command = command()?;
    let error = command.args(arguments).exec();
    let path = command.get_program().display();
    Err(error).with_context(|| format!("cannot run {path}; give it the mode 755"))
}
