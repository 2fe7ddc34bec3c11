//! `resync handbook`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use humantime::format_duration;
use talent_sync_api::status::Status;
use talent_sync_model::kind::Domain;
use talent_sync_sources::survey::Surveyor;

use super::census::{Census, Report};
use super::topics::Topics;
use crate::commands::operate::queue_republish;
use crate::settings::Settings;
use crate::settings::talent::TalentApi;
use crate::terminal::{say, say_json, table};

#[derive(Args)]
pub struct ResyncHandbook {
    /// How long the handbook's topics must stand still before the re-emit counts as over
    #[arg(long, env = "TALENT_SYNC_RESYNC_QUIET", default_value = "30s", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    quiet: Duration,
    /// How long to wait for Talent and the job in all
    #[arg(long, env = "TALENT_SYNC_RESYNC_TIMEOUT", default_value = "10m", value_name = "DURATION")]
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Report a type's missing records even if they are most of it
    #[arg(long)]
    trust_few: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    talent: TalentApi,
}

impl ResyncHandbook {
    pub async fn run(self, settings: Settings) -> Result<()> {
        ensure!(self.quiet < self.timeout, "--quiet must be shorter than --timeout");
        let client = self.talent.client()?.context("set --talent-url (TALENT_SYNC_TALENT_URL)")?;
        let kafka =
            settings.kafka()?.context("set --brokers (TALENT_SYNC_BROKERS): the re-emit comes through Kafka")?;
        let database = settings.migrated_database().await?;
        let session = database.connect().await?;
        let is_running = Status::read(&session, None).await?.running;
        ensure!(is_running, "no job is running to commit the re-emit; start `talent-sync run` first");

        // An old event that is committed later would pass for a part of the re-emit.
        let mut topics = Topics::watch(Surveyor::new(&kafka)?, &session, self.timeout);
        topics.settle(Duration::ZERO).await.context("Talent was not asked to re-emit")?;
        let (before, records_before) = (Census::take(&session).await?, topics.records());
        client.reemit_handbook().await?;
        tracing::info!("asked Talent to re-emit the handbook");

        let mut report = loop {
            topics.settle(self.quiet).await.context("cannot tell which records are gone")?;
            let report = before.compare(&session, self.trust_few).await?;
            let is_complete = report.doubts().next().is_none() && topics.records() > records_before;
            if is_complete || !topics.grow().await? {
                break report;
            }
        };
        ensure!(
            topics.records() > records_before,
            "Talent sent nothing to the handbook's topics in {}; check --brokers and --topic-prefix",
            format_duration(self.timeout)
        );
        report.republished = queue_republish(settings, database, Domain::Handbook.kinds()).await?;
        if self.json {
            say_json(&report)?
        } else {
            print(&report)?
        }
        let doubts: Vec<_> = report.doubts().collect();
        ensure!(doubts.is_empty(), "the report leaves out {}", doubts.join("; and "));
        Ok(())
    }
}

fn print(report: &Report) -> Result<()> {
    let types = report.types.iter().map(|tally| {
        let gone = report.gone.iter().filter(|record| record.r#type == tally.r#type).count();
        let gone = if tally.doubt.is_some() { "?".into() } else { gone.to_string() };
        [tally.r#type.to_owned(), tally.known.to_string(), tally.seen.to_string(), gone]
    });
    say!("{}", table(&["TYPE", "KNOWN", "CAME AGAIN", "GONE"], types))?;
    let lists = [
        ("Talent no longer has these. None was archived; the admin API does that:", &report.gone),
        ("These may still exist, as a city of theirs has an event that did not decode:", &report.unreadable),
    ];
    for (heading, records) in lists.iter().filter(|(_, records)| !records.is_empty()) {
        let rows = records.iter().map(|record| [record.r#type.to_owned(), record.id.to_string(), record.name.clone()]);
        say!("\n{heading}\n{}", table(&["TYPE", "ID", "NAME"], rows))?;
    }
    Ok(say!("\nQueued {} messages for the handbook's outgoing topics.", report.republished)?)
}
