//! The entries of a `from=` option: which ones sshd can parse, and which clients they match.

use std::net::IpAddr;

use wildmatch::WildMatch;

use crate::text::number;

pub(crate) fn is_valid(entry: &str) -> bool {
    let entry = entry.strip_prefix('!').unwrap_or(entry);
    if entry.contains('/') {
        return network(entry).is_some();
    }
    !entry.is_empty() && entry.len() < 1000 && !entry.contains([' ', '"'])
}

/// Whether an entry of `list` matches the client, and no negated one does.
pub(crate) fn allows(list: &str, client: &str) -> bool {
    let matches = |entry: &str| match (network(entry), aligned(client)) {
        (Some((network, prefix)), Some(client)) => {
            network.1 == client.1 && (network.0 ^ client.0).leading_zeros() >= prefix
        }
        _ => WildMatch::new_case_insensitive(entry).matches(client),
    };
    list.split(',').any(matches)
        && !list.split(',').filter_map(|entry| entry.strip_prefix('!')).any(matches)
}

/// An address's bits, left-aligned in a `u128`, and its width in bits.
fn aligned(address: &str) -> Option<(u128, u32)> {
    Some(match address.parse().ok()? {
        IpAddr::V4(v4) => (u128::from(v4.to_bits()) << 96, 32),
        IpAddr::V6(v6) => (v6.to_bits(), 128),
    })
}

/// Parses `ADDRESS/PREFIX`, which must have no host bits set.
fn network(entry: &str) -> Option<((u128, u32), u32)> {
    let (address, prefix) = entry.split_once('/')?;
    // sshd reads an entry with an overlong prefix as a host name, which matches no client.
    let prefix = number(prefix).filter(|_| prefix.len() <= 3)?;
    let (bits, width) = aligned(address)?;
    (prefix <= width && bits.checked_shl(prefix).unwrap_or(0) == 0)
        .then_some(((bits, width), prefix))
}

#[cfg(test)]
mod tests {
    use super::allows;

    #[test]
    fn networks_patterns_and_negations_match_as_in_sshd() {
        let list = "192.0.2.0/24,!192.0.2.9,2001:db8::/32,198.51.100.?,*.Example.com";
        for client in ["192.0.2.1", "2001:db8::7", "198.51.100.4", "a.example.COM"] {
            assert!(allows(list, client), "{client}");
        }
        for client in ["192.0.2.9", "192.0.3.1", "c000:200::", "198.51.100.44", "example.com"] {
            assert!(!allows(list, client), "{client}");
        }
    }
}
