//! The binary on a real database, with PIN's SQL, races for row locks, and restarts by `kill -9`.

use std::collections::BTreeMap;

use postgres::Client;
use proptest::prelude::*;
use talent_sync_model::chunk::Chunk;

use super::{Reached, seeded};
use crate::harness::*;
use crate::model::scenario::{Commit, history, log};
use crate::model::{Model, Op, View};

/// Nothing is left to commit. A claim counts until the job has logged it.
const IS_IDLE: &str = "
    SELECT NOT EXISTS (SELECT FROM sync.inbox) AND NOT EXISTS (SELECT FROM sync.pin_changes)
       AND (SELECT count(*) FROM sync.developer_claims) = 2 * count(*)
       AND count(*) FILTER (WHERE id NOT IN (SELECT id FROM sync.developer_claims)) = 0
    FROM chessboard.developers WHERE sync_source = 'Manual'";

#[test]
fn the_job_agrees_with_the_model_across_workers_races_and_restarts() {
    let (reached, redone) = (Reached::default(), std::cell::Cell::new(0.));
    let check = |commits: Vec<Commit>| {
        let (world, mut model) = (World::without_kafka(), Model::default());
        let (mut job, mut crm) = (world.start(&["--workers", "2"]), world.connect());
        for Commit { pin, entries, is_race, restart } in commits {
            let (claims, writes): (Vec<_>, Vec<_>) = pin.into_iter().partition(|op| matches!(op, Op::Claim(..)));
            for op in claims {
                write(&mut crm, &op, &mut model)?;
                world.wait_for(IS_IDLE, "t");
            }
            if restart.is_some() {
                redone.set(redone.get() + job.metric("talent_sync_redone_objects_total").unwrap());
                job.signal(nix::sys::signal::Signal::SIGKILL);
            }
            crm.batch_execute("BEGIN").unwrap();
            writes.iter().try_for_each(|op| write(&mut crm, op, &mut model))?;
            let mut chunk = Chunk::default();
            entries.iter().filter(|op| model.apply(op)).for_each(|op| log(op, &mut chunk));
            model.commit();
            if is_race && restart.is_none() {
                world.queue(&chunk);
                let blocked =
                    "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
                world.wait_for(&format!("SELECT EXISTS ({blocked}) OR NOT EXISTS (SELECT FROM sync.inbox)"), "t");
                crm.batch_execute("COMMIT").unwrap();
            } else {
                crm.batch_execute("COMMIT").unwrap();
                world.queue(&chunk);
            }
            if let Some(workers) = restart {
                job = world.start(&["--workers", &workers.to_string()]);
            }
            world.wait_for(IS_IDLE, "t");
            prop_assert_eq!(view(&world), model.view());
            reached.note(&model);
        }
        world.assert_aggregates_match_rows();
        Ok(())
    };
    seeded(20).run(&history(), check).unwrap();
    reached.assert_all();
    assert!(redone.get() >= 5., "only {} objects were raced for", redone.get());
}

/// Makes PIN's write, which must take effect exactly when the model says so.
fn write(crm: &mut Client, op: &Op, model: &mut Model) -> Result<(), TestCaseError> {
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

fn view(world: &World) -> View {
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

    let mut events: BTreeMap<String, BTreeMap<i64, String>> = BTreeMap::new();
    for (topic, names) in
        [(PRICES, ["oldPrice", "newPrice", "source"]), (STATUSES, ["oldStatus", "newStatus", "statusSource"])]
    {
        for message in world.outbox(topic) {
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
        aggregates: lines(
            "SELECT project_id, objects_free, objects_reserved, objects_booked, objects_sold, objects_hidden,
                    min_price, max_price, min_area, max_area, avg_price_per_m2 FROM analytics.project_aggregates",
        ),
        waits: lines("SELECT parent_id, state, children FROM sync.waits"),
        open_letters: lines("SELECT entity_id, code FROM sync.dead_letters WHERE state = 'Open'"),
    }
}
