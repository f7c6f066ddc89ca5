//! No grant is wider than its source, for each kind of limit that a file can have.

use keylist::Time;
use keyvouch_import::{Found, Level, Settings, reconcile};
use keyvouch_tests::Key;

pub fn settings(flags: &str) -> Settings {
    let value = |flag| flags.split(' ').skip_while(|word| *word != flag).nth(1);
    Settings {
        account: value("--account").map(|text| text.parse().unwrap()),
        nodes: value("--nodes").map(|text| text.parse().unwrap()),
        all_nodes: flags.contains("--all-nodes"),
        options: value("--options").map(Into::into),
        ignored_fields: value("--ignore-field").into_iter().map(Into::into).collect(),
        ..Settings::new("prod".parse().unwrap(), Time::from_unix_ms(1_800_000_000_000))
    }
}

/// Puts numbered keys in the place of `K0` to `K3`, but not inside a real key or fingerprint.
pub fn with_keys(text: &str) -> String {
    let fill = |word: &str| match word.len() {
        40.. => word.to_owned(),
        _ => (0..4).fold(word.to_owned(), |word, number| {
            word.replace(&format!("K{number}"), &Key::numbered(number))
        }),
    };
    text.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c))
        .map(fill)
        .collect()
}

/// Describes each grant, such as `K0 root no-pty on role=a of ann until 2090-01-01`, and then each
/// remark. `---FILE` separates files.
fn outcome(files: &str, flags: &str) -> (Vec<String>, String) {
    let settings = settings(flags);
    let read = |text: &str| keyvouch_import::read(with_keys(text).as_bytes(), &settings);
    let mut files: Vec<Found> = match files.split("---FILE\n").map(read).collect() {
        Ok(files) => files,
        Err(error) => return (Vec::new(), format!("{}: Error {}", error.line, error.cause)),
    };
    reconcile(&mut Vec::from_iter(&mut files), &settings);
    let grants = files.iter().flat_map(|file| &file.entries).map(|entry| {
        let key = &entry.key;
        let number =
            (0..4).find(|&number| key.public_key.starts_with(&Key::numbered(number))).unwrap();
        let terms = [
            key.options.clone(),
            key.nodes.as_ref().map(|nodes| format!("on {nodes}")),
            key.person.as_ref().map(|person| format!("of {person}")),
            key.expires_at.map(|at| format!("until {:.10}", at.to_string())),
        ];
        terms
            .into_iter()
            .flatten()
            .fold(format!("K{number} {}", key.account), |all, term| all + " " + &term)
    });
    let remarks = files
        .iter()
        .flat_map(|file| &file.remarks.listed)
        .filter(|remark| remark.level != Level::Note);
    (grants.collect(), remarks.map(|r| format!("{}: {:?} {}\n", r.line, r.level, r.text)).collect())
}

/// An empty `said` means that there is no remark.
#[track_caller]
fn gives(files: &str, flags: &str, grants: &[&str], said: &str) {
    let (found, remarks) = outcome(files, flags);
    assert!(
        found == grants && remarks.contains(said) && said.is_empty() == remarks.is_empty(),
        "{files}\n{found:?}\n{remarks}"
    );
}

#[test]
fn a_field_beside_a_key_is_carried_over_or_refuses_it_by_name() {
    let user = |field: &str| format!("users:\n- name: ann\n  {field}\n  ssh_keys: [K0]\n");
    for field in [
        "state: absent",
        "ensure: absent",
        "locked: yes",
        "enabled: false",
        "account_disabled: true",
        "status: Terminated",
        "expires: 1500000000",
        "expiry: 2020-01-01",
    ] {
        gives(&user(field), "", &[], "4: Skipped");
    }
    for field in [
        "state: '{{ x }}'",
        "valid_before: 5",
        "from: 10.0.0.1",
        "command: ls",
        "start_date: 2090-01-01",
        "hosts: [web]",
        "servers: []",
        "expires: soon",
    ] {
        gives(&user(field), "", &[], &format!("4: Error `{}", field.split(':').next().unwrap()));
    }
    for field in ["expires: 3786912000", "expiry: 1 Jan 2090"] {
        gives(&user(field), "", &["K0 ann of ann until 2090-01-01"], "");
    }
    gives(&user("expire: 25000"), "", &["K0 ann of ann until 2038-06-13"], "");
    gives(&user("key_options: [no-pty, no-user-rc]"), "", &["K0 ann no-pty,no-user-rc of ann"], "");
    gives(&user("password_lock: true"), "", &["K0 ann of ann"], "");
    gives(
        &user("colour: red"),
        "",
        &["K0 ann of ann"],
        "3: Warning these fields are unknown, and not carried over: `colour`",
    );
    gives(&user("from: Oslo"), "--ignore-field from", &["K0 ann of ann"], "");
    gives(&user("hosts: [web]"), "--nodes role=web", &["K0 ann on role=web of ann"], "");
    gives(
        &user("revoked_keys: [K0]"),
        "",
        &[],
        "4: Skipped elsewhere, `revoked_keys` lists the key",
    );
}

#[test]
fn the_users_of_ansible_puppet_and_salt_are_read_as_lists_or_maps_without_leavers() {
    let salt = "users:\n  ann:\n    ssh_auth: [K0]\n    ssh_auth.absent: [K1]\n    ssh_keys: {pubkey: K2}\n  bob:\n    absent: True\n    ssh_auth: [K3]\n";
    gives(salt, "", &["K0 ann of ann"], "5: Skipped the key is in `users.ann.ssh_keys.pubkey`");
    let blob = Key::numbered(0).replace("ssh-ed25519 ", "");
    let hiera = format!(
        "accounts::users:\n  ann:\n    ssh_keys:\n      laptop: {{type: ssh-ed25519, key: {blob}, options: [no-pty]}}\n      old: {{key: K1, ensure: absent}}\n"
    );
    gives(&hiera, "", &["K0 ann no-pty of ann"], "5: Skipped `ensure` is absent");
    gives(
        "users:\n- {username: ann, name: Ann Lee, ssh_key: K0}\nusers_deleted: [ann]\n",
        "",
        &[],
        "`users_deleted` lists the user",
    );
    gives(
        "users:\n  present:\n  - {name: ann, keys: [K0]}\n  absent:\n  - {name: bob, keys: [K1]}\n",
        "",
        &["K0 ann of ann"],
        "`absent` lists",
    );
    gives(
        "- {name: ann, authorized_keys: [K0]}\n- {name: bob, key: K1}\n",
        "--account ann",
        &["K0 ann of ann", "K1 ann of bob"],
        "",
    );
    gives(
        "users:\n- name: ann\n  keys: [\"{{ lookup('file', 'a.pub') }}\", K0]\n",
        "",
        &["K0 ann of ann"],
        "the keys that `keys` names are not read",
    );
    gives(
        "- hosts: db\n  vars:\n    users: [{name: ann, keys: [K0]}]\n",
        "",
        &[],
        "`hosts` may limit",
    );
    gives("db_users: [{name: ann, keys: [K0]}]\n", "", &[], "`db_users` may limit");
    gives("admins: [{who: ann, what: K0}]\n", "", &[], "Skipped the key is in `admins.what`");
    gives(
        "users:\n{% if prod %}\n  ann: {ssh_auth: [K0]}\n{% endif %}\n",
        "",
        &[],
        "2: Error this is a Jinja template",
    );
}

#[test]
fn each_pool_needs_its_nodes_named() {
    let pool = |name: &str, key: &str| {
        format!(
            "apiVersion: v1\nkind: MachineDeployment\nmetadata: {{name: {name}}}\nspec: {{template: {{spec: {{providerSpec: {{value: {{sshPublicKeys: [{key}]}}}}}}}}}}\n"
        )
    };
    let both = format!("{}---FILE\n{}", pool("a", "K0"), pool("b", "K1"));
    gives(&both, "--account u", &[], "MachineDeployment b may limit");
    gives(
        &both,
        "--account u --nodes pool=a",
        &["K0 u on pool=a"],
        "4: Error by MachineDeployment b, the key is for other hosts",
    );
    gives(&both, "--account u --all-nodes", &["K0 u", "K1 u"], "");
}

#[test]
fn googles_switches_count_across_files() {
    let items =
        |more: &str, key: &str| format!("{{items: [{more}{{key: ssh-keys, value: '{key}'}}]}}\n");
    let project = |more: &str| {
        format!("kind: compute#project\ncommonInstanceMetadata: {}---FILE\n", items(more, "ann:K0"))
    };
    let instance = |more: &str| {
        format!("kind: compute#instance\nname: vm\nmetadata: {}", items(more, "bob:K1"))
    };
    let switch = |name: &str, value: &str| format!("{{key: {name}, value: '{value}'}}, ");
    let (on, off) = (switch("enable-oslogin", "TRUE"), switch("enable-oslogin", "FALSE"));
    let (ann, bob) = ("K0 ann on name!=vm of ann", "K1 bob on name=vm of bob");
    gives(
        &(project("") + &instance(&switch("block-project-ssh-keys", "true"))),
        "",
        &[ann, bob],
        "",
    );
    gives(&(project("") + &instance(&on)), "", &[ann], "enable-oslogin");
    gives(&(project(&on) + &instance("")), "", &[], "enable-oslogin");
    gives(&(project(&on) + &instance(&off)), "", &[bob], "enable-oslogin");
    gives("ann:K0 google-ssh {\"userName\":\"a@x.org\"}\n", "", &["K0 ann of a@x.org"], "");
    gives("root:K0\n", "--account guest", &[], "1: Error the line starts with `root:`");
    gives("laptop: K0\n", "", &[], "`laptop:` may be a label");
}

#[test]
fn cloud_config_is_read_as_cloud_init_applies_it() {
    let users = "#cloud-config\nusers:\n- {name: default, ssh_authorized_keys: [K0]}\n- {name: ann, ssh_authorized_keys: [K1], ssh_keys: [K3]}\n- {name: ann, ssh_authorized_keys: [K2], expiredate: 2090-01-01}\n";
    let grants = ["K0 ubuntu", "K1 ann of ann until 2090-01-01"];
    gives(users, "--account ubuntu", &grants, "5: Skipped cloud-init takes only the first");
    let twice = "#cloud-config\nssh_authorized_keys: [K0]\nssh_authorized_keys:\u{a0}[K1]\n";
    gives(twice, "--account u", &["K1 u"], "2: Skipped a later `ssh_authorized_keys` replaces");
    let jinja = "## template: jinja\n#cloud-config\nhostname: {{ v1.local_hostname }}\nusers:\n- name: {{ v1.distro }}\n  ssh_authorized_keys: [K0]\nssh_authorized_keys: [K1]\n";
    gives(jinja, "--account u", &["K1 u"], "6: Error the account is a template's variable");
    let mime = "Content-Type: multipart/mixed; boundary=\"b\"\nMIME-Version: 1.0\n\n--b\nContent-Type: text/x-shellscript\n\necho K0\n--b\nContent-Type: text/cloud-config\n\nssh_authorized_keys: [K1]\n--b--\n";
    gives(
        mime,
        "--account u",
        &["K1 u"],
        "7: Skipped the key is in a part of the type text/x-shellscript",
    );
    gives("passwd:\n  users:\n  - {name: core, ssh_authorized_keys: [K0]}\n", "", &["K0 core"], "");
}

#[test]
fn a_directory_entry_that_cannot_log_in_gets_no_grant() {
    let entry =
        |dn: &str, more: &str| format!("dn: uid=ann,{dn}dc=x\nuid: ann\n{more}sshPublicKey: K0\n");
    gives(&entry("", "lockoutTime: 0\nhost: *\n"), "", &["K0 ann of ann"], "");
    for dn in ["cn=staged users,", "cn=deleted users,", "ou=Former Staff,"] {
        gives(&entry(dn, ""), "", &[], "3: Skipped the entry is in");
    }
    for more in [
        "userAccountControl: 514",
        "sambaAcctFlags: [UD ]",
        "isDeleted: TRUE",
        "objectClass: computer",
        "shadowExpire: 1",
    ] {
        gives(&entry("", &format!("{more}\n")), "", &[], "4: Skipped");
    }
    for more in
        ["host: web-1", "authorizedService: ftp", "pwdStartTime: 20900101000000Z", "lockoutTime: 5"]
    {
        gives(
            &entry("", &format!("{more}\n")),
            "",
            &[],
            &format!("4: Error `{}", more.split(':').next().unwrap()),
        );
    }
    gives("dn: uid=ann,dc=x\nuid: ann\ninfo: K0\n", "", &[], "3: Skipped the key is in `info`");
    gives("name,key\nann,K0\n", "", &[], "`keyvouch person import`");
}

#[test]
fn what_is_said_of_a_user_or_a_key_elsewhere_counts() {
    let ann = "users: [{name: ann, ssh_keys: [K0]}]\n";
    for elsewhere in [
        "accounts::user_defaults: {ensure: absent}",
        "state: absent",
        "ssh_revoked_keys: [K0]",
        "leavers: [ann]",
        "former_staff: [ann]",
        "---FILE\nusers_absent: [ann]",
    ] {
        gives(&format!("{ann}{elsewhere}\n"), "", &[], "1: Skipped");
    }
    gives(
        &format!("{ann}key_options: no-pty\nremoved_packages: [ann]\nfirewall_enabled: false\n"),
        "",
        &["K0 ann no-pty of ann"],
        "",
    );
    gives(
        "users: {expires: 2090-01-01, ann: {keys: [K0]}}\n",
        "",
        &["K0 ann of ann until 2090-01-01"],
        "",
    );
    gives(
        "- {user: ann, key: K0}\n- {user: ann, key: K0, state: absent}\n- {user: bob, key: K0}\n",
        "",
        &["K0 bob of bob"],
        "1: Skipped elsewhere",
    );
    let task = "- {name: add a key, authorized_key: {user: zed, key: K0}}\n";
    gives(task, "", &["K0 zed of zed"], "");
    gives(
        &format!("{task}- {{name: remove him, user: {{name: zed, state: absent}}}}\n"),
        "",
        &[],
        "1: Skipped elsewhere",
    );
    let (_, said) =
        outcome("users: [{name: ann, db_server_password: hunter2, ssh_keys: [K0]}]\n", "");
    assert!(said.contains("`db_server_password`") && !said.contains("hunter2"), "{said}");
}
