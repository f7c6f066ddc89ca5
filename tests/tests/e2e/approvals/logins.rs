//! From a request to a real login, which ends on time.

use std::time::SystemTime;

use keylist::Time;
use keyvouch_tests::{eventually, root_or_skip, user};
use serde_json::json;

use crate::accounts::site::Site;
use crate::console::browser::{Browser, PHONE};
use crate::ssh::connections::enforcing;
use crate::ssh::fleet::{Running, prod};
use crate::support::credentials::with_role;
use crate::support::member::Member;
use crate::support::operations::Safe;
use crate::support::team::{Typist, text};

const SESSION: &str = "while echo in; do sleep 0.2; done";

#[test]
fn two_people_in_chromium_take_a_request_to_a_login_that_ends_on_time_with_the_service_down() {
    if !root_or_skip() {
        return;
    }
    let Some((hers, his)) = Browser::start_or_skip().zip(Browser::start_or_skip()) else { return };
    let mut service = prod();
    let _web = enforcing(&service);
    let [ann, bob] = ["ann", "bob"].map(|name| Member::join(&service, name));
    service.does(&format!(
        "cluster set prod --end-connections never
         group create leads
         group add-member leads ann bob
         grant add prod --person ann --account {} --on-request --approvers leads",
        user()
    ));
    for (browser, member) in [(&hers, &ann), (&his, &bob)] {
        browser.sign_in(&service, &member.token());
    }
    ann.types("ssh web-1 -- true").fails_with("needs approval by 1 of group leads");
    let arguments = ["ssh", "web-1", "--ttl", "20s", "--reason", "<b>disk</b> full", "--", SESSION];
    let mut session = Running::until("Waiting for approval", ann.keyvouch().args(arguments));

    hers.press("Requests");
    hers.press("ann");
    hers.shows(&["pending", "their own", "Cancel the request"]);
    his.emulate(PHONE, "light");
    his.press("Requests");
    his.shows(&["Waiting for you", "<b>disk</b> full"]);
    his.press("ann");
    assert_eq!(his.eval("document.documentElement.scrollWidth <= innerWidth"), true);
    his.set("reason", "go\nahead");
    his.press("Approve");
    his.shows(&["bob approved it", "go ahead"]);

    eventually("she is in", || session.daemon.log().contains("in\n"));
    let end: Time = text(&service.json("request list")["items"][0]["expires_at"]).parse().unwrap();
    service.stop();
    session.await_end();
    assert!(Time::from(SystemTime::now()) >= end, "{}", session.daemon.log());
    service.restart();
    eventually("the cut is reported", || service.lists("logins", "cut") == ["approval_ended"]);
    hers.press("Requests");
    hers.shows(&["ended"]);
}

#[test]
fn a_denial_ends_the_connection_and_its_sudo() {
    let Some(site) = &Site::new() else { return };
    let service = &site.service;
    site.start_daemons();
    let [cat, dan] = ["cat", "dan"].map(|name| Member::join(service, name));
    service.does("group add-member sre dan");
    service.post("/v1/clusters/prod/grants", json!({ "person": "cat", "own_account": true, "sudo": true, "on_request": true, "approvers": "sre" })).expect(201);
    eventually("the account is made", || {
        site.machine.sh("id cat && keyvouch-helper accounts && keyvouch-helper sync").succeeded()
    });
    let approve = |flags: &str| {
        let id =
            text(&cat.json(&format!("request create prod --account cat --reason r {flags}"))["id"]);
        dan.does(&format!("request approve {id}"));
        id
    };
    approve("");
    cat.types("ssh cat@web-1 --sudo -- true").fails_with("needs approval");
    let id = approve("--sudo");
    let mut session =
        Running::until("in\n", cat.keyvouch().args(["ssh", "cat@web-1", "--sudo", "--", SESSION]));
    eventually("she has sudo", || site.may_sudo("cat", "id"));
    let end = text(&service.json(&format!("request show {id}"))["expires_at"]);
    let not_after = String::from_iter(end[..16].chars().filter(char::is_ascii_digit));
    assert!(
        site.machine
            .read(crate::accounts::site::SUDOERS)
            .contains(&format!("NOTAFTER={not_after}"))
    );

    // Frozen, the command cannot give its grant back when the connection ends.
    session.daemon.signal(rustix::process::Signal::STOP);
    dan.does(&format!("request deny {id}"));
    eventually("her sudo is gone", || !site.may_sudo("cat", "id"));
    session.daemon.signal(rustix::process::Signal::CONT);
    session.await_end();
    assert!(session.daemon.log().contains("The approval is over: dan denied"));
}

#[test]
fn a_connection_ends_if_a_restore_loses_its_approval() {
    if !root_or_skip() {
        return;
    }
    let service = prod();
    let _web = enforcing(&service);
    let [ann, bob] = ["ann", "bob"].map(|name| with_role(&service, name, "operator"));
    service.does("cluster set prod --require-approval");
    let safe = Safe::with_backup_of(&service);
    let id = text(&ann.json(&format!("request create prod --account {} --reason r", user()))["id"]);
    bob.does(&format!("request approve {id}"));
    let destination = format!("{}@web-1", user());
    let mut session =
        Running::until("in\n", ann.keyvouch().args(["ssh", &destination, "--", SESSION]));
    assert!(session.goes_on());
    let _service = safe.replace(service, &["--accept-loss"]);
    session.await_end();
}
