//! What nginx with nchan spends on pushing one message to one subscriber over TLS.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keyvouch_node::service::block_on;
use reqwest::Client;
use tokio::time::sleep;

use super::{Nginx, Peer};
use crate::measure::{cpu_seconds, family};

const ROUNDS: usize = 10;
const TIME_TO_WAIT_AGAIN: Duration = Duration::from_millis(500);
/// About the size of a notice with one key.
const MESSAGE: [u8; 900] = [b'x'; 900];

#[derive(Clone, Copy)]
pub enum Subscriber {
    /// It holds one response open, and never answers.
    Stream,
    /// Like a node, it sends a request after each message.
    LongPoll,
}

/// Microseconds of CPU, from the publisher's request until the subscriber waits again.
pub fn cost(subscribers: usize, kind: Subscriber) -> Peer<f64> {
    let nginx = Nginx::with_nchan()?;
    let client = || {
        let client = Client::builder().tls_certs_only([nginx.certificate()]);
        client.no_proxy().http1_only().build().unwrap()
    };
    let (publisher, http, url) = (client(), client(), format!("https://{}", nginx.address));
    let received = Arc::new(AtomicUsize::new(0));
    let cpu = || family(nginx.daemon.id()).into_iter().map(cpu_seconds).sum::<f64>();
    let publish = async || {
        publisher.post(format!("{url}/publish")).body(&MESSAGE[..]).send().await?.error_for_status()
    };
    let until_received = async |count: usize| {
        while received.load(Ordering::Relaxed) < count {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let run = async {
        // Each subscriber gets this first, and so shows that it has connected.
        publish().await?;
        for number in 1..=subscribers {
            let (http, received) = (http.clone(), received.clone());
            match kind {
                Subscriber::Stream => tokio::spawn(stream(format!("{url}/stream"), http, received)),
                Subscriber::LongPoll => tokio::spawn(poll(format!("{url}/poll"), http, received)),
            };
            until_received(number.saturating_sub(200)).await;
        }
        until_received(subscribers).await;
        sleep(TIME_TO_WAIT_AGAIN).await;
        let before = cpu();
        for round in 1..=ROUNDS {
            publish().await?;
            until_received((round + 1) * subscribers).await;
            sleep(TIME_TO_WAIT_AGAIN).await;
        }
        Ok((cpu() - before) * 1e6 / (ROUNDS * subscribers) as f64)
    };
    let timed = async { tokio::time::timeout(Duration::from_secs(60), run).await? };
    block_on(timed).map_err(|error| format!("{error:#}"))
}

async fn stream(url: String, http: Client, received: Arc<AtomicUsize>) -> reqwest::Result<()> {
    let mut reply = http.get(url).send().await?.error_for_status()?;
    while let Some(chunk) = reply.chunk().await? {
        received.fetch_add(chunk.iter().filter(|byte| **byte == b'\n').count(), Ordering::Relaxed);
    }
    Ok(())
}

async fn poll(url: String, http: Client, received: Arc<AtomicUsize>) -> reqwest::Result<()> {
    let mut request = http.get(&url);
    loop {
        let reply = request.send().await?.error_for_status()?;
        request = http
            .get(&url)
            .header("if-modified-since", &reply.headers()["last-modified"])
            .header("if-none-match", &reply.headers()["etag"]);
        assert_eq!(reply.bytes().await?, MESSAGE[..]);
        received.fetch_add(1, Ordering::Relaxed);
    }
}
