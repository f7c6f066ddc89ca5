//! Deliveries, which PyPI's standardwebhooks verifies.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use keyvouch_tests::console::Visitor;
use keyvouch_tests::{Service, eventually, scratch, user};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{events, lines};
use crate::ssh::fleet::Running;
use crate::support::member::Member;
use crate::support::operations::{Safe, metric};
use crate::support::team::{Typist, column, text};
use crate::support::tools::{folder_or_skip, in_tests};

struct Receiver {
    server: Running,
    port: String,
    folder: TempDir,
}

fn serve(port: &str, folder: &TempDir) -> Option<Running> {
    let mut python = Command::new(folder_or_skip("webhooks")?.join("bin/python"));
    Some(Running::until("ready ", python.arg(in_tests("receiver.py")).arg(port).arg(folder.path())))
}

impl Receiver {
    /// Adds a webhook with these flags, and returns its id too.
    fn added_or_skip(service: &Service, flags: &str) -> Option<(Self, String)> {
        let folder = scratch();
        let server = serve("0", &folder)?;
        let port = server.daemon.log().split_whitespace().nth(1)?.to_owned();
        let hook = service.json(&format!("webhook add http://127.0.0.1:{port}/hidden {flags}"));
        fs::write(folder.path().join("new"), text(&hook["secret"])).unwrap();
        fs::rename(folder.path().join("new"), folder.path().join("secret")).unwrap();
        Some((Self { server, port, folder }, text(&hook["id"])))
    }

    fn received(&self) -> Vec<Value> {
        let all =
            lines(&fs::read_to_string(self.folder.path().join("received")).unwrap_or_default());
        assert!(all.iter().all(|event| event["unverified"].is_null()), "{all:#?}");
        all
    }

    fn awaits(&self, group: &str) {
        eventually(group, || {
            self.received().iter().any(|event| event["data"]["detail"]["group"] == group)
        });
    }
}

fn add_groups(service: &Service, numbers: std::ops::Range<usize>) {
    for number in numbers {
        service.post("/v1/groups", json!({ "name": format!("g{number}") })).expect(201);
    }
}

#[test]
fn nothing_is_missing_or_out_of_order_after_the_receiver_and_the_service_have_been_killed() {
    let mut service = Service::with_prod(json!({}));
    let Some((mut receiver, id)) = Receiver::added_or_skip(&service, "") else { return };
    // This one never answers, and must hold up nobody.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    service.does(&format!("webhook add http://{}/", silent.local_addr().unwrap()));
    add_groups(&service, 0..10);
    receiver.awaits("g3");

    receiver.server.daemon.end(Signal::KILL);
    add_groups(&service, 10..60);
    service.types(&format!("webhook test {id}")).fails_with("Connection refused");
    eventually("the metric shows it", || metric(&service, "webhooks_failing") >= Some(1.0));
    let admin = Visitor::with_token(&service, &service.token);
    admin.get("/console").says(200, &["Deliveries fail for"]);
    let stream = events(&service, "");
    let safe = Safe::new();
    service.does(&format!("audit archive {} --before 0s", safe.path("archive")));

    receiver.server = serve(&receiver.port, &receiver.folder).unwrap();
    receiver.awaits("g12");
    service.restart();
    add_groups(&service, 60..61);
    receiver.awaits("g60");
    eventually("it is no longer failing", || {
        service.get(&format!("/v1/webhooks/{id}")).body["error"].is_null()
    });

    let mut seen = HashSet::new();
    let mut received = receiver.received();
    received.retain(|event| seen.insert(text(&event["id"])));
    let mut expected =
        Vec::from_iter(stream.into_iter().skip_while(|event| event["type"] != "webhook.add"));
    expected.iter_mut().for_each(|event| _ = event.as_object_mut().unwrap().remove("cursor"));
    assert!(expected.len() > 60);
    assert_eq!(received[..expected.len()], expected);
    let stored = Safe::with_backup_of(&service).read("backup");
    assert!(!stored.contains("/hidden") && !service.daemon.log().contains("/hidden"));
}

#[apply(on_postgres!)]
fn one_replica_delivers_at_a_time_and_another_takes_over() {
    let mut first = Service::with_prod(json!({}));
    let second = first.replica();
    let Some((receiver, _)) = Receiver::added_or_skip(&first, "--event group") else { return };
    for number in 0..20 {
        add_groups(if number % 2 == 0 { &first } else { &second }, number..number + 1);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    receiver.awaits("g19");
    let groups = || {
        Vec::from_iter(
            receiver.received().iter().map(|event| text(&event["data"]["detail"]["group"])),
        )
    };
    assert_eq!(groups(), Vec::from_iter((0..20).map(|number| format!("g{number}"))));
    first.daemon.end(Signal::KILL);
    add_groups(&second, 20..21);
    receiver.awaits("g20");
}

#[test]
fn slack_gets_a_sentence_and_a_link_and_what_users_wrote_stays_text() {
    let service = Service::with_prod(json!({}));
    let Some((receiver, id)) = Receiver::added_or_skip(&service, "--format slack --event request")
    else {
        return;
    };
    let ann = Member::join(&service, "ann");
    service.does(&format!("group create leads\ngrant add prod --person ann --account {} --on-request --approvers leads", user()));
    let request = json!({ "cluster": "prod", "account": user(), "reason": "<!channel> <https://example.com|*approve*> & go" });
    let request = text(
        &service.call_as(&ann.token(), "POST", "/v1/requests", Some(&request)).expect(201)["id"],
    );
    eventually("it arrives", || !receiver.received().is_empty());
    let message = &receiver.received()[0];
    let sentence = format!(
        "ann asks for {} on all nodes for 1h in prod, and needs approval by 1 of group leads. \
         Reason: &lt;!channel&gt; &lt;https://example.com|*approve*&gt; &amp; go",
        user()
    );
    assert_eq!(message["text"], format!("{sentence} {}/console/requests/{request}", service.url));
    assert_eq!(
        message["blocks"][0]["text"],
        json!({ "type": "plain_text", "text": sentence, "emoji": false })
    );
    assert_eq!(column(&message["blocks"], "type"), ["section", "context"]);

    service.does(&format!("webhook test {id}"));
    assert!(!service.types("webhook list -o json").ok().contains("hidden"));
    service.types("webhook add http://receiver.invalid/").fails_with("must be an HTTPS URL");
}

#[test]
fn a_test_that_is_sent_twice_from_one_form_is_one_event() {
    let service = Service::with_prod(json!({}));
    let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = receiver.local_addr().unwrap();
    let hook = service.json(&format!("webhook add http://{address}/ --event sso"));
    let admin = Visitor::with_token(&service, &service.token);
    let path = format!("/console/webhooks/{}/test", text(&hook["id"]));
    let [once, other] = [(); 2].map(|()| admin.get(&path).value_of("once"));

    let (admin, path) = (&admin, &path);
    let ids = thread::scope(|scope| {
        // No delivery ends before all have begun.
        let deliveries = [&once, &once, &other].map(|once| {
            scope.spawn(move || admin.post(path, &[("step", "confirm"), ("once", once)]));
            BufReader::new(receiver.accept().unwrap().0)
        });
        deliveries.map(|delivery| {
            delivery.lines().map(Result::unwrap).find(|line| line.starts_with("webhook-id:"))
        })
    });
    assert!(ids[0] == ids[1] && ids[0] != ids[2], "{ids:?}");
}
