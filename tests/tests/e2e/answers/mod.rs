//! What keyvouch says about who can get in, compared with what a real sshd does.

mod changing;
mod explain;
mod grants;
mod previews;
mod random;
mod receipts;
mod review;
mod ways_in;

use std::fs;

use keyvouch_tests::console::{Shown, Visitor};
use keyvouch_tests::{Answer, Key, Node, Relay, Service, Sshd, eventually, user};
use serde_json::{Value, json};

use crate::support::team::{Typist, text};

/// A service whose cluster `prod` leaves connections alone, since a [`Host`] has no PAM hook.
fn prod() -> Service {
    Service::with_prod(json!({ "refresh_after": "1h", "end_connections": "never" }))
}

/// A node of `prod` with a real sshd that also reads a key file. It has no agent, and can be cut off.
struct Host {
    id: String,
    sshd: Sshd,
    node: Node,
    relay: Relay,
}

impl Host {
    fn start(service: &Service, name: &str, labels: Value) -> Self {
        Self::start_with(service, name, json!({ "labels": labels }), "")
    }

    /// Its sshd has a `RevokedKeys` file of its own, so it does not read the helper's KRL.
    fn without_krl(service: &Service, name: &str, labels: Value) -> Self {
        Self::start_with(service, name, json!({ "labels": labels }), "RevokedKeys /dev/null")
    }

    /// A node that is cut off, and whose list has expired.
    fn expired(service: &Service, name: &str, labels: Value) -> Self {
        service.does("cluster set prod --max-offline 2s");
        let host = Self::start(service, name, labels);
        host.cut_off();
        service.does("cluster set prod --max-offline 7d");
        eventually("its list has expired", || host.shown(service)["state"] == "expired");
        host
    }

    fn start_with(service: &Service, name: &str, terms: Value, settings: &str) -> Self {
        let (node, relay) = (Node::blank(), Relay::start(service));
        let settings = format!("{settings}\nAuthorizedKeysFile {}", node.path("keys.%u").display());
        let sshd = Sshd::start_with(&node, &settings, &[]);
        let token = relay.pinned_in(&service.join_token("prod", terms));
        let address = format!("127.0.0.1:{}", sshd.port);
        node.enroll(
            &[&relay.url, "--ssh-address", &address, "--host-key", sshd.host_key.file()],
            &token,
            name,
        )
        .ok();
        node.set("timeout", "60s");
        let id = text(&service.get(&format!("/v1/clusters/prod/nodes/{name}")).expect(200)["id"]);
        let host = Self { id, sshd, node, relay };
        host.write_key_file(&[]);
        host
    }

    /// Replaces the key file of the tests' account, and reports a scan.
    fn write_key_file(&self, lines: &[String]) {
        fs::write(self.node.path(&format!("keys.{}", user())), lines.join("\n")).unwrap();
        self.node.helper(&["scan", "--save"]).ok();
        self.node.sync();
    }

    fn cut_off(&self) {
        self.relay.on_all(|_| Answer::Raw(Vec::new()));
    }

    fn reconnect(&self) {
        self.relay.on_all(|call| call.pass_on());
        self.node.sync();
    }

    fn shown(&self, service: &Service) -> Value {
        service.get(&format!("/v1/clusters/prod/nodes/{}", self.id)).expect(200)
    }
}

/// The `via` of each way in that `keyvouch access` lists with these flags.
#[track_caller]
fn vias(caller: &impl Typist, flags: &str) -> Vec<String> {
    caller.lists(&format!("access {flags}"), "via")
}

fn receipt(service: &Service, id: &str) -> Value {
    service.get(&format!("/v1/revocations/{id}")).expect(200)
}

/// The kinds of concern that `prod` has.
fn concerns(service: &Service) -> Vec<String> {
    let health = service.get("/v1/clusters/prod/health").expect(200);
    crate::support::team::column(&health["concerns"], "kind")
}

fn console(service: &Service) -> Visitor {
    Visitor::with_token(service, &service.token)
}

fn is_green(page: &Shown) -> bool {
    page.html.contains(r#"class="tick""#)
}

/// As much of a key's fingerprint as the console's tables show.
fn short(key: &Key) -> String {
    key.fingerprint()[..19].into()
}
