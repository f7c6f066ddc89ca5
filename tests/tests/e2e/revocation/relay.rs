//! A TCP relay on loopback that can stop forwarding, as a NAT that forgets a connection does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use keyvouch_tests::Service;

pub struct Relay {
    pub url: String,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    accepted: AtomicUsize,
    /// Connections with a lower number are dead.
    dead: AtomicUsize,
}

impl Relay {
    pub fn to(service: &Service) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let (counts, target) = (Arc::<Counts>::default(), service.address().to_owned());
        let relay = Self { url, counts: counts.clone() };
        thread::spawn(move || {
            // Keep the sockets open, so that the client of a dead connection never sees it close.
            let mut clients = Vec::new();
            for client in listener.incoming().flatten() {
                let number = counts.accepted.fetch_add(1, SeqCst);
                let Ok(server) = TcpStream::connect(&target) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let counts = counts.clone();
                    thread::spawn(move || forward(from, to, || number >= counts.dead.load(SeqCst)));
                }
                clients.push(client);
            }
        });
        relay
    }

    pub fn connections(&self) -> usize {
        self.counts.accepted.load(SeqCst)
    }

    /// Stops forwarding on existing connections; new ones work.
    pub fn forget_connections(&self) {
        self.counts.dead.store(self.connections(), SeqCst);
    }

    /// Stops forwarding on all connections, new ones too.
    pub fn go_silent(&self) {
        self.counts.dead.store(usize::MAX, SeqCst);
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, is_alive: impl Fn() -> bool) {
    let mut buffer = [0; 16_384];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_alive() && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if is_alive() {
        let _ = to.shutdown(Shutdown::Write);
    }
}
