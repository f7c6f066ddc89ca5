//! What `keyvouch bootstrap` prints, and what the service puts in it.

use std::fs;
use std::process::Command;

use keylist::Digest;
use keylist::bootstrap::SignedBootstrap;
use keylist::join::JoinToken;
use keylist::trust::Trust;
use keyvouch_tests::{Key, Run, Service, node_programs, scratch};
use serde_json::{Value, json};

use super::{config, program_or_skip, service_with_break_glass};
use crate::platforms::{install_tools, tool};

const FORMATS: [&str; 5] = ["cloud-init", "ignition", "butane", "machineconfig", "shell"];
/// A URL with characters that are special to the shell, YAML, data URLs and systemd.
const AWKWARD: &str = r#"https://127.0.0.1:1/'$(id)`id`"\%h;*#:@UNIT@@ROLE@@IGNITION@"#;

fn json_config(service: &Service, arguments: &str) -> Value {
    serde_json::from_str(&config(service, "shell", &format!("-o json {arguments}"))).unwrap()
}

/// The ids of the grants in the bootstrap list, which must verify against the token's pin.
fn listed(made: &Value) -> Vec<String> {
    let token: JoinToken = made["token"].as_str().unwrap().parse().unwrap();
    let list: SignedBootstrap = serde_json::from_value(made["list"].clone()).unwrap();
    let list = list.verify(&Trust::new(token.pin)).unwrap();
    sorted(list.grants().map(|(_, grant)| grant.id.to_string()))
}

fn sorted(ids: impl IntoIterator<Item = String>) -> Vec<String> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(ids))
}

fn script_of(ignition: &str) -> String {
    let config: Value = serde_json::from_str(ignition).unwrap();
    let source = config["storage"]["files"][0]["contents"]["source"].as_str().unwrap();
    let decode =
        "import sys, urllib.request as r; sys.stdout.buffer.write(r.urlopen(input()).read())";
    assert!(source.starts_with("data:"));
    Command::new("python3").args(["-c", decode]).run_with(source.as_bytes()).ok()
}

#[apply(on_both_engines!)]
fn the_list_holds_the_break_glass_grants_that_the_tokens_labels_select() {
    let service = Service::with_prod(json!({}));
    let grant = |number, mut terms: Value| {
        (terms["public_key"], terms["account"]) = (Key::numbered(number).into(), "root".into());
        terms.as_object_mut().unwrap().entry("break_glass").or_insert(true.into());
        service.post("/v1/clusters/prod/keys", terms).expect(201)["id"].as_str().unwrap().to_owned()
    };
    let wanted = [grant(1, json!({})), grant(2, json!({ "nodes": "role=worker,zone!=b" }))];
    grant(3, json!({ "break_glass": false }));
    grant(4, json!({ "nodes": "role=db" }));
    grant(5, json!({}));
    service.revoke(&Key::numbered(5));
    let by_name = grant(6, json!({ "nodes": "name!=web-1", "options": "command=\"true\"" }));
    let shadowed = grant(6, json!({}));
    let authority = grant(7, json!({ "options": "cert-authority" }));

    let made = json_config(&service, "--label role=worker --ephemeral --ttl 2h");
    assert_eq!(listed(&made), sorted(wanted));
    assert_eq!((&made["labels"], &made["ephemeral"]), (&json!({ "role": "worker" }), &json!(true)));
    for id in [by_name, shadowed, authority] {
        assert!(made["warnings"].to_string().contains(&id), "{}", made["warnings"]);
    }
}

#[test]
fn every_format_stays_under_16_kib_with_any_number_of_keys_and_labels() {
    let service = Service::with_prod(json!({}));
    let key = |n| json!({ "account": "root", "public_key": Key::numbered(n), "break_glass": true });
    let batch = json!({ "keys": Vec::from_iter((0..300).map(key)) });
    service.post("/v1/clusters/prod/keys/batch", batch).expect(201);
    let labels =
        |count| String::from_iter((0..count).map(|n| format!(" --label {n:0>120}={n:0>120}")));
    for (format, count) in FORMATS.into_iter().flat_map(|format| [(format, 2), (format, 64)]) {
        let size = config(&service, format, &labels(count)).len();
        assert!(size < 16 * 1024, "{format} takes {size} bytes");
    }
    let made = json_config(&service, "");
    assert!(made["warnings"][0].as_str().unwrap().contains("there is no room"));
    let oldest = service.get(&format!("/v1/clusters/prod/keys?limit={}", listed(&made).len()));
    let ids =
        oldest.body["items"].as_array().unwrap().iter().map(|one| one["id"].as_str().unwrap());
    assert_eq!(listed(&made), sorted(ids.map(String::from)));
    assert!(listed(&made).len() >= 30);
}

#[test]
fn stderr_tells_of_the_expiry_and_of_loopback_and_the_token_is_the_only_secret() {
    let service = Service::with_prod(json!({}));
    let ran = service.cli(&["bootstrap", "prod", "--format", "cloud-init"]);
    for said in ["join token expires at 20", "only loopback URLs", "no key will work"] {
        assert!(ran.stderr.contains(said), "{ran:#?}");
    }
    assert!(ran.stdout.starts_with("#cloud-config\n") && ran.stdout.matches("kvj1_").count() == 1);
    assert!(!ran.stdout.contains(&service.token) && !ran.stderr.contains("kvj1_"));
    let named = ["bootstrap", "prod", "--format=shell", "--node-url=https://keys.example.com"];
    assert!(!service.cli(&named).stderr.contains("loopback"));
}

#[test]
fn a_config_that_cannot_be_made_says_why_and_leaves_no_token() {
    let service = Service::with_prod(json!({}));
    let long = format!("--helper-url=https://127.0.0.1/{}", "a".repeat(16_000));
    for (argument, cause) in [
        ("--helper-url=https://127.0.0.1/a\nEND", "percent-encode"),
        ("--helper-url=file:///etc/shadow", "write https://"),
        ("--proxy=http://ann:secret@127.0.0.1", "holds no password"),
        ("--pool=a\"b", "a pool's name"),
        ("--helper-sha256=x y=00", "uname -m"),
        (&long, "over 16 KiB"),
    ] {
        let ran = service.cli(&["bootstrap", "prod", "--format=shell", argument]);
        assert_eq!(ran.fails_with(cause).stdout, "");
    }
    assert_eq!(service.get("/v1/clusters/prod/join-tokens").expect(200)["items"], json!([]));
}

#[test]
fn a_users_text_stays_text_in_the_script_and_shellcheck_passes() {
    let (service, _) = service_with_break_glass(json!({}));
    let arguments = format!("--node-url {AWKWARD} --exclusive");
    let script = script_of(&config(&service, "ignition", &arguments));
    let is_setting = |line: &&str| line.starts_with("sources=") || line.starts_with("set -- ");
    let settings = Vec::from_iter(script.lines().filter(is_setting)).join("\n");
    let show = format!("{settings}\nprintf '%s\\n' \"$sources\" \"$@\"");
    assert_eq!(
        Command::new("sh").args(["-c", &show]).run().ok(),
        format!("{AWKWARD}/v1/helpers/{{sha256}}\n{AWKWARD}\n--exclusive\n")
    );
    let shell = config(&service, "shell", &arguments);
    assert!(shell.contains(&settings.replace("\nset -- ", "\nproxy=''\nkeep=''\nset -- ")));
    if program_or_skip("shellcheck").is_some() {
        for text in [script_of(&config(&service, "ignition", "")), shell] {
            Command::new("shellcheck").arg("-").run_with(text.as_bytes()).ok();
        }
    }
}

#[test]
fn the_service_serves_each_architectures_helper_and_keeps_those_that_were_pinned() {
    let folder = scratch();
    let file = folder.path().join("helper");
    let arm = |version: u8| [&b"\x7fELF\x02\x01"[..], &[version; 12], &[183, 0]].concat();
    fs::write(&file, arm(1)).unwrap();
    let mut service = Service::start(&["--helper", file.to_str().unwrap()]).and_prod(json!({}));
    let made = json_config(&service, "");
    let pinned =
        json!({ "architecture": "aarch64", "sha256": Digest::of(arm(1)), "node_sha256": null });
    assert_eq!(made["helpers"][0], pinned);
    if cfg!(target_arch = "x86_64") {
        let [helper, node] = node_programs().map(|path| Digest::of(fs::read(path).unwrap()));
        assert!(made["config"].as_str().unwrap().contains(&format!("x86_64={helper},{node}")));
    }

    fs::write(&file, arm(2)).unwrap();
    service.restart();
    let get = |digest: Digest| {
        service.http().get(format!("{}/v1/helpers/{digest}", service.url)).send().unwrap()
    };
    for version in [1, 2] {
        assert_eq!(get(Digest::of(arm(version))).bytes().unwrap(), arm(version));
    }
    assert_eq!(get(Digest::of(arm(3))).status(), 404);
    service.get("/v1/helpers/..%2Fadmin.token").refused(404, "no such helper");
}

fn assert_ignition_accepts(config: &str) {
    install_tools(&["ignition"]);
    let mut validate = Command::new(tool("ignition", "ignition-validate"));
    let ran = validate.arg("-").run_with(config.as_bytes());
    assert_eq!(ran.stderr, "");
    assert_eq!(ran.ok(), "");
}

#[test]
#[ignore = "downloads Ignition; run by `make test-packages`"]
fn ignition_validate_accepts_its_own_form_and_what_a_machineconfig_holds() {
    let (service, _) = service_with_break_glass(json!({}));
    let make = |format| config(&service, format, &format!("--helper-url {AWKWARD}"));
    assert_ignition_accepts(&make("ignition"));
    let pool = make("machineconfig");
    let (_, inner) = pool.split_once("\n  config: ").unwrap();
    assert!(
        script_of(inner).contains("@ROLE@@IGNITION@") && script_of(inner).contains("\nkeep=yes\n")
    );
    assert_ignition_accepts(inner);
}

#[test]
#[ignore = "needs butane; run by `make test-packages`"]
fn butane_translates_its_form_into_a_valid_ignition_config() {
    let Some(butane) = program_or_skip("butane") else { return };
    let (service, _) = service_with_break_glass(json!({}));
    let form = config(&service, "butane", &format!("--helper-url {AWKWARD}"));
    assert_ignition_accepts(&Command::new(butane).arg("--strict").run_with(form.as_bytes()).ok());
}
