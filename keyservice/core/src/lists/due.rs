//! Which list a node needs. One that no later change concerns is as good as the latest.

use keylist::head::{Generation, NodeStatus};
use serde::{Deserialize, Serialize};

use crate::db::column::{Bind, Column, Value};

/// The latest generations that concern a whole cluster. A node's row has the latest for it alone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Due {
    /// Every node must fetch this list.
    pub everyone: Generation,
    /// Nodes that make personal accounts must fetch this one.
    pub accounts: Generation,
    /// Every node must have the bans of this one, from a list or from a notice.
    pub bans: Generation,
    /// The generation for which the others were worked out.
    pub as_of: Generation,
}

/// What decides which changes concern a node.
#[derive(Clone, Copy)]
pub struct Interest {
    pub status: NodeStatus,
    pub manages_accounts: bool,
    /// The latest generation that concerns it alone.
    pub own: Generation,
}

impl Due {
    /// A change of which it is not known whom it concerns, such as an older release's, concerns all.
    pub fn at(self, latest: Generation) -> Self {
        if self.as_of == latest { self } else { Self { everyone: latest, as_of: latest, ..self } }
    }

    /// The oldest list that will do for the node, leaving bans aside. [`crate::nodes::sql::lags`]
    /// says the same in SQL.
    pub fn list(&self, node: Interest, latest: Generation) -> Generation {
        match node {
            Interest { status: NodeStatus::Active, manages_accounts, own } => {
                let accounts = if manages_accounts { self.accounts } else { self.everyone };
                self.everyone.max(accounts).max(own)
            }
            // Its list is cut to what it kept, which the changes' selectors do not show.
            _ => latest,
        }
    }
}

impl Bind for Due {
    const NULL: Value = Value::Text(None);

    fn bind(&self) -> Value {
        serde_json::json!(self).to_string().bind()
    }
}

impl Column for Due {
    fn decode(row: &sqlx::any::AnyRow, index: usize) -> anyhow::Result<Self> {
        Ok(serde_json::from_str(&String::decode(row, index)?)?)
    }
}
