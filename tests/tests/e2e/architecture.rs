//! The structure of the code, as docs/internals/architecture.md describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use keyvouch_tests::{Run, binary};
use serde_json::Value;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

const NOT_IN_THE_HELPER: [&str; 6] = ["rustls", "aws-lc-rs", "hyper", "reqwest", "tokio", "clap"];

/// A module's path below its crate, such as `["db", "sql"]`.
type Module = Vec<String>;

fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.args(arguments.split(' ')).arg("--offline").current_dir(ROOT);
    command
}

#[test]
fn each_crate_builds_without_what_it_must_not_use() {
    for (package, needed, forbidden) in [
        ("keyvouch-cli", "clap", &["sqlx", "axum", "keyvouch-core"][..]),
        ("keyvouch-core", "sqlx", &["axum", "clap"]),
        ("keyvouch-lookup", "keylist", &NOT_IN_THE_HELPER),
    ] {
        let tree = cargo(&format!("tree -p {package} -e normal --prefix none")).run().ok();
        let used = BTreeSet::from_iter(tree.lines().filter_map(|line| line.split(' ').next()));
        assert!(used.contains(needed), "{tree}");
        assert_eq!(forbidden.iter().find(|name| used.contains(*name)), None, "{package}");
    }
}

#[test]
fn the_helper_links_no_tls_http_async_runtime_or_clap() {
    // A program holds the paths of its crates' sources, for their panic messages.
    let has = |program, name: &str| {
        let pattern = format!("/{name}(_builder)?-[0-9]");
        Command::new("grep").args(["-qaE", &pattern]).arg(binary(program)).run().succeeded()
    };
    for name in NOT_IN_THE_HELPER {
        assert!(has("keyvouch-node", name) && !has("keyvouch-helper", name), "{name}");
    }
}

#[test]
fn the_architecture_page_lists_each_file_of_the_helper_with_its_lines() {
    let page = fs::read_to_string(format!("{ROOT}/docs/internals/architecture.md")).unwrap();
    let rows = page.lines().filter_map(|row| match Vec::from_iter(row.split(" | "))[..] {
        [file, lines, _] => {
            Some((file.trim_matches(['|', ' ', '`']), lines.parse::<usize>().ok()?))
        }
        _ => None,
    });
    let sources = ["helper/src/bin/keyvouch-helper.rs", "helper/lookup/src"];
    let found =
        Command::new("find").args(sources).args(["-type", "f"]).current_dir(ROOT).run().ok();
    let rows = BTreeMap::from_iter(rows);
    assert_eq!(found.lines().find(|file| !rows.contains_key(file)), None);
    for (file, lines) in rows {
        let text = fs::read_to_string(format!("{ROOT}/{file}")).unwrap();
        assert_eq!(text.split("\n#[cfg(test)]").next().unwrap().lines().count(), lines, "{file}");
    }
}

/// Each crate of the product, as `cargo metadata` describes it, with its source files.
fn crates() -> Vec<(Value, BTreeMap<Module, String>)> {
    let workspace = cargo("metadata --no-deps --format-version 1").run().json();
    let read = |package: &Value| {
        let source = Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src");
        let mut files = BTreeMap::new();
        if source.exists() && package["name"] != "keyvouch-tests" {
            read_modules(&source, &[], &mut files);
        }
        (package.clone(), files)
    };
    workspace["packages"].as_array().unwrap().iter().map(read).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles =
        crates().into_iter().map(|(package, files)| (package["name"].clone(), on_circles(&files)));
    assert_eq!(Vec::from_iter(circles.filter(|(_, modules)| !modules.is_empty())), []);
}

#[test]
fn no_crate_has_unit_tests_that_are_never_built() {
    for (package, files) in crates() {
        let has_tests = files.values().any(|text| text.contains("test]"));
        assert!(!has_tests || package["targets"][0]["test"] == true, "{}", package["name"]);
    }
}

#[test]
fn a_circle_is_found_through_groups_and_parents_and_paths_in_code() {
    let circle = |last: &str| {
        let files = [("a", "use self::{b::{C, D}, E};"), ("a b", "use crate::c;"), ("c", last)];
        let module = |name: &str| name.split(' ').map(String::from).collect();
        on_circles(&files.map(|(name, text)| (module(name), text.to_owned())).into())
    };
    assert_eq!(circle("fn f() { super::a::f() }"), ["a", "a::b", "c"]);
    assert_eq!(circle("// See [`crate::a`]."), [""; 0]);
}

fn read_modules(folder: &Path, parent: &[String], files: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_parent = ["lib", "mod"].contains(&&*name);
        let module = if is_parent { parent.to_vec() } else { [parent, &[name]].concat() };
        if path.is_dir() {
            read_modules(&path, &module, files);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.insert(module, fs::read_to_string(path).unwrap());
        }
    }
}

/// The modules that are part of an import cycle.
fn on_circles(files: &BTreeMap<Module, String>) -> Vec<String> {
    let imports = BTreeMap::from_iter(files.iter().map(|(module, text)| {
        let found = paths(text).into_iter().filter_map(|path| resolve(module, &path, files));
        (module, BTreeSet::from_iter(found.filter(|other| *other != module)))
    }));
    let imports_itself = |start: &&Module| {
        let mut seen = BTreeSet::new();
        let mut next = vec![*start];
        while let Some(module) = next.pop() {
            next.extend(imports[module].iter().filter(|other| seen.insert(**other)));
        }
        seen.contains(start)
    };
    files.keys().filter(imports_itself).map(|module| module.join("::")).collect()
}

/// Every path in a file's code, outside its tests. `a::{b, c}` is two paths.
fn paths(text: &str) -> Vec<Vec<String>> {
    let code = text.split("#[cfg(test)]").next().unwrap().lines();
    let code = Vec::from_iter(code.filter(|line| !line.trim_start().starts_with("//"))).join(" ");
    let mut paths = Vec::new();
    let mut groups = vec![String::new()];
    let mut word = String::new();
    for c in code.chars() {
        if c.is_alphanumeric() || c == '_' || c == ':' {
            word.push(c);
            continue;
        }
        let path = groups.last().unwrap().clone() + &std::mem::take(&mut word);
        if c == '{' && path.ends_with("::") {
            groups.push(path);
        } else if path.contains("::") && !path.ends_with("::") {
            paths.push(path.split("::").map(String::from).collect());
        }
        if c == '}' && groups.len() > 1 {
            groups.pop();
        }
    }
    paths
}

/// The file of this crate that a path names, or that holds the item which it names.
fn resolve<'a>(
    from: &Module,
    path: &[String],
    files: &'a BTreeMap<Module, String>,
) -> Option<&'a Module> {
    let mut module = from.clone();
    for name in path {
        match name.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ => module.push(name.clone()),
        }
    }
    (0..=module.len()).rev().find_map(|length| Some(files.get_key_value(&module[..length])?.0))
}
