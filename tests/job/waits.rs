//! Waits for a parent, and their deadline.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use crate::harness::*;

const WAITS: &str = "SELECT parent_type, right(parent_id, 1), state, children FROM sync.waits ORDER BY parent_id";

fn in_building(number: u32, version: i64, building: u32) -> Event {
    object(number, version).with("buildingId", id(BUILDING, building))
}

#[test]
fn a_wait_counts_its_children_and_ends_resolved_or_cancelled() {
    let world = World::without_kafka();
    world.import(&[in_building(1, 1, 1), in_building(2, 1, 1), in_building(3, 1, 2)]);
    assert_eq!(world.sql(WAITS), "building 1 Waiting 2; building 2 Waiting 1");
    let times = format!("SELECT since, deadline_at - since FROM sync.waits WHERE parent_id = '{}'", id(BUILDING, 1));
    let began = world.sql(&times);
    assert!(began.ends_with(" 00:15:00"));

    world.import(&[in_building(3, 2, 1)]);
    assert_eq!(world.sql(WAITS), "building 1 Waiting 3; building 2 Cancelled 1");

    // The building is received, so it is its project that is missing now.
    world.import(&[building(1, 1), in_building(4, 1, 2)]);
    assert_eq!(world.sql(WAITS), "project 1 Waiting 1; building 1 Resolved 3; building 2 Waiting 1");
    assert_eq!(world.sql(&times), began);
    assert_eq!(world.json(&["status"])["waits"]["Waiting"], 2);
}

#[test]
fn an_expired_wait_has_one_dead_letter_until_its_parent_comes() {
    let world = World::new();
    world.import(&parents_and([]));
    let job = world.start(&["--wait-deadline", "1s"]);
    world.kafka().send(&[in_building(1, 1, 2), in_building(2, 1, 2), in_building(3, 1, 3)]);
    world.wait_for(WAITS, "building 2 Expired 2; building 3 Expired 1");
    job.wait_for_metric(r#"talent_sync_waits{state="Expired"}"#, |waits| waits == 2.);
    job.stop();
    let letters = "SELECT code, right(entity_id, 1), state FROM sync.dead_letters ORDER BY entity_id";
    world.sync(&[in_building(4, 1, 2)]);
    assert_eq!(world.sql(letters), "CHESSBOARD_SYNC_PARENT_NOT_FOUND 2 Open; CHESSBOARD_SYNC_PARENT_NOT_FOUND 3 Open");
    assert_eq!(
        world.sql(
            "SELECT bool_and(opened_at >= deadline_at) FROM sync.dead_letters JOIN sync.waits ON parent_id = entity_id"
        ),
        "t"
    );

    world.sync(&[building(2, 1), in_building(3, 2, 1)]);

    assert_eq!(world.sql(WAITS), "building 2 ResolvedLate 3; building 3 Cancelled 1");
    assert_eq!(
        world.sql(letters),
        "CHESSBOARD_SYNC_PARENT_NOT_FOUND 2 Resolved; CHESSBOARD_SYNC_PARENT_NOT_FOUND 3 Resolved"
    );
    assert_eq!(world.sql("SELECT count(*) FROM chessboard.property_objects"), "4");
    assert_eq!(world.kafka().read(DLQ).len(), 4);
}

#[test]
fn expiry_is_put_off_while_the_parent_might_be_on_its_way() {
    let world = World::new();
    let orphans = lines(&parents_and([in_building(1, 1, 2), in_building(2, 1, 3)]));
    world.ok(&["import", file(orphans.as_bytes()).path().to_str().unwrap(), "--wait-deadline", "0s"]);
    let still_waiting =
        |when: &str| assert_eq!(world.sql(WAITS), "building 2 Waiting 1; building 3 Waiting 1", "{when}");
    world.import(&[developer(1, 2)]);
    still_waiting("an import expires nothing");
    world.ok(&["run", "--until-caught-up", "--brokers", ""]);
    still_waiting("without Kafka");
    world.ok(&["pause"]);
    world.catch_up();
    still_waiting("while paused");
    world.ok(&["resume"]);

    let filler: Vec<_> = (2..=400).map(|version| building(1, version)).collect();
    world.kafka().send(&[filler, vec![building(2, 1)]].concat());
    world.ok(&["run", "--until-caught-up", "--epoch-max-events", "10"]);
    assert_eq!(world.sql(WAITS), "building 2 Resolved 1; building 3 Expired 1", "behind on the parent's topic");
}

#[test]
fn expiry_is_put_off_during_an_import() {
    let world = World::new();
    let _job = world.start(&["--wait-deadline", "0s"]);
    let mut import =
        world.command(&["import", "/dev/stdin"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut input = import.stdin.take().unwrap();
    // More than a chunk, so that the first is committed while the file is still open.
    input.write_all(lines(&vec![object(1, 1); 1_001]).as_bytes()).unwrap();
    world.wait_for(WAITS, "building 1 Waiting 1");

    // Nothing marks an expiry that does not happen, so outlast a survey and two looks at the deadlines.
    std::thread::sleep(Duration::from_millis(2_500));
    assert_eq!(world.sql(WAITS), "building 1 Waiting 1");

    drop(input);
    assert!(import.wait().unwrap().success());
    world.wait_for(WAITS, "building 1 Expired 1");
}
