//! One interface to sqlx's two drivers. Its own `Any` pool does not fit, since that takes only a
//! URL, which cannot drop the start-up parameter that PgBouncer refuses.

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use sqlx::any::AnyRow;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Connection as _, Database, Executor, Postgres, Sqlite, Transaction};

use super::column::Value;

#[derive(Clone)]
pub(super) enum Pool {
    Sqlite(sqlx::Pool<Sqlite>),
    Postgres(sqlx::Pool<Postgres>),
}

pub(super) enum Connection {
    Sqlite(Held<Sqlite>),
    Postgres(Held<Postgres>),
}

pub(super) enum Held<DB: Database> {
    Plain(PoolConnection<DB>),
    Transaction(Transaction<'static, DB>),
}

/// Evaluates the same code for either driver.
macro_rules! either {
    ($value:expr, $inner:ident => $code:expr) => {
        match $value {
            Self::Sqlite($inner) => $code,
            Self::Postgres($inner) => $code,
        }
    };
}

macro_rules! bound {
    ($text:expr, $values:expr) => {
        $values.into_iter().fold(sqlx::query(AssertSqlSafe($text)), |query, value| match value {
            Value::Integer(value) => query.bind(value),
            Value::Text(value) => query.bind(value),
            Value::Blob(value) => query.bind(value),
        })
    };
}

impl<DB: Database> Held<DB> {
    async fn take(pool: &sqlx::Pool<DB>, begin: Option<&'static str>) -> sqlx::Result<Self> {
        match begin {
            Some(begin) => pool.begin_with(begin).await.map(Self::Transaction),
            None => pool.acquire().await.map(Self::Plain),
        }
    }

    pub fn get(&mut self) -> &mut DB::Connection {
        match self {
            Self::Plain(connection) => connection,
            Self::Transaction(transaction) => transaction,
        }
    }

    async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Transaction(transaction) => transaction.commit().await,
        }
    }
}

impl Pool {
    /// Takes a connection, and starts a transaction on it with the SQL in `begin`, if any.
    pub async fn take(&self, begin: Option<&'static str>) -> sqlx::Result<Connection> {
        match self {
            Self::Sqlite(pool) => Held::take(pool, begin).await.map(Connection::Sqlite),
            Self::Postgres(pool) => Held::take(pool, begin).await.map(Connection::Postgres),
        }
    }

    pub async fn close(&self) {
        either!(self, pool => pool.close().await)
    }
}

impl Connection {
    /// Runs any number of statements that have no values.
    pub async fn script(&mut self, text: String) -> sqlx::Result<()> {
        either!(self, held => held.get().execute(AssertSqlSafe(text)).await.map(drop))
    }

    /// Returns how many rows the statement changed.
    pub async fn execute(&mut self, text: String, values: Vec<Value>) -> sqlx::Result<u64> {
        either!(self, held => Ok(bound!(text, values).execute(held.get()).await?.rows_affected()))
    }

    pub fn fetch(
        &mut self,
        text: String,
        values: Vec<Value>,
    ) -> BoxStream<'_, sqlx::Result<AnyRow>> {
        either!(self, held => {
            bound!(text, values).fetch(held.get()).map(|row| AnyRow::try_from(&row?)).boxed()
        })
    }

    pub async fn forget_statements(&mut self) -> sqlx::Result<()> {
        either!(self, held => held.get().clear_cached_statements().await)
    }

    pub async fn commit(self) -> sqlx::Result<()> {
        either!(self, held => held.commit().await)
    }
}
