//! The same faults during a first load, while live events overtake it.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::Value;
use talent_sync_model::kind::Kind;
use talent_sync_sources::generate::Generator;

use super::rig::{Fault, Rig};
use super::{Seed, published};
use crate::harness::*;

#[test]
fn a_first_load_with_live_events_ends_as_in_offset_order_whatever_fails() {
    let seed = Seed::chosen();
    let (services, mut rng) = (Services::new(&[Service::Postgres]), StdRng::seed_from_u64(seed.0));
    let (world, in_order) = (World::on(&services), World::without_kafka());
    let event = |made: talent_sync_sources::generate::Event| Event {
        kind: made.kind as usize,
        value: serde_json::from_str(&made.json).unwrap(),
    };
    let mut generator = Generator::new(6_000, seed.0);
    let mut sent: Vec<Event> = generator.by_ref().map(event).collect();
    world.kafka().send(&sent);
    // Only its history can tell that such a flat must stay sold.
    let sold = sent
        .iter()
        .rev()
        .filter(|event| event.kind == Kind::PropertyObject as usize && event.value["payload"]["status"] == "sold");
    let mut unsold: Vec<_> =
        sold.take(60).map(|event| event.clone().with("version", 1_000).with("status", "available")).collect();

    let mut rig = Rig::start(&world, &services, &["--epoch-max-events", "6"]);
    let is_loading = "SELECT count(*) FROM sync.checkpoints WHERE live_from_offset IS NOT NULL";
    for fault in
        [Fault::Kill, Fault::LoseCommitReply, Fault::Rescale, Fault::CutConnections, Fault::CrashPostgres, Fault::Kill]
    {
        rig.arm(fault);
        world.wait_for(is_loading, "2");
        let live: Vec<_> = (0..100).map(|_| event(generator.news())).chain(unsold.drain(..10)).collect();
        world.kafka().send(&live);
        sent.extend(live);
        rig.fire(fault, &mut rng, &mut || {});
    }
    world.wait_for("SELECT count(*) > 100 FROM sync.backlogs WHERE is_overtaking", "t");
    drop(rig);
    world.catch_up();

    assert_eq!(world.ok(&["log"]).stdout.lines().count(), sent.len());
    in_order.import(&sent);
    for table in
        TABLES.map(|table| format!("chessboard.{table}")).into_iter().chain(["analytics.project_aggregates".into()])
    {
        let select = format!("SELECT * FROM {table} ORDER BY 1");
        assert!(world.rows(&select) == in_order.rows(&select), "{table} differs");
    }
    let letters = "SELECT entity_id, code FROM sync.dead_letters WHERE state = 'Open' ORDER BY 1";
    assert!(world.rows(letters).len() > 30 && world.rows(letters) == in_order.rows(letters));
    for (topic, old, new) in [(PRICES, "oldPrice", "newPrice"), (STATUSES, "oldStatus", "newStatus")] {
        let mut last: BTreeMap<String, Value> = BTreeMap::new();
        for payload in published(&world, topic).iter().map(|message| &message["payload"]) {
            let before = last.insert(payload["id"].to_string(), payload[new].clone());
            assert!(before.is_none_or(|before| before == payload[old]), "a broken chain at {payload:?}");
        }
    }
    world.ok(&["verify"]);
}
