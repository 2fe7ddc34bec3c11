//! What `talent-sync bench` does not time: a restart, PIN's writes, dead letters, lookup and a rename.
//!
//! ```text
//! eval "$(scripts/services start)"
//! cargo bench --bench operations -- --objects 1000000
//! cargo bench --bench operations -- --objects 1000000 --cities 200000
//! ```
//!
//! `docs/performance.md` gives the method. A wrong result ends the run before any figure.

mod check;
mod lookup;
mod pin_writes;
mod rename;
mod scratch;
mod tail;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use talent_sync_model::kind::Kind;
use talent_sync_sources::generate::{Event, Generator};

use crate::scratch::Scratch;

const SEED: u64 = 1;

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    objects: u64,
    /// Open this many dead letters first
    #[arg(long, default_value_t = 0)]
    dead_letters: u64,
    /// How long to time PIN's writes; with --cities, each kind of request on an idle job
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
    open_dead_letters(scratch, options.dead_letters)?;
    scratch.run(&["generate", "--objects", &options.objects.to_string(), "--seed", &SEED.to_string()])?;
    let mut generator = Generator::new(options.objects, SEED);
    let events = generator.by_ref().count();
    scratch.settle().await?;
    let seconds = scratch.run(&["run", "--until-caught-up"])?.as_secs_f64();
    check::replica(scratch, &generator).await?;
    figure(&format!("The load of {events} events"), format!("{seconds:.1} s"));
    if !options.live.is_zero() {
        pin_writes::measure(scratch, &generator, options.live).await?;
    }
    for command in [&["dead-letters", "list"][..], &["status"]] {
        let mut times = (0..5).map(|_| scratch.run(command)).collect::<Result<Vec<_>>>()?;
        times.sort();
        figure(&format!("`{}`, median of 5", command.join(" ")), format!("{} ms", times[2].as_millis()));
    }
    Ok(())
}

fn open_dead_letters(scratch: &Scratch, count: u64) -> Result<()> {
    if count > 0 {
        let firsts = Generator::new(count, u64::MAX).filter(|event| event.kind == Kind::PropertyObject).step_by(2);
        let spoil = |event: Event| Event { json: event.json.replace(r#""status":""#, r#""status":"un"#), ..event };
        let time = scratch.import(firsts.map(spoil))?;
        figure(&format!("Import of {count} dead letters"), format!("{:.1} s", time.as_secs_f64()));
    }
    Ok(())
}

fn figure(name: &str, value: String) {
    println!("{name:<52}{value}");
}
