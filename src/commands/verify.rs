//! `verify`

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use talent_sync_sinks::compare::{Cell, Fault};

use crate::replay::audit::Findings;
use crate::replay::{Replay, begin_snapshot, stored_projector};
use crate::settings::Settings;
use crate::terminal::{say, say_json, table};

const SHOWN_CHARACTERS: usize = 60;

#[derive(Args)]
pub struct Listing {
    /// Name at most this many rows of each table; all are counted
    #[arg(long, default_value_t = 20)]
    limit: usize,
    #[arg(long)]
    json: bool,
}

pub async fn run(settings: Settings, listing: Listing) -> Result<()> {
    let session = settings.migrated_database().await?.connect().await?;
    begin_snapshot(&session).await?;
    stored_projector(&session).await?;
    let mut replay = Replay::start(settings.workers())?;
    replay.catch_up(&session).await?;
    let findings = replay.audit(&session).await?;
    listing.print(&findings, &format!("The tables match the log's {} entries.", replay.records))?;
    ensure!(
        findings.is_empty(),
        "rows that differ from the log: {}; `talent-sync rebuild` repairs them",
        findings.len()
    );
    Ok(())
}

impl Listing {
    pub fn is_for_people(&self) -> bool {
        !self.json
    }

    pub fn print(&self, findings: &Findings, if_none: &str) -> Result<()> {
        let (mut tables, mut lines) = (Vec::new(), Vec::new());
        for findings in findings.chunk_by(|(one, _), (next, _)| one == next) {
            let (name, mut rows) = (findings[0].0.compared().table, Vec::new());
            for (_, difference) in findings.iter().take(self.limit) {
                let key = difference.key.join(" ");
                let mut line =
                    |cells: [String; 3]| lines.push([[name.clone(), key.clone()].as_slice(), &cells].concat());
                let (fault, cells) = match &difference.fault {
                    Fault::Missing => ("missing", &[][..]),
                    Fault::Unexpected => ("unexpected", &[][..]),
                    Fault::Changed(cells) => ("changed", &cells[..]),
                };
                if cells.is_empty() {
                    line([format!("({fault} row)"), String::new(), String::new()]);
                }
                cells.iter().for_each(|cell| line([cell.column.clone(), brief(&cell.expected), brief(&cell.found)]));
                let cell = |Cell { column, expected, found }: &Cell| json!({"column": column, "expected": expected, "found": found});
                rows.push(json!({"key": key, "fault": fault, "columns": cells.iter().map(cell).collect::<Value>()}));
            }
            if findings.len() > self.limit {
                lines.push(vec![name.clone(), format!("... and {} more", findings.len() - self.limit)]);
            }
            tables.push(json!({"table": name, "differences": findings.len(), "rows": rows}));
        }
        match (self.json, findings.len()) {
            (true, differences) => say_json(&json!({"differences": differences, "tables": tables})),
            (false, 0) => Ok(say!("{if_none}")?),
            (false, _) => Ok(say!("{}", table(&["TABLE", "ROW", "COLUMN", "FROM THE LOG", "FOUND"], lines))?),
        }
    }
}

fn brief(value: &Option<String>) -> String {
    let text = value.as_deref().unwrap_or("null");
    text.char_indices().nth(SHOWN_CHARACTERS).map_or(text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}
