//! Every command's `--help`. docs/reference/commands.md is generated from it, and the other pages
//! must agree with it.

use std::process::Command;
use std::sync::LazyLock;

use keyvouch_tests::{Run, binary};

use super::{commands, files, pages, prose, quoted, read};

const PROGRAMS: [&str; 2] = ["keyvouch", "keyvouch-helper"];

/// Each command's full name with its help, parents first.
static HELP: LazyLock<Vec<(String, String)>> =
    LazyLock::new(|| PROGRAMS.into_iter().flat_map(|program| help(&[program])).collect());

/// The help of a command and of all its subcommands. Global options appear once, at the top.
fn help(words: &[&str]) -> Vec<(String, String)> {
    let own = Command::new(binary(words[0])).env_clear().args(&words[1..]).arg("--help").run().ok();
    let is_repeated = |part: &&str| words.len() > 1 && part.starts_with("Global options:");
    let parts = Vec::from_iter(own.trim_end().split("\n\n").filter(|part| !is_repeated(part)));
    // `keyvouch` lists its own commands under a heading for each task.
    let lists = parts.iter().take_while(|part| !part.to_lowercase().contains("options:\n"));
    let rows = lists.filter(|part| words == ["keyvouch"] || part.starts_with("Commands:\n"));
    let rows = rows.flat_map(|part| part.lines());
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    let below = names.filter(|name| !matches!(*name, "" | "help"));
    let below = below.flat_map(|name| help(&[words, &[name]].concat()));
    [(words.join(" "), parts.join("\n\n"))].into_iter().chain(below).collect()
}

/// The text of docs/reference/commands.md.
pub fn reference() -> String {
    let mut page = String::from(
        "# Commands\n\nThis is the `--help` of every command, and is generated from the programs. \
         [The reference](README.md) also has\nthe settings, files and limits.\n",
    );
    for program in PROGRAMS {
        let link = |(words, _): &(String, String)| {
            let name = words.strip_prefix(program)?.strip_prefix(' ')?;
            (!name.contains(' ')).then(|| format!("[{name}](#{program}-{name})"))
        };
        let links = Vec::from_iter(HELP.iter().filter_map(link));
        page += &format!("\n[**{program}**](#{program}): {}\n", links.join(", "));
    }
    for (words, help) in HELP.iter() {
        let level = "#".repeat(words.split(' ').count() + 1);
        let lines = Vec::from_iter(help.lines().map(str::trim_end));
        page += &format!("\n{level} {words}\n\n```text\n{}\n```\n", lines.join("\n"));
    }
    page
}

fn help_of(words: &str) -> Option<&'static str> {
    HELP.iter().find(|(own, _)| own == words).map(|(_, help)| help.as_str())
}

/// What is wrong with each use of either program in a line of shell.
fn faults(line: &str) -> Vec<String> {
    let mut faults = Vec::new();
    for part in line.split(['|', ';', '&', '(', ')', '#']) {
        let mut words = part.split_whitespace().take_while(|word| *word != "--");
        let Some(program) = words.find(|word| *word != "sudo" && !word.contains('=')) else {
            continue;
        };
        let Some(global) = help_of(program) else { continue };
        let (mut command, mut help, mut may_be_a_value) = (program.to_owned(), global, false);
        for word in words.take_while(|word| !word.starts_with(['\'', '"'])) {
            let longer = format!("{command} {word}");
            let flag = word.trim_matches(['[', ']', '.']).split('=').next().unwrap();
            let has = |help: &str| help.split([' ', ',', '\n', '[']).any(|known| known == flag);
            if let Some(own) = help_of(&longer) {
                (command, help) = (longer, own);
            } else if flag.starts_with("--") && !has(help) && !has(global) {
                faults.push(format!("`{command}` has no {flag}"));
            } else if help.contains("<COMMAND>\n")
                && !may_be_a_value
                && word.starts_with(char::is_lowercase)
            {
                faults.push(format!("there is no `{longer}`"));
            }
            may_be_a_value = flag.starts_with('-');
        }
    }
    faults
}

#[test]
fn every_command_and_flag_that_the_manual_names_exists() {
    assert_eq!(faults("sudo keyvouch key add prod --acount x | keyvouch-helper snyc").len(), 2);
    let mut found = Vec::new();
    for name in pages() {
        let page = read(&name);
        for line in commands(&page).into_iter().chain(quoted(&prose(&page))) {
            found.extend(faults(&line).into_iter().map(|fault| format!("{name}: {fault}")));
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn every_message_that_troubleshooting_quotes_is_in_the_source() {
    let folders = ["keylist/src", "helper", "keyservice"];
    let sources = folders.into_iter().flat_map(files).filter(|file| file.ends_with(".rs"));
    let source: String = sources.map(|file| read(&file)).collect();
    let source: String = source.lines().filter(|line| !line.trim().starts_with("//")).collect();
    let page = read("docs/runbooks/troubleshooting.md");
    let signs = page.lines().filter_map(|row| row.strip_prefix("| `")?.split_once(" | "));
    let mut signs = Vec::from_iter(signs.flat_map(|(cell, _)| cell.split('`').step_by(2)));
    assert!(signs.len() > 20);
    signs.retain(|sign| !source.contains(sign));
    assert_eq!(signs, ["Too many authentication failures"], "that one is ssh's");
}
