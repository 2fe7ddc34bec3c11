//! PIN's agents and Talent's snapshots, all at once on the same few flats.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use postgres::Client;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::harness::*;

const SEED: u64 = 11;
const AGENTS: u64 = 4;
/// Sales are final, so everyone moves on to fresh flats each round.
const FLATS_IN_PLAY: u32 = 3;
const ROUNDS: u32 = 40;
const SNAPSHOTS_A_ROUND: i64 = 15;

/// Each version of a row that either writer committed, noted by a trigger of the test's own.
const AUDIT: &str = "
    CREATE TABLE audit (
        step bigserial, id uuid, by_sync boolean, old_talent text, talent text, old_pin text, pin text, status text, version bigint
    );
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO audit VALUES (DEFAULT, NEW.id, current_setting('talent_sync.writer', true) IS NOT DISTINCT FROM 'on',
                                  OLD.talent_status, NEW.talent_status, OLD.pin_status, NEW.pin_status, NEW.status, NEW.replica_version);
        RETURN NULL;
    END $$;
    CREATE TRIGGER audit AFTER UPDATE ON chessboard.property_objects FOR EACH ROW EXECUTE FUNCTION audit()";

fn flat_in_play(round: i64, rng: &mut StdRng) -> u32 {
    round as u32 * FLATS_IN_PLAY + rng.random_range(1..=FLATS_IN_PLAY)
}

fn act_as_agent(mut crm: Client, mut rng: StdRng, round: &AtomicI64, is_over: &AtomicBool) {
    let writes = [
        "pin_status = 'Reserved'",
        "pin_status = 'Booked'",
        "pin_status = NULL",
        "pin_status = NULL",
        "pin_status = 'Sold'",
    ];
    while !is_over.load(SeqCst) {
        // PIN locks from the highest id down, and the sync from the lowest up.
        let round = round.load(SeqCst);
        let mut flats = [flat_in_play(round, &mut rng), flat_in_play(round, &mut rng)];
        flats.sort_by(|one, other| other.cmp(one));
        let mut transaction = crm.transaction().unwrap();
        let outcome = flats.into_iter().try_for_each(|flat| {
            let price = format!("local_price = nullif({}, 0)", rng.random_range(0..4) * 10);
            transaction.batch_execute(&update_object(
                flat,
                if rng.random_bool(0.3) { &price } else { writes.choose(&mut rng).unwrap() },
            ))?;
            let pause_ms = if rng.random_bool(0.04) { 40 } else { rng.random_range(0..3) };
            std::thread::sleep(Duration::from_millis(pause_ms));
            Ok::<_, postgres::Error>(())
        });
        match outcome {
            Ok(()) => transaction.commit().unwrap(),
            Err(error) => {
                assert!(["TS003", "TS004"].contains(&error.code().unwrap().code()), "PIN must not fail with {error:?}")
            }
        }
        std::thread::sleep(Duration::from_millis(rng.random_range(0..6)));
    }
}

#[test]
fn no_interleaving_of_pin_and_talent_sells_a_flat_twice_or_loses_a_hold() {
    let world = World::new();
    let flats = 1..=ROUNDS * FLATS_IN_PLAY;
    world.sync(&parents_and(flats.clone().map(|flat| object(flat, 0))));
    world.sql(AUDIT);
    let job = world.start(&["--workers", "2"]);

    let (round, is_over, mut sent) = (AtomicI64::new(0), AtomicBool::new(false), BTreeMap::<_, BTreeMap<_, _>>::new());
    std::thread::scope(|scope| {
        for agent in 1..=AGENTS {
            let (crm, rng, round, is_over) = (world.connect(), StdRng::seed_from_u64(SEED + agent), &round, &is_over);
            scope.spawn(move || act_as_agent(crm, rng, round, is_over));
        }
        let mut rng = StdRng::seed_from_u64(SEED);
        for version in 1..=i64::from(ROUNDS) * SNAPSHOTS_A_ROUND {
            round.store((version - 1) / SNAPSHOTS_A_ROUND, SeqCst);
            let flat = flat_in_play(round.load(SeqCst), &mut rng);
            let status = *["Free", "Free", "Free", "Free", "Sold", "Hidden"].choose(&mut rng).unwrap();
            world
                .kafka()
                .send(&[object(flat, version).with("status", status).with("price", rng.random_range(100..103))]);
            sent.entry(id(OBJECT, flat)).or_default().insert(version, status);
            std::thread::sleep(Duration::from_millis(rng.random_range(0..8)));
        }
        is_over.store(true, SeqCst);
    });
    eventually(|| (world.json(&["status"])["unreadRecords"] == 0).then_some(()).ok_or("behind"));
    world.settle();
    let count = |metric| job.metric(metric).unwrap();
    assert!(
        count("talent_sync_redone_objects_total") >= 20.,
        "PIN reached rows between the dataflow's decision and its lock"
    );
    assert!(count("talent_sync_lock_back_offs_total") >= 1., "the sync met PIN's locks");
    job.stop();
    assert_eq!(world.sql("SELECT count(DISTINCT code) FROM sync.dead_letters"), "2", "both kinds of conflict occurred");

    assert_eq!(
        world.sql("SELECT count(*) FROM audit WHERE by_sync AND pin IS DISTINCT FROM old_pin"),
        "0",
        "no hold is lost"
    );
    let (statuses, prices) = (world.kafka().read(STATUSES), world.kafka().read(PRICES));
    let (upserted, mut audit) = (world.kafka().read(UPSERTED), world.connect());
    for flat in flats {
        let id = id(OBJECT, flat);
        let own = |messages: &[Value]| {
            messages.iter().filter(|message| message["payload"]["id"] == id).cloned().collect::<Vec<_>>()
        };
        let expected = statuses_in_row_order(&mut audit, &id, sent.remove(&id).unwrap_or_default());
        let steps: Vec<_> = expected.windows(2).map(|step| step.join(" ")).collect();
        assert_eq!(fields(&own(&statuses), &["oldStatus", "newStatus"]), steps, "flat {flat}, seed {SEED}");

        let (old, new) = (fields(&own(&prices), &["oldPrice"]), fields(&own(&prices), &["newPrice"]));
        let price = world.object(flat, "price::numeric(9, 1)");
        assert_eq!(
            [old, vec![price.clone()]].concat(),
            [vec!["100.0".into()], new].concat(),
            "flat {flat}, seed {SEED}"
        );
        let shown = fields(&own(&upserted), &["status", "price"]);
        assert_eq!(shown.last().unwrap(), &format!("{} {price}", expected.last().unwrap()));
        let mut later = expected.iter().peekable();
        for status in fields(&own(&upserted), &["status"]) {
            while later.next_if(|next| **next != status).is_some() {}
            assert!(later.peek().is_some(), "flat {flat} was published as {status} out of turn");
        }
    }
    world.assert_aggregates_match_rows();
}

/// The statuses that a flat must have gone through, given the order in which Postgres let the two
/// writers at its row. Checks on the way that each version of the row showed the right one.
fn statuses_in_row_order(audit: &mut Client, id: &str, mut snapshots: BTreeMap<i64, &str>) -> Vec<String> {
    let (mut statuses, mut talent) = (vec!["Free".to_owned()], "Free");
    for row in audit
        .query("SELECT pin, version, talent, status FROM audit WHERE id = $1::text::uuid ORDER BY step", &[&id])
        .unwrap()
    {
        let pin: Option<String> = row.get(0);
        statuses.push(pin.clone().unwrap_or(talent.into()));
        let later = snapshots.split_off(&(row.get::<_, i64>(1) + 1));
        for reported in std::mem::replace(&mut snapshots, later).into_values() {
            if talent != "Sold" || pin.is_some() {
                talent = reported;
            }
            statuses.push(pin.clone().unwrap_or(talent.into()));
        }
        assert_eq!((row.get(2), row.get(3)), (talent, statuses.last().unwrap().as_str()), "{id}, seed {SEED}");
    }
    assert!(snapshots.is_empty(), "every snapshot reached the row");
    statuses.dedup();
    statuses
}
