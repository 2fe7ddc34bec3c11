//! Losing Postgres, and losing the writer's place.

use nix::sys::signal::Signal;

use crate::harness::*;

const LOGGED: &str = "SELECT sum(records) FROM sync.log";
const VERSION: &str = "SELECT replica_version FROM chessboard.property_objects";

fn start(world: &World, url: &str) -> Job {
    Job::spawn(world.command(&["run", "--failure-timeout", FAILURE_TIMEOUT, "--database-url", url]))
}

fn repriced(version: i64) -> [Event; 1] {
    [object(1, version).with("price", 100 * version)]
}

fn assert_prices_went_out_once_up_to(world: &World, version: i64) {
    world.wait_for(VERSION, &version.to_string());
    world.wait_for("SELECT count(*) FROM sync.outbox", "0");
    let mut prices = fields(&world.kafka().read(PRICES), &["newPrice", "version"]);
    prices.dedup();
    let prices: Vec<_> = prices.iter().map(|line| line.split('.').next().unwrap().parse::<i64>().unwrap()).collect();
    assert_eq!(prices, (2..=version).map(|version| 100 * version).collect::<Vec<_>>());
    assert_eq!(world.sql(LOGGED), (3 + version).to_string());
}

#[test]
fn an_epoch_whose_commit_got_no_reply_is_applied_once() {
    let world = World::new();
    world.sync(&parents_and(repriced(1)));
    let proxy = Proxy::to(&world);
    let job = start(&world, &proxy.url);
    for (version, how, cause) in [(2, LostReply::Closed, "connection closed"), (4, LostReply::Silent, "has stalled")] {
        proxy.lose_commit_reply(how);
        world.kafka().send(&repriced(version));
        world.wait_for(VERSION, &version.to_string());
        job.wait_for_log(cause);
        assert!(proxy.has_lost_reply());
        world.kafka().send(&repriced(version + 1));
        assert_prices_went_out_once_up_to(&world, version + 1);
    }
}

#[test]
fn a_writer_whose_connections_go_into_a_black_hole_mid_commit_starts_again() {
    let world = World::new();
    world.sync(&parents_and(repriced(1)));
    let (proxy, mut blocker) = (Proxy::to(&world), world.connect());
    let job = start(&world, &proxy.url);
    stall_a_commit(&world, &mut blocker);
    assert!(proxy.black_hole() >= 3);
    blocker.batch_execute("COMMIT").unwrap();
    job.wait_for_log("lost the connection to Postgres");
    assert_prices_went_out_once_up_to(&world, 2);
}

#[test]
fn a_standby_takes_over_from_a_writer_that_froze_mid_commit_and_that_one_commits_nothing() {
    let world = World::new();
    world.sync(&parents_and(repriced(1)));
    let (frozen, mut blocker) = (start(&world, &world.url), world.connect());
    stall_a_commit(&world, &mut blocker);
    let standby = start(&world, &world.url);
    standby.wait_for_log("waiting as a standby");
    frozen.signal(Signal::SIGSTOP);
    blocker.batch_execute("COMMIT").unwrap();
    world.kafka().send(&repriced(3));
    assert_prices_went_out_once_up_to(&world, 3);

    frozen.signal(Signal::SIGCONT);
    frozen.wait_for_log("waiting as a standby");
    assert_eq!(frozen.metric("talent_sync_commits_total"), Some(0.));
    standby.stop();
    world.kafka().send(&repriced(4));
    assert_prices_went_out_once_up_to(&world, 4);
}

#[test]
fn a_commit_that_waits_for_pin_longer_than_the_failure_timeout_is_no_outage() {
    let world = World::new();
    world.sync(&parents_and(repriced(1)));
    let (job, mut blocker) = (start(&world, &world.url), world.connect());
    stall_a_commit(&world, &mut blocker);
    job.wait_for_metric("talent_sync_commit_blocked_seconds", |blocked| blocked > 4.);
    blocker.batch_execute("COMMIT").unwrap();
    assert_prices_went_out_once_up_to(&world, 2);
    assert!(!job.log().contains("starting again"), "{}", job.log());
}

#[test]
fn the_job_rides_out_a_crash_of_postgres_mid_commit() {
    let services = Services::new(&[Service::Postgres]);
    let world = World::on(&services);
    world.sync(&parents_and(repriced(1)));
    let job = start(&world, &world.url);
    let mut blocker = world.connect();
    stall_a_commit(&world, &mut blocker);
    services.halt(Service::Postgres);
    job.wait_for_log("cannot connect to Postgres");
    assert_eq!((job.get("/health/live").0, job.get("/health/ready").0), (200, 503));
    world.kafka().send(&repriced(3));
    services.start(Service::Postgres);
    world.reconnect();
    assert_prices_went_out_once_up_to(&world, 3);
}

/// Returns when the job has written version 2 to the row, and waits to add it to the log.
fn stall_a_commit(world: &World, blocker: &mut postgres::Client) {
    blocker.batch_execute("BEGIN; LOCK sync.log IN SHARE MODE").unwrap();
    world.kafka().send(&repriced(2));
    world.wait_for(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'",
        "1",
    );
}

#[test]
fn a_job_takes_the_writers_place_from_an_import_that_is_still_reading() {
    let (world, folder) = (World::new(), tempfile::tempdir().unwrap());
    let pipe = folder.path().join("events");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let import = Job::spawn(world.command(&["import", pipe.to_str().unwrap()]));
    let mut pipe = std::fs::File::create(pipe).unwrap();
    std::io::Write::write_all(&mut pipe, lines(&[developer(2, 1)]).as_bytes()).unwrap();
    eventually(|| (world.json(&["status"])["running"] == true).then_some(()).ok_or("no stand-in"));

    let _job = world.start(&[]);
    world.kafka().send(&parents_and(repriced(1)));
    world.wait_for(VERSION, "1");
    drop(pipe);
    assert_contains(&import.wait().succeeded().stdout, "1 applied");
}

#[test]
fn rebuilds_at_the_same_time_take_turns_and_the_job_comes_back() {
    let world = World::new();
    world.sync(&parents_and(repriced(1)));
    let _job = world.start(&[]);
    let rebuilds: Vec<_> = (0..3).map(|_| Job::spawn(world.command(&["rebuild"]))).collect();
    rebuilds.into_iter().for_each(|rebuild| drop(rebuild.wait().succeeded()));
    world.kafka().send(&repriced(2));
    world.wait_for(VERSION, "2");
}
