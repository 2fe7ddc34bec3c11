//! A database from before `analytics` had more than projects: schema 11, projector version 1.

use serde_json::Value;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::log::Entry;

use crate::harness::*;
use crate::model::scenario::{log, log_event};
use crate::model::{Op, stored};

const OLD_SCHEMA: u32 = 11;

/// The same log and rows, in the tables and forms of that time.
fn as_of_the_old_release(current: &World) -> World {
    let old = World::without_kafka();
    old.sql(
        "CREATE SCHEMA sync; CREATE TABLE sync.migrations (version int, name text, applied_on text, checksum text)",
    );
    for name in current.rows(&format!(
        "SELECT 'V' || version || '__' || name FROM sync.migrations WHERE version <= {OLD_SCHEMA} ORDER BY version"
    )) {
        old.sql(&std::fs::read_to_string(format!("{}/migrations/{name}.sql", env!("CARGO_MANIFEST_DIR"))).unwrap());
    }
    let (mut from, mut to) = (current.connect(), old.connect());
    to.batch_execute("SET session_replication_role = replica").unwrap();
    let tables = "SELECT attrelid::regclass::text, string_agg(quote_ident(attname), ', ') FROM pg_attribute
                  JOIN pg_stat_user_tables ON relid = attrelid WHERE attnum > 0 AND attgenerated = '' GROUP BY 1";
    // The handbook's triggers write to `sync.handbook_changes`, which must come after it.
    for row in to.query(&format!("{tables} ORDER BY 1"), &[]).unwrap() {
        let (table, columns): (&str, &str) = (row.get(0), row.get(1));
        to.batch_execute(&format!("DELETE FROM {table}")).unwrap();
        let mut rows = to.copy_in(&format!("COPY {table} ({columns}) FROM STDIN")).unwrap();
        std::io::copy(&mut from.copy_out(&format!("COPY {table} ({columns}) TO STDOUT")).unwrap(), &mut rows).unwrap();
        rows.finish().unwrap();
    }
    let sequences = "SELECT format('SELECT setval(''%I.%I'', %s)', schemaname, sequencename, last_value)
                     FROM pg_sequences WHERE last_value IS NOT NULL";
    old.sql(&current.sql(sequences));
    old.sql(&format!(
        "DELETE FROM sync.migrations WHERE version > {OLD_SCHEMA}; UPDATE sync.writer SET projector_version = 1"
    ));
    for row in to.query("SELECT backlog FROM sync.backlogs", &[]).unwrap() {
        let text: &str = row.get(0);
        let aged = aged(serde_json::from_str(text).unwrap()).to_string();
        to.execute("UPDATE sync.backlogs SET backlog = $2 WHERE backlog = $1", &[&text, &aged]).unwrap();
    }
    old
}

fn aged(backlog: Value) -> Value {
    match backlog {
        Value::Object(fields) if fields.contains_key("AcceptStatus") => "AcceptStatus".into(),
        Value::Object(mut fields) => {
            fields.retain(|name, _| !["kept_facts", "facts", "dropped_price"].contains(&&**name));
            fields.into_iter().map(|(name, value)| (name, aged(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(aged).collect(),
        other => other,
    }
}

fn lane(mark: Entry, events: &[Event]) -> Chunk {
    let mut chunk = Chunk::default().behind(Some(&mark));
    events.iter().for_each(|event| log_event(event, &mut chunk));
    chunk
}

#[test]
fn a_database_of_the_first_projector_gains_analytics_from_its_log_and_republishes_no_object() {
    let current = World::without_kafka();
    let (sold, orphan) =
        (|flat: Event| flat.with("status", "sold"), |version| object(9, version).with("buildingId", id(BUILDING, 9)));
    current.import(&[country(1, 1), city(1, 1), developer(1, 1), project(1, 1).with("cityId", 1), building(1, 1)]);
    // History is still to come, so the job keeps what overtakes it.
    current.sql(&format!("INSERT INTO sync.checkpoints VALUES ('{OBJECTS}', 0, 0, NULL, 1, 1)"));
    let job = current.start(&[]);
    current.import(&[object(1, 1), object(2, 1), object(3, 1).with("price", 0), object(5, 1), orphan(1)]);
    current.import(&[
        sold(object(1, 2)).with("price", 200),
        object(2, 2).with("price", 0),
        sold(orphan(2)).with("price", 0),
    ]);
    current.pin(3, "local_price = 70");
    let mut overtaking = lane(Entry::Overtaking(vec![0]), &[sold(object(4, 5)), object(4, 6)]);
    log(&Op::AcceptStatus(4), &mut overtaking);
    current.queue(&overtaking);
    current.wait_for("SELECT (SELECT count(*) FROM sync.inbox), count(*) FROM sync.pin_changes", "0 0");
    job.stop();

    let old = as_of_the_old_release(&current);
    assert_eq!(
        old.sql(r#"SELECT count(*), count(*) FILTER (WHERE backlog LIKE '%"AcceptStatus"]%') FROM sync.backlogs"#),
        "2 1"
    );
    let published = old.outbox(UPSERTED).len();
    let _jobs = [&current, &old].map(|world| {
        world.pin(3, "local_price = NULL");
        world.pin(3, "pin_status = 'Sold'");
        let job = world.start(&[]);
        world.wait_for("SELECT count(*) FROM sync.pin_changes", "0");
        job
    });
    let assert_alike = |sales: &str| {
        let [expected, found] = [&current, &old].map(|world| stored::view(world, |topic| world.outbox(topic)));
        assert_eq!(found, expected);
        assert_eq!(
            old.sql("SELECT right(property_object_id::text, 1), units, price FROM analytics.sales ORDER BY 1, 2"),
            sales
        );
        old.assert_aggregates_match_rows();
        old.ok(&["verify"]);
    };
    assert_alike("1 1 200.00; 3 1 70.00; 4 -1 100.00");
    assert_eq!(fields(&old.outbox(UPSERTED)[published..], &["id"]), [id(OBJECT, 3)], "only PIN's change is news");

    // What the old backlogs and rows did not hold is needed only now.
    for world in [&current, &old] {
        world.queue(&lane(Entry::History, &[object(4, 1).with("price", 50)]));
        world.import(&[building(9, 1), sold(object(2, 3)).with("price", 0)]);
    }
    assert_alike("1 1 200.00; 2 1 100.00; 3 1 70.00; 4 -1 100.00; 4 1 100.00; 9 1 100.00");
}

#[test]
fn an_upgrade_gives_way_to_pins_transaction_and_leaves_a_dismissed_conflict_dismissed() {
    let current = World::without_kafka();
    current.import(&parents_and([object(1, 1), object(2, 1)]));
    current.pin(1, "pin_status = 'Reserved'");
    current.import(&[object(1, 2).with("status", "sold").with("price", 0)]);
    current.ok(&["dead-letters", "dismiss", "1"]);

    let old = as_of_the_old_release(&current);
    let mut crm = old.connect();
    crm.batch_execute(&format!("SET deadlock_timeout = '200ms'; BEGIN; {}", update_object(2, "pin_status = 'Booked'")))
        .unwrap();
    let job = Job::spawn(old.command(&["run", "--until-caught-up"]));
    job.wait_for_log("the migration waits for other transactions");
    crm.batch_execute("TABLE analytics.project_aggregates; COMMIT").unwrap();
    job.wait().succeeded();

    assert_eq!(old.object(1, "dropped_price"), "100.00");
    assert_eq!(old.sql("SELECT state FROM sync.dead_letters"), "Dismissed");
    old.assert_aggregates_match_rows();
}
