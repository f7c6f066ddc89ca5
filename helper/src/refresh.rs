//! A refresh: get a verified head from the service, then make its list and KRL durable.

use anyhow::{Result, ensure};
use keylist::Digest;
use keylist::decision::Situation;
use keylist::head::VerifiedHead;
use keylist::list::{Fault, List};
use keylist::protocol::{Position, Report};
use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::cache::{self, Cache};
use crate::clock::Stamp;
use crate::node::Node;
use crate::service::{Download, Holding, Service};
use crate::state::Lock;
use crate::state::krl::{self, Condition};
use crate::state::machine::{self, Machine, Origins};
use crate::state::memory::Memory;
use crate::state::pace::Failure;

pub fn connect(node: &Node) -> Result<Service> {
    let trust = Memory::load(&node.state).trust(&node.config);
    Service::new(&node.config, trust, &node.enrolment.credential)
}

/// A head that has just been verified, and the means to read its list before it is installed.
pub struct Fresh<'a> {
    node: &'a Node,
    service: &'a Service,
    lock: &'a Lock,
    old: Option<Cache>,
    head: VerifiedHead,
    asked: Stamp,
    download: Download<'a>,
    /// Set if the head or the chain is newer than the node remembers.
    news: Option<Memory>,
}

impl<'a> Fresh<'a> {
    pub async fn fetch(
        node: &'a Node,
        service: &'a Service,
        lock: &'a Lock,
        mut old: Option<Cache>,
    ) -> Result<Self> {
        let (id, memory) = (&node.enrolment.id, Memory::load(&node.state));
        let mut trust = service.trust().clone();
        let _ = trust.extend(&memory.chain);
        let remembered = memory.last_head.and_then(|head| head.verify(&trust, id).ok());
        let seen = remembered.iter().chain(old.as_ref().map(|old| &old.head));
        let holding = Holding {
            newest: seen.max_by_key(|head| head.rank()).cloned(),
            list: old.as_ref().filter(|old| !old.pack.is_damaged()).map(|old| old.head.root),
            report: report(node, old.as_mut()),
        };
        *service.trust() = trust;
        let (head, asked, download) = service.head(id, holding).await?;

        let is_news = remembered.is_none_or(|remembered| remembered.rank() < head.rank());
        let chain = service.trust().chain();
        let news = is_news.then(|| Memory { chain, last_head: Some(head.signed().clone()) });
        Ok(Self { node, service, lock, old, head, asked, download, news })
    }

    /// Puts a question to the new list, fetching only the pages that the answer needs.
    pub async fn ask<T>(
        &mut self,
        question: impl Fn(&mut List<'_>, &Situation<'_>) -> Result<T, Fault>,
    ) -> Result<T> {
        let (root, situation) = (self.head.root, self.head.situation(self.asked.age()));
        let cached = self.old.as_mut().map(|old| &mut old.pack);
        self.download
            .read(cached, |pages| question(&mut List::open(root, pages)?, &situation))
            .await
    }

    /// Makes the list and its KRL durable.
    pub async fn install(mut self) -> Result<Cache> {
        let state = &self.node.state;
        // First, since a head under a new root cannot be read without the chain.
        self.news.map(|memory| memory.save(state, self.lock)).transpose()?;
        let new = (&self.head, &self.asked);
        let mut cache = cache::install(state, self.lock, self.old, new, &mut self.download).await?;
        let retired = crate::bootstrap::retire(state, self.lock);
        if !cache.list().is_ok_and(|mut list| list.revocations().is_ok()) {
            // Damage in a part of the old pack that the new list shares.
            let mut download = Download::new(self.service, Vec::new());
            cache = cache::install(state, self.lock, Some(cache), new, &mut download).await?;
        }
        krl::repair(state, self.lock, Some(&mut cache))?;
        Failure::clear(state);
        retired.map(|()| cache)
    }
}

/// A whole refresh for `sync` and the agent. The KRL is repaired even if the service is down.
pub async fn sync(node: &Node, service: &Service, check_pages: bool) -> Result<Cache> {
    let lock = node.state.lock()?;
    let mut old = Cache::open(node).ok();
    if check_pages && let Some(old) = &mut old {
        // The pack remembers what this finds.
        old.is_whole();
    }
    let _ = krl::repair(&node.state, &lock, old.as_mut());
    let _ = old.as_ref().map(|_| crate::bootstrap::retire(&node.state, &lock));
    let mut fetch = std::pin::pin!(Fresh::fetch(node, service, &lock, old));
    let fresh = loop {
        match tokio::time::timeout(node.config.timeout() * 9 / 10, &mut fetch).await {
            Ok(fresh) => break fresh,
            // Lookups cannot ask while this holds the lock, and should not each wait for it.
            Err(_) => {
                Failure::record(&node.state, &anyhow::anyhow!("the service is slow to answer"))
            }
        }
    };
    let fresh = fresh.inspect_err(|error| Failure::record(&node.state, error))?;
    fresh.install().await.inspect_err(|error| Failure::record_uninstalled(&node.state, error))
}

/// What the node has to say of itself, holding `cache`.
pub fn report(node: &Node, cache: Option<&mut Cache>) -> Report {
    // Its word would pass for that of the machine that it was cloned from.
    let is_clone = Origins::load(&node.state).is_clone(&Machine::this());
    let failure = || Failure::last(&node.state).map(|failure| failure.error);
    Report {
        helper_version: Some(crate::VERSION.into()),
        installed: cache.as_ref().map(|cache| Position::from(&*cache.head)),
        krl_current: !is_clone && krl::condition(&node.state, cache) == Condition::Current,
        krl_read_by_sshd: crate::sshd::reads_krl(node),
        error: is_clone.then(|| machine::CLONE.into()).or_else(failure),
    }
}

/// Tells the service what is durable here. A report that is lost goes with the next sync.
pub async fn send_report(node: &Node, service: &Service) {
    let report = report(node, Cache::open(node).ok().as_mut());
    let _ = service.post::<()>(service.url(), "report", &report, node.config.timeout()).await;
}

/// By the system call itself. In a static program the getrandom crate waits on /dev/random instead,
/// which before Linux 5.6 can block long after boot.
pub fn random() -> Result<Digest> {
    let mut bytes = [0; 32];
    let filled = retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()));
    ensure!(filled == Ok(bytes.len()), "the kernel gave no random bytes");
    Ok(Digest(bytes))
}
