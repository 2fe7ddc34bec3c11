use serde_bytes::Bytes;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::Kind;
use talent_sync_model::log::{Entry, Origin};

use crate::harness::*;

const ABSURD: i64 = i64::MAX;

fn revoke(world: &World, event: &Event) -> String {
    let said = world.ok(&["revoke", event.value["eventId"].as_str().unwrap()]).stdout;
    world.ok(&["verify"]);
    said
}

#[test]
fn a_revoked_event_gives_way_to_the_highest_other_and_never_returns() {
    let (world, bad) = (World::without_kafka(), object(1, ABSURD).with("price", 1).with("status", "sold"));
    world.import(&parents_and([object(1, 1), bad.clone(), object(1, 3).with("price", 300), object(1, 2)]));
    world.pin(1, "description = 'ours'");
    assert_contains(&world.ok(&["revoke", bad.value["eventId"].as_str().unwrap(), "--dry-run"]).stdout, "Dry run");
    assert_eq!(world.object(1, "status"), "Sold");

    assert_contains(&revoke(&world, &bad), "takes version 3");
    assert_eq!(world.object(1, "replica_version, status, price, description"), "3 Free 300.00 ours");
    assert_eq!(fields(&world.outbox(STATUSES), &["newStatus"]), ["Sold", "Free"]);
    assert_eq!(world.outbox(PRICES).len(), 2);
    assert_eq!(world.sql("SELECT count(*) FROM sync.backlogs WHERE is_waiting"), "0");

    let counts = world.import(&[bad.clone(), object(1, 3), object(1, 4)]);
    assert_eq!((&counts["applied"], &counts["stale"]), (&1.into(), &2.into()));
    assert_contains(&revoke(&world, &bad), "already revoked");
    assert_contains(&world.fails(&["revoke", &id(OBJECT, 1)]), "the log has no event");
    world.assert_aggregates_match_rows();
}

#[test]
fn with_no_other_event_the_row_stays_and_any_version_follows() {
    let (world, bad) = (World::without_kafka(), object(1, ABSURD).with("status", "sold"));
    let orphan = object(2, ABSURD).with("buildingId", id(BUILDING, 9));
    world.import(&parents_and([bad.clone(), orphan.clone()]));
    assert_contains(&revoke(&world, &bad), "any version is accepted next");
    revoke(&world, &orphan);
    assert_eq!(world.object(1, "status"), "Sold");
    assert_eq!(world.sql("SELECT state FROM sync.waits"), "Cancelled");
    world.import(&[object(1, 0), object(2, 0), building(9, 1)]);
    assert_eq!(world.sql("SELECT replica_version, status FROM chessboard.property_objects"), "0 Free; 0 Free");
}

#[test]
fn a_sale_stays_final_only_if_another_event_reported_it() {
    let (world, sold) = (World::without_kafka(), |number, version| object(number, version).with("status", "sold"));
    let (bad, old) = (sold(1, ABSURD), sold(2, 2));
    world.import(&parents_and([sold(1, 1), object(1, 2), bad.clone(), object(2, 1), old.clone(), object(2, 3)]));
    let _job = world.start(&[]);
    revoke(&world, &bad);
    assert_contains(&revoke(&world, &old), "keeps version 3");
    assert_eq!(world.object(1, "replica_version, status"), "2 Sold");
    assert_eq!(world.object(2, "replica_version, status"), "3 Free");
    assert_eq!(world.sql("SELECT entity_id FROM sync.dead_letters WHERE state = 'Open'"), id(OBJECT, 1));
}

#[test]
fn a_replacement_waits_for_its_parent_across_restarts() {
    let (world, bad) = (World::without_kafka(), object(1, ABSURD));
    world.import(&parents_and([bad.clone(), object(1, 2).with("buildingId", id(BUILDING, 2))]));
    revoke(&world, &bad);
    assert_eq!(world.import(&[object(1, 2)])["stale"], 1);
    world.import(&[building(2, 1)]);
    assert_eq!(world.object(1, "replica_version, building_id"), format!("2 {}", id(BUILDING, 2)));
}

#[test]
fn a_handbook_replacement_obeys_the_iso_rule_and_renames_its_region() {
    let (world, code) = (World::without_kafka(), country(1, ABSURD).with("isoAlpha2", "XX"));
    let name = city(1, ABSURD).in_region(1, "Опечатка", 1).at(5);
    world.import(&[country(1, 1), code.clone(), country(2, 1).with("isoAlpha2", "C1"), city(1, 1), name.clone()]);
    revoke(&world, &code);
    revoke(&world, &name);
    assert_eq!(world.sql("SELECT name FROM handbook.regions"), "Орловская область");
    assert_eq!(world.sql("SELECT code FROM sync.dead_letters WHERE state = 'Open'"), "HANDBOOK_SYNC_ISO_CONFLICT");
    world.import(&[country(2, 2), code]);
    assert_eq!(world.sql("SELECT replica_version, iso_alpha2 FROM handbook.countries ORDER BY id"), "1 C1; 2 C2");
}

#[test]
fn an_event_logged_during_the_revocation_is_not_lost() {
    let (world, bad) = (World::without_kafka(), object(1, ABSURD));
    world.import(&parents_and([object(1, 1), bad.clone()]));
    // With no job running, this is logged only when the command commits its own entry.
    let (late, mut chunk) = (object(1, 2).value.to_string(), Chunk::default());
    chunk.push(&Entry::Record {
        kind: Kind::PropertyObject,
        origin: Origin::Talent,
        value: Some(Bytes::new(late.as_bytes())),
    });
    world.queue(&chunk);
    assert_contains(&revoke(&world, &bad), "Applied 1 more");
    assert_eq!(world.object(1, "replica_version"), "2");
}

#[test]
fn a_region_named_by_a_revoked_event_takes_the_latest_other_name() {
    let (world, name) = (World::without_kafka(), "SELECT name FROM handbook.regions");
    let (from_the_future, absurd) =
        (city(1, 1).in_region(1, "Junk", 1).at(700), city(1, ABSURD).in_region(1, "New", 1).at(3));
    world.import(&[country(1, 1), city(1, 1).in_region(1, "Old", 1), city(2, 1).in_region(1, "New", 1).at(2)]);
    world.import(&[from_the_future.clone(), absurd.clone()]);
    assert_eq!(world.sql(name), "Junk");
    for event in [from_the_future, absurd] {
        revoke(&world, &event);
        assert_eq!(world.sql(name), "New");
    }
    world.import(&[city(2, 2).in_region(1, "Newer", 1).at(4)]);
    assert_eq!(world.sql(name), "Newer");
    world.ok(&["verify"]);
}
