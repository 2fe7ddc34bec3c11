//! A cluster under Talent's events and PIN's writes, while everything around it fails.
//!
//! Each round sends events and fires one or two faults. At the end the tables must equal the
//! sequential model, and PIN's topics must hold each of its events once and in order.
//! `FAULTS` sets how many faults to fire, and `FAULT_SEED` which.

mod first_load;
mod rig;
mod traffic;

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::rig::{Fault, Rig};
use self::traffic::Traffic;
use crate::harness::*;
use crate::model::stored;

/// Says the seed if the test fails.
struct Seed(u64);

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

impl Seed {
    fn chosen() -> Self {
        Self(number("FAULT_SEED", 2027))
    }
}

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("Repeat this run with FAULT_SEED={}", self.0);
        }
    }
}

#[test]
fn a_cluster_loses_and_doubles_nothing_whatever_fails() {
    let (seed, faults) = (Seed::chosen(), number("FAULTS", Fault::WEIGHTS.len() as u64) as usize);
    let mut rng = StdRng::seed_from_u64(seed.0);
    let services = Services::new(&[Service::Postgres, Service::Kafka]);
    let world = World::on(&services);
    let (mut traffic, mut rig) = (Traffic::new(&world, seed.0), Rig::start(&world, &services, &[]));

    // Each kind fires once before chance has its say.
    let random = std::iter::repeat_with(|| Fault::WEIGHTS.choose_weighted(&mut rng, |(_, weight)| *weight).unwrap().0);
    let mut plan: Vec<Fault> = Fault::WEIGHTS.iter().map(|(fault, _)| *fault).chain(random).take(faults).collect();
    let mut fired: BTreeMap<Fault, usize> = BTreeMap::new();
    while let Some(fault) = plan.pop() {
        let at_once = plan.pop_if(|next| next.needs_no_running_job() && rng.random_bool(0.4));
        let events = traffic.next_round();
        rig.arm(fault);
        let (kafka, delay) = (world.kafka(), Duration::from_millis(rng.random_range(0..150)));
        std::thread::scope(|scope| {
            scope.spawn(|| events.chunks(10).for_each(|events| kafka.send(events)));
            traffic.write_as_pin();
            std::thread::sleep(delay);
            for fault in [fault].into_iter().chain(at_once) {
                eprintln!("{fault:?}");
                rig.fire(fault, &mut rng, &mut || traffic.write_as_pin());
                *fired.entry(fault).or_default() += 1;
            }
        });
        traffic.wait_until_committed();
    }
    world.wait_for("SELECT count(*) FROM sync.outbox", "0");
    let (found, expected) = (stored::view(&world, |topic| published(&world, topic)), traffic.model.view());
    assert_eq!(found.rows, expected.rows);
    assert_eq!(found.aggregates, expected.aggregates);
    assert_eq!(found.prices, expected.prices);
    assert_eq!(found.open_letters, expected.open_letters);
    assert_eq!(found.events, expected.events);
    let changes: usize = expected.events.values().map(Vec::len).sum();
    assert!(changes > 20 * faults, "only {changes} changes of price or status");
    assert_consumers_end_at_the_rows(&world);
    world.ok(&["verify"]);
    rig.stop();
    eprintln!("{changes} price and status changes survived {fired:?}");
}

/// A topic as a consumer that deduplicates on id and version sees it, each id's versions rising.
fn published(world: &World, topic: &str) -> Vec<serde_json::Value> {
    let mut seen: BTreeMap<String, BTreeMap<i64, serde_json::Value>> = BTreeMap::new();
    let mut messages = world.kafka().read(topic);
    messages.retain(|message| {
        let (earlier, version) = (
            seen.entry(message["payload"]["id"].to_string()).or_default(),
            message["payload"]["version"].as_i64().unwrap(),
        );
        if let Some(first) = earlier.get(&version) {
            assert_eq!(first, message, "a resent message is the same");
            return false;
        }
        assert!(earlier.keys().next_back().is_none_or(|last| *last < version), "out of order on {topic}: {message}");
        earlier.insert(version, message.clone()).is_none()
    });
    messages
}

/// Compaction keeps each key's last message, so that must be the newest even without deduplication.
fn assert_consumers_end_at_the_rows(world: &World) {
    for (topic, table) in [(UPSERTED, "chessboard.property_objects"), ("pin.handbook.cities.v1", "handbook.cities")] {
        let lines = fields(&world.kafka().read(topic), &["id", "replicaVersion"]);
        let last: BTreeMap<_, _> = lines.iter().map(|line| line.split_once(' ').unwrap()).collect();
        let last: Vec<_> = last.iter().map(|(id, version)| format!("{id} {version}")).collect();
        assert_eq!(last, world.rows(&format!("SELECT id, replica_version FROM {table} ORDER BY id")));
    }
}
