//! Random people with keys, tokens, groups and connections are suspended, removed or revoked.
//! Nothing of theirs may work afterwards, and everything of other people's must.
//!
//! `KEYVOUCH_SEED` chooses the run and `KEYVOUCH_PEOPLE` its size.

use std::fs;

use keylist::Digest;
use keyvouch_tests::console::Visitor;
use keyvouch_tests::{root_or_skip, user};

use crate::revocation::pam::{Master, PamNode};
use crate::support::credentials::*;

/// The same seed gives the same choices.
struct Dice(Digest);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.then("next");
        usize::from(self.0.0[0]) % bound
    }

    fn flips(&mut self) -> bool {
        self.below(2) == 0
    }
}

/// A person, with their keys, tokens and connections.
struct Someone {
    name: String,
    member: Member,
    browser: Visitor,
    /// Keys that work for as long as the person is active.
    keys: Vec<Key>,
    /// Keys of short grants, which do not come back after a suspension.
    brief_keys: Vec<Key>,
    tokens: Vec<String>,
    join_tokens: Vec<String>,
    connections: Vec<Master>,
}

struct World {
    service: Service,
    host: PamNode,
    dice: Dice,
    /// The lines of the node's key file.
    key_file: String,
}

impl World {
    fn someone(&mut self, name: String) -> Someone {
        let (service, dice, account) = (&self.service, &mut self.dice, user());
        let member = Member::join(service, &name);
        let is_operator = dice.below(4) > 0;
        service.does(&match dice.below(3) {
            0 => format!("grant add prod --person {name} --account {account}"),
            group => format!("group add-member in{group} {name}"),
        });
        service.does(&match (is_operator, dice.below(3)) {
            (false, _) => {
                format!("grant add prod --person {name} --account {account} --on-request")
            }
            (true, 0) => format!("group add-member operators {name}"),
            (true, 1) => format!("role add operator --person {name} --cluster prod"),
            (true, _) => format!("role add admin --person {name}"),
        });

        let mut keys = Vec::new();
        for _ in 0..=dice.below(3) {
            let key = Key::ed25519();
            match dice.below(4) {
                0 => member.does(&format!("person key add {}", key.private.display())),
                1 => drop(service.grant(&key, json!({ "person": name }))),
                2 => drop(service.grant(&key, json!({ "person": name.to_uppercase() }))),
                _ => {
                    service.grant(&key, json!({}));
                    service.does(&format!("person key add --person {name} {}", key.file()));
                }
            }
            if dice.flips() {
                self.key_file += &format!("{}\n", key.line());
            }
            keys.push(key);
        }

        let (mut tokens, mut join_tokens) = (vec![member.token()], Vec::new());
        if is_operator {
            for _ in 0..=dice.below(3) {
                let maker = Program(service, &tokens[dice.below(tokens.len())]);
                join_tokens
                    .extend(dice.flips().then(|| secret(&maker, "join-token create prod").0));
                let made = secret(&maker, "token create t --role operator --cluster prod").0;
                tokens.push(made);
            }
        }
        let (brief, asker) = (Key::ed25519(), &tokens[dice.below(tokens.len())]);
        let mut ask = json!({ "nodes": ["web-1"], "account": account, "ttl": "1h" });
        match is_operator && dice.flips() {
            true => ask["public_key"] = brief.line().into(),
            false => ask["fresh_key"] = fresh(&brief),
        }
        service.call_as(asker, "POST", "/v1/short-grants", Some(&ask)).expect(201);
        let browser = Visitor::with_token(service, &tokens[dice.below(tokens.len())]);
        tokens.remove(0);

        self.host.node.sync();
        let connections = [&keys[dice.below(keys.len())], &brief]
            .map(|key| self.host.connect(key, &account))
            .into();
        fs::write(self.host.node.path("stray"), &self.key_file).unwrap();
        Someone {
            name,
            member,
            browser,
            keys,
            brief_keys: vec![brief],
            tokens,
            join_tokens,
            connections,
        }
    }

    /// Whether each key and token works, of those that a suspension disables only until it ends.
    fn lasting(&self, someone: &Someone) -> Vec<bool> {
        let keys =
            someone.keys.iter().chain([&someone.member.key]).map(|key| self.host.sshd.admits(key));
        let tokens =
            someone.tokens.iter().map(|token| grants_root(&self.service, token, "prod") == 201);
        let join_tokens = someone.join_tokens.iter().map(|token| self.enrols_and_leaves(token));
        keys.chain(tokens).chain(join_tokens).collect()
    }

    fn fleeting(&self, someone: &Someone) -> Vec<bool> {
        let keys = someone.brief_keys.iter().map(|key| self.host.sshd.admits(key));
        let connections = someone.connections.iter().map(Master::opens_shells);
        keys.chain(connections).chain([is_known(&self.service, &someone.member.token())]).collect()
    }

    /// Enrols over the API and fetches no list, so that no receipt waits for the new node.
    fn enrols_and_leaves(&self, join_token: &str) -> bool {
        let bearer = Digest(join_token.parse::<keylist::join::JoinToken>().unwrap().secret);
        let credential = bearer.then(Key::ed25519().line());
        let request = json!({ "name": format!("n{credential:.12}"), "credential": credential });
        let reply =
            self.service.call_as(&bearer.to_string(), "POST", "/v1/node/enroll", Some(&request));
        if reply.status == 200 {
            self.service
                .delete(&format!("/v1/clusters/prod/nodes/{}", text(&reply.body["id"])))
                .expect(204);
        }
        reply.status == 200
    }
}

#[test]
fn nothing_of_theirs_works_once_they_are_taken_away() {
    if !root_or_skip() {
        return;
    }
    let setting =
        |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let (seed, count): (usize, usize) =
        (setting("KEYVOUCH_SEED", 1), setting("KEYVOUCH_PEOPLE", 6));
    let service = two_clusters();
    let host = PamNode::start(&service);
    let _daemons = (host.node.start("agent"), host.enforcer());
    service.does("group create operators\nrole add operator --group operators");
    for group in ["in1", "in2"] {
        service.does(&format!(
            "group create {group}\ngrant add prod --group {group} --account {}",
            user()
        ));
    }
    let mut world =
        World { service, host, dice: Dice(Digest::of(seed.to_string())), key_file: String::new() };
    let mut people = Vec::from_iter((0..=count).map(|number| world.someone(format!("p{number}"))));
    let bystander = people.pop().unwrap();

    for (number, mut someone) in people.into_iter().enumerate() {
        let first = COMMANDS[number % 3];
        // A suspended person is resumed, and then offboarded by another command.
        let second = (first == "person suspend").then(|| COMMANDS[1 + world.dice.below(2)]);
        let works = [world.lasting(&someone), world.fleeting(&someone)].concat();
        assert!(!works.contains(&false), "seed {seed}: {} at first: {works:?}", someone.name);
        for command in [Some(first), second].into_iter().flatten() {
            let what = format!("seed {seed}: {command} {}", someone.name);
            world.service.does(&format!("{command} {} --wait", someone.name));
            someone.connections.iter_mut().for_each(Master::await_end);
            let works = [world.lasting(&someone), world.fleeting(&someone)].concat();
            assert!(!works.contains(&true) && !someone.browser.is_signed_in(), "{what}: {works:?}");
            assert!(!someone.member.sign_in("").succeeded(), "{what}");

            if command == "person suspend" {
                world.service.does(&format!("person resume {}", someone.name));
                world.host.node.sync();
                assert!(!world.lasting(&someone).contains(&false), "{what}, resumed");
                assert!(!world.fleeting(&someone).contains(&true), "{what}, resumed");
            }
        }
    }
    let works = [world.lasting(&bystander), world.fleeting(&bystander)].concat();
    assert!(!works.contains(&false) && bystander.browser.is_signed_in(), "seed {seed}: {works:?}");
}
