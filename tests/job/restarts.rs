//! Kills, signals, and a second job.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use nix::sys::signal::Signal;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::harness::*;

/// Each id's events on a topic, with resent ones dropped as a consumer would drop them.
fn chains(messages: &[Value], names: &[&str]) -> BTreeMap<String, Vec<String>> {
    let (mut chains, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
    for (message, step) in messages.iter().zip(fields(messages, names)) {
        let (id, version) =
            (message["payload"]["id"].as_str().unwrap(), message["payload"]["version"].as_i64().unwrap());
        let versions = seen.entry(id).or_default();
        if let Some(first) = versions.get(&version) {
            assert_eq!(*first, message, "a resent message is the same, eventId included");
        } else {
            assert!(versions.keys().next_back().is_none_or(|last| *last < version), "{id} is out of order");
            versions.insert(version, message);
            chains.entry(id.to_owned()).or_default().push(step);
        }
    }
    chains
}

#[test]
fn kill_9_at_any_point_loses_and_doubles_nothing() {
    let generate = ["generate", "--objects", "6000", "--seed", "7"];
    let undisturbed = World::without_kafka();
    let events = undisturbed.ok(&generate).stdout;
    undisturbed.import_bytes(events.as_bytes());

    let world = World::new();
    world.ok(&generate);
    world.ok(&["migrate"]);
    let (mut rng, mut progress_at_kills) = (StdRng::seed_from_u64(7), HashSet::new());
    let logged = || world.sql("SELECT coalesce(sum(next_offset), 0) FROM sync.checkpoints").parse::<usize>().unwrap();
    while logged() < events.lines().count() {
        let (before, workers) = (logged(), rng.random_range(1..=3).to_string());
        let job = world.start(&["--epoch-max-events", "400", "--workers", &workers]);
        if rng.random_bool(0.8) {
            eventually(|| (logged() > before || before == events.lines().count()).then_some(()).ok_or("no commit"));
        }
        std::thread::sleep(Duration::from_millis(rng.random_range(0..120)));
        job.signal(Signal::SIGKILL);
        assert!(!job.wait().status.success());
        // A commit that was already on its way may still land.
        eventually(|| {
            (world.json(&["status", "--brokers", ""])["running"] == false).then_some(()).ok_or("still the writer")
        });
        progress_at_kills.insert(logged());
    }
    world.catch_up();

    assert!(progress_at_kills.len() >= 4, "the kills fell in mid-load: {progress_at_kills:?}");
    assert_eq!(world.ok(&["log"]).stdout.lines().count(), events.lines().count(), "each record is logged once");
    for table in TABLES {
        let select = format!("SELECT * FROM chessboard.{table} ORDER BY id");
        assert_eq!(world.rows(&select), undisturbed.rows(&select));
    }
    world.assert_aggregates_match_rows();
    for (topic, names) in [(PRICES, ["oldPrice", "newPrice"]), (STATUSES, ["oldStatus", "newStatus"])] {
        let published = chains(&world.kafka().read(topic), &names);
        assert!(published.len() > 500);
        assert_eq!(published, chains(&undisturbed.outbox(topic), &names));
    }
    let last_versions = chains(&world.kafka().read(UPSERTED), &["id", "replicaVersion"])
        .into_values()
        .map(|mut chain| chain.pop().unwrap());
    assert_eq!(
        last_versions.collect::<Vec<_>>(),
        world.rows("SELECT id, replica_version FROM chessboard.property_objects ORDER BY id")
    );
}

#[test]
fn sigterm_in_mid_load_commits_publishes_and_exits_0() {
    let world = World::new();
    world.ok(&["generate", "--objects", "5000"]);
    let job = world.start(&["--epoch-max-events", "100"]);
    world.wait_for("SELECT count(*) > 0 FROM chessboard.property_objects", "t");
    job.stop();

    let status = world.json(&["status"]);
    assert!(status["unreadRecords"].as_i64().unwrap() > 0, "the signal fell in mid-load");
    assert_eq!(status["outboxMessages"], 0);
    let passed = || world.sql("SELECT sum(next_offset) FROM sync.checkpoints").parse::<usize>().unwrap();
    let logged = || world.ok(&["log"]).stdout;
    assert!(logged().lines().count() >= passed(), "a window's later records may be committed too");
    world.catch_up();
    let (logged, sent) = (logged(), World::without_kafka().ok(&["generate", "--objects", "5000"]).stdout);
    let value = |line: &str| serde_json::from_str::<serde_json::Value>(line).unwrap()["value"].to_string();
    let [mut logged, mut sent] = [logged, sent].map(|events| Vec::from_iter(events.lines().map(value)));
    logged.sort_unstable();
    sent.sort_unstable();
    assert!(logged == sent && sent.len() == passed(), "each record is logged once");
    assert_eq!(world.sql("SELECT count(*) FROM chessboard.property_objects"), "5000");
}

#[test]
fn a_second_run_writes_nothing_until_the_first_is_gone() {
    let world = World::new();
    let first = world.start(&[]);
    let second = Job::spawn(world.command(&["run"]));
    second.wait_for_log("waiting as a standby");
    world.kafka().send(&parents_and([object(1, 1)]));
    world.wait_for("SELECT replica_version FROM chessboard.property_objects", "1");
    assert_eq!(second.metric("talent_sync_commits_total"), Some(0.));

    first.signal(Signal::SIGKILL);
    world.kafka().send(&[object(1, 2).with("price", 200)]);
    world.wait_for("SELECT replica_version FROM chessboard.property_objects", "2");
    second.stop();
    assert_eq!(world.sql("SELECT sum(records) FROM sync.log"), "5");
}

#[test]
fn until_caught_up_beside_a_running_job_waits_for_that_job() {
    let world = World::new();
    let job = world.start(&[]);
    world.ok(&["pause"]);
    world.kafka().send(&parents_and([object(1, 1)]));
    assert_contains(&world.fails(&["run", "--until-caught-up"]), "4 records are unread, and the job is paused");
    let mut blocker = world.connect();
    blocker.batch_execute("BEGIN; LOCK chessboard.property_objects IN SHARE MODE").unwrap();
    world.ok(&["resume"]);
    let catching_up = Job::spawn(world.command(&["run", "--until-caught-up"]));
    catching_up.wait_for_log("waiting as a standby");
    drop(blocker);

    assert_contains(&catching_up.wait().succeeded().stderr, "the other process has caught up");
    job.signal(Signal::SIGKILL);
    assert_eq!(world.kafka().read(UPSERTED).len(), 1);
}

#[test]
fn outgoing_versions_rise_even_if_the_clock_has_gone_back() {
    let world = World::without_kafka();
    world.import(&parents_and([object(1, 1)]));
    let ahead_of_the_clock = 1_i64 << 52;
    world.sql(&format!("UPDATE sync.writer SET next_version = {ahead_of_the_clock}"));
    world.import(&[object(1, 2).with("price", 2), object(1, 3).with("price", 3)]);
    world.import(&[object(1, 4).with("price", 4)]);

    let above = |topic| {
        world
            .outbox(topic)
            .iter()
            .map(|m| m["payload"]["version"].as_i64().unwrap() - ahead_of_the_clock)
            .collect::<Vec<_>>()
    };
    assert_eq!((above(PRICES), &above(UPSERTED)[1..]), (vec![0, 1, 3], &[2, 4][..]));
}
