//! Prometheus metrics. No label value comes from a user, so the number of series is bounded.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyvouch_core::health::metrics::ServiceMetrics;
use keyvouch_core::service::Service;
use keyvouch_core::signing::tls::Certificates;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

/// The metrics need no authentication, so the database is queried at most this often.
const CACHE_TIME: Duration = Duration::from_secs(1);

type Labels<const N: usize> = [(&'static str, Cow<'static, str>); N];

pub struct Metrics {
    requests: Family<Labels<3>, Counter>,
    durations: Family<Labels<2>, Histogram>,
    certificates: Option<Arc<Certificates>>,
    /// When the database was last queried, and the metrics that it gave (`None` if it failed).
    cache: Mutex<Option<(Instant, Option<ServiceMetrics>)>>,
}

impl Metrics {
    pub fn new(certificates: Option<Arc<Certificates>>) -> Self {
        let durations = Family::<_, _>::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.001, 4.0, 9))
        });
        Self { requests: Family::default(), durations, certificates, cache: Mutex::default() }
    }

    /// Records a request. `method` and `route` must come from the router, never from the client.
    pub fn observe(&self, [method, route]: [Cow<'static, str>; 2], status: u16, took: Duration) {
        let (method, route) = (("method", method), ("route", route));
        let labels = [method.clone(), route.clone(), ("status", status.to_string().into())];
        self.requests.get_or_create(&labels).inc();
        self.durations.get_or_create(&[method, route]).observe(took.as_secs_f64());
    }

    pub async fn render(&self, service: &Service) -> String {
        let mut registry = Registry::with_prefix("keyvouch");
        registry.register("requests", "Requests answered", self.requests.clone());
        registry.register(
            "request_duration_seconds",
            "Time to answer; a node's wait is held on purpose",
            self.durations.clone(),
        );
        let writing = ConstCounter::new(service.time_writing().as_secs_f64());
        registry.register(
            "write_lock_seconds",
            "Time for which this replica has held the write lock",
            writing,
        );
        let expiries = self.certificates.iter().flat_map(|certificates| certificates.expiries());
        let expiries =
            family("certificate", expiries.map(|(which, at)| (which, at.unix_ms() / 1000)));
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When a server certificate expires",
            expiries,
        );

        let mut cache = self.cache.lock().await;
        if cache.as_ref().is_none_or(|(at, _)| at.elapsed() >= CACHE_TIME) {
            let reading = service.metrics().await.ok();
            *cache = Some((Instant::now(), reading));
        }
        let reading = cache.as_ref().and_then(|(_, reading)| reading.as_ref());
        let mut gauge =
            |name, help, value: i64| registry.register(name, help, ConstGauge::new(value));
        gauge("database_up", "Whether the database answers", reading.is_some().into());
        let is_writable = reading.is_some_and(|reading| reading.is_writable);
        gauge("database_writable", "Whether the database takes writes", is_writable.into());
        if let Some(reading) = reading {
            let behind = reading.clock_behind.as_secs().cast_signed();
            gauge(
                "clock_behind_seconds",
                "How far this host's clock is behind the service's time",
                behind,
            );
            if let Some(bytes) = reading.free_bytes {
                gauge(
                    "disk_free_bytes",
                    "The room on the disk of the SQLite database",
                    bytes.cast_signed(),
                );
            }
            gauge(
                "audit_log_failing",
                "Whether the --audit-log file cannot be written",
                reading.is_audit_log_failing.into(),
            );
            gauge(
                "webhooks_failing",
                "Webhooks whose last delivery failed",
                reading.failing_webhooks.cast_signed(),
            );
            gauge(
                "sso_failing",
                "Whether asking the identity provider last failed",
                reading.sso.is_failing.into(),
            );
            gauge(
                "sso_unconfirmed_refusals",
                "People whom the identity provider objected to all at once",
                reading.sso.waiting.cast_signed(),
            );
            gauge(
                "sso_groups_unknown",
                "People whose groups the identity provider withholds",
                reading.sso.groups_unknown.cast_signed(),
            );
            let ServiceMetrics { nodes, halted_clusters, oldest_unconfirmed, live_strays, .. } =
                reading;
            gauge("halted_clusters", "Clusters that are halted by a rollback", *halted_clusters);
            gauge(
                "keys_superseded",
                "Whether this replica's keys were rotated elsewhere",
                reading.has_superseded_keys.into(),
            );
            gauge("strays", "Key lines that get in without the helper", live_strays.cast_signed());
            let age = oldest_unconfirmed.as_millis().div_ceil(1000).try_into().unwrap_or(i64::MAX);
            gauge(
                "oldest_unconfirmed_revocation_seconds",
                "The age of the oldest revocation whose receipt is open",
                age,
            );
            let counts = [nodes.current, nodes.lagging, nodes.silent, nodes.expired];
            let states = ["current", "lagging", "stale", "expired"].into_iter();
            let nodes = family("state", states.zip(counts.map(u64::cast_signed)));
            registry.register("nodes", "Nodes, by the state of their list", nodes);
        }
        let mut text = String::new();
        let _ = encode(&mut text, &registry);
        text
    }
}

fn family(
    label: &'static str,
    values: impl IntoIterator<Item = (&'static str, i64)>,
) -> Family<Labels<1>, Gauge> {
    let family = Family::<Labels<1>, Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name.into())]).set(value);
    }
    family
}
