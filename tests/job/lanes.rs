//! A first load from Kafka, with live events that overtake it.

use std::collections::BTreeSet;

use crate::harness::*;

const HISTORY_LEFT: &str = "SELECT coalesce(sum(live_from_offset - next_offset), 0) FROM sync.checkpoints";
const FRESH: &str = "SELECT caught_up FROM analytics.freshness";
const FLATS: u32 = 6_000;

/// Flat 1 is sold at the very end of its partition's history.
fn world_with_history() -> World {
    let world = World::new();
    let flats = (1..=FLATS).map(|number| object(number, 1));
    world
        .kafka()
        .send(&parents_and(flats.chain([object(1, 2).with("price", 200), object(1, 3).with("status", "sold")])));
    world
}

#[test]
fn live_events_and_pins_writes_overtake_the_history_which_still_counts_after_a_kill() {
    let world = world_with_history();
    // One record a commit makes the history last as long as the test needs.
    let job = world.start(&["--epoch-max-events", "1"]);
    world.wait_for("SELECT count(*) FROM sync.checkpoints WHERE live_from_offset IS NOT NULL", "2");
    let newest = [object(1, 4).with("price", 400), object(FLATS, 2).with("price", 500), object(FLATS + 1, 1)];
    world.kafka().send(&newest);
    world.wait_for("SELECT count(*) FROM sync.backlogs WHERE is_overtaking", "3");
    assert_eq!(world.object(1, "replica_version, status, price"), "4 Free 400.00");
    world.pin(FLATS, "local_price = 450");
    eventually(|| {
        fields(&world.kafka().read(UPSERTED), &["id", "price"])
            .contains(&format!("{} 450.0", id(OBJECT, FLATS)))
            .then_some(())
            .ok_or("unpublished")
    });

    let status = world.json(&["status"]);
    assert!(status["unreadHistoryRecords"].as_i64().unwrap() > 100 && world.sql(FRESH) == "f", "{status}");
    assert!(job.metric(r#"talent_sync_lane_unread_records{lane="history"}"#).unwrap() > 0.);
    assert_eq!(job.metric(r#"talent_sync_lane_records_total{lane="live"}"#), Some(6.));
    let event_id = newest[1].value["eventId"].as_str().unwrap();
    assert_contains(&world.fails(&["revoke", event_id]), "may yet bring a better snapshot");
    drop(job);

    world.kafka().send(&[object(FLATS, 3).with("price", 500)]);
    let _job = world.start(&[]);
    world.wait_for(FRESH, "t");
    assert_eq!(world.sql(HISTORY_LEFT), "0");
    assert_eq!(world.sql("SELECT sum(next_offset) FROM sync.checkpoints"), (FLATS + 9).to_string());
    assert_eq!(world.object(1, "replica_version, status, refused_status, price"), "4 Sold Free 400.00");
    assert_eq!(world.object(FLATS, "replica_version, price"), "3 450.00");
    assert_eq!(
        world.sql("SELECT code, entity_version FROM sync.dead_letters"),
        "CHESSBOARD_PROPERTY_OBJECT_INVALID_STATUS_TRANSITION 4"
    );
    world.wait_for("SELECT count(*) FROM sync.backlogs", "0");
    assert_eq!(world.ok(&["log"]).stdout.lines().count() as u32, FLATS + 9);
    let absurd = object(1, 999);
    world.import(std::slice::from_ref(&absurd));
    world.ok(&["revoke", absurd.value["eventId"].as_str().unwrap()]);
    assert_eq!(world.object(1, "replica_version, status"), "4 Sold");
    world.assert_aggregates_match_rows();
    world.ok(&["verify"]);
}

#[test]
fn a_flats_history_is_one_insert_with_every_price_event_and_is_logged_once_across_a_kill() {
    const FLATS: u32 = 2_000;
    let world = World::new();
    let round = |version| (1..=FLATS).map(move |number| object(number, version).with("price", 100 * version));
    world.kafka().send(&parents_and((1..=3).flat_map(round)));
    let job = world.start(&["--epoch-max-events", "4"]);
    let within_windows = "SELECT count(*) > 0 FROM sync.checkpoints WHERE window_from_offset < next_offset";
    world.wait_for(within_windows, "t");
    drop(job);
    assert_eq!(world.sql(within_windows), "t");

    world.catch_up();
    assert_eq!(world.sql(within_windows), "f");
    assert_eq!(world.ok(&["log"]).stdout.lines().count(), parents_and([]).len() + 3 * FLATS as usize);
    let distinct = |topic, names: &[&str]| BTreeSet::from_iter(fields(&world.kafka().read(topic), names));
    assert_eq!(distinct(UPSERTED, &["replicaVersion"]), ["3".to_owned()].into());
    assert_eq!(distinct(PRICES, &["id", "oldPrice", "newPrice"]).len() as u32, 2 * FLATS);
    assert_eq!(world.sql("SELECT count(*) FROM analytics.price_history"), (3 * FLATS).to_string());
    world.ok(&["verify"]);
}

#[test]
fn catching_up_after_a_stop_stays_in_offset_order_and_loses_no_price_event() {
    let world = World::new();
    world.sync(&parents_and([object(1, 1)]));
    world.kafka().send(&(2..=1_500).map(|version| object(1, version).with("price", 100 + version)).collect::<Vec<_>>());
    let job = world.start(&["--epoch-max-events", "50"]);
    world.kafka().send(&[object(1, 1_501).with("price", 1_601)]);
    world.wait_for(
        "SELECT replica_version, (SELECT count(*) FROM sync.outbox) FROM chessboard.property_objects",
        "1501 0",
    );
    assert_eq!(job.metric(r#"talent_sync_lane_records_total{lane="history"}"#), Some(0.));
    assert_eq!(world.kafka().read(PRICES).len(), 1_500);
}

#[test]
fn history_that_kafka_deletes_in_mid_load_halts_until_its_checkpoint_is_set() {
    let world = world_with_history();
    let job = world.start(&["--epoch-max-events", "1"]);
    world.wait_for("SELECT count(*) FROM sync.checkpoints WHERE live_from_offset IS NOT NULL", "2");
    drop(job);
    let (kafka, mut before) = (world.kafka(), rdkafka::TopicPartitionList::new());
    before.add_partition_offset(&kafka.name(OBJECTS), 0, rdkafka::Offset::Offset(2_500)).unwrap();
    kafka.wait(kafka.admin.delete_records(&before, &Default::default())).unwrap();

    assert_contains(&world.fails(&["run", "--until-caught-up"]), "to 2499 were deleted before they were read");
    world.ok(&["checkpoints", "set", OBJECTS, "--partition", "0", "--to", "earliest"]);
    world.catch_up();
    assert_eq!((world.sql(HISTORY_LEFT), world.sql(FRESH)), ("0".into(), "t".into()));
}

#[test]
fn a_live_event_goes_between_the_epochs_of_an_import() {
    let world = World::new();
    world.sync(&parents_and([]));
    let _job = world.start(&["--live-lag", "1ms"]);
    let mut blocker = world.connect();
    blocker.batch_execute("BEGIN; LOCK sync.log IN SHARE MODE").unwrap();
    let flats = file(lines(&(2..=20_000).map(|number| object(number, 1)).collect::<Vec<_>>()).as_bytes());
    let import = Job::spawn(world.command(&["import", flats.path().to_str().unwrap()]));
    world.wait_for("SELECT count(*) FROM sync.inbox", "20");
    world.kafka().send(&[object(1, 1)]);
    drop(blocker);
    import.wait().succeeded();
    let later = "SELECT count(*) > 5000 FROM chessboard.property_objects WHERE xmin::text::bigint >
                 (SELECT xmin::text::bigint FROM chessboard.property_objects ORDER BY id LIMIT 1)";
    assert_eq!(world.sql(later), "t");
}
