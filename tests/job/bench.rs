//! `bench`, at a tiny size. The peers here are made of the binary's own commands.

use std::time::Duration;

use nix::sys::signal::Signal;
use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::Value;

use crate::harness::*;

const BINARY: &str = env!("CARGO_BIN_EXE_talent-sync");
const TINY: [&str; 9] = ["bench", "--objects", "300", "--live-rate", "50", "--workers", "1", "--partitions", "2"];

fn bench(world: &World, arguments: &[&str]) -> Finished {
    finish(world.command(&[&TINY, arguments].concat()))
}

/// The contenders of the JSON report.
fn contenders(finished: &Finished) -> Vec<Value> {
    let report: Value = serde_json::from_str(&finished.stdout).expect(&finished.stderr);
    report["contenders"].as_array().unwrap().clone()
}

fn job(world: &World, arguments: &[&str]) -> Value {
    contenders(&bench(world, &[arguments, &["--json"]].concat()).succeeded()).remove(0)
}

#[track_caller]
fn median(contender: &Value, figure: &str) -> f64 {
    contender["summary"][figure]["median"].as_f64().unwrap_or_else(|| panic!("no {figure} in {contender}"))
}

/// How many of the databases that `log` names are left, and how many topics.
fn leftovers(world: &World, log: &str) -> (usize, usize) {
    let names: Vec<_> = log.match_indices("/bench_").map(|(at, _)| &log[at + 1..at + 39]).collect();
    assert!(!names.is_empty(), "{log}");
    let databases = world.rows("SELECT datname FROM pg_database").into_iter().filter(|name| names.contains(&&**name));
    let consumer: BaseConsumer = world.kafka().config().create().unwrap();
    let metadata = consumer.fetch_metadata(None, Duration::from_secs(30)).unwrap();
    let topics = metadata.topics().iter().filter(|topic| topic.name().starts_with(&world.kafka().name("bench_")));
    (databases.count(), topics.count())
}

fn assert_nothing_is_left(world: &World, log: &str) {
    eventually(|| Some(leftovers(world, log)).filter(|left| *left != (0, 0)).map_or(Ok(()), Err));
}

/// A peer that applies the first 300 generated events, and then idles.
fn partial_peer(name: &str, seed: u64) -> String {
    format!(
        "{name}=f=$(mktemp); '{BINARY}' generate --objects 300 --cities 0 --seed {seed} --out /dev/stdout | head -n 300 > $f; \
         '{BINARY}' import $f; rm $f; echo ready; sleep 0.1; echo done 300; sleep 600"
    )
}

#[test]
fn a_first_load_is_measured_and_reported_and_leaves_nothing_behind() {
    let (world, page, image) = (World::new(), file(b"an earlier page"), file(b""));
    let [html, svg] = [&page, &image].map(|file| file.path().to_str().unwrap());
    let finished = bench(&world, &["--idle", "500ms", "--html", html, "--svg", svg]).succeeded();

    let [page, image] = [html, svg].map(|path| std::fs::read_to_string(path).unwrap());
    for figure in ["Backfill, events/s", "Lag to Postgres, backfill, p99", "Lag to the topic, idle, max", "Peak memory"]
    {
        assert_contains(&finished.stdout, figure);
        assert_contains(&page, figure);
    }
    assert!(page.starts_with("<!doctype html>") && page.contains(&image) && image.contains("<polyline"));
    assert_nothing_is_left(&world, &finished.stderr);
    assert_eq!(world.sql("SELECT to_regnamespace('chessboard')"), "-");
    assert_eq!(world.kafka().partitions(INPUT_TOPICS[0]), 2);
    assert!(INPUT_TOPICS.iter().all(|topic| world.kafka().read_raw(topic).is_empty()));
}

#[test]
fn each_shape_loads_right_and_has_its_number_of_events() {
    let world = World::without_topics();
    for (shape, events_a_flat) in [("parents-last", 2.), ("twenty-versions", 20.), ("redeliveries", 10.)] {
        let job = job(&world, &["--shape", shape]);
        assert_eq!((median(&job, "events") / 300.).floor(), events_a_flat, "{shape}");
        if shape == "parents-last" {
            // The first live event has no row to show in until then. It is due a moment after `ready`.
            let wait = median(&job, "parents_sent_seconds") - median(&job, "ready_seconds");
            assert!(median(&job, "backfill_postgres_lag_max_ms") > wait * 1e3 / 2. && wait > 0., "{job}");
        }
    }
}

#[test]
fn a_history_in_a_lane_of_its_own_is_counted_to_its_last_event() {
    let job = job(&World::without_topics(), &["--objects", "1000", "--partitions", "1"]);
    let backlog = job["runs"][0]["backlog_events"].as_array().unwrap();
    let left: Vec<_> = backlog.iter().map(|point| point[1].as_f64().unwrap()).collect();
    assert_eq!(left[0], talent_sync_sources::generate::Generator::new(1_000, 1).count() as f64);
    assert!(left.is_sorted_by(|earlier, later| earlier >= later) && left.ends_with(&[0., 0.]), "{left:?}");
}

#[test]
fn a_catch_up_and_a_re_emit_count_only_what_came_while_the_job_was_down() {
    let world = World::without_topics();
    assert_eq!(median(&job(&world, &["--scenario", "catch-up"]), "events"), 300.);
    assert!((301.0..600.).contains(&median(&job(&world, &["--scenario", "re-emit"]), "events")));
}

#[test]
fn contenders_take_turns_and_a_cluster_is_metered_by_process() {
    let world = World::without_topics();
    let finished = bench(&world, &["--json", "--runs", "2", "--variant", "pair:processes=2"]).succeeded();
    let turns = ["1 of 2: talent-sync", "1 of 2: pair", "2 of 2: talent-sync", "2 of 2: pair"];
    assert!(turns.map(|turn| finished.stderr.find(turn).expect(turn)).is_sorted());

    let [job, pair] = &contenders(&finished)[..] else { panic!("{}", finished.stdout) };
    let rate = |run: usize| pair["runs"][run]["figures"]["events_per_second"].as_f64().unwrap();
    assert!((median(pair, "events_per_second") - (rate(0) + rate(1)) / 2.).abs() < 1e-6);
    let ratio = pair["summary"]["events_per_second"]["ratio_to_job"].as_f64().unwrap();
    assert!((ratio - median(pair, "events_per_second") / median(job, "events_per_second")).abs() < 1e-6);
    assert!(median(pair, "cpu_contender_process_1_seconds") < median(pair, "cpu_contender_seconds"));
}

#[test]
fn a_peer_is_measured_from_outside_and_a_wrong_one_gets_no_figure() {
    let world = World::without_topics();
    let right = format!("right=sleep 1; echo ready; exec '{BINARY}' run");
    let stray = format!("'{BINARY}' generate --objects 1 --seed 9 --cities 0");
    let wrong = format!("wrong={stray}; echo ready; exec '{BINARY}' run");
    let finished =
        bench(&world, &["--json", "--peer", &right, "--peer", &wrong, "--peer", "dead=echo oops >&2; exit 3"]);

    let [job, right, wrong, dead] = &contenders(&finished)[..] else { panic!("{}", finished.stdout) };
    assert_eq!(median(right, "events"), median(job, "events"));
    assert!(median(right, "ready_seconds") >= 1. && median(right, "backfill_topic_lag_p50_ms") > 0.);
    for (peer, cause) in [(wrong, "was never sent"), (dead, "exit status: 3"), (dead, "oops")] {
        assert_contains(peer["failure"].as_str().unwrap(), cause);
        assert_eq!((peer["summary"].to_string(), peer["runs"].to_string()), ("{}".into(), "[]".into()));
    }
    let log = finished.failed();
    assert_contains(&log, "no figures for wrong, dead");
    assert_nothing_is_left(&world, &log);
}

#[test]
fn a_slice_is_checked_as_far_as_it_goes_and_a_floor_gives_only_a_rate() {
    let world = World::without_topics();
    let (slow, wrong) = (partial_peer("slow", 1), partial_peer("wrong", 2));
    let floor = "floor=echo ready; sleep 0.1; echo done $TALENT_SYNC_BENCH_EVENTS";
    let peers = ["--peer", &slow, "--slice", "slow=2s", "--peer", &wrong, "--slice", "wrong=2s"];
    let finished = bench(&world, &[&peers[..], &["--peer", floor, "--rate-only", "floor", "--json"]].concat());

    let [job, slow, wrong, floor] = &contenders(&finished)[..] else { panic!("{}", finished.stdout) };
    assert_eq!((median(slow, "events"), &slow["runs"][0]["is_slice"]), (300., &Value::Bool(true)));
    let whole_ms = median(job, "events") / median(slow, "events_per_second") * 1e3;
    assert!((median(slow, "backfill_postgres_lag_max_ms") / whole_ms - 1.).abs() < 0.01, "{slow}");
    assert_contains(wrong["failure"].as_str().unwrap(), "which no event says");
    assert_eq!(median(floor, "events"), median(job, "events"));
    assert!(floor["summary"].as_object().unwrap().keys().all(|figure| !figure.contains("lag")));
}

#[test]
fn keep_leaves_the_loaded_database_and_says_where() {
    let world = World::without_topics();
    let kept = &job(&world, &["--keep", "--shape", "huge-project", "--live-rate=0"])["kept"];
    let name = kept["database"].as_str().unwrap();
    let mut client = postgres::Client::connect(&format!("{}&dbname={name}", world.url), postgres::NoTls).unwrap();
    let largest = client.query_one("SELECT max(objects_total) FROM analytics.project_aggregates", &[]);
    let left = leftovers(&world, &format!("/{name}"));
    world.sql(&format!("DROP DATABASE {name} WITH (FORCE)"));

    assert_eq!(largest.unwrap().get::<_, i64>(0), 150);
    assert!(left.0 == 1 && left.1 > INPUT_TOPICS.len());
    assert_eq!(kept["topic_prefix"], world.kafka().name(&format!("{name}.")));
}

#[test]
fn ctrl_c_stops_the_peer_and_removes_the_scratch_space() {
    let (world, note) = (World::without_topics(), file(b""));
    let peer = format!("stuck=echo ready; echo $$ > '{}'; exec sleep 600", note.path().display());
    let bench = Job::spawn(world.command(&[&TINY[..], &["--peer", &peer]].concat()));
    let id: u32 = eventually(|| std::fs::read_to_string(&note).unwrap().trim().parse());
    bench.signal(Signal::SIGINT);

    let log = bench.wait().failed();
    assert_contains(&log, "interrupted");
    assert!(!std::fs::exists(format!("/proc/{id}")).unwrap());
    assert_nothing_is_left(&world, &log);
}

#[test]
fn settings_reach_the_job_and_those_that_make_no_sense_are_refused() {
    let world = World::without_topics();
    for (arguments, message) in [
        (&["--set", "epoch-max-events=0"][..], "0 is not in 1..=1000000"),
        (&["--set", "epoch-size=1"], "no setting named epoch-size"),
        (&["--set", "topic-prefix=real."], "chooses the job's topic-prefix itself"),
        (&["--set", "database-url=x"], "may be secret"),
        (&["--slice", "nobody=1s"], "no --peer is named nobody"),
        (&["--peer", "a=true", "--peer", "a=true"], "two contenders are named a"),
        (&["--peer", "a=true", "--scenario", "re-emit"], "peers run only in --scenario first-load"),
        (&["--html", "/nowhere/page.html"], "cannot write /nowhere/page.html"),
    ] {
        assert_contains(&bench(&world, arguments).failed(), message);
    }
    assert_contains(&World::without_kafka().fails(&["bench"]), "set --brokers");
}
