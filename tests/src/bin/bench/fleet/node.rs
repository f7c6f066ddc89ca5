//! A simulated node. It enrols, polls, syncs, verifies and decides with the helper's own code, over
//! a connection of its own. Unlike a real node it keeps its list in memory, writes no KRL, knows
//! one URL, and once enrolled sends everything over that one connection.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{LazyLock, RwLock};

use anyhow::Result;
use keylist::decision::{Decision, Refusal, decide};
use keylist::head::VerifiedHead;
use keylist::join::JoinToken;
use keylist::list::{List, Pages};
use keylist::protocol::{EnrollReply, EnrollRequest, LoginsRequest, Position, Report};
use keylist::trust::Trust;
use keylist::{Digest, Name};
use keyvouch_lookup::clock::{ClockReading, uptime};
use keyvouch_lookup::config::Config;
use keyvouch_lookup::random::random;
use keyvouch_node::agent::{RefreshSchedule, Refreshed};
use keyvouch_node::refresh::transfer::{PageStore, PageToFetch, Transfer};
use keyvouch_node::service::{HeadRequest, ServiceClient};
use keyvouch_node::state::new_credential;

use super::simulator::{Board, Mark};

/// Runs one simulated node. Never returns.
pub async fn live(number: usize, url: String, token: &JoinToken, board: &Board) {
    let (config, credential) = (Config::new(vec![url], &token.pin), new_credential().unwrap());
    let connect =
        |bearer: &str| ServiceClient::new(&config, Trust::new(config.pin()), bearer).unwrap();
    let mut schedule = RefreshSchedule::default();

    let joiner = connect(&Digest(token.secret).to_string());
    let name = format!("simulated-{number}").parse().unwrap();
    let id = loop {
        let turn = board.turn_to_connect().await;
        match enrol(&joiner, &name, &credential).await {
            Ok(reply) => break reply.id,
            Err(error) => board.count_failure(error),
        }
        drop(turn);
        schedule.pause(&joiner, None, drop).await;
    };
    drop(joiner);
    board.enrolled();

    let service = connect(&credential);
    let (mut node, mut has_greeted) = (Node { id, head: None, pages: Memory::default() }, false);
    let mut is_connected = false;
    loop {
        let turn = if is_connected { None } else { Some(board.turn_to_connect().await) };
        let refreshed = node.refresh(&service).await.map_err(|error| board.count_failure(error));
        if let Ok(asked) = &refreshed {
            board.visit(number, |mark| node.has_reached(mark, asked));
            has_greeted = has_greeted || greet(&service).await.is_ok();
        }
        drop(turn);
        is_connected = refreshed.is_ok();
        let head = refreshed.ok().and(node.head.as_ref());
        let refreshed = head.map(|head| Refreshed {
            settings: head.settings,
            report: node.report(),
            unsaved: None,
        });
        let on_loss = |error| {
            is_connected = false;
            board.count_failure(error);
        };
        schedule.pause(&service, refreshed, on_loss).await;
    }
}

async fn enrol(service: &ServiceClient, name: &Name, credential: &str) -> Result<EnrollReply> {
    let request = EnrollRequest {
        name: name.clone(),
        credential: Digest::of(credential),
        ssh_address: None,
        host_keys: vec![keyvouch_tests::Key::numbered(usize::MAX)],
    };
    service.call("enroll", &request).await
}

/// Reports the node's uptime, as an agent does when it starts.
async fn greet(service: &ServiceClient) -> Result<()> {
    let uptime_ms = uptime().as_millis().try_into().ok();
    service.call("logins", &LoginsRequest { events: Vec::new(), dropped: 0, uptime_ms }).await
}

struct Node {
    id: String,
    head: Option<VerifiedHead>,
    pages: Memory,
}

impl Node {
    /// Fetches the latest list. Returns the time of the request.
    async fn refresh(&mut self, service: &ServiceClient) -> Result<ClockReading> {
        let before = self.head.as_ref().map(|head| head.root);
        let holding = HeadRequest {
            nonce: random()?,
            newest: self.head.clone(),
            list: before,
            report: self.report(),
        };
        let (head, asked, mut download) = service.head(&self.id, holding).await?;
        let mut transfer =
            Transfer { target: &mut self.pages, source: None, download: &mut download };
        transfer.subtrees(&[PageToFetch { digest: head.root, before }]).await?;
        self.head = Some(head);
        Ok(asked)
    }

    fn report(&self) -> Report {
        Report {
            helper_version: Some(keyvouch_lookup::VERSION.into()),
            installed: self.head.as_deref().map(Position::from),
            krl_current: self.head.is_some(),
            ..Report::default()
        }
    }

    fn has_reached(&mut self, mark: &Mark, asked: &ClockReading) -> bool {
        let (Mark::Refuses(account, key), Some(head)) = (mark, &self.head) else { return true };
        let mut list = List::open(head.root, &mut self.pages).unwrap();
        let decision = decide(&mut list, &head.situation(asked.age()), account, key).unwrap();
        decision == Decision::Refuse(Refusal::Revoked)
    }
}

/// The pages that one node has downloaded and hashed.
#[derive(Default)]
struct Memory(HashSet<Digest>);

/// The pages' bytes, stored once for all nodes.
static BYTES: LazyLock<RwLock<HashMap<Digest, Vec<u8>>>> = LazyLock::new(RwLock::default);

impl Pages for Memory {
    fn get(&mut self, digest: &Digest) -> Option<Vec<u8>> {
        self.holds(digest).then(|| BYTES.read().unwrap()[digest].clone())
    }
}

impl PageStore for Memory {
    fn holds(&self, digest: &Digest) -> bool {
        self.0.contains(digest)
    }

    fn add(&mut self, digest: Digest, page: &[u8]) -> io::Result<()> {
        if !BYTES.read().unwrap().contains_key(&digest) {
            BYTES.write().unwrap().insert(digest, page.into());
        }
        self.0.insert(digest);
        Ok(())
    }
}
