//! `import FILE`

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use talent_sync_model::change::Tally;
use talent_sync_sources::command::Command;
use talent_sync_sources::file::EventFile;

use super::submit::submit;
use crate::settings::Settings;
use crate::terminal::{Progress, say, say_json};

#[derive(Args)]
pub struct Import {
    /// Lines of {"topic": "...", "value": {...}}, with topics unprefixed; - is standard input
    file: PathBuf,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
}

impl Import {
    pub async fn run(self, settings: Settings) -> Result<()> {
        // First, so that a wrong file leaves even an empty database as it was.
        let mut file = EventFile::open(if self.file == Path::new("-") { Path::new("/dev/stdin") } else { &self.file })?;
        let database = settings.migrated_database().await?;
        let send = async move |command: &mut Command| {
            command.hold_deadlines().await?;
            let (mut progress, mut events) = (Progress::new("importing"), 0);
            while let Some(chunk) = file.next_chunk()? {
                command.send(&chunk).await?;
                events += chunk.records() as u64;
                progress.update(events, (events as f64 * file.size_bytes() as f64 / file.read_bytes() as f64) as u64);
            }
            Ok(())
        };
        let tally = submit(settings, database, send).await?;
        if self.json {
            return say_json(&tally);
        }
        let Tally { applied, stale, waiting, dead, tombstones } = tally;
        let tombstones = if tombstones > 0 { format!(", {tombstones} tombstone(s)") } else { String::new() };
        say!("{applied} applied, {stale} stale, {waiting} waiting, {dead} dead{tombstones}")?;
        if waiting > 0 {
            say!("Waiting events apply by themselves when their parents come; sync.waits names those.")?;
        }
        if dead > 0 {
            say!("`talent-sync dead-letters list` tells why events were not applied.")?;
        }
        Ok(())
    }
}
