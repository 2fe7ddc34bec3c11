//! `generate`

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use talent_sync_clients::kafka::{Kafka, TopicSpec};
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::Label;
use talent_sync_sinks::delivery::{Courier, Outgoing};
use talent_sync_sources::file::Line;
use talent_sync_sources::generate::{Event, Generator};

use crate::settings::Settings;
use crate::terminal::{Progress, say};

const BATCH_EVENTS: usize = 20_000;

#[derive(Args)]
pub struct Generate {
    /// How many flats; there are about two events for each
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = value_parser!(u64).range(1..=100_000_000))]
    objects: u64,
    /// How many cities to invent for the handbook, beside those of the projects
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = value_parser!(u64).range(..=5_000_000))]
    cities: u64,
    /// The same seed gives the same events
    #[arg(long, default_value_t = 1, value_name = "S")]
    seed: u64,
    /// Write to this file [default: Talent's topics if brokers are set, else standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Generate {
    pub async fn run(self, settings: Settings) -> Result<()> {
        if let Some(path) = &self.out {
            let unwritable = || format!("cannot write {}", path.display());
            let events = self.write(File::create(path).with_context(unwritable)?).with_context(unwritable)?;
            // Not on standard output, which may be that file.
            tracing::info!("wrote {events} events for {} objects to {}", self.objects, path.display());
        } else if let Some(kafka) = settings.kafka()? {
            let mut talent = Talent::connect(kafka).await?;
            let events = self.in_batches(|batch| talent.send(batch))?;
            say!(
                "Sent {events} events for {} objects to {prefix}talent.chessboard.*.v1 and {prefix}handbooks.*",
                self.objects,
                prefix = settings.topic_prefix
            )?;
        } else if io::stdout().is_terminal() {
            bail!("nowhere to put the events: give --out FILE or --brokers, or redirect standard output");
        } else {
            self.write(io::stdout().lock())?;
        }
        Ok(())
    }

    fn write(&self, out: impl Write) -> Result<u64> {
        let mut out = BufWriter::with_capacity(1 << 20, out);
        let events = self.in_batches(|batch| {
            let write =
                |event: &Event| Line { kind: event.kind, value: Some(event.json.as_bytes().into()) }.write(&mut out);
            Ok(batch.iter().try_for_each(write)?)
        })?;
        out.flush()?;
        Ok(events)
    }

    fn in_batches(&self, mut take: impl FnMut(&[Event]) -> Result<()>) -> Result<u64> {
        let (mut generator, mut progress, mut events) =
            (Generator::new(self.objects, self.seed).with_handbook(self.cities), Progress::new("generating"), 0);
        loop {
            let batch: Vec<_> = generator.by_ref().take(BATCH_EVENTS).collect();
            if batch.is_empty() {
                return Ok(events);
            }
            take(&batch)?;
            events += batch.len() as u64;
            progress.update(events, 2 * self.objects + self.cities);
        }
    }
}

/// Stands in for Talent: it creates Talent's topics and produces to them.
pub struct Talent {
    courier: Courier,
    topics: Vec<String>,
}

impl Talent {
    pub async fn connect(kafka: Kafka) -> Result<Self> {
        let topics: Vec<_> =
            Kind::with_topics().map(|kind| TopicSpec { name: kind.topic(), is_compacted: false }).collect();
        if let Some((topic, cause)) = kafka.ensure_topics(&topics).await?.first() {
            bail!("cannot create {}: {cause}", kafka.prefixed(topic));
        }
        Ok(Self {
            courier: Courier::new(&kafka)?,
            topics: Kind::ALL.iter().map(|kind| kafka.prefixed(&kind.topic())).collect(),
        })
    }

    pub fn send(&mut self, events: &[Event]) -> Result<()> {
        let keys: Vec<_> = events.iter().map(Event::key).collect();
        let messages: Vec<_> = std::iter::zip(events, &keys)
            .map(|(event, key)| Outgoing {
                topic: &self.topics[event.kind as usize],
                key,
                value: event.json.as_bytes(),
            })
            .collect();
        let undelivered = self.courier.deliver(&messages)?;
        match undelivered.unwritable.values().chain(undelivered.refused.iter().map(|(_, cause)| cause)).next() {
            Some(cause) => bail!("Kafka refused generated events: {cause}"),
            None => Ok(()),
        }
    }
}
