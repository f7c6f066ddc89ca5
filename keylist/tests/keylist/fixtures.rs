//! Keys, grants and lists to test with.

use std::collections::HashMap;
use std::fmt::Debug;
use std::str::FromStr;

use base64ct::{Base64, Encoding};
use keylist::head::{Node, NodeStatus};
use keylist::list::{Edit, Edited, Grant, List, empty_page};
use keylist::{Digest, Invalid, Offer, PublicKey};
use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7422), failure_persistence: None, ..Config::default() }
}

#[track_caller]
pub fn parse<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

/// The error from parsing `text` as a `T`. Panics if the text is accepted.
#[track_caller]
pub fn refusal<T: FromStr<Err = Invalid>>(text: &str) -> String {
    let Err(Invalid(why)) = text.parse::<T>() else { panic!("{text:?} was accepted") };
    why
}

#[track_caller]
pub fn assert_contains(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} does not say {part:?}");
}

/// Encodes the fields as SSH strings: each is preceded by its 32-bit length.
pub fn strings(fields: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let framed = |field: &[u8]| [&(field.len() as u32).to_be_bytes(), field].concat();
    fields.iter().flat_map(|field| framed(field.as_ref())).collect()
}

/// The inverse of [`strings`].
pub fn fields(mut blob: &[u8]) -> Vec<Vec<u8>> {
    let mut fields = Vec::new();
    while let Some((length, rest)) = blob.split_first_chunk() {
        let (field, rest) = rest.split_at(u32::from_be_bytes(*length) as usize);
        fields.push(field.to_vec());
        blob = rest;
    }
    fields
}

pub fn key_text(label: &str, blob: &[u8]) -> String {
    format!("{label} {}", Base64::encode_string(blob))
}

pub fn key_of(blob: &[u8]) -> Result<PublicKey, Invalid> {
    Offer::from_blob(blob)?.try_into()
}

pub fn ed25519(n: usize) -> PublicKey {
    key_of(&strings(&[&b"ssh-ed25519"[..], &Digest::of(n.to_string()).0])).unwrap()
}

/// The blob of an RSA key whose modulus has the right size but is not a real modulus.
pub fn rsa_blob(bits: usize) -> Vec<u8> {
    let mut modulus = vec![0xff; bits / 8 + 1];
    modulus[0] = (1 << (bits % 8)) - 1;
    strings(&[&b"ssh-rsa"[..], &[1, 0, 1], &modulus])
}

pub fn grant(id: &str, account: &str) -> Grant {
    Grant {
        id: parse(id),
        account: parse(account),
        options: None,
        nodes: None,
        expires_at: None,
        break_glass: false,
        info: None,
    }
}

pub fn node() -> Node {
    Node {
        ephemeral: false,
        id: "n1".into(),
        name: parse("web-1"),
        labels: [(parse("role"), parse("worker"))].into(),
        status: NodeStatus::Active,
    }
}

/// An in-memory list: its top page's digest and all of its pages, with no unused page.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tree {
    pub root: Digest,
    pub pages: HashMap<Digest, Vec<u8>>,
}

impl Tree {
    pub fn empty() -> Self {
        let root = Digest::of(empty_page());
        Self { root, pages: [(root, empty_page())].into() }
    }

    pub fn of(edit: &Edit) -> Self {
        let mut tree = Self::empty();
        tree.apply(edit);
        tree
    }

    pub fn apply(&mut self, edit: &Edit) -> Edited {
        let edited = edit.apply(self.root, &mut self.pages).unwrap();
        self.root = edited.root;
        self.pages.retain(|digest, _| !edited.dropped.contains(digest));
        self.pages.extend(edited.added.clone());
        edited
    }

    pub fn list(&mut self) -> List<'_> {
        List::open(self.root, &mut self.pages).unwrap()
    }
}
