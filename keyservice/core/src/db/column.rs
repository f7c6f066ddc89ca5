//! How the project's types are stored: as BIGINT, TEXT or BLOB, which every engine has.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use keylist::accounts::{AccountProblem, PersonId, Privileges, Shell};
use keylist::head::{EndConnections, Generation, NodeStatus, Record, Settings};
use keylist::protocol::Cut;
use keylist::{
    Account, Digest, Fingerprint, Labels, Name, Note, Options, PersonName, PublicKey, Selector,
    Span, Time,
};
use keyvouch_api::access::Via;
use keyvouch_api::approvals::{ChangeStep, Decision, RequestState};
use keyvouch_api::events::WebhookFormat;
use keyvouch_api::health::NodeState;
use keyvouch_api::made::MadeKind;
use keyvouch_api::people::HoldReason;
use keyvouch_api::revocations::RevocationKind;
use keyvouch_api::roles::Role;
use keyvouch_api::sign_ins::SignInMethod;
use keyvouch_api::ssh::Purpose;
use keyvouch_api::sso::SsoSettings;
use keyvouch_api::workloads::{Claims, Workload};
use sqlx::any::AnyRow;
use sqlx::{ColumnIndex, Row};

/// A value to bind. `None` is a NULL of that type, since PostgreSQL checks the type of a NULL.
#[derive(Clone)]
pub(crate) enum Value {
    Integer(Option<i64>),
    Text(Option<String>),
    Blob(Option<Vec<u8>>),
}

pub(crate) trait Bind {
    const NULL: Value;
    fn bind(&self) -> Value;
}

pub(crate) trait Column: Sized {
    fn decode(row: &AnyRow, index: usize) -> Result<Self>;
}

pub(crate) fn get<T: Column>(row: &AnyRow, name: impl ColumnIndex<AnyRow>) -> Result<T> {
    T::decode(row, name.index(row)?).with_context(|| format!("the column {name:?}"))
}

macro_rules! stored_as {
    ($kind:ident, $raw:ty: $($type:ty),+ => |$value:ident| $encode:expr, |$stored:ident| $decode:expr) => {$(
        impl Bind for $type {
            const NULL: Value = Value::$kind(None);

            fn bind(&self) -> Value {
                let $value = self;
                Value::$kind(Some($encode))
            }
        }

        impl Column for $type {
            fn decode(row: &AnyRow, index: usize) -> Result<Self> {
                let $stored: $raw = row.try_get(index)?;
                Ok($decode)
            }
        }
    )+};
}

stored_as!(Integer, i64: i64 => |value| *value, |stored| stored);
stored_as!(Integer, i64: u32 => |value| i64::from(*value), |stored| stored.try_into()?);
stored_as!(Integer, i64: u64 => |value| i64::try_from(*value).unwrap_or(i64::MAX), |stored| stored.try_into()?);
stored_as!(Integer, i64: bool => |value| i64::from(*value), |stored| stored != 0);
stored_as!(Integer, i64: Time => |value| value.unix_ms(), |stored| Time::from_unix_ms(stored));
stored_as!(Blob, Vec<u8>: Vec<u8> => |value| value.clone(), |stored| stored);
stored_as!(Text, String: String, Account, Digest, Fingerprint, Name, Note, Options, PersonId, PersonName, PublicKey, Selector, Shell, Span
    => |value| value.to_string(), |stored| stored.parse()?);
// These types are stored as JSON.
stored_as!(Text, String: Generation, Labels, Record, Settings, SsoSettings, serde_json::Map<String, serde_json::Value>, Vec<PublicKey>, Vec<String>, BTreeMap<Name, Generation>,
    Claims, Workload, Vec<ChangeStep>, Vec<Decision>
    => |value| serde_json::json!(value).to_string(), |stored| serde_json::from_str(&stored)?);
// These enums are stored as their JSON string, without quotes.
stored_as!(Text, String: Cut, EndConnections, HoldReason, MadeKind, NodeState, NodeStatus, Purpose, RequestState, RevocationKind, Role, SignInMethod, Via, WebhookFormat
    => |value| serde_json::json!(value).as_str().unwrap_or_default().to_owned(),
       |stored| serde_json::from_value(stored.into())?);

/// Stores types as JSON, but their empty values as NULL, which SQL can test for and index.
macro_rules! null_if_empty {
    ($($type:ty),+) => {$(
        impl Bind for $type {
            const NULL: Value = Value::Text(None);

            fn bind(&self) -> Value {
                Value::Text((!self.is_empty()).then(|| serde_json::json!(self).to_string()))
            }
        }

        impl Column for $type {
            fn decode(row: &AnyRow, index: usize) -> Result<Self> {
                let json = Option::<String>::decode(row, index)?;
                Ok(json.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default())
            }
        }
    )+};
}

null_if_empty!(Privileges, Vec<AccountProblem>);

impl Bind for str {
    const NULL: Value = Value::Text(None);

    fn bind(&self) -> Value {
        Value::Text(Some(self.to_owned()))
    }
}

impl<T: Bind + ?Sized> Bind for &T {
    const NULL: Value = T::NULL;

    fn bind(&self) -> Value {
        T::bind(self)
    }
}

impl<T: Bind> Bind for Option<T> {
    const NULL: Value = T::NULL;

    fn bind(&self) -> Value {
        self.as_ref().map_or(T::NULL, T::bind)
    }
}

impl<T: Column> Column for Option<T> {
    fn decode(row: &AnyRow, index: usize) -> Result<Self> {
        let is_null = sqlx::ValueRef::is_null(&row.try_get_raw(index)?);
        (!is_null).then(|| T::decode(row, index)).transpose()
    }
}
