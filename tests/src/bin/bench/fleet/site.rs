//! The service under test, on either database, and the CPU and memory that it uses.

use std::ops::Sub;
use std::time::Instant;

use keyvouch_tests::{Key, Postgres, Service};
use rustix::process::Signal;
use serde_json::json;

use super::simulator::{NODES_PER_PROCESS, Simulator};
use crate::measure::{cpu_seconds, family, memory, ms_since, raise_file_limit};

/// The number of keys in the fleet's cluster.
const KEYS: usize = 1000;

#[derive(Clone, Copy)]
pub enum Engine {
    Sqlite,
    /// With this many replicas.
    Postgres(usize),
}

pub struct Site {
    /// Operators use the first replica.
    pub replicas: Vec<Service>,
    postgres: Option<Postgres>,
}

/// Processor time, in milliseconds.
#[derive(Clone, Copy)]
pub struct Cpu {
    pub service: f64,
    /// PostgreSQL's time. SQLite's is part of `service`.
    pub database: f64,
    pub simulator: f64,
}

impl Site {
    /// Creates the fleet's cluster `prod` and an empty `staging`, or says what the machine lacks.
    pub fn start(engine: Engine, nodes: usize) -> Result<Self, &'static str> {
        if raise_file_limit() < nodes.min(NODES_PER_PROCESS) as u64 + 2000 {
            return Err("`ulimit -Hn` is too low");
        }
        let postgres = match engine {
            Engine::Sqlite => None,
            Engine::Postgres(_) => Some(Postgres::durable().ok_or("PostgreSQL is not installed")?),
        };
        let first =
            postgres.as_ref().map_or_else(|| Service::on_sqlite(&[]), |p| Service::on(p, &[]));
        let mut replicas = vec![first.and_prod(json!({}))];
        replicas[0].post("/v1/clusters", json!({ "name": "staging" })).expect(201);
        replicas[0].grant_numbered(0..KEYS);
        if let Engine::Postgres(count) = engine {
            (1..count).for_each(|_| replicas.push(replicas[0].replica()));
        }
        Ok(Self { replicas, postgres })
    }

    pub fn urls(&self) -> Vec<String> {
        self.replicas.iter().map(|replica| replica.url.clone()).collect()
    }

    pub fn kill(&mut self) {
        self.replicas.iter_mut().for_each(|replica| _ = replica.daemon.end(Signal::KILL));
    }

    pub fn restart(&mut self) {
        std::thread::scope(|scope| {
            self.replicas.iter_mut().for_each(|replica| _ = scope.spawn(|| replica.restart()));
        });
    }

    /// The milliseconds that an operator needs to connect and add a key to `staging`.
    pub fn time_a_write(&self, number: usize) -> f64 {
        let Service { url, token, .. } = &self.replicas[0];
        let request = self.replicas[0].http().post(format!("{url}/v1/clusters/staging/keys"));
        let request = request.bearer_auth(token).header("connection", "close");
        let key = json!({ "account": "core", "public_key": Key::numbered(KEYS + number) });
        let start = Instant::now();
        assert_eq!(request.json(&key).send().unwrap().status(), 201);
        ms_since(start)
    }

    /// For how many seconds in all the replicas have held the write lock.
    pub fn time_writing(&self) -> f64 {
        let of = |replica: &Service| {
            let metrics = replica.http().get(format!("{}/metrics", replica.url)).send().unwrap();
            let text = metrics.text().unwrap();
            let line = text.lines().find(|line| line.starts_with("keyvouch_write_lock_seconds"));
            line.unwrap().rsplit(' ').next().unwrap().parse::<f64>().unwrap()
        };
        self.replicas.iter().map(of).sum()
    }

    /// `VmRSS` or `VmHWM` of all replicas together, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        self.replicas.iter().map(|replica| memory(replica.daemon.id(), field)).sum()
    }

    pub fn cpu(&self, simulator: &Simulator) -> Cpu {
        let cpu = |process| cpu_seconds(process) * 1000.0;
        Cpu {
            service: self.replicas.iter().map(|replica| cpu(replica.daemon.id())).sum(),
            database: self.postgres.iter().flat_map(|server| family(server.id())).map(cpu).sum(),
            simulator: simulator.cpu_seconds() * 1000.0,
        }
    }
}

impl Cpu {
    /// In per cent.
    pub fn simulators_share(self) -> f64 {
        100.0 * self.simulator / (self.service + self.database + self.simulator)
    }
}

impl Sub for Cpu {
    type Output = Self;

    fn sub(self, before: Self) -> Self {
        Self {
            service: self.service - before.service,
            database: self.database - before.database,
            simulator: self.simulator - before.simulator,
        }
    }
}
