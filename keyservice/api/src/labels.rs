//! Labels in a request. A node has one value for each label, so a label that is given twice is an error.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use keylist::{Invalid, LabelKey, LabelValue, Labels};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub fn unique<V>(
    pairs: impl IntoIterator<Item = (LabelKey, V)>,
) -> Result<BTreeMap<LabelKey, V>, Invalid> {
    let mut labels = BTreeMap::new();
    for (key, value) in pairs {
        if labels.insert(key.clone(), value).is_some() {
            return Err(Invalid(format!(
                "the label {key} is given twice; a node can have one value for it"
            )));
        }
    }
    Ok(labels)
}

pub(crate) fn read<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
    from: D,
) -> Result<BTreeMap<LabelKey, V>, D::Error> {
    unique(pairs(from)?).map_err(Error::custom)
}

pub(crate) fn read_optional<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Labels>, D::Error> {
    #[derive(Deserialize)]
    struct Given(#[serde(deserialize_with = "read")] Labels);
    Ok(Option::deserialize(from)?.map(|Given(labels)| labels))
}

/// Reads a map's entries, with any that repeat a key.
pub(crate) fn pairs<'de, D: Deserializer<'de>, K: Deserialize<'de>, V: Deserialize<'de>>(
    from: D,
) -> Result<Vec<(K, V)>, D::Error> {
    from.deserialize_map(Pairs(PhantomData))
}

struct Pairs<K, V>(PhantomData<(K, V)>);

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for Pairs<K, V> {
    type Value = Vec<(K, V)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// Reads `KEY=VALUE`.
pub fn parse(text: &str) -> Result<(LabelKey, LabelValue), Invalid> {
    let form = || Invalid("must be KEY=VALUE, such as `role=worker`".into());
    let (key, value) = text.split_once('=').ok_or_else(form)?;
    Ok((key.parse()?, value.parse()?))
}
