//! The commands, one module each.

mod bench;
mod checkpoints;
mod dead_letters;
mod demo;
mod generate;
mod import;
mod log;
mod operate;
mod outbox;
mod rebuild;
mod resync;
mod revoke;
mod run;
mod status;
mod submit;
mod verify;

use anyhow::Result;
use clap::Subcommand;
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::Label;
use talent_sync_sinks::migrate::migrate;

use crate::settings::Settings;
use crate::terminal::say;

#[derive(Subcommand)]
pub enum Command {
    /// Watch the whole job work on generated events, with nothing to configure
    Demo(demo::Demo),
    /// Run the job
    Run(run::Run),
    /// Apply a JSON Lines file of events, or Talent's API, with the job running, paused or down
    Import(import::Import),
    /// Make a believable catalogue, as a file for `import` or on Talent's topics
    Generate(generate::Generate),
    /// Measure the rate of a backfill and the lag of live events, in a scratch database and topics
    Bench(bench::Bench),
    /// Show lag, waits, dead letters and the outbox
    Status(status::ShowStatus),
    /// Stop reading the chessboard topics; PIN's changes and imports go on
    Pause,
    /// Read the chessboard topics again, from where the pause left them
    Resume,
    /// See and mend what the job could not apply
    #[command(subcommand)]
    DeadLetters(dead_letters::DeadLetters),
    /// See how far each partition has been read, or move past a gap
    #[command(subcommand)]
    Checkpoints(checkpoints::CheckpointsCommand),
    /// Disregard one event from now on, such as one with an absurd version
    Revoke(revoke::Revoke),
    /// Compare the tables with the log, and exit 1 if they differ
    Verify(verify::Listing),
    /// Repair the tables from the log, in one commit
    Rebuild(verify::Listing),
    /// See the messages that Kafka refused, and send them again
    #[command(subcommand)]
    Outbox(outbox::Outbox),
    /// Print logged events, in the form that `import` reads
    Log(log::PrintLog),
    /// Publish every current row of one type again, for a new consumer
    Republish {
        /// developers, projects, buildings, layout-groups, layouts, property-objects, countries, regions, cities, currencies or languages
        #[arg(value_name = "TYPE", value_parser = parse_kind)]
        kind: Kind,
    },
    /// Bring a project's statuses, or the handbook, back in line with Talent
    #[command(subcommand)]
    Resync(resync::Resync),
    /// Create or update the database's tables; other commands do so when needed
    Migrate,
}

impl Command {
    pub fn default_log_level(&self) -> &'static str {
        if matches!(self, Self::Demo(_)) { "warn" } else { "info" }
    }

    pub async fn run(self, settings: Settings) -> Result<()> {
        match self {
            Self::Demo(demo) => demo.run(settings).await,
            Self::Run(run) => run.run(settings).await,
            Self::Import(import) => import.run(settings).await,
            Self::Generate(generate) => generate.run(settings).await,
            Self::Bench(bench) => Box::pin(bench.run(settings)).await,
            Self::Status(status) => status.run(settings).await,
            Self::Pause => operate::set_paused(settings, true).await,
            Self::Resume => operate::set_paused(settings, false).await,
            Self::DeadLetters(command) => command.run(settings).await,
            Self::Checkpoints(command) => command.run(settings).await,
            Self::Revoke(revoke) => revoke.run(settings).await,
            Self::Verify(listing) => verify::run(settings, listing).await,
            Self::Rebuild(listing) => rebuild::run(settings, listing).await,
            Self::Outbox(command) => command.run(settings).await,
            Self::Log(log) => log.run(settings).await,
            Self::Republish { kind } => operate::republish(settings, kind).await,
            Self::Resync(resync) => resync.run(settings).await,
            Self::Migrate => match migrate(&settings.database()?).await? {
                applied if applied.is_empty() => Ok(say!("The database is up to date.")?),
                applied => Ok(say!("Applied {}.", applied.join(", "))?),
            },
        }
    }
}

/// A kind by its name, its table or its topic, with or without a prefix.
fn parse_kind(name: &str) -> Result<Kind, String> {
    let dashed = name.replace('_', "-");
    let by_plural = || Kind::ALL.iter().copied().find(|kind| kind.plural().eq_ignore_ascii_case(&dashed));
    let by_topic = || Kind::with_topics().find(|kind| name.ends_with(&kind.topic()));
    Kind::named(&dashed).or_else(by_plural).or_else(by_topic).ok_or_else(|| {
        let names: Vec<_> = Kind::ALL.iter().map(|kind| kind.plural()).collect();
        format!("expected one of {}, or its topic", names.join(", "))
    })
}

/// An entity's id, spelled as [`talent_sync_model::kind::EntityRef::key`] does.
fn parse_key(text: &str) -> Result<String, &'static str> {
    let uuid = || text.parse::<Id>().map(|id| id.to_string());
    text.parse::<i64>()
        .map(|number| number.to_string())
        .or_else(|_| uuid())
        .or(Err("expected a UUID, or a handbook record's number"))
}
