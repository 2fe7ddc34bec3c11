//! `bench`: the rate of a backfill and the lag of live events during it, for the job and its peers.
//!
//! ```text
//! workload ─ backlog ─┐                 ┌─ Postgres ──────── rows ───┐
//!                     ├─ Kafka ─ contender                           ├─ trial ─ check ─ figures ─ report
//! live ──── changes ──┘                 └─ -upserted topics ─ topics ┘
//! ```

mod check;
mod contender;
mod figures;
mod finish;
mod live;
mod plot;
mod processes;
mod report;
mod rows;
mod scratch;
mod topics;
mod trial;
mod usage;
mod workload;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use serde::Serialize;
use tokio::signal::unix::SignalKind;

use self::contender::Lineup;
use self::report::{Entry, Report};
use self::scratch::Scratch;
use self::workload::Workload;
use crate::settings::Settings;
use crate::terminal::{say, say_json};
use crate::threads;

#[derive(Args, Serialize)]
#[command(next_help_heading = "Benchmark", args_override_self = true)]
pub struct Bench {
    #[command(flatten)]
    #[serde(flatten)]
    workload: Workload,
    /// Live events a second; 0 measures the backfill alone
    #[arg(long, default_value_t = 500, value_name = "N", value_parser = value_parser!(u32).range(..=50_000))]
    live_rate: u32,
    /// Partitions of each topic [default: --topic-partitions]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..=1_000))]
    partitions: Option<i32>,
    /// Once the backlog is gone, measure live events for this long too
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[serde(skip)]
    idle: Option<Duration>,
    /// How many times to measure each contender, taking turns
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = value_parser!(u32).range(1..=100))]
    runs: u32,
    /// Give up on a contender that makes no progress for this long
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_duration)]
    #[serde(skip)]
    patience: Duration,
    /// Print JSON, with every run, in place of the table
    #[arg(long)]
    #[serde(skip)]
    json: bool,
    /// Also write a page with the table and the plots
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    html: Option<PathBuf>,
    /// Also write the plots alone
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    svg: Option<PathBuf>,
    /// Leave the database and topics of each contender's last run, and say where they are
    #[arg(long)]
    #[serde(skip)]
    keep: bool,
    #[command(flatten)]
    #[serde(skip)]
    lineup: Lineup,
}

impl Bench {
    pub async fn run(mut self, mut settings: Settings) -> Result<()> {
        let contenders = self.lineup.contenders(&settings)?;
        self.workload.ensure_suits(&contenders)?;
        ensure!(self.idle.is_none() || self.live_rate > 0, "--idle needs a --live-rate above 0");
        settings.topic_partitions = *self.partitions.get_or_insert(settings.topic_partitions);
        let machine = scratch::describe_services(&settings).await?;
        // A wrong path should not cost the measurements.
        let (html, svg) = (open(&self.html)?, open(&self.svg)?);
        let interrupt = threads::interruption()?;
        threads::cancel_on(SignalKind::hangup(), &interrupt)?;

        let mut entries: Vec<_> = contenders.into_iter().map(Entry::new).collect();
        for round in 1..=self.runs {
            for entry in entries.iter_mut().filter(|entry| entry.failure.is_none()) {
                let (name, scratch) = (&entry.contender.name, Scratch::create(&settings).await?);
                tracing::info!("run {round} of {}: {name}, in {}", self.runs, scratch.database);
                let trial = Box::pin(trial::run(&self, &entry.contender, &scratch));
                let outcome = interrupt.run_until_cancelled(trial).await;
                if self.keep && (round == self.runs || !matches!(outcome, Some(Ok(_)))) {
                    let kept = entry.kept.insert(scratch.keep());
                    tracing::info!("{kept}");
                } else if let Err(error) = scratch.remove().await {
                    tracing::error!("{error:#}");
                    entry.kept = Some(scratch.keep());
                }
                match outcome {
                    Some(Ok(run)) => {
                        tracing::info!("{name}: {:.0} events/s", run.events_per_second());
                        entry.runs.push(run);
                    }
                    Some(Err(error)) => {
                        tracing::error!("{name} gets no figures: {error:#}");
                        entry.failure = Some(format!("{error:#}"));
                    }
                    None => bail!("interrupted"),
                }
            }
        }

        let report = Report::new(&self, machine, entries);
        if self.json { say_json(&report) } else { Ok(say!("{}", report.text())?) }?;
        let plots = plot::svg(&report.typical_runs())?;
        for (file, text) in [(html, &report.html(&plots)), (svg, &plots)] {
            if let Some(mut file) = file {
                file.set_len(0).and_then(|()| file.write_all(text.as_bytes())).context("cannot write the report")?;
            }
        }
        let failed = report.failed();
        ensure!(failed.is_empty(), "no figures for {}", failed.join(", "));
        Ok(())
    }
}

/// An earlier report stays until there is a new one.
fn open(path: &Option<PathBuf>) -> Result<Option<File>> {
    let open = |path: &PathBuf| {
        File::options().create(true).append(true).open(path).with_context(|| format!("cannot write {}", path.display()))
    };
    path.as_ref().map(open).transpose()
}

fn parse_duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero() && duration <= Duration::from_secs(86_400), "above 0s, and at most 24h");
    Ok(duration)
}
