//! Versions, parents, inheritance and outgoing events, from Kafka to Kafka.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn ac1_redeliveries_and_stale_versions_change_and_publish_nothing() {
    let world = World::new();
    let first_v5 = object(1, 5).with("price", 500);
    world.sync(&parents_and([first_v5.clone(), object(1, 3).with("price", 300)]));
    world.sync(&[object(1, 4).with("price", 400), object(1, 5).with("price", 555), first_v5]);

    assert_eq!(world.object(1, "replica_version, price"), "5 500.00");
    assert_eq!(fields(&world.kafka().read(UPSERTED), &["replicaVersion", "price"]), ["5 500.0"]);
    assert!(world.kafka().read(PRICES).is_empty());
    assert_eq!(world.ok(&["log", "--topic", "property-objects"]).stdout.lines().count(), 5);
}

#[test]
fn ac2_snapshots_leave_pins_columns_alone() {
    let world = World::new();
    world.sync(&one_of_each(1));
    assert_eq!(
        world.sql("SELECT d.status, p.status FROM chessboard.developers d, chessboard.projects p"),
        "Draft Draft"
    );
    for table in TABLES {
        world.sql(&format!("UPDATE chessboard.{table} SET description = 'ours'"));
    }
    world.sql(r#"UPDATE chessboard.developers SET status = 'Published', legal_info = '{"a": 1}'"#);
    world.sql(
        "UPDATE chessboard.projects SET status = 'Published', financing = '1', legal_info = '2', highlights = '3'",
    );
    world.pin(1, "pin_status = 'Reserved', hold_expires_at = '2001-01-01Z', local_price = 90");

    world.sync(&one_of_each(2));

    for table in TABLES {
        assert_eq!(world.sql(&format!("SELECT replica_version, description FROM chessboard.{table}")), "2 ours");
    }
    assert_eq!(world.sql("SELECT status, legal_info FROM chessboard.developers"), r#"Published {"a": 1}"#);
    assert_eq!(
        world.sql("SELECT status, financing, legal_info, highlights FROM chessboard.projects"),
        "Published 1 2 3"
    );
    assert_eq!(
        world.object(1, "status, hold_expires_at = '2001-01-01Z', local_price, price"),
        "Reserved t 90.00 90.00"
    );
}

#[test]
fn ac3_children_that_came_first_land_with_their_last_ancestor_across_restarts() {
    let world = World::new();
    world.sync(&[object(1, 1), object(1, 2).with("price", 110)]);
    world.sync(&[building(1, 1), object(1, 3).with("price", 120).with("status", "sold")]);
    world.sync(&[project(1, 1)]);
    assert_eq!(world.object(1, "1"), "");
    assert!(world.kafka().read(PRICES).is_empty());

    world.sync(&[developer(1, 1)]);

    assert_eq!(world.object(1, "replica_version, status, tenant_id"), format!("3 Sold {}", id(DEVELOPER, 1)));
    assert_eq!(fields(&world.kafka().read(PRICES), &["oldPrice", "newPrice"]), ["100.0 110.0", "110.0 120.0"]);
    assert_eq!(fields(&world.kafka().read(STATUSES), &["oldStatus", "newStatus"]), ["Free Sold"]);
    assert_eq!(world.sql("SELECT count(*) FROM sync.backlogs"), "0");
    assert_eq!(world.ok(&["log"]).stdout.lines().count(), 6, "nothing was replayed");
    assert_eq!(world.sql("SELECT count(DISTINCT xmin::text) FROM (SELECT xmin FROM chessboard.developers UNION ALL SELECT xmin FROM chessboard.property_objects) x"), "1");
}

#[test]
fn children_before_parents_in_one_batch_land_in_one_commit() {
    let world = World::without_kafka();
    let counts = world.import(&[object(1, 1), building(1, 1), project(1, 1), developer(1, 1)]);
    assert_eq!((&counts["applied"], &counts["waiting"]), (&json!(4), &json!(0)));
    assert_eq!(world.sql("SELECT epoch, (SELECT count(*) FROM sync.waits) FROM sync.writer"), "1 0");
    assert_eq!(world.object(1, "project_id"), id(PROJECT, 1));
}

#[test]
fn ac4_a_decorative_enum_falls_back_and_an_unknown_status_is_a_dead_letter() {
    let world = World::new();
    let job = world.start(&[]);
    let unknown_status = object(2, 1).with("status", "mortgaged");
    world.kafka().send(&[
        developer(1, 1),
        project(1, 1).with("type", "Castle").with("class", "Deluxe").with("constructionStatus", "Dreamt"),
        building(1, 1),
        layout_group(1, 1),
        layout(1, 1).with("schemas", json!([{"kind": "Hologram", "url": "u"}])),
        object(1, 1).with("windowViews", json!(["PARK", "Moon"])),
        unknown_status.clone(),
    ]);

    world.wait_for("SELECT window_views FROM chessboard.property_objects", "{Park,Street}");
    world.wait_for("SELECT schemas FROM chessboard.layouts", r#"[{"url": "u", "kind": "Plan2D"}]"#);
    assert_eq!(
        world.sql("SELECT type, class, construction_status FROM chessboard.projects"),
        "ResidentialComplex Comfort UnderConstruction"
    );
    world.wait_for(
        "SELECT code, convert_from(raw, 'UTF8') FROM sync.dead_letters",
        &format!("CHESSBOARD_SYNC_UNKNOWN_STATUS {}", unknown_status.value),
    );
    job.wait_for_metric(r#"chessboard_sync_unknown_enum_total{enum="WindowView",value="Moon"}"#, |count| count == 1.);
    job.wait_for_log("Moon");
}

#[test]
fn ac6_each_applied_snapshot_is_published_with_its_row() {
    let world = World::new();
    let full = object(1, 7)
        .with("number", "12А")
        .with("floor", -1)
        .with("section", "2")
        .with("rooms", 0)
        .with("price", 5_000_000)
        .with("windowViews", json!(["Yard"]))
        .with("capacity", 2)
        .with("layout", json!({"id": id(LAYOUT, 1), "square": 25.5, "livingSquare": 14}));
    world.sync(&[&one_of_each(1)[..OBJECT], &[full]].concat());

    for (kind, topic) in UPSERTED_TOPICS.into_iter().enumerate() {
        let keys: Vec<_> = world.kafka().read_raw(topic).into_iter().map(|(key, _)| key).collect();
        assert_eq!(keys, [id(kind, 1)]);
    }
    let (_, text) = world.kafka().read_raw(UPSERTED).remove(0);
    assert_contains(&text, r#""price":5000000.00"#);
    let mut message: Value = serde_json::from_str(&text).unwrap();
    assert!(message["eventId"].take().as_str().unwrap().parse::<uuid::Uuid>().is_ok());
    assert!(message["payload"]["version"].take().as_u64().unwrap() < 1 << 53);
    let expected = json!({
        "eventId": null, "occurredAt": "2026-03-01T10:00:00Z", "correlationId": "property_objects-1-v7", "contractVersion": 1,
        "payload": {
            "version": null, "id": id(OBJECT, 1), "externalTalentId": id(OBJECT, 1), "tenantId": id(DEVELOPER, 1),
            "syncSource": "TalentChessboard", "createdByUserId": "system-talent-sync", "replicaVersion": 7,
            "lastSyncedAt": "2026-03-01T10:00:00Z", "buildingId": id(BUILDING, 1), "projectId": id(PROJECT, 1),
            "layoutId": id(LAYOUT, 1), "currencyId": 1, "number": "12А", "floor": -1, "section": "2", "rooms": 0,
            "capacity": 2, "windowViews": ["Yard"], "totalArea": 25.5, "livingArea": 14.0, "talentStatus": "Free",
            "talentPrice": 5e6, "status": "Free", "statusSource": "TalentSync", "price": 5e6,
        },
    });
    assert_eq!(message, expected);
    let aggregates = fields(&world.kafka().read(AGGREGATES), &["id", "objectsFree", "avgPricePerM2", "sellThrough"]);
    assert_eq!(aggregates.last().unwrap(), &format!("{} 1 196078.43 0.0", id(PROJECT, 1)));
    assert_eq!(world.sql("SELECT count(*) FROM sync.outbox"), "0");
}

#[test]
fn ac6_a_commit_that_fails_at_its_outbox_stores_nothing() {
    let world = World::new();
    world.sync(&parents_and([]));
    let stored = "SELECT (SELECT sum(next_offset) FROM sync.checkpoints), (SELECT sum(records) FROM sync.log),
                         (SELECT count(*) FROM chessboard.property_objects), objects_total FROM analytics.project_aggregates";
    world.sql("ALTER TABLE sync.outbox ADD CONSTRAINT broken CHECK (false)");
    world.kafka().send(&[object(1, 1)]);
    assert_contains(&world.fails(&["run", "--until-caught-up"]), "broken");
    assert_eq!(world.sql(stored), "3 3 0 0");

    world.sql("ALTER TABLE sync.outbox DROP CONSTRAINT broken");
    world.catch_up();
    assert_eq!(world.sql(stored), "4 4 1 1");
    assert_eq!(world.kafka().read(UPSERTED).len(), 1);
}

#[test]
fn an_object_follows_its_layout_and_its_building_and_counts_once() {
    let world = World::without_kafka();
    let in_project_2 = |event: Event| event.with("projectId", id(PROJECT, 2));
    let with_layout = |version, layout: Value| object(1, version).with("layout", json!({"id": layout}));
    let totals = "SELECT objects_total FROM analytics.project_aggregates ORDER BY project_id";
    world.import(&parents_and([project(2, 1), in_project_2(building(2, 1)), layout_group(1, 1), layout(1, 1)]));

    for (version, layout, shown) in
        [(1, json!(null), "-"), (2, json!(id(LAYOUT, 1)), &id(LAYOUT, 1)), (3, json!(null), "-")]
    {
        world.import(&[with_layout(version, layout)]);
        assert_eq!((world.object(1, "layout_id").as_str(), world.sql(totals).as_str()), (shown, "1; 0"));
    }

    world.import(&[object(1, 4).with("buildingId", id(BUILDING, 2)), building(1, 2).with("name", "Другой")]);
    assert_eq!((world.object(1, "building_id"), world.sql(totals)), (id(BUILDING, 2), "0; 1".into()));

    world.import(&[object(1, 5).with("buildingId", id(BUILDING, 9)).with("status", "sold").with("floor", 3)]);
    assert_eq!(world.object(1, "building_id, replica_version, floor, status"), format!("{} 4 - Sold", id(BUILDING, 2)));
    assert_eq!(world.sql(totals), "0; 1");

    world.import(&[building(9, 1)]);
    assert_eq!(world.object(1, "building_id, replica_version, floor"), format!("{} 5 3", id(BUILDING, 9)));
    assert_eq!(world.sql(totals), "1; 0");
    world.assert_aggregates_match_rows();
}

#[test]
fn descendants_follow_a_parent_that_moves_and_name_it_as_their_cause() {
    let world = World::without_kafka();
    world.import(&one_of_each(1));
    world.import(&[developer(1, 2).with("tenantId", id(TENANT, 1))]);
    world.import(&[project(1, 2).with("currencyId", 2)]);

    for table in TABLES {
        assert_eq!(world.sql(&format!("SELECT tenant_id FROM chessboard.{table}")), id(TENANT, 1));
    }
    let upserted = world.outbox(UPSERTED);
    let causes: Vec<_> = upserted.iter().map(|message| message["correlationId"].as_str().unwrap()).collect();
    assert_eq!(causes, ["property_objects-1-v1", "developers-1-v2", "projects-1-v2"]);
    assert_eq!(fields(&upserted, &["replicaVersion", "currencyId"]), ["1 1", "1 1", "1 2"]);
    assert!(
        upserted.is_sorted_by(|one, next| one["payload"]["version"].as_i64() < next["payload"]["version"].as_i64())
    );
    assert_eq!(world.outbox(UPSERTED_TOPICS[BUILDING]).len(), 2, "a building has no currency to change");
    assert_eq!(world.outbox(AGGREGATES).len(), 1, "the measures never changed");
}

#[test]
fn another_spelling_of_the_same_price_is_no_price_change() {
    let world = World::new();
    world.kafka().send(&parents_and([]));
    for (version, price) in [(1, "1.10"), (2, "1.1"), (3, "\"1.1000\""), (4, "11e-1")] {
        let text = object(1, version).with("price", "PRICE").value.to_string().replace("\"PRICE\"", price);
        world.kafka().send_raw(OBJECTS, Some(0), b"key", Some(text.as_bytes()));
    }
    world.catch_up();
    assert_eq!(world.object(1, "replica_version, price"), "4 1.10");
    assert!(world.kafka().read(PRICES).is_empty());
}

#[test]
fn the_largest_amounts_and_versions_are_exact() {
    let world = World::without_kafka();
    let extreme =
        |number| object(number, i64::MAX).with("price", "999999999999999.99").with("layout", json!({"square": "0.01"}));
    world.import(&parents_and([extreme(1), extreme(2)]));
    world.import(&[object(1, i64::MAX)]);
    assert_eq!(world.object(1, "replica_version, price"), "9223372036854775807 999999999999999.99");
    assert_eq!(world.sql("SELECT avg_price_per_m2 FROM analytics.project_aggregates"), "99999999999999999.00");
}
