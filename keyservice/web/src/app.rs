//! The state that all routes share.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::Deref;
use std::sync::Arc;

use governor::DefaultKeyedRateLimiter;
use ipnet::IpNet;
use keyvouch_core::error::{Code, Error, Result};
use keyvouch_core::service::Service;

#[derive(Clone)]
pub struct App {
    pub service: Arc<Service>,
    pub failures: Arc<DefaultKeyedRateLimiter<IpAddr>>,
    pub metrics: Arc<crate::metrics::Metrics>,
    pub trusted_proxies: Arc<[IpNet]>,
}

impl App {
    /// Rate-limits failed authentications by address. A valid credential is never rate-limited,
    /// because a whole fleet may share one address.
    pub fn count_failure<T>(&self, address: IpAddr, result: Result<T>) -> Result<T> {
        if !result.as_ref().is_err_and(|error| error.code == Code::Unauthenticated) {
            return result;
        }
        if self.failures.len() > 10_000 {
            self.failures.retain_recent();
        }
        let network = match address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => address,
        };
        if self.failures.check_key(&network).is_err() {
            return Err(Error::new(Code::TooMany, "too many wrong tokens from this address")
                .hint("use a valid one"));
        }
        tracing::warn!(%address, "failed authentication");
        result
    }
}

impl Deref for App {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}
