//! What nginx with nchan spends on pushing one message to one long-polling subscriber over TLS.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keyvouch_node::service::block_on;
use reqwest::Client;
use tokio::time::sleep;

use super::{Nginx, Peer};
use crate::measure::{cpu_seconds, family};

const ROUNDS: usize = 10;
/// About the size of a notice with one key.
const MESSAGE: [u8; 900] = [b'x'; 900];

/// Microseconds of CPU, from the publisher's request until the subscriber waits again.
pub fn cost(subscribers: usize) -> Peer<f64> {
    let nginx = Nginx::with_nchan()?;
    let client = Client::builder().tls_certs_only([nginx.certificate()]).no_proxy().http1_only();
    let (http, url) = (client.build().unwrap(), format!("https://{}", nginx.address));
    let received = Arc::new(AtomicUsize::new(0));
    let cpu = || family(nginx.daemon.id()).into_iter().map(cpu_seconds).sum::<f64>();
    let publisher = format!("{url}/publish");
    let until_waiting = async |count: usize| {
        loop {
            let state = http.get(&publisher).header("accept", "text/json").send().await.unwrap();
            if state.json::<serde_json::Value>().await.is_ok_and(|s| s["subscribers"] == count) {
                return;
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    let run = async {
        for number in 1..=subscribers {
            tokio::spawn(subscribe(http.clone(), format!("{url}/subscribe"), received.clone()));
            if number % 400 == 0 || number == subscribers {
                until_waiting(number).await;
            }
        }
        let before = cpu();
        for round in 1..=ROUNDS {
            http.post(&publisher).body(&MESSAGE[..]).send().await?.error_for_status()?;
            while received.load(Ordering::Relaxed) < round * subscribers {
                sleep(Duration::from_millis(20)).await;
            }
            until_waiting(subscribers).await;
        }
        Ok((cpu() - before) * 1e6 / (ROUNDS * subscribers) as f64)
    };
    let timed = async { tokio::time::timeout(Duration::from_secs(300), run).await? };
    block_on(timed).map_err(|error| format!("{error:#}"))
}

async fn subscribe(http: Client, url: String, received: Arc<AtomicUsize>) -> reqwest::Result<()> {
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
