//! `make screenshots`: every page at each fleet size, colour scheme and width, for review by eye.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use keyvouch_tests::console::{Sample, Stop};
use keyvouch_tests::{Run, Service, scratch};
use serde_json::json;

use super::browser::{Browser, DESKTOP, PHONE};
use super::{invitation, signed_in_person};

/// Only screenshots whose names contain every word of this variable are taken.
const ONLY: &str = "KEYVOUCH_SCREENSHOTS";

struct Camera {
    browser: Browser,
    directory: PathBuf,
    words: String,
}

impl Camera {
    fn wants(&self, name: &str) -> bool {
        self.words.split_whitespace().all(|words| words.split('|').any(|word| name.contains(word)))
    }

    /// `arrive` opens the page.
    fn take(&self, set: &str, name: &str, arrive: impl FnOnce()) {
        let mut arrive = Some(arrive);
        for (screen, size) in [("desktop", DESKTOP), ("phone", PHONE)] {
            for scheme in ["light", "dark"] {
                let file = format!("{set}-{screen}-{scheme}-{}.png", name.replace(' ', "-"));
                if self.wants(&file) {
                    self.browser.emulate(size, scheme);
                    arrive.take().into_iter().for_each(|arrive| arrive());
                    self.browser.screenshot(&self.directory.join(file));
                }
            }
        }
    }

    fn tour(&self, set: &str, service: &Service, stops: Vec<Stop>) {
        self.browser.sign_in(service, &service.token);
        for stop in stops {
            self.take(set, stop.name, || self.browser.visit(service, &stop));
        }
    }

    /// A new service, then one with a cluster and a person who have nothing yet.
    fn empty(&self, stops: Vec<Stop>) {
        let (service, browser) = (Service::start(&[]), &self.browser);
        let open = |path: &str| browser.open(&format!("{}/console{path}", service.url));
        let here = |name| self.take("empty", name, || ());
        open("");
        here("sign in");
        browser.set("secret", "kva_wrong");
        browser.press("Continue");
        here("sign in refused");
        browser.press("Sign in with your SSH key");
        here("sign in by key");

        browser.sign_in(&service, &service.token);
        here("first page");
        self.take("empty", "nobody", || open("/people"));
        service.post("/v1/clusters", json!({ "name": "prod" })).expect(201);
        open("/clusters/prod/add-key");
        browser.set("public_key", "ssh-ed25519 AAAA");
        browser.set("account", "core");
        browser.press("Review");
        here("form refused");
        open("/clusters/prod/add-nodes");
        browser.press("Make join token");
        here("join token made");

        open("/new-group");
        browser.set("name", "late");
        service.cli(&["console", "--sign-out"]).ok();
        browser.press("Create group");
        here("sign in ended");

        open("/sign-in");
        browser.set("secret", &invitation(&service, "bob"));
        browser.press("Continue");
        here("invited");
        browser.set("public_key", &keyvouch_tests::Key::numbered(1));
        browser.press("Continue");
        here("invited to prove");
        browser.sign_in(&service, &signed_in_person(&service, "ann").1);
        here("my keys");
        let is_there = |stop: &Stop| stop.form.is_empty() && !stop.path.contains("/remove");
        self.tour("empty", &service, stops.into_iter().filter(is_there).collect());
    }
}

/// Building this sample takes minutes in a debug build, so it is cached in `kept`.
fn large_sample(kept: &Path) -> Sample {
    let copy = |from: &Path, to: &Path| Command::new("cp").arg("-a").args([from, to]).run().ok();
    if !kept.exists() {
        let mut sample = Sample::make(10_000, 100_000);
        sample.0.stop();
        copy(&sample.0.data_dir(), kept);
    }
    let directory = scratch();
    copy(kept, &directory.path().join("data"));
    let sample = Sample(Service::in_directory(directory, &[]));
    sample.refresh();
    sample
}

#[test]
#[ignore = "`make screenshots` runs it"]
fn take_screenshots() {
    let temporary = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let directory = temporary.with_file_name("screenshots");
    fs::create_dir_all(&directory).unwrap();
    let browser = Browser::start_or_skip().expect("a browser");
    let camera = Camera { browser, directory, words: std::env::var(ONLY).unwrap_or_default() };
    let names_a_set = ["empty", "small", "large"].iter().any(|set| camera.words.contains(set));
    let wants = |set| !names_a_set || camera.words.contains(set);

    let small = Sample::make(10, 20);
    if wants("empty") {
        camera.empty(small.tour());
    }
    if wants("small") {
        camera.tour("small", &small.0, small.tour());
    }
    if wants("large") {
        let large = large_sample(&temporary.join("large-sample"));
        camera.tour("large", &large.0, large.tour());
    }
}
