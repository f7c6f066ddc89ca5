//! Checks the tables of docs/reference/settings.md against the settings that the programs accept.

use std::collections::BTreeSet;

use keyvouch_tests::{Node, Service};
use serde_json::json;

use super::{files, quoted, read};

/// The first two cells of each row of the table under a heading.
fn rows(heading: &str) -> Vec<[Vec<String>; 2]> {
    let page = read("docs/reference/settings.md");
    let section = page.split_once(&format!("## {heading}\n")).unwrap().1.split("\n#").next();
    let rows = section.unwrap().lines().filter(|line| line.starts_with("| `"));
    rows.map(|row| [1, 2].map(|cell| quoted(row.split('|').nth(cell).unwrap()))).collect()
}

fn names(heading: &str) -> BTreeSet<String> {
    rows(heading).into_iter().flat_map(|[names, _]| names).collect()
}

/// The valid fields that an "unknown field" error lists.
fn offered(refusal: &str) -> BTreeSet<String> {
    quoted(refusal.split_once("expected one of").unwrap().1).into_iter().collect()
}

#[test]
fn the_clusters_settings_and_their_defaults_are_the_services() {
    let service = Service::with_prod(json!({}));
    let refusal = service.patch("/v1/clusters/prod", json!({ "unknown": 1 })).expect(422);
    let mut settings = offered(refusal["detail"].as_str().unwrap());
    settings.remove("name");
    assert_eq!(names("Cluster settings"), settings);
    let cluster = service.get("/v1/clusters/prod").expect(200);
    for [name, default] in rows("Cluster settings") {
        assert_eq!(cluster[&name[0]].to_string().trim_matches('"'), default[0], "{name:?}");
    }
}

#[test]
fn the_settings_of_helper_toml_are_the_helpers() {
    let node = Node::enrolled(&Service::with_prod(json!({})), "web-1");
    node.set("unknown", 1);
    assert_eq!(names("helper.toml"), offered(&node.helper(&["status"]).stdout));
}

#[test]
fn every_environment_variable_of_the_programs_is_listed() {
    let mut known = BTreeSet::new();
    for file in ["helper", "keyservice"].into_iter().flat_map(files) {
        let source =
            String::from_utf8_lossy(&std::fs::read(super::path(&file)).unwrap()).into_owned();
        let name = |rest: &str| format!("KEYVOUCH_{}", rest.split('"').next().unwrap());
        known.extend(
            source.split("\"KEYVOUCH_").skip(1).map(name).filter(|name| !name.contains(' ')),
        );
    }
    assert!(known.contains("KEYVOUCH_URL"));
    let listed = names("Environment variables");
    assert_eq!(Vec::from_iter(known.difference(&listed)), Vec::<&String>::new());
}
