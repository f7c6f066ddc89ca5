//! Resolves host names for the HTTP client through [`nss`]. IP addresses in URLs bypass it.

use std::net::SocketAddr;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::nss;

pub(super) struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::task::spawn_blocking(move || nss::addresses(name.as_str()));
            // reqwest replaces port 0 with the URL's port.
            let addresses = found.await??.into_iter().map(|ip| SocketAddr::new(ip, 0));
            Ok(Box::new(addresses) as Addrs)
        })
    }
}
