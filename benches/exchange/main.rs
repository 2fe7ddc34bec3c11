//! What abomonation would save over bincode, timely's format, on the records that processes exchange.
//!
//! `cargo bench --bench exchange -- --objects 1000000`. It needs no services.

mod formats;
mod traffic;

use std::any::type_name;

use clap::Parser;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::formats::{abomonation_ns, bincode_ns};
use crate::traffic::{Counts, Samples};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Options {
    /// The size of the generated backfill
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1_000..=10_000_000))]
    objects: u64,
    /// `cargo bench` passes it.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Line {
    name: &'static str,
    records: u64,
    bincode_ns: f64,
    /// `None` for a record with pointers.
    abomonation_ns: Option<f64>,
}

fn main() {
    let Options { objects, .. } = Options::parse();
    let (mut counts, Samples { inputs, placements, links, waits, stock, amounts }) = traffic::backfill(objects);
    let lines = [
        line(&mut counts, "inputs", &inputs, None),
        line(&mut counts, "placements", &placements, None),
        line(&mut counts, "links", &links, Some(abomonation_ns(&links))),
        line(&mut counts, "awaited parents", &waits, Some(abomonation_ns(&waits))),
        line(&mut counts, "stock", &stock, Some(abomonation_ns(&stock))),
        line(&mut counts, "prices a square metre", &amounts, Some(abomonation_ns(&amounts))),
    ];

    let per_object = |records: u64| records as f64 / objects as f64;
    println!("{objects} objects on two processes. Times are to write a record and read it back.\n");
    println!("{:<22}{:>16}{:>12}{:>16}", "record", "sent an object", "bincode ns", "abomonation ns");
    for Line { name, records, bincode_ns, abomonation_ns } in &lines {
        let abomonation_ns = abomonation_ns.map_or("has pointers".into(), |ns| format!("{ns:.1}"));
        println!("{name:<22}{:>16.3}{bincode_ns:>12.1}{abomonation_ns:>16}", per_object(*records));
    }
    println!("{:<22}{:>16.3}{:>12}\n", "all others", per_object(counts.values().sum()), "not timed");

    // Nanoseconds an object are milliseconds a million objects.
    let seconds =
        |ns: fn(&Line) -> f64| lines.iter().map(|line| per_object(line.records) * ns(line)).sum::<f64>() / 1e3;
    println!("CPU seconds a million objects, over both processes:");
    println!("  bincode takes           {:.3}", seconds(|line| line.bincode_ns));
    let saved = seconds(|line| line.abomonation_ns.map_or(0., |ns| line.bincode_ns - ns));
    println!("  abomonation would save  {saved:.3}");
}

/// Takes the count of the channels that carry `T`.
fn line<T: Serialize + DeserializeOwned + Clone>(
    counts: &mut Counts,
    name: &'static str,
    samples: &[T],
    abomonation_ns: Option<f64>,
) -> Line {
    let channel = type_name::<Vec<T>>();
    let Some(records) = counts.remove(channel) else { panic!("no {channel} is exchanged, but {counts:#?}") };
    Line { name, records, bincode_ns: bincode_ns(samples), abomonation_ns }
}
