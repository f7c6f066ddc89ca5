//! Builds the URL paths of console pages.

use std::fmt::Display;

use askama::filters::urlencode_strict;
use keyvouch_api::access::Access;

pub const HOME: &str = "/console";
pub const BOTS: &str = "/console/bots";
pub const SIGN_IN: &str = "/console/sign-in";
pub const SIGN_OUT: &str = "/console/sign-out";

pub fn encoded(text: impl Display) -> String {
    let Ok(encoded) = urlencode_strict(text);
    encoded.to_string()
}

/// Returns `path` if it is a safe redirect target after sign-in, and otherwise the overview's path.
pub fn destination(path: &str) -> &str {
    const SECTIONS: &str = "add-role audit bots clusters explain groups import-people invitations invite issuers keys me \
        new-bot new-cluster new-group new-issuer new-request new-token new-webhook people requests review revocations \
        revoke roles sso tokens webhooks";
    let Some(rest) = path.strip_prefix("/console/") else { return HOME };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/%-_.:@+".contains(c);
    let is_parent = |segment: &str| segment.to_lowercase().replace("%2e", ".") == "..";
    let is_page =
        rest.split('/').next().is_some_and(|section| SECTIONS.split(' ').any(|it| it == section));
    if is_page && rest.chars().all(is_plain) && !rest.split('/').any(is_parent) {
        path
    } else {
        HOME
    }
}

/// The path of the sign-in page, which redirects to `then` afterwards.
pub fn sign_in(then: &str) -> String {
    match destination(then) {
        HOME => SIGN_IN.into(),
        path => format!("{SIGN_IN}?to={}", encoded(path)),
    }
}

pub fn cluster(name: impl Display) -> String {
    format!("{HOME}/clusters/{}", encoded(name))
}

pub fn node(in_cluster: impl Display, name: impl Display) -> String {
    format!("{}/nodes/{}", cluster(in_cluster), encoded(name))
}

pub fn grant(in_cluster: impl Display, id: impl Display) -> String {
    format!("{}/grants/{}", cluster(in_cluster), encoded(id))
}

/// The page of a way in: that of its one node, or else of its grant.
pub fn way(way: &Access) -> Option<String> {
    let of_node = way.node_id.as_ref().map(|id| node(&way.cluster, id));
    of_node.or(way.grant.as_ref().map(|id| grant(&way.cluster, id)))
}

pub fn key(fingerprint: impl Display) -> String {
    format!("{HOME}/keys/{}", encoded(fingerprint))
}

pub fn person(name: impl Display) -> String {
    format!("{HOME}/people/{}", encoded(name))
}

pub fn group(name: impl Display) -> String {
    format!("{HOME}/groups/{}", encoded(name))
}

pub fn bot(name: impl Display) -> String {
    format!("{HOME}/bots/{}", encoded(name))
}

pub fn request(id: impl Display) -> String {
    format!("{HOME}/requests/{}", encoded(id))
}

pub fn receipt(id: impl Display) -> String {
    format!("{HOME}/revocations/{}", encoded(id))
}

/// The audit page, filtered to records whose detail contains `text`.
pub fn history(text: impl Display) -> String {
    format!("{HOME}/audit?about={}", encoded(text))
}
