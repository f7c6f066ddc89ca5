//! The state that all routes share.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use governor::DefaultKeyedRateLimiter;
use ipnet::IpNet;
use keyvouch_core::service::Service;

#[derive(Clone)]
pub struct App {
    pub service: Arc<Service>,
    pub failures: Arc<DefaultKeyedRateLimiter<IpAddr>>,
    pub metrics: Arc<crate::metrics::Metrics>,
    pub trusted_proxies: Arc<[IpNet]>,
}

impl Deref for App {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}
