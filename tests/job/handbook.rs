//! Reference data: regions, ISO codes, archiving, and geography on projects.

use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use serde_json::json;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::log::Entry;

use crate::harness::*;

const REGIONS: &str = "SELECT id, name, country_id FROM handbook.regions ORDER BY id";
const CITIES: &str = "SELECT id, replica_version, country_id, region_id FROM handbook.cities ORDER BY id";
const LETTERS: &str = "SELECT entity_id, code, state FROM sync.dead_letters ORDER BY id";
const REGION_TOPIC: &str = "pin.handbook.regions.v1";

/// Returns the outcome. The HTTP tests cover the way in that administrators use.
fn archive(world: &World, kind: Kind, number: i64, is_archived: bool) -> String {
    world.queue(
        &Chunk::split([Entry::Archive { entity: EntityRef::numbered(kind, number), is_archived, actor: "admin" }])
            .next()
            .unwrap(),
    );
    world.ok(&["run", "--until-caught-up"]);
    world.sql("SELECT actor, action, outcome, detail FROM handbook.archive_audit ORDER BY id DESC LIMIT 1")
}

#[test]
fn four_topics_give_five_tables_and_five_compacted_topics() {
    let world = World::new();
    let russia = country(1, 3).with("isoAlpha3", "RUS").with("defaultCurrencyId", 643).with("defaultLanguageId", "1");
    world.ok(&["pause"]);
    world.sync(&[russia, city(5_000_000, 2).with("id", 5_000_000_000_i64), currency(1, 1), language(1, 1)]);
    assert_eq!(world.sql("SELECT id, replica_version, is_archived, name, iso_alpha2, iso_alpha3, default_currency_id, default_language_id FROM handbook.countries"), "1 3 f Россия C1 RUS 643 1");
    assert_eq!((world.sql(CITIES), world.sql(REGIONS)), ("5000000000 2 1 1".into(), "1 Орловская область 1".into()));

    let kafka = world.kafka();
    for (table, key, names, expected) in [
        ("countries", "1", &["id", "replicaVersion", "isoAlpha2", "isoAlpha3", "isArchived"][..], "1 3 C1 RUS false"),
        ("regions", "1", &["id", "name", "countryId", "lastEventAt"], "1 Орловская область 1 2026-03-01T10:00:00Z"),
        ("cities", "5000000000", &["id", "name", "countryId", "regionId"], "5000000000 Орёл 1 1"),
        ("currencies", "1", &["isoCode", "symbol"], "RU1 ₽"),
        ("languages", "1", &["isoCode", "name"], "l1 Русский"),
    ] {
        let topic = format!("pin.handbook.{table}.v1");
        assert_eq!(
            (kafka.read_raw(&topic)[0].0.as_str(), fields(&kafka.read(&topic), names)),
            (key, vec![expected.to_owned()])
        );
        let name = kafka.name(&topic);
        let configs =
            kafka.wait(kafka.admin.describe_configs(&[ResourceSpecifier::Topic(&name)], &AdminOptions::new())).unwrap();
        assert_eq!(configs[0].as_ref().unwrap().get("cleanup.policy").unwrap().value.as_deref(), Some("compact"));
    }
    assert_contains(&world.sql_error("UPDATE handbook.cities SET is_archived = true"), "TS002");
    world.ok(&["republish", "regions"]);
    assert_eq!(world.outbox(REGION_TOPIC).len(), 1);
}

#[test]
fn a_city_waits_for_its_country_and_brings_its_region_when_it_lands() {
    let world = World::new();
    let job = world.start(&["--wait-deadline", "0s"]);
    world.kafka().send(&[city(1, 1), city(2, 1), city(2, 1).in_region(1, "Орловщина", 1).at(5)]);
    world.wait_for("SELECT parent_type, parent_id, state, children FROM sync.waits", "country 1 Expired 2");
    world.wait_for("SELECT sum(next_offset) FROM sync.checkpoints", "3");
    assert_eq!((world.sql(CITIES), world.sql(REGIONS)), Default::default());
    job.stop();

    world.sync(&[country(1, 1)]);
    assert_eq!((world.sql(CITIES), world.sql(REGIONS)), ("1 1 1 1; 2 1 1 1".into(), "1 Орловщина 1".into()));
    assert_eq!(world.sql("SELECT state FROM sync.waits"), "ResolvedLate");
    let announced = fields(&world.kafka().read(HANDBOOK_DLQ), &["entityId", "code", "state"]);
    assert_eq!(announced, ["1 HANDBOOK_SYNC_COUNTRY_NOT_FOUND Open", "1 HANDBOOK_SYNC_COUNTRY_NOT_FOUND Resolved"]);
    assert!(world.kafka().read(DLQ).is_empty());
}

#[test]
fn the_latest_city_event_names_the_region_even_if_only_a_resync_brings_it() {
    let world = World::without_kafka();
    world.import(&[country(1, 1), city(1, 1).in_region(1, "First", 1), city(2, 1).in_region(1, "First", 1)]);
    for (event, name) in [
        (city(2, 2).in_region(1, "Renamed", 1).at(10), "Renamed"),
        (city(1, 2).in_region(1, "Older, but late", 1).at(5), "Renamed"),
        (city(1, 3).in_region(1, "Tied, with the lower id", 1).at(10), "Renamed"),
        (city(1, 4).in_region(1, "Renamed", 1).at(11), "Renamed"),
        (city(1, 3).in_region(1, "A stale version", 1).at(20), "Renamed"),
        (city(1, 4).in_region(1, "Resynced", 1).with("name", "Changes nothing").at(30), "Resynced"),
    ] {
        world.import(&[event]);
        assert_eq!(world.sql("SELECT name FROM handbook.regions"), name);
    }
    assert_eq!(fields(&world.outbox(REGION_TOPIC), &["name"]), ["First", "Renamed", "Resynced"]);
    assert_eq!(
        world.sql("SELECT name, last_event_at = '2026-03-01T10:11Z' FROM handbook.cities WHERE id = 1"),
        "Орёл t"
    );
    let seen = "SELECT aggregate_type, external_id, replica_version FROM handbook.talent_sync_states
                WHERE last_seen_at = (SELECT committed_at FROM sync.writer) ORDER BY 1";
    assert_eq!(world.sql(seen), "city 1 4; region 1 -");
}

#[test]
fn a_rename_or_a_move_republishes_exactly_the_projects_that_show_it() {
    let world = World::without_kafka();
    let geography =
        "SELECT region_id, country_name, region_name, city_name, currency_code FROM chessboard.projects ORDER BY id";
    world.import(&[
        developer(1, 1),
        project(1, 1).with("cityId", 1),
        project(2, 1).with("cityId", 2),
        building(1, 1),
        object(1, 1),
    ]);
    assert_eq!(world.sql(geography), "- - - - -; - - - - -");
    world.import(&[country(1, 1), currency(1, 1), city(1, 1).in_region(1, "A", 1), city(2, 1).in_region(2, "B", 1)]);
    assert_eq!(world.sql(geography), "1 Россия A Орёл RU1; 2 Россия B Орёл RU1");

    let untouched = world.object(1, "xmin");
    for (event, expected) in [
        (city(3, 1).in_region(1, "A2", 1).at(1), &["1 Россия A2 Орёл"][..]),
        (city(2, 2).in_region(2, "B", 1).at(2), &[]),
        (city(2, 3).in_region(1, "A2", 1).at(3), &["1 Россия A2 Орёл"]),
        (city(1, 2).with("name", "Мценск").with("region", json!(null)), &["null Россия null Мценск"]),
        (country(1, 2).with("name", "РФ"), &["null РФ null Мценск", "1 РФ A2 Орёл"]),
    ] {
        world.sql("DELETE FROM sync.outbox");
        world.import(std::slice::from_ref(&event));
        let mut published = world.outbox(UPSERTED_TOPICS[PROJECT]);
        published.sort_by_key(|message| message["payload"]["id"].to_string());
        assert_eq!(fields(&published, &["regionId", "countryName", "regionName", "cityName"]), expected);
        assert!(published.iter().all(|message| message["correlationId"] == event.value["correlationId"]));
        assert_eq!(world.sql("SELECT topic FROM sync.outbox WHERE topic ~ 'chessboard' AND topic !~ 'project-up'"), "");
    }
    assert_eq!(world.sql(REGIONS), "1 A2 1; 2 B 1");
    assert_eq!(world.object(1, "xmin"), untouched);
}

#[test]
fn a_region_changes_country_only_once_its_unarchived_cities_agree() {
    let world = World::without_kafka();
    world.import(&[country(1, 1), country(2, 1), city(1, 1), city(2, 1), city(3, 1)]);
    assert_eq!(world.import(&[city(1, 9).with("countryId", 2)])["dead"], 1);
    assert_eq!(
        world.import(&[city(1, 2).in_region(1, "Moved", 2).at(1), city(2, 2).in_region(1, "Moved", 2)])["dead"],
        2
    );
    assert_eq!(
        (world.sql(CITIES), world.sql(REGIONS)),
        ("1 1 1 1; 2 1 1 1; 3 1 1 1".into(), "1 Орловская область 1".into())
    );
    assert_contains(
        &world.ok(&["dead-letters", "show", "1"]).stdout,
        "the region is in country 1, but its city is in country 2",
    );

    assert_eq!(archive(&world, Kind::City, 3, true), "admin Archive Done -");
    assert_eq!((world.sql(CITIES), world.sql(REGIONS)), ("1 2 2 1; 2 2 2 1; 3 1 1 1".into(), "1 Moved 2".into()));
    assert_eq!(world.sql("SELECT entity_id, entity_version FROM sync.dead_letters WHERE state = 'Open'"), "1 9");
    world.import(&[city(1, 9).in_region(1, "Moved", 2)]);
    assert_eq!(world.sql("SELECT DISTINCT code, state FROM sync.dead_letters"), "HANDBOOK_SYNC_GEO_MISMATCH Resolved");
}

#[test]
fn two_records_swap_their_iso_codes_and_a_third_gets_one_when_it_is_free() {
    let world = World::without_kafka();
    let codes = "SELECT id, iso_code FROM handbook.currencies ORDER BY id";
    world.import(&[
        currency(1, 1),
        currency(2, 1),
        currency(3, 1).with("isoCode", "ru1"),
        currency(1, 2).with("isoCode", "RU2"),
    ]);
    assert_eq!(world.sql(codes), "1 RU1; 2 RU2");
    let conflict = world.json(&["dead-letters", "list", "--entity", "3", "--code", "ISO_CONFLICT"]);
    assert_eq!(conflict[0]["detail"], "payload.isoCode: currency 1 holds the code RU1");

    world.import(&[currency(2, 2).with("isoCode", "RU1")]);
    assert_eq!(world.sql(codes), "1 RU2; 2 RU1");
    world.import(&[currency(2, 3).with("isoCode", "KZT")]);
    assert_eq!(world.sql(codes), "1 RU2; 2 KZT; 3 ru1");
    assert_eq!(world.sql(LETTERS), "3 HANDBOOK_SYNC_ISO_CONFLICT Resolved; 1 HANDBOOK_SYNC_ISO_CONFLICT Resolved");

    world.import(&[
        country(1, 1).with("isoAlpha3", ""),
        country(2, 1).with("isoAlpha3", ""),
        language(1, 1).with("isoCode", "KZT"),
    ]);
    assert_eq!(world.sql("SELECT count(*) FROM sync.backlogs"), "0");
}

#[test]
fn archiving_frees_a_code_and_restoring_a_record_whose_code_is_taken_is_refused() {
    let world = World::without_kafka();
    world.import(&[country(1, 1), country(2, 1).with("isoAlpha2", "c1")]);
    assert_eq!(archive(&world, Kind::Country, 2, true), "admin Archive NotFound -");
    assert_eq!(archive(&world, Kind::Country, 1, true), "admin Archive Done -");
    assert_eq!(archive(&world, Kind::Country, 1, true), "admin Archive Unchanged -");
    assert_eq!(archive(&world, Kind::Country, 1, false), "admin Restore Refused country 2 holds the code C1");
    assert_eq!(
        fields(&world.outbox("pin.handbook.countries.v1"), &["id", "isArchived"]),
        ["1 false", "1 true", "2 false"]
    );
    assert_contains(&world.ok(&["log", "--all", "--entity", "1"]).stdout, r#""restore":{"actor":"admin""#);
}

#[test]
fn a_newer_event_restores_an_archived_record_and_a_resync_does_not() {
    let world = World::without_kafka();
    let archived = "SELECT c.is_archived, r.is_archived FROM handbook.cities c, handbook.regions r";
    world.import(&[country(1, 1), city(1, 1)]);
    archive(&world, Kind::City, 1, true);
    archive(&world, Kind::Region, 1, true);
    let job = world.start(&[]);
    world.import(&[city(1, 1).at(1)]);
    assert_eq!(world.sql(archived), "t t");
    world.import(&[city(1, 2).at(2)]);
    assert_eq!(world.sql(archived), "f f");
    job.wait_for_log("a newer event restored an archived record");
    job.wait_for_metric("handbook_sync_auto_restores_total", |restores| restores == 2.);
    assert_eq!(job.metric("handbook_sync_stale_events_total"), Some(1.));
    assert_eq!(job.metric("chessboard_sync_stale_events_total"), Some(0.));
}

#[test]
fn a_handbook_event_that_does_not_fit_is_a_dead_letter_that_names_its_field() {
    let world = World::without_kafka();
    let mut old_contract = language(1, 1);
    old_contract.value["contractVersion"] = json!(1);
    world.import(&[old_contract, country(40_000, 1), city(1, 1).with("region", json!({"id": 1, "countryId": 1}))]);
    assert_eq!(
        world.rows("SELECT entity_id, split_part(detail, ':', 1) FROM sync.dead_letters WHERE code = 'HANDBOOK_SYNC_SCHEMA_MISMATCH' ORDER BY id"),
        ["1 contractVersion", "- payload.id", "1 payload.region.name"]
    );
    world.import(&[language(1, 1)]);
    assert_eq!(world.json(&["dead-letters", "list", "--code", "SCHEMA_MISMATCH"]).as_array().unwrap().len(), 2);
}

#[test]
fn a_resync_closes_the_letter_of_a_mended_city_and_sees_the_region_of_a_waiting_one() {
    let world = World::without_kafka();
    world.import(&[country(1, 1), country(2, 1), city(1, 1), city(2, 1), city(2, 2).in_region(1, "Moved", 2)]);
    world.import(&[city(1, 1).with("countryId", 2), country(3, 1).with("name", "я".repeat(600))]);
    world.import(&[city(1, 1).at(1)]);
    let open =
        "SELECT entity_id, split_part(detail, ',', 1) FROM sync.dead_letters WHERE state = 'Open' AND entity_id <> '2'";
    assert_eq!(world.sql(open), "3 payload.name: 1200 bytes");

    world.import(&[city(2, 2).in_region(1, "Moved", 2).at(2)]);
    let seen = "SELECT aggregate_type FROM handbook.talent_sync_states, sync.writer WHERE last_seen_at = committed_at ORDER BY 1";
    assert_eq!((world.sql(seen), world.sql(REGIONS)), ("city; region".into(), "1 Орловская область 1".into()));
}
