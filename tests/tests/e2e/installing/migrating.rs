//! Follows docs/guide/migrate.md, and after each command tries every key that must keep working.

use keyvouch_tests::{Key, Machine, Run, Service};
use serde_json::json;

#[test]
fn a_node_goes_to_exclusive_mode_and_back_and_no_kept_key_ever_fails() {
    let Some(mut machine) = Machine::new() else { return };
    let service = Service::with_prod(json!({}));
    let [anns, served, roots, stale, emergency] = [(); 5].map(|()| Key::ed25519());
    machine.authorize("ann", "authorized_keys", &format!("{} ann@laptop", anns.line()));
    machine.authorize("ann", "authorized_keys.d/ignition", &format!("{} installer", stale.line()));
    machine.authorize("bob", "authorized_keys.d/afterburn", &served.line());
    machine.authorize("root", "authorized_keys", &format!("{} ops", roots.line()));
    let command = machine.key_dir_command().join("\n");
    machine.configure("40-ssh-key-dir.conf", &command);
    let kept = [("ann", &anns), ("bob", &served), ("root", &roots)];
    let on_node = |arguments: &str| {
        let ssh = machine.ssh("root", &roots, "");
        let helper = "PATH=$PATH LD_LIBRARY_PATH=$LD_LIBRARY_PATH keyvouch-helper";
        let said = machine.sh(&format!("{ssh} {helper} {arguments}")).ok();
        println!("# keyvouch-helper {arguments}\n{said}");
        assert!(kept.iter().all(|(account, key)| machine.admits(account, key)), "{arguments}");
        said
    };

    machine.enroll(&service, "");
    let before = machine.snapshot();
    assert!(on_node("scan -o text").contains("web-1: 4 live, 0 inert"));
    service.cli(&["revoke", &stale.fingerprint(), "--cluster", "prod", "--unseen"]).ok();
    let import = ["import", "prod", "-", "--skip-invalid"];
    service.command().args(import).run_with(on_node("scan").as_bytes()).ok();
    service
        .cli(&["key", "add", "prod", "--account", "root", "--break-glass", emergency.file()])
        .ok();

    on_node("install --replace-command --dry-run");
    assert!(machine.admits("ann", &stale));
    on_node("install --replace-command");
    assert!(!machine.admits("ann", &stale) && machine.admits("root", &emergency));
    println!("{}", machine.helper("doctor").stdout);
    on_node("install --exclusive --confirm-within 5m");
    on_node("install --confirm");
    assert!(on_node("scan -o text").contains("0 live, 4 inert. sshd asks the helper, and reads"));

    machine.helper("scan --save").ok();
    machine.helper("sync").ok();
    let drift = service.cli(&["drift", "prod"]).stdout;
    assert!(drift.contains(&stale.fingerprint()), "{drift}");

    machine.helper("uninstall").fails_with(&stale.fingerprint());
    assert!(on_node("uninstall --force").contains(&stale.fingerprint()));
    assert_eq!(machine.snapshot(), before);
}
