//! Tunnels, which reconnect and renew their grants.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use keyvouch_tests::eventually;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::fleet::*;

/// Starts an echo server. Returns its address.
fn echo() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || std::io::copy(&mut &stream, &mut &stream));
        }
    });
    address
}

fn open(caller: &impl Caller, arguments: &str) -> Running {
    let line = format!("tunnel prod --listen 0 --check-every 1s -o json {arguments}");
    Running::until("\"open\"", &mut caller.line(&line))
}

fn last_event(tunnel: &Running) -> Value {
    tunnel.daemon.log().lines().rev().find_map(|line| serde_json::from_str(line).ok()).unwrap()
}

fn carries(tunnel: &Running) -> bool {
    let echoed = || {
        let mut stream = TcpStream::connect(last_event(tunnel)["listen"].as_str().unwrap())?;
        let mut reply = [0; 4];
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.write_all(b"ping")?;
        stream.read_exact(&mut reply).map(|()| reply)
    };
    echoed().is_ok_and(|reply| reply == *b"ping")
}

/// A node's sshd and its connections, which are killed when this is dropped.
struct Struck(Vec<u32>);

impl Struck {
    fn with(signal: Signal, host: &Host) -> Self {
        let id = host.sshd.daemon.id();
        let struck = Self([vec![id], descendants(id)].concat());
        struck.send(signal);
        // The ids of killed processes may be reused, so do not signal them again.
        if signal == Signal::KILL { struck.forgotten() } else { struck }
    }

    fn forgotten(mut self) -> Self {
        self.0.clear();
        self
    }

    fn send(&self, signal: Signal) {
        self.0
            .iter()
            .filter_map(|&id| Pid::from_raw(id as i32))
            .for_each(|id| _ = kill_process(id, signal));
    }
}

impl Drop for Struck {
    fn drop(&mut self) {
        self.send(Signal::KILL);
    }
}

#[test]
fn a_tunnel_outlives_its_node_being_killed_and_then_frozen_even_with_the_service_down() {
    let mut service = prod();
    let names = ["a", "b", "c"];
    let hosts = names.map(|name| Host::start(&service, name, json!({ "role": "gate" })));
    let _other = claim(&service, "unselected", "unused.invalid:22");
    let mut tunnel = open(&service, &format!("--nodes role=gate --timeout 5s --to {}", echo()));
    assert!(carries(&tunnel));
    assert_eq!(short_grants(&service).len(), 3);
    hosts.iter().for_each(|host| host.node.sync());
    service.stop();

    let mut struck = Vec::new();
    for signal in [Signal::KILL, Signal::STOP] {
        let before = last_event(&tunnel)["node"].clone();
        struck.push(Struck::with(
            signal,
            &hosts[names.iter().position(|name| before == *name).unwrap()],
        ));
        eventually("it has moved", || {
            let event = last_event(&tunnel);
            event["event"] == "open" && event["node"] != before
        });
        assert!(carries(&tunnel));
    }
    assert!(tunnel.daemon.end(Signal::TERM).success());
    let last = last_event(&tunnel);
    assert!(last["opens"].as_u64() >= Some(3) && last["failures"].as_u64() >= Some(2), "{last}");
    assert!(!carries(&tunnel));
}

#[test]
fn a_tunnel_renews_its_forward_only_grant_until_that_is_refused() {
    let service = prod();
    let (web, to) = (Host::start(&service, "web-1", json!({})), echo());
    let (ann, grant) =
        Person::on_request(&service, "ann", &format!("--options permitopen=\"{to}\""));
    ann.says(&format!("tunnel prod --listen 0 --to {}", web.address()))
        .fails_with("does not allow forwarding");
    let mut tunnel = open(&ann, &format!("--ttl 6s --to {to}"));
    let first = short_grants(&service).remove(0);
    eventually("it is renewed", || {
        short_grants(&service)
            .iter()
            .any(|now| now["id"] == first["id"] && now["expires_at"] != first["expires_at"])
    });
    assert!(carries(&tunnel));
    let shell = web.sshd.run(&fresh_key(&tunnel), "echo in");
    assert_eq!((shell.status.code(), &*shell.stdout), (Some(1), ""), "{shell:#?}");

    service.says("grant add prod --person ann --account ME --nodes role=other").ok();
    service.says(&format!("grant remove prod {grant}")).ok();
    tunnel.await_end();
    assert!(tunnel.daemon.log().contains("no such node") && !carries(&tunnel));
}

#[test]
fn a_tunnel_is_not_called_open_while_its_address_is_dead_or_its_port_taken() {
    let service = prod();
    let _web = Host::start(&service, "web-1", json!({}));
    let taken = echo();
    service.says(&format!("tunnel prod --listen {taken} --to {taken}")).fails_with("cannot listen");
    let closed = TcpListener::bind("127.0.0.77:0").unwrap().local_addr().unwrap();
    let tunnel = Running::until(
        "could not connect",
        &mut service.line(&format!("tunnel prod --listen 0 --to {closed}")),
    );
    assert!(tunnel.daemon.log().contains("(opens 0, failures 1)"));
}
