//! Building and running statements. SQL text never comes from a request; values are bound.
//! Queries write `column || ''` or `column + 0` to stop the planner from using that column's index.

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use keylist::Name;
use keyvouch_api::{Cursor, Listing};
use sqlx::any::AnyRow;

use super::column::{Bind, Column, Value, get};
use super::connections::Db;
use super::window::Window;

/// The most values bound in one statement, well within every engine's limit.
const VALUES: usize = 2000;

/// Pairs values with their columns, in the syntax of a struct literal. After a `;`, `t { a, b }` is
/// short for `a: t.a, b: t.b`.
macro_rules! columns {
    ($($name:ident $(: $value:expr)?),* $(,)? $(; $from:ident { $($field:ident),* $(,)? })*) => {
        vec![
            $((stringify!($name), columns!(@bind $name $($value)?)),)*
            $($((stringify!($field), columns!(@bind $field $from.$field)),)*)*
        ]
    };
    (@bind $name:ident) => { columns!(@bind $name $name) };
    (@bind $name:ident $value:expr) => { $crate::db::column::Bind::bind(&$value) };
}

pub(crate) type Columns = Vec<(&'static str, Value)>;

/// Implements [`Row`] for a struct, reading each field from the column of the same name. Pass a
/// struct definition, or an existing struct's name and fields; fields after a `;` have no column
/// and get their default. A field marked `as _` is a nested struct, read from the same row.
///
/// `sqlx::FromRow` does not fit: `api` and `keylist` would have to depend on sqlx, whose
/// `AnyRow` also reads no `bool` or `u64` from a BIGINT.
macro_rules! row {
    ($(#[$meta:meta])* $vis:vis struct $type:ident {
        $($(#[$doc:meta])* $field_vis:vis $field:ident $(as $column:tt)?: $field_type:ty,)*
    }) => {
        $(#[$meta])* $vis struct $type { $($(#[$doc])* $field_vis $field: $field_type,)* }
        row!($type { $($field $(as $column)?),* });
    };
    ($type:ty { $($field:ident $(as $column:tt)?),* $(,)? $(; $($empty:ident),*)? }) => {
        impl $crate::db::sql::Row for $type {
            fn read(row: &sqlx::any::AnyRow) -> anyhow::Result<Self> {
                Ok(Self {
                    $($field: row!(@read row $field $($column)?)?,)*
                    $($($empty: Default::default(),)*)?
                })
            }
        }
    };
    (@read $row:ident $field:ident) => { $crate::db::column::get($row, stringify!($field)) };
    (@read $row:ident $field:ident _) => { $crate::db::sql::Row::read($row) };
    (@read $row:ident $field:ident $column:literal) => { $crate::db::column::get($row, $column) };
}

pub(crate) trait Row: Sized {
    fn read(row: &AnyRow) -> Result<Self>;
}

impl<T: Column> Row for T {
    fn read(row: &AnyRow) -> Result<Self> {
        get(row, 0)
    }
}

impl<A: Column, B: Column> Row for (A, B) {
    fn read(row: &AnyRow) -> Result<Self> {
        Ok((get(row, 0)?, get(row, 1)?))
    }
}

#[derive(Clone)]
pub(crate) struct Sql {
    text: String,
    values: Vec<Value>,
}

impl Sql {
    pub fn new(text: String, values: Vec<Value>) -> Self {
        Self { text, values }
    }

    pub fn then(mut self, more: Self) -> Self {
        self.text = format!("{} {}", self.text, more.text);
        self.values.extend(more.values);
        self
    }

    /// Adds `AND condition` if `value` is `Some`. Each `?` in the condition stands for that value.
    pub fn and(self, condition: &str, value: &Option<impl Bind>) -> Self {
        let Some(value) = value else { return self };
        let values = condition.matches('?').map(|_| value.bind()).collect();
        self.then(Self::new(format!("AND ({condition})"), values))
    }

    pub fn and_if(self, wanted: bool, condition: &str) -> Self {
        if wanted { self.then(Self::new(format!("AND ({condition})"), Vec::new())) } else { self }
    }

    pub fn and_in<V: Bind>(self, column: &str, values: &[V]) -> Self {
        if values.is_empty() {
            return self.and_if(true, "1 = 0");
        }
        let text = format!("AND {column} IN {}", marks(values.len()));
        self.then(Self::new(text, values.iter().map(Bind::bind).collect()))
    }

    /// Keeps the rows of these clusters, or all rows for `None`.
    pub fn among(self, clusters: Option<&[Name]>) -> Self {
        clusters.into_iter().fold(self, |sql, clusters| sql.and_in("cluster", clusters))
    }
}

fn marks(count: usize) -> String {
    format!("({})", vec!["?"; count].join(", "))
}

impl Db {
    pub(crate) async fn run(&mut self, sql: Sql) -> Result<()> {
        self.count_changed(sql).await.map(drop)
    }

    pub(crate) async fn count_changed(&mut self, sql: Sql) -> Result<u64> {
        self.check_interruption().await?;
        let run = self.connection.execute(self.engine.statement(sql.text), sql.values);
        let changed = self.watch.clone().over(run).await?;
        self.rows_changed += changed;
        Ok(changed)
    }

    async fn rows(&mut self, sql: Sql) -> Result<Vec<AnyRow>> {
        self.check_interruption().await?;
        let rows = self.connection.fetch(self.engine.statement(sql.text), sql.values);
        self.watch.clone().over(rows.try_collect()).await
    }

    pub(crate) async fn all<T: Row>(&mut self, sql: Sql) -> Result<Vec<T>> {
        self.rows(sql).await?.iter().map(T::read).collect()
    }

    pub(crate) async fn first<T: Row>(&mut self, sql: Sql) -> Result<Option<T>> {
        Ok(self.all(sql).await?.into_iter().next())
    }

    pub(crate) async fn one<T: Row>(&mut self, sql: Sql) -> Result<T> {
        self.first(sql).await?.context("a query returned no row")
    }

    pub(crate) async fn exists(&mut self, sql: Sql) -> Result<bool> {
        Ok(!self.rows(sql.then(sql!("LIMIT 1"))).await?.is_empty())
    }

    /// Runs `sql`, which must end in a WHERE clause, for rows whose `column` is in `values`.
    pub(crate) async fn all_in<T: Row, V: Bind>(
        &mut self,
        sql: Sql,
        column: &str,
        values: &[V],
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        for chunk in values.chunks(VALUES / 4) {
            rows.extend(self.all(sql.clone().and_in(column, chunk)).await?);
        }
        Ok(rows)
    }

    /// Runs `sql`, which must end in a WHERE clause, on rows whose `column` is in `values`.
    pub(crate) async fn run_in<V: Bind>(
        &mut self,
        sql: Sql,
        column: &str,
        values: &[V],
    ) -> Result<()> {
        for chunk in values.chunks(VALUES / 4) {
            self.run(sql.clone().and_in(column, chunk)).await?;
        }
        Ok(())
    }

    /// Deletes matching rows in small batches, so the write can be interrupted between them. `key`
    /// names the columns that identify a row.
    pub(crate) async fn delete_in_batches(
        &mut self,
        table: &str,
        key: &str,
        condition: Sql,
    ) -> Result<u64> {
        let before = self.rows_changed;
        let some = sql!("SELECT {key} FROM {table} WHERE");
        let delete = sql!("DELETE FROM {table} WHERE ({key}) IN (")
            .then(some)
            .then(condition)
            .then(sql!("LIMIT {VALUES})"));
        while self.count_changed(delete.clone()).await? == VALUES as u64 {}
        Ok(self.rows_changed - before)
    }

    pub(crate) async fn insert(&mut self, table: &str, row: Columns) -> Result<()> {
        self.insert_all(table, vec![row], "").await
    }

    /// Inserts rows that have the same columns. `on_conflict` is an ON CONFLICT clause, or empty.
    pub(crate) async fn insert_all(
        &mut self,
        table: &str,
        rows: Vec<Columns>,
        on_conflict: &str,
    ) -> Result<()> {
        self.run_columns(|names| format!("INSERT INTO {table} ({names})"), rows, on_conflict).await
    }

    /// Runs `before(column names) VALUES (...), (...) after` over rows with the same columns.
    pub(crate) async fn run_columns(
        &mut self,
        before: impl FnOnce(&str) -> String,
        rows: Vec<Columns>,
        after: &str,
    ) -> Result<()> {
        let names = Vec::from_iter(rows.iter().take(1).flatten().map(|(name, _)| *name)).join(", ");
        let values = |row: Columns| row.into_iter().map(|(_, value)| value).collect();
        let rows = rows.into_iter().map(values).collect();
        self.run_values(&before(&names), rows, after).await
    }

    pub(crate) async fn update(&mut self, table: &str, set: Columns, condition: Sql) -> Result<()> {
        let (names, values): (Vec<_>, _) = set.into_iter().unzip();
        let update = format!("UPDATE {table} SET {} = ? WHERE", names.join(" = ?, "));
        self.run(Sql::new(update, values).then(condition)).await
    }

    /// Runs `before VALUES (...), (...) after` over all the rows.
    pub(super) async fn run_values(
        &mut self,
        before: &str,
        rows: Vec<Vec<Value>>,
        after: &str,
    ) -> Result<()> {
        let width = rows.first().map_or(1, Vec::len);
        let mut rows = rows.into_iter();
        while rows.len() > 0 {
            let values: Vec<_> = rows.by_ref().take(VALUES / width).flatten().collect();
            let tuples = vec![marks(width); values.len() / width].join(", ");
            self.run(Sql::new(format!("{before} VALUES {tuples} {after}"), values)).await?;
        }
        Ok(())
    }

    /// Returns a page of rows, oldest first. `sql` must select `seq` and end in a WHERE clause.
    pub(crate) async fn listing<T: Row>(&mut self, sql: Sql, window: Window) -> Result<Listing<T>> {
        let sql = sql.and("seq > ?", &window.after.map(|after| after.number));
        self.page(sql.then(sql!("ORDER BY seq")), window).await
    }

    pub(crate) async fn page<T: Row>(&mut self, sql: Sql, window: Window) -> Result<Listing<T>> {
        let sql = sql.then(sql!("LIMIT ${window.limit + 1}"));
        let mut rows = self.rows(sql).await?;
        let more = rows.len() > window.limit as usize;
        rows.truncate(window.limit as usize);
        let next: Option<i64> =
            rows.last().filter(|_| more).map(|row| get(row, "seq")).transpose()?;
        Ok(Listing {
            items: rows.iter().map(T::read).collect::<Result<_>>()?,
            next: next.map(Cursor::from),
        })
    }
}
