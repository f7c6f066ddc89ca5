//! Keeps the results in `performance/results.json`, and fills `performance.md` in from them.
//!
//! The text between a line `<!-- table NAME -->` and the next `<!-- end -->` is replaced by that
//! table. Besides the benchmarks' own tables there are `goals`, `runs` and `estimate`.

mod estimate;
mod plots;
mod tables;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::figure::Figure;
use crate::report::Report;

const END: &str = "<!-- end -->";
/// Each fleet table's name, and its database.
const FLEET_TABLES: [(&str, &str); 2] =
    [("fleet-sqlite", "SQLite"), ("fleet-postgres", "PostgreSQL")];

pub struct Page {
    docs: PathBuf,
    reports: Vec<Report>,
}

impl Page {
    pub fn open(docs: PathBuf) -> Result<Self> {
        let mut page = Self { docs, reports: Vec::new() };
        let path = page.results();
        page.reports = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => serde_json::from_slice(&read?)
                .with_context(|| format!("{} is damaged; restore or delete it", path.display()))?,
        };
        // Report a malformed page before the benchmarks run, not after.
        page.filled()?;
        fs::create_dir_all(page.docs.join("performance"))?;
        Ok(page)
    }

    /// Replaces that benchmark's earlier report, and no other.
    pub fn record(&mut self, report: Report) -> Result<()> {
        match self.reports.iter_mut().find(|old| old.benchmark == report.benchmark) {
            Some(old) => *old = report,
            None => self.reports.push(report),
        }
        let (path, new) = (self.results(), self.results().with_extension("new"));
        fs::write(&new, serde_json::to_string_pretty(&self.reports)? + "\n")?;
        Ok(fs::rename(new, path)?)
    }

    pub fn write(&self) -> Result<()> {
        let text = self.filled()?;
        fs::write(self.docs.join("performance.md"), &text)?;
        for (name, plot) in plots::all(&self.reports) {
            fs::write(self.results().with_file_name(name), plot)?;
        }
        for figure in self.reports.iter().flat_map(|report| &report.figures) {
            let mark = format!("<!-- table {} -->", figure.table);
            ensure!(text.contains(&mark), "performance.md lacks the lines `{mark}` and `{END}`");
        }
        Ok(())
    }

    fn results(&self) -> PathBuf {
        self.docs.join("performance/results.json")
    }

    fn filled(&self) -> Result<String> {
        let path = self.docs.join("performance.md");
        let old =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let (mut lines, mut new) = (old.lines(), String::new());
        while let Some(line) = lines.next() {
            new += &format!("{line}\n");
            let Some(name) = table_named_in(line) else { continue };
            let end = lines.find(|line| *line == END || table_named_in(line).is_some());
            ensure!(end == Some(END), "in {}, `{line}` lacks its `{END}`", path.display());
            let table = match name {
                "goals" => tables::goals(&self.reports, |table| heading_above(&old, table)),
                "runs" => tables::runs(&self.reports),
                "estimate" => tables::figures(&estimate::figures(&self.reports)),
                _ => tables::figures(in_table(&self.reports, name)),
            };
            new += &format!("{table}{END}\n");
        }
        Ok(new)
    }
}

fn in_table<'a>(reports: &'a [Report], table: &'a str) -> impl Iterator<Item = &'a Figure> {
    reports.iter().flat_map(|report| &report.figures).filter(move |figure| figure.table == table)
}

fn table_named_in(line: &str) -> Option<&str> {
    line.strip_prefix("<!-- table ")?.strip_suffix(" -->")
}

fn heading_above<'a>(page: &'a str, table: &str) -> Option<&'a str> {
    let (above, _) = page.split_once(&format!("<!-- table {table} -->"))?;
    above.lines().rev().find_map(|line| line.strip_prefix("## ").or(line.strip_prefix("### ")))
}
