//! The guide's workflow, the OpenTofu module and the schema, each with its real tool.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use keyvouch_tests::{Run, Service, binary, scratch, skip};
use serde_json::json;

use super::Files;
use crate::support::team::Typist;

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn tool_or_skip(name: &str, program: &str) -> Option<PathBuf> {
    let path = PathBuf::from(format!("{TOP}/target/platforms/{name}/bin/{program}"));
    if !path.exists() {
        skip(&format!("{program}, which `tests/platforms/tools.sh {name}` installs"));
    }
    path.exists().then_some(path)
}

/// The guide's block of code that starts with this text.
fn from_guide(start: &str) -> String {
    let guide = fs::read_to_string(format!("{TOP}/docs/guide/access-as-code.md")).unwrap();
    let mut blocks = guide.split("```").filter_map(|block| Some(block.split_once('\n')?.1));
    blocks.find(|block| block.starts_with(start)).unwrap().into()
}

/// A program that finds the service, and `keyvouch` on its path.
fn beside(service: &Service, program: &str) -> Command {
    let mut command = service.by_way_of(program);
    command.env(
        "PATH",
        format!(
            "{}:{}",
            binary("keyvouch").parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        ),
    );
    command
}

pub fn assert_schema_accepts(service: &Service, files: &Files) {
    let Some(checker) = tool_or_skip("jsonschema", "check-jsonschema") else { return };
    files.write("schema.json", service.types("config schema").ok());
    files.write("short.yaml", "people:\n  ann:\n");
    files.write("wrong.yaml", "clusters: {prod: {grants: [{group: sre, account: a, ttl: 1h}]}}\n");
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"exec "$0" --schemafile schema.json -o json *.yaml clusters/*"#])
        .arg(checker);
    let report: serde_json::Value =
        serde_json::from_str(&command.current_dir(files.path()).run().stdout).unwrap();
    assert_eq!(
        crate::support::team::column(&report["errors"], "filename"),
        ["wrong.yaml"],
        "{report:#}"
    );
}

#[test]
fn the_guide_s_workflow_is_valid_and_its_commands_plan_and_apply() {
    let Some(actionlint) = tool_or_skip("actionlint", "actionlint") else { return };
    let workflow = from_guide("name: access");
    Command::new(actionlint).arg("-").run_with(workflow.as_bytes()).ok();

    let (service, checkout) = (Service::with_prod(json!({})), Files(scratch()));
    checkout.write("access/groups.yaml", "groups:\n  sre:\n");
    let shell = |script: &str| {
        beside(&service, "sh").args(["-ec", script]).current_dir(checkout.path()).run().ok()
    };
    shell(
        "git init -q; git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a",
    );
    shell(&from_guide("$ keyvouch bot create planner").replace("$ ", ""));
    let commands = workflow.lines().filter_map(|line| line.trim().strip_prefix("run: keyvouch"));
    for (job, command) in ["plan", "apply"].into_iter().zip(commands) {
        assert_eq!(service.lists("group list", "name"), [""; 0]);
        shell(&format!("KEYVOUCH_TOKEN=$(cat {job}.token) keyvouch{command}"));
    }
    assert!(shell("cat comment.md").contains("+ group sre"));
    assert_eq!(service.lists("group list", "name"), ["sre"]);
    assert!(
        service.lists("audit list --action config.apply", "actor")[0].starts_with("bot:applier/")
    );
}

#[test]
fn the_opentofu_module_applies_its_config_whenever_that_changes() {
    let Some(tofu) = tool_or_skip("tofu", "tofu") else { return };
    let (service, project) = (Service::with_prod(json!({})), Files(scratch()));
    service.does("group create sre");
    std::os::unix::fs::symlink(TOP, project.0.path().join("keyvouch")).unwrap();
    let tofu = |words: &str| {
        beside(&service, tofu.to_str().unwrap())
            .args(words.split(' '))
            .current_dir(project.path())
            .run()
    };
    let example = from_guide("module \"access\"");
    project.write("main.tf", &example);
    tofu("init").ok();
    tofu("apply -auto-approve").ok();
    assert_eq!(
        ["account", "owner"].map(|field| service.lists("grant list prod", field)),
        [["core"], ["infra"]]
    );

    project.write("main.tf", example.replace(r#""core""#, r#""app", reason = "$(exit) <'`>""#));
    tofu("apply -auto-approve").ok();
    assert_eq!(
        ["account", "reason"].map(|field| service.lists("grant list prod", field)),
        [["app"], ["$(exit) <'`>"]]
    );
    project.write("main.tf", example.replace("sre", "nobody"));
    assert!(!tofu("apply -auto-approve").succeeded());
}
