//! Labels in a request. A node has one value for each label, so a label that is given twice is an error.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use keylist::{Invalid, LabelKey, Labels};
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
    from.deserialize_map(Unique(PhantomData))
}

pub(crate) fn read_optional<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Labels>, D::Error> {
    #[derive(Deserialize)]
    struct Given(#[serde(deserialize_with = "read")] Labels);
    Ok(Option::deserialize(from)?.map(|Given(labels)| labels))
}

struct Unique<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for Unique<V> {
    type Value = BTreeMap<LabelKey, V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let pairs = std::iter::from_fn(|| map.next_entry().transpose());
        unique(pairs.collect::<Result<Vec<_>, _>>()?).map_err(Error::custom)
    }
}
