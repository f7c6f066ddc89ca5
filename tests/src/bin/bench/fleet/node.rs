//! A simulated node. It enrols, polls, syncs, verifies and decides with the helper's own code, over
//! a connection of its own. Unlike a real node it keeps its list and notices in memory, writes no
//! KRL, knows one URL, and once enrolled sends everything over that one connection.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{LazyLock, RwLock};

use anyhow::Result;
use keylist::decision::{Decision, Refusal, decide};
use keylist::head::{Position, VerifiedHead};
use keylist::join::JoinToken;
use keylist::list::{List, Pages};
use keylist::notice::{Noticed, SignedNotice};
use keylist::protocol::{EnrollReply, EnrollRequest, LoginsRequest, Report};
use keylist::trust::Trust;
use keylist::{Digest, Fingerprint, Name};
use keyvouch_lookup::clock::{ClockReading, uptime};
use keyvouch_lookup::config::Config;
use keyvouch_lookup::random::random;
use keyvouch_node::agent::{RefreshSchedule, Refreshed};
use keyvouch_node::refresh::transfer::{PageStore, PageToFetch, Transfer};
use keyvouch_node::service::{HeadRequest, ServiceClient, block_on};
use keyvouch_node::state::new_credential;
use tokio::task::LocalSet;

use super::board::{Board, Mark, Setup};
use crate::measure::raise_file_limit;

/// Runs a simulator process's nodes on all cores, until its input ends.
pub fn simulate() -> Result<()> {
    raise_file_limit();
    let mut lines = io::stdin().lines().map_while(Result::ok);
    let setup: Setup = serde_json::from_str(&lines.next().unwrap_or_default())?;
    let board = &*Box::leak(Box::new(Board::new(&setup)));
    let token = &*Box::leak(Box::new(setup.token.parse::<JoinToken>()?));
    let cores = std::thread::available_parallelism()?.get();
    for core in 0..cores {
        let Setup { numbers, urls, .. } = setup.clone();
        std::thread::spawn(move || {
            let nodes = LocalSet::new();
            for number in numbers.skip(core).step_by(cores) {
                let url = urls[number / cores % urls.len()].clone();
                nodes.spawn_local(live(number, url, token, board));
            }
            block_on(nodes.run_until(std::future::pending::<Result<()>>()))
        });
    }
    for line in lines {
        board.begin(serde_json::from_str(&line)?);
    }
    Ok(())
}

/// Runs one simulated node. Never returns.
async fn live(number: usize, url: String, token: &JoinToken, board: &Board) {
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
        schedule.pause(&joiner, Refreshed::Failed, |_| None, drop).await;
    };
    drop(joiner);
    board.enrolled();

    let service = connect(&credential);
    let (mut node, mut has_greeted, mut done) = (Node { id, ..Node::default() }, false, None);
    let mut is_connected = false;
    loop {
        let turn = if is_connected { None } else { Some(board.turn_to_connect().await) };
        let refreshed = node.refresh(&service).await.map_err(|error| board.count_failure(error));
        if refreshed.is_ok() {
            board.visit(&mut done, |mark| node.has_reached(mark));
            has_greeted = has_greeted || greet(&service).await.is_ok();
        }
        drop(turn);
        is_connected = refreshed.is_ok();
        let refreshed = match &node.head {
            Some((head, _)) if is_connected => Refreshed::Installed(head.settings, node.report()),
            Some(_) => Refreshed::Stale { report: node.report(), is_halted: false },
            None => Refreshed::Failed,
        };
        let take = |notice: &SignedNotice| {
            node.take(&service, notice).map_err(|error| board.count_failure(error)).ok()?;
            board.visit(&mut done, |mark| {
                !matches!(mark, Mark::Refreshed) && node.has_reached(mark)
            });
            Some(node.report())
        };
        let on_loss = |error| {
            is_connected = false;
            board.count_failure(error);
        };
        schedule.pause(&service, refreshed, take, on_loss).await;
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

#[derive(Default)]
struct Node {
    id: String,
    /// With the time of its request.
    head: Option<(VerifiedHead, ClockReading)>,
    pages: Memory,
    notice: Option<(SignedNotice, Noticed)>,
    noticed_keys: Vec<Fingerprint>,
}

impl Node {
    async fn refresh(&mut self, service: &ServiceClient) -> Result<()> {
        let newest = self.head.as_ref().map(|(head, _)| head.clone());
        let before = newest.as_ref().map(|head| head.root);
        let notice = self.notice.as_ref().map(|(signed, _)| signed.clone());
        let holding =
            HeadRequest { nonce: random()?, newest, notice, list: before, report: self.report() };
        let (head, asked, mut download) = service.head(&self.id, holding).await?;
        let mut transfer =
            Transfer { target: &mut self.pages, source: None, download: &mut download };
        transfer.subtrees(&[PageToFetch { digest: head.root, before }]).await?;
        (self.head, self.notice, self.noticed_keys) = (Some((head, asked)), None, Vec::new());
        Ok(())
    }

    fn take(&mut self, service: &ServiceClient, signed: &SignedNotice) -> Result<()> {
        let notice = signed.verify(&service.trust(), &self.head.as_ref().unwrap().0)?;
        self.noticed_keys.extend(&notice.keys);
        self.notice = Some((signed.clone(), notice.noticed()));
        Ok(())
    }

    fn report(&self) -> Report {
        Report {
            helper_version: Some(keyvouch_lookup::VERSION.into()),
            installed: self.head.as_ref().map(|(head, _)| Position::from(&**head)),
            noticed: self.notice.as_ref().map(|(_, noticed)| *noticed),
            krl_current: self.head.is_some(),
            ..Report::default()
        }
    }

    fn has_reached(&mut self, mark: &Mark) -> bool {
        let (Mark::Refuses(account, key), Some((head, asked))) = (mark, &self.head) else {
            return true;
        };
        let list = List::open(head.root, &mut self.pages).unwrap();
        let mut list = list.also_revoking(&self.noticed_keys);
        let decision = decide(&mut list, &head.situation(asked.age()), account, &(*key).into());
        decision.unwrap() == Decision::Refuse(Refusal::Revoked)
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
