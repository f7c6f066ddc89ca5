//! The links between pages, and the files that they name.

use std::fs;

use super::{pages, path, prose, quoted, read};

/// The anchors that code hosts generate from a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        Some(
            title
                .replace(' ', "-")
                .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""),
        )
    };
    prose(page).lines().filter_map(anchor).collect()
}

fn links(page: &str) -> Vec<String> {
    let target = |rest: &str| Some(rest.split_once(')')?.0.to_owned());
    prose(page).split("](").skip(1).filter_map(target).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for name in pages() {
        for link in links(&read(&name)).iter().filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { path(&name) } else { path(&name).with_file_name(file) };
            let has_anchor =
                || anchors(&fs::read_to_string(&file).unwrap()).contains(&anchor.into());
            if !file.exists() || !(anchor.is_empty() || has_anchor()) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page_or_to_an_index_that_does() {
    let mut linked = links(&read("README.md"));
    // A folder's index counts only for the pages in that folder.
    for index in linked.clone() {
        if let Some(folder) = index.strip_suffix("/README.md") {
            linked.extend(links(&read(&index)).iter().map(|page| format!("{folder}/{page}")));
        }
    }
    let mut unlinked = pages();
    unlinked.retain(|name| name != "README.md" && !linked.contains(name));
    assert!(unlinked.is_empty(), "{unlinked:?}");
}

#[test]
fn every_source_file_that_the_manual_names_exists() {
    const FOLDERS: [&str; 5] = ["keylist/", "helper/", "keyservice/", "sshd-config/", "tests/"];
    let mut missing = Vec::new();
    for name in pages() {
        let quoted = quoted(&prose(&read(&name)));
        let quoted = quoted.iter().filter_map(|text| text.split(' ').next());
        let files = quoted.filter(|text| FOLDERS.iter().any(|folder| text.starts_with(folder)));
        missing.extend(files.filter(|file| !path(file).exists()).map(|f| format!("{name}: {f}")));
    }
    assert!(missing.is_empty(), "{missing:#?}");
}
