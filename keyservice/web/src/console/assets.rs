//! The console's static files.

use std::sync::LazyLock;

use keylist::Digest;

pub const STYLE: &str = concat!(include_str!("assets/base.css"), include_str!("assets/parts.css"));
pub const SCRIPT: &str = include_str!("assets/console.js");
pub const ICON: &str = include_str!("assets/icon.svg");

/// A digest in asset URLs, so that browsers can cache the assets until an upgrade changes them.
pub static VERSION: LazyLock<String> =
    LazyLock::new(|| format!("{:.12}", Digest::of(STYLE).then(SCRIPT).then(ICON)));
