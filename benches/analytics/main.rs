//! What analysts wait for: their queries on a loaded database, and one price change in the dataflow.
//!
//! ```text
//! cargo bench --bench analytics -- queries URL
//! cargo bench --bench analytics -- dataflow
//! ```
//!
//! Load the database from `talent-sync generate`, as regions need its handbook. A wrong result ends the run before its figure.

mod dataflow;
mod queries;

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    part: Part,
    /// Cargo passes this
    #[arg(long, hide = true, global = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Part {
    /// Time one project's aggregates, each level against its GROUP BY, and the queries of docs/analytics.md
    Queries {
        /// A loaded database that no job is writing. It is vacuumed first
        url: String,
    },
    /// Time one price change, with no Postgres or Kafka
    Dataflow(dataflow::Catalogue),
}

fn main() -> Result<()> {
    match Options::parse().part {
        Part::Queries { url } => queries::measure(&url),
        Part::Dataflow(catalogue) => dataflow::measure(catalogue),
    }
}

/// In milliseconds.
fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    times.sort();
    times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3
}

fn print_spread(name: &str, times: &mut [Duration]) {
    let [median, slow] = [50, 99].map(|percent| percentile(times, percent));
    println!("{name:<44}median {median:.3} ms, 99th percentile {slow:.3} ms, of {}", times.len());
}
