//! Every page and form of the console against every kind of caller.

use std::collections::BTreeSet;

use keyvouch_tests::console::Visitor;

use super::{CONSOLE, Route, callers, checkpoint, fixtures, routes, two_clusters};

#[test]
fn the_table_has_every_route_of_the_console() {
    let source = include_str!("../../../../../keyservice/web/src/console/mod.rs");
    let mut served = BTreeSet::new();
    for entry in source.split("\"/").skip(1) {
        let (path, methods) = entry.split("\n    ];").next().unwrap().split_once('"').unwrap();
        let has = |words: &[&str]| words.iter().any(|word| methods.contains(word));
        served
            .extend(has(&["get(", "page(", "asset(", "action::"]).then(|| format!("GET /{path}")));
        served.extend(has(&["post(", "posted(", "action::"]).then(|| format!("POST /{path}")));
    }
    let tabled = requests().into_iter().map(|route| format!("{} {}", route.method, route.path));
    let tabled = BTreeSet::from_iter(tabled);
    let odd = Vec::from_iter(served.symmetric_difference(&tabled));
    assert!(odd.is_empty(), "in only one of CONSOLE and the console's router: {odd:#?}");
}

fn requests() -> Vec<Route> {
    let split = |route: Route| match route.method {
        "FORM" => {
            vec![Route { method: "GET", input: "", ..route }, Route { method: "POST", ..route }]
        }
        _ => vec![route],
    };
    routes(CONSOLE).into_iter().flat_map(split).collect()
}

#[test]
fn each_route_of_the_console_admits_exactly_those_who_hold_what_it_needs() {
    let service = two_clusters();
    let (mut callers, mut fixtures) = (callers(&service), fixtures(&service));
    // The REST routes' test shows that a group's role counts as a person's.
    callers.retain(|caller| !caller.name.starts_with("a group of"));
    fixtures.push(("$ADMIN", service.token.clone()));
    let fill =
        |text: &str| fixtures.iter().fold(text.to_owned(), |text, (a, b)| text.replace(a, b));
    // A caller who cannot sign in sends their secret as a cookie.
    let visitors = Vec::from_iter(callers.iter().map(|caller| match caller.holds("identity") {
        true => Visitor::with_token(&service, &caller.token),
        false => {
            Visitor::stranger(&service).with_cookie(&format!("__Host-keyvouch={}", caller.token))
        }
    }));
    let call = |visitor: &Visitor, route: &Route| {
        // Only an admin may rotate another's token.
        let path = fill(&route.path.replace("/tokens/{id}/rotate", "/tokens/{spare}/rotate"));
        if route.method == "GET" {
            return visitor.get(&(path + route.input));
        }
        let fields = route.input.split('&').filter_map(|field| field.split_once('='));
        let fields = fields.chain([("step", "confirm")]).map(|(name, value)| (name, fill(value)));
        visitor.post(&path, &Vec::from_iter(fields))
    };

    let (before, mut wrong) = (checkpoint(&service), Vec::new());
    for is_allowed in [false, true] {
        for route in requests() {
            let turns =
                callers.iter().zip(&visitors).filter(|(c, _)| c.holds(route.need) == is_allowed);
            for (turn, (caller, visitor)) in turns.enumerate() {
                let answer = call(visitor, &route);
                let is_sent_away = answer.header("location").split("?to=").next()
                    == Some("/console/sign-in")
                    && answer.header("set-cookie").is_empty()
                    || answer.status == 401 && answer.text().contains("Nothing was done");
                let is_gone = route.path.ends_with("/remove") && route.method == "POST" && turn > 0;
                let is_right = match answer.status {
                    404 if !is_allowed => route.path.starts_with("/console/requests/"),
                    _ if !is_allowed => answer.status == 403 || is_sent_away,
                    // These lack a provider, a visit or a code.
                    401 | 403 | 429 | 503 => {
                        route.need == "nothing" && route.path.contains("/sso/")
                    }
                    404 => {
                        is_gone
                            || route.path.ends_with("missing}")
                            || route.path.ends_with("{ticket}")
                    }
                    status => !is_sent_away && [200, 303, 409].contains(&status),
                };
                if !is_right {
                    let (Route { method, path, .. }, name) = (&route, &caller.name);
                    wrong.push(format!(
                        "{method} {path} by {name}: {} {:.200}",
                        answer.status,
                        answer.text()
                    ));
                }
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
        assert!(is_allowed || checkpoint(&service) == before, "a refused request was recorded");
    }
}
