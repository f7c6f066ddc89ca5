//! `manuals FOLDER` writes each program's man pages and shell completions to `FOLDER/PROGRAM/share`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("usage: manuals FOLDER")?);
    for program in [keyvouch::definition(), keyvouch_node::commands::definition()] {
        let name = program.get_name().to_owned();
        let share = folder.join(&name).join("share");
        let mut program = program.disable_help_subcommand(true);
        program.build();
        pages(&program, &share.join("man/man1"))?;
        for (shell, path) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/site-functions/_{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        ] {
            clap_complete::generate(shell, &mut program, &name, &mut create(&share.join(path))?);
        }
    }
    Ok(())
}

/// Writes a man page for the command and for each of its subcommands.
fn pages(command: &Command, folder: &Path) -> Result<()> {
    let source = format!("keyvouch {}", keyvouch_lookup::VERSION);
    let page = Man::new(command.clone()).source(source).manual("keyvouch manual");
    page.render(&mut create(&folder.join(page.get_filename()))?)?;
    let mut shown = command.get_subcommands().filter(|below| !below.is_hide_set());
    shown.try_for_each(|below| pages(below, folder))
}

fn create(path: &Path) -> Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create(path).with_context(|| format!("cannot write {}", path.display()))
}
