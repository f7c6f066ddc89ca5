//! Lookups while the service is down, broken or slow.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use keyvouch_tests::{Answer, Relay, Run, Service, eventually};
use serde_json::{Value, json};

use crate::support::scene::{Scene, before_a_reboot};

fn http(head: &str, body: &str) -> Answer {
    Answer::Raw(format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into())
}

/// Asserts that when the service gives this answer, lookups use the cache, the service is asked
/// only once, and the node's state does not change.
#[track_caller]
fn assert_rides_out(scene: &Scene, answer: Answer, trouble: &str) {
    let before = scene.lasting_state();
    scene.forget_failure();
    scene.relay.on_all(move |_| answer.clone());
    for _ in 0..2 {
        let lookup = scene.look_up(0);
        assert!(!lookup.stdout.is_empty() && lookup.stderr.contains(trouble), "{lookup:#?}");
    }
    assert!(scene.take_syncs() <= 1, "the failure was not remembered");
    assert_eq!(scene.lasting_state(), before);
}

#[test]
fn a_refusal_or_a_senseless_reply_is_just_an_outage() {
    let scene = Scene::always_asking();
    for status in [401, 403, 404, 410, 429, 500, 503] {
        let problem = Answer::Json(status, json!({ "detail": "no\nusers" }));
        assert_rides_out(&scene, problem, &format!("answered {status}"));
    }
    let stranger = "not a keyvouch service's";
    let redirect = format!("307 \r\nlocation: {}/v1/node/sync", scene.service.url);
    for (answer, trouble) in [
        (http("200 OK", "<html>Sign in to the Wi-Fi</html>"), stranger),
        (http("200 OK", ""), stranger),
        (http("200 OK", "{}"), stranger),
        (http("204 ", ""), stranger),
        (http("200 OK", &" ".repeat(keylist::limits::REPLY + 1)), "too large"),
        (http(&redirect, ""), "answered 307"),
        (Answer::Raw(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{".into()), "not refreshed"),
        (Answer::Raw(b"\0\xffjunk".into()), "not refreshed"),
        (Answer::Raw(Vec::new()), "not refreshed"),
    ] {
        assert_rides_out(&scene, answer, trouble);
    }
}

#[test]
fn a_service_that_hangs_or_drips_costs_one_deadline_once() {
    let scene = Scene::always_asking();
    scene.node.set("timeout", "1s");
    for answer in [Answer::Hang, Answer::Drip] {
        assert_rides_out(&scene, answer, "no refresh within 1s");
    }
}

#[test]
fn a_lock_that_is_never_released_costs_one_deadline() {
    let scene = Scene::always_asking();
    scene.node.set("timeout", "1s");
    let holder = fs::File::open(scene.node.state("")).unwrap();
    holder.lock().unwrap();
    assert_rides_out(&scene, Answer::Hang, "no refresh within 1s");
}

#[test]
fn a_failure_is_forgotten_within_ten_seconds_and_never_holds_back_sync() {
    let scene = Scene::always_asking();
    scene.go_offline();
    scene.node.helper(&["sync"]).fails_with("could not refresh");
    assert!(scene.node.helper(&["status"]).ok().contains("Last error"));
    scene.grant(1, json!({}));
    scene.relay.on_all(|call| call.pass_on());

    let path = scene.node.state("cache/failure");
    let failure = fs::read(&path).unwrap();
    let mut older: Value = serde_json::from_slice(&failure).unwrap();
    before_a_reboot(&mut older["at"], 10);
    fs::write(&path, older.to_string()).unwrap();
    assert!(scene.admits(1));

    fs::write(&path, failure).unwrap();
    scene.node.sync();
    assert!(!scene.node.helper(&["status"]).ok().contains("Last error"));
}

#[test]
fn someone_who_never_logged_in_here_gets_in_during_an_outage() {
    let mut scene = Scene::always_asking();
    scene.node.set("urls", vec![scene.service.url.clone()]);
    scene.service.grant_numbered(1..500);
    assert!(scene.admits(0));
    scene.service.stop();
    assert!(scene.admits(499));
    scene.refuses(500, "no grant");
}

#[test]
fn with_no_cache_a_slow_reply_admits_at_the_first_try_and_no_reply_admits_nobody() {
    let scene = Scene::always_asking();
    fs::remove_dir_all(scene.node.state("cache")).unwrap();
    scene.go_offline();
    scene.refuses(0, "there is no cached list");

    scene.forget_failure();
    scene.relay.on("sync", |call| {
        std::thread::sleep(Duration::from_millis(500));
        call.pass_on()
    });
    assert!(scene.admits(0));
}

#[test]
fn the_second_url_answers_when_the_first_refuses_stalls_or_fails() {
    let scene = Scene::always_asking();
    let mut stopped = Service::start(&[]);
    stopped.stop();
    let (silent, stranger) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Relay::start(&scene.service));
    let silent_url = format!("https://{}", silent.local_addr().unwrap());
    scene.relay.on_all(|_| Answer::Json(503, json!({})));
    for (number, first) in (1..).zip([&stopped.url, &silent_url, &stranger.url, &scene.relay.url]) {
        scene.node.set("urls", vec![first.clone(), scene.service.url.clone()]);
        scene.grant(number, json!({}));
        assert!(scene.admits(number), "after {first}");
    }
}

#[test]
fn a_proxy_in_the_config_is_used_and_one_in_the_environment_is_not() {
    let scene = Scene::always_asking();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("http://{}", listener.local_addr().unwrap());
    scene.node.command().env("HTTPS_PROXY", &proxy).env("ALL_PROXY", &proxy).arg("sync").run().ok();

    let target = scene.relay.url.replace("https://", "");
    let tunnel = std::thread::spawn(move || {
        let mut node = listener.accept().unwrap().0;
        let lines = BufReader::new(&node).lines().map(Result::unwrap);
        let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert_eq!(request[0], format!("CONNECT {target} HTTP/1.1"));
        let relay = TcpStream::connect(target).unwrap();
        node.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let mut back = (relay.try_clone().unwrap(), node.try_clone().unwrap());
        std::thread::spawn(move || io::copy(&mut back.0, &mut back.1));
        let _ = io::copy(&mut node, &mut &relay);
    });
    scene.node.set("proxy", proxy);
    scene.grant(1, json!({}));
    assert!(scene.admits(1));
    eventually("the tunnel was used", || tunnel.is_finished());
    tunnel.join().unwrap();
}
