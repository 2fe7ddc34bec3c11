//! A backfill from Kafka to Postgres to Kafka, beside the per-event design on the same services.
//!
//! ```text
//! eval "$(scripts/services start)"
//! cargo bench --bench backfill -- --objects 1000000
//! cargo bench --bench backfill -- --objects 1000000 --cities 200000
//! ```
//!
//! `docs/performance.md` gives the method. A wrong result ends the run before any figure.

mod backfill;
mod live;
mod lookup;
mod per_event;
mod rename;
mod scratch;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use talent_sync_sources::generate::Generator;

use crate::scratch::Scratch;

const SEED: u64 = 1;

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    objects: u64,
    /// Open this many dead letters first
    #[arg(long, default_value_t = 0)]
    dead_letters: u64,
    /// How long to time the per-event design; 0s leaves it out
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    slice: Duration,
    /// How long to time live events, and then PIN's writes; with --cities, each kind of request on an idle job
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    live: Duration,
    /// Time lookup, resolve and a region's rename instead, with this many cities
    #[arg(long, value_parser = clap::value_parser!(u64).range(100..))]
    cities: Option<u64>,
    /// With --cities: how many clients ask at once
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=500))]
    connections: u16,
    #[arg(long, env = "TALENT_SYNC_DATABASE_URL", hide_env_values = true)]
    database_url: String,
    #[arg(long, env = "TALENT_SYNC_BROKERS")]
    brokers: String,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let scratch = Scratch::create(&options.database_url, &options.brokers).await?;
    let measured = measure(&options, &scratch).await;
    scratch.remove().await?;
    measured
}

async fn measure(options: &Options, scratch: &Scratch) -> Result<()> {
    println!("{}", scratch.describe().await?);
    if let Some(cities) = options.cities {
        return lookup::measure(scratch, options, cities).await;
    }
    backfill::open_dead_letters(scratch, options.dead_letters)?;
    scratch.run(&["generate", "--objects", &options.objects.to_string(), "--seed", &SEED.to_string()])?;
    let mut generator = Generator::new(options.objects, SEED);
    let (events, bytes) =
        generator.by_ref().fold((0, 0), |(events, bytes), event| (events + 1, bytes + event.json.len()));
    println!("{} objects in {events} events of {} bytes on average\n", options.objects, bytes / events);

    let job_rate = backfill::measure(scratch, &generator, events).await?;
    if !options.live.is_zero() {
        live::measure(scratch, &mut generator, options.live).await?;
    }
    for command in [&["dead-letters", "list"][..], &["status"]] {
        let mut times = (0..5).map(|_| scratch.run(command)).collect::<Result<Vec<_>>>()?;
        times.sort();
        figure(&format!("`{}`, median of 5", command.join(" ")), format!("{} ms", times[2].as_millis()));
    }
    if !options.slice.is_zero() {
        let peer_rate = per_event::measure(scratch, options.slice).await?;
        figure("talent-sync / per-event design", format!("{:.1} times", job_rate / peer_rate));
    }
    Ok(())
}

fn figure(name: &str, value: String) {
    println!("{name:<52}{value}");
}
