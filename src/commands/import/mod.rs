//! `import FILE` and `import --talent-url URL`

mod talent;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use talent_sync_model::change::Tally;
use talent_sync_sources::command::Command;
use talent_sync_sources::file::EventFile;

use super::submit::submit;
use crate::settings::Settings;
use crate::settings::talent::TalentApi;
use crate::terminal::{Progress, say, say_json};

#[derive(Args)]
pub struct Import {
    /// Lines of {"topic": "...", "value": {...}}, with topics unprefixed; - is standard input
    #[arg(required_unless_present = "talent_url")]
    file: Option<PathBuf>,
    /// Read Talent's API from its first page, and not from where the last import stopped
    #[arg(long, conflicts_with = "file")]
    restart: bool,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    talent: TalentApi,
}

impl Import {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let (tally, outcome) = match &self.file {
            Some(_) if self.talent.has_url_flag() => bail!("give a file or --talent-url, not both"),
            Some(path) => (import_file(settings, path).await?, Ok(())),
            None => {
                let client = self.talent.client()?.context("give a file or --talent-url")?;
                talent::import(settings, client, self.talent.talent_page_size, self.restart).await?
            }
        };
        if outcome.is_err() && tally == Tally::default() {
            return outcome;
        }
        let printed = if self.json { say_json(&tally) } else { print_counts(tally) };
        outcome.and(printed)
    }
}

async fn import_file(settings: Settings, path: &Path) -> Result<Tally> {
    // First, so that a wrong file leaves even an empty database as it was.
    let mut file = EventFile::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })?;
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
    submit(settings, database, send).await
}

pub fn print_counts(tally: Tally) -> Result<()> {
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
