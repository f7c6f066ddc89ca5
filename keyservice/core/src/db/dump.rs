//! Dumping and loading the whole database as JSON rows that work with either engine.

use anyhow::{Context, Result, bail, ensure};
use base64ct::{Base64, Encoding};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{Column, Row};

use super::column::Value;
use super::connections::Db;
use super::migrate;

/// A chunk is emitted once it holds this many rows or bytes.
const ROWS: usize = 1000;
const BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Chunk {
    table: String,
    columns: Vec<String>,
    rows: Vec<Vec<Option<Cell>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Cell {
    Integer(i64),
    Text(String),
    Blob { base64: String },
}

fn cell(row: &AnyRow, index: usize) -> Result<Option<Cell>> {
    if sqlx::ValueRef::is_null(&row.try_get_raw(index)?) {
        return Ok(None);
    }
    let blob = |bytes: Vec<u8>| Cell::Blob { base64: Base64::encode_string(&bytes) };
    let cell =
        row.try_get(index).map(Cell::Text).or_else(|_| row.try_get(index).map(Cell::Integer));
    Ok(Some(cell.or_else(|_| row.try_get(index).map(blob))?))
}

impl Db {
    /// Passes every row to `take`. Each table comes after the tables that it refers to.
    pub async fn dump(
        &mut self,
        version: u64,
        mut take: impl FnMut(&Chunk) -> Result<()>,
    ) -> Result<()> {
        for table in migrate::tables(version) {
            self.dump_table(table, "TRUE", |chunk| take(&chunk)).await?;
        }
        Ok(())
    }

    pub(super) async fn dump_table(
        &mut self,
        table: &str,
        condition: &str,
        mut take: impl FnMut(Chunk) -> Result<()>,
    ) -> Result<()> {
        let mut chunk = Chunk { table: table.into(), columns: Vec::new(), rows: Vec::new() };
        let mut size = 0;
        let mut rows =
            self.connection.fetch(format!("SELECT * FROM {table} WHERE {condition}"), Vec::new());
        while let Some(row) = rows.try_next().await? {
            if chunk.columns.is_empty() {
                chunk.columns = row.columns().iter().map(|column| column.name().into()).collect();
            }
            let cells =
                (0..row.len()).map(|index| cell(&row, index)).collect::<Result<Vec<_>>>()?;
            size += cells.iter().flatten().map(Cell::size).sum::<usize>();
            chunk.rows.push(cells);
            if chunk.rows.len() >= ROWS || size >= BYTES {
                let rows = std::mem::take(&mut chunk.rows);
                take(Chunk { table: table.into(), columns: chunk.columns.clone(), rows })?;
                size = 0;
            }
        }
        if chunk.rows.is_empty() { Ok(()) } else { take(chunk) }
    }

    /// Inserts a chunk from [`Self::dump`] into a database of the same version.
    pub async fn load(
        &mut self,
        version: u64,
        Chunk { table, columns, rows }: Chunk,
    ) -> Result<()> {
        let is_word = |name: &String| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        let is_known =
            migrate::tables(version).any(|known| known == table) && columns.iter().all(is_word);
        ensure!(
            is_known && rows.iter().all(|row| row.len() == columns.len()),
            "it has rows of no known table"
        );
        // NULLs are bound with a type, taken from the column's other values. Omit all-NULL columns.
        let null = |index: usize| {
            rows.iter().find_map(|row| row[index].as_ref()).map(|cell| (index, cell.null()))
        };
        let kept: Vec<_> = (0..columns.len()).filter_map(null).collect();
        let values = |mut row: Vec<Option<Cell>>| -> Result<Vec<Value>> {
            kept.iter()
                .map(|(index, null)| row[*index].take().map_or(Ok(null.clone()), Cell::value))
                .collect()
        };
        let names: Vec<_> = kept.iter().map(|(index, _)| columns[*index].as_str()).collect();
        let rows = rows.into_iter().map(values).collect::<Result<_>>()?;
        self.run_values(&format!("INSERT INTO {table} ({})", names.join(", ")), rows, "")
            .await
            .with_context(|| format!("the table {table}"))
    }
}

impl Cell {
    fn size(&self) -> usize {
        match self {
            Self::Integer(_) => 8,
            Self::Text(text) | Self::Blob { base64: text } => text.len(),
        }
    }

    fn null(&self) -> Value {
        match self {
            Self::Integer(_) => Value::Integer(None),
            Self::Text(_) => Value::Text(None),
            Self::Blob { .. } => Value::Blob(None),
        }
    }

    fn value(self) -> Result<Value> {
        Ok(match self {
            Self::Integer(number) => Value::Integer(Some(number)),
            Self::Text(text) => Value::Text(Some(text)),
            Self::Blob { base64 } => match Base64::decode_vec(&base64) {
                Ok(bytes) => Value::Blob(Some(bytes)),
                Err(_) => bail!("it has a value that is not base64"),
            },
        })
    }
}
