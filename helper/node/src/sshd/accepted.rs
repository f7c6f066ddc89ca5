//! Which keys sshd accepts, and what it demands besides. A FIPS policy, for one, bars Ed25519.

use keylist::Offer;
use nix::unistd::User;

use super::paths;
use super::settings::SshdSettings;
use crate::users;

impl SshdSettings {
    /// Why sshd refuses this key, or as a CA its certificates, whatever admits it. `None` if not.
    pub fn refusal_of(&self, key: &Offer, is_authority: bool) -> Option<String> {
        let minimum = self.first("requiredrsasize").or(self.first("rsaminsize"));
        if let Some((bits, minimum)) = key.rsa_bits().zip(minimum.and_then(|m| m.parse().ok()))
            && bits < minimum
        {
            return Some(format!(
                "sshd's RequiredRSASize is {minimum}, and the key has {bits} bits"
            ));
        }
        self.refusal_of_type(key.algorithm(), is_authority)
    }

    pub fn refusal_of_type<'a>(&'a self, algorithm: &str, is_authority: bool) -> Option<String> {
        let signatures = match algorithm {
            "ssh-rsa" => vec!["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"],
            other => vec![other],
        };
        // These marks are left only where sshd could not be asked, and the full list is unknown.
        let list = |keyword| self.first(keyword).filter(|list| !list.starts_with(['+', '-', '^']));
        let names_it = |pattern| signatures.iter().any(|one| paths::matches(pattern, one));
        let lacks =
            |list: Option<_>| list.is_some_and(|list: &'a str| !list.split(',').any(names_it));
        // The keyword was renamed in OpenSSH 8.5.
        let accepted = list("pubkeyacceptedalgorithms").or(list("pubkeyacceptedkeytypes"));
        let (keyword, missing) = match is_authority {
            false if lacks(accepted) => ("PubkeyAcceptedAlgorithms", algorithm),
            true if lacks(list("casignaturealgorithms")) => ("CASignatureAlgorithms", algorithm),
            true if accepted.is_some_and(|list| !list.contains("-cert-")) => {
                ("PubkeyAcceptedAlgorithms", "certificates")
            }
            _ => return None,
        };
        Some(format!("sshd's {keyword} leaves out {missing}"))
    }

    /// The shortest list of `AuthenticationMethods` that could be passed with this many different
    /// keys, or else why there is none.
    pub fn methods_for(&self, user: &User, keys: usize) -> Result<&str, String> {
        let lists = self.list("authenticationmethods");
        if lists.is_empty() || lists == ["any"] {
            return Ok(KEY_ALONE);
        }
        let can_pass = |list: &&String| {
            let (by_key, others): (Vec<_>, Vec<_>) = list.split(',').partition(|m| *m == KEY_ALONE);
            let is_possible = |method: &&str| match *method {
                "password" => users::has_password(user),
                // Whether anyone can pass it is unknown, unless everybody who gets in now does.
                method => lists.iter().all(|list| list.split(',').any(|other| other == method)),
            };
            (1..=keys).contains(&by_key.len()) && others.iter().all(is_possible)
        };
        let shortest = lists.iter().filter(can_pass).min_by_key(|list| list.len());
        let refusal = || format!("sshd's AuthenticationMethods demands {}", lists.join(" or "));
        shortest.map(String::as_str).ok_or_else(refusal)
    }
}

pub const KEY_ALONE: &str = "publickey";
