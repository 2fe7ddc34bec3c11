use serde_json::Value;

use super::tamper;
use crate::analytics::market;
use crate::harness::*;
use crate::model::stored::ANALYTICS_TABLES;

#[test]
fn verify_names_damage_in_every_relation_of_analytics_and_rebuild_mends_it() {
    let world = market();
    // So that keys hold nulls too.
    let flat = |number, version| object(number, version).with("buildingId", id(BUILDING, 4));
    let project = project(4, 1).with("currencyId", Value::Null).with("cityId", 1);
    let sold = flat(11, 2).with("status", "sold");
    world.import(&[project, building(4, 1).with("projectId", id(PROJECT, 4)), flat(11, 1), sold]);
    let contents =
        || ANALYTICS_TABLES.map(|table| world.rows(&format!("SELECT t::text FROM analytics.{table} t ORDER BY 1")));
    let published = || [UPSERTED, PRICES, STATUSES].map(|topic| world.outbox(topic).len());
    let before = (contents(), published());

    for fault in ["changed", "missing", "unexpected"] {
        let mut expected = Vec::new();
        for table in ANALYTICS_TABLES {
            let first = world.sql(&format!(
                "SELECT attname FROM pg_attribute WHERE attrelid = 'analytics.{table}'::regclass AND attnum = 1"
            ));
            let (table, is_fact) = (format!("analytics.{table}"), first == "property_object_id");
            // Nulls sort last, and so does the newest id.
            let last = format!("WHERE ctid = (SELECT ctid FROM {table} t ORDER BY t DESC LIMIT 1)");
            let mut key = world.sql(&format!("SELECT {first} FROM {table} {last}"));
            let damage = match fault {
                "changed" if is_fact => format!("UPDATE {table} SET price = 1 {last}"),
                "changed" => format!("UPDATE {table} SET objects_sold = 77 {last}"),
                "missing" => format!("DELETE FROM {table} {last}"),
                _ if is_fact => format!("INSERT INTO {table} SELECT * FROM {table} {last}"),
                _ => {
                    key = id(if key.contains('-') { PROJECT } else { CITY }, 77);
                    format!(
                        "CREATE TEMP TABLE copy AS SELECT * FROM {table} {last}; UPDATE copy SET {first} = '{key}';
                         INSERT INTO {table} TABLE copy"
                    )
                }
            };
            tamper(&world, &damage);
            // A price or a sale has no key, so a changed one is missed.
            expected.push(format!("{table} 1 {key} {}", if is_fact && fault == "changed" { "missing" } else { fault }));
        }
        let verified = finish(world.command(&["verify", "--json"]));
        let report: Value = serde_json::from_str(&verified.stdout).unwrap();
        let named = report["tables"].as_array().unwrap().iter().map(|found| {
            let (row, text) =
                (&found["rows"][0], |value: &Value| value.as_str().unwrap().split(' ').next().unwrap().to_owned());
            format!("{} {} {} {}", text(&found["table"]), found["differences"], text(&row["key"]), text(&row["fault"]))
        });
        assert_eq!((named.collect::<Vec<_>>(), verified.status.code()), (expected, Some(1)));
        world.ok(&["rebuild"]);
        assert_eq!((contents(), published()), before, "{fault}");
    }
    world.ok(&["verify"]);
}
