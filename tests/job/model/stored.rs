//! The product's side of a comparison with the model: PIN's SQL going in, and the tables coming out.

use std::collections::BTreeMap;

use postgres::Client;
use proptest::prelude::*;

use super::scenario::{DAYS, FIRST_DAY};
use super::{Model, Op, View};
use crate::harness::*;

pub const ANALYTICS_TABLES: [&str; 10] = [
    "project_aggregates",
    "project_room_aggregates",
    "building_aggregates",
    "developer_aggregates",
    "city_developer_aggregates",
    "city_aggregates",
    "region_aggregates",
    "project_sales_monthly",
    "price_history",
    "sales",
];

/// Makes PIN's write, which must take effect exactly when the model says so.
pub fn write_as_pin(crm: &mut Client, op: &Op, model: &mut Model) -> Result<(), TestCaseError> {
    let statement = match *op {
        Op::PinStatus(flat, status) => {
            update_object(flat, &format!("pin_status = nullif('{}', '')", status.unwrap_or_default()))
        }
        Op::LocalPrice(flat, price) => {
            update_object(flat, &format!("local_price = nullif({}, 0)", price.unwrap_or_default()))
        }
        Op::Claim(number, true) => format!(
            "INSERT INTO chessboard.developers (name, external_talent_id) VALUES ('', '{}')",
            id(DEVELOPER, number)
        ),
        Op::Claim(number, false) => format!(
            "DELETE FROM chessboard.developers WHERE name = '' AND external_talent_id = '{}'",
            id(DEVELOPER, number)
        ),
        _ => unreachable!("not a write of PIN's"),
    };
    let is_in_transaction = crm.batch_execute("SAVEPOINT before_write").is_ok();
    let result = crm.execute(&statement, &[]);
    if result.is_err() && is_in_transaction {
        crm.batch_execute("ROLLBACK TO before_write").unwrap();
    }
    prop_assert_eq!(matches!(result, Ok(1)), model.apply(op), "{}: {:?}", statement, result);
    Ok(())
}

/// `messages_of` gives a topic's messages.
pub fn view(world: &World, messages_of: impl Fn(&str) -> Vec<serde_json::Value>) -> View {
    let more = [
        "",
        ", region_id, country_name, region_name, city_name, currency_code",
        ", project_id",
        ", project_id",
        ", project_id",
        ", project_id, currency_id, talent_status, status, price",
    ];
    let select = |(table, more)| {
        format!("SELECT id, replica_version, tenant_id{more} FROM chessboard.{table} WHERE sync_source <> 'Manual'")
    };
    let handbook = [
        "replica_version, iso_alpha2 FROM handbook.countries",
        "country_id FROM handbook.regions",
        "replica_version, country_id, region_id FROM handbook.cities",
        "replica_version, iso_code FROM handbook.currencies",
        "replica_version, iso_code FROM handbook.languages",
    ];
    let handbook = handbook.map(|rest| format!("SELECT id, is_archived::text, name, {rest}"));
    let lines = |select: &str| world.rows(select).into_iter().collect();

    let levels = [
        ("project", "project_id"),
        ("project_room", "project_id, rooms"),
        ("building", "building_id"),
        ("developer", "developer_id, currency_id"),
        ("city_developer", "city_id, developer_id, currency_id"),
        ("city", "city_id, currency_id"),
        ("region", "region_id, currency_id"),
    ];
    let aggregates = |(level, key)| {
        let median = if level == "project" { ", median_price_per_m2" } else { "" };
        world.rows(&format!(
            "SELECT '{level}', {key}, objects_free, objects_reserved, objects_booked, objects_sold, objects_hidden,
                    min_price, max_price, min_area, max_area, avg_price_per_m2{median} FROM analytics.{level}_aggregates"
        ))
    };
    let facts = |rest: &str| {
        let day = format!("nullif(least((occurred_at AT TIME ZONE 'UTC')::date - '{FIRST_DAY}', {DAYS}), {DAYS})");
        let mut lines = world.rows(&format!("SELECT property_object_id, {day}, source, {rest}"));
        lines.sort();
        lines
    };

    let mut events: BTreeMap<String, BTreeMap<i64, String>> = BTreeMap::new();
    for (topic, names) in
        [(PRICES, ["oldPrice", "newPrice", "source"]), (STATUSES, ["oldStatus", "newStatus", "statusSource"])]
    {
        for message in messages_of(topic) {
            let payload = &message["payload"];
            let cell = |name| {
                payload[name]
                    .as_f64()
                    .map_or(payload[name].as_str().unwrap_or("-").into(), |price| format!("{price:.2}"))
            };
            let chain = events.entry(cell("id")).or_default();
            assert_eq!(
                chain.insert(payload["version"].as_i64().unwrap(), names.map(cell).join(" ")),
                None,
                "a version is used once"
            );
        }
    }
    View {
        rows: TABLES.into_iter().zip(more).map(select).chain(handbook).flat_map(|select| world.rows(&select)).collect(),
        events: events.into_iter().map(|(id, chain)| (id, chain.into_values().collect())).collect(),
        aggregates: levels.into_iter().flat_map(aggregates).collect(),
        prices: facts("old_price, price, replica_version FROM analytics.price_history"),
        sales: facts("units, price, area, project_id, currency_id FROM analytics.sales"),
        waits: lines("SELECT parent_id, state, children FROM sync.waits"),
        open_letters: lines("SELECT entity_id, code FROM sync.dead_letters WHERE state = 'Open'"),
    }
}
