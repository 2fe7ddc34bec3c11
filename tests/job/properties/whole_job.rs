//! The binary on a real database, with PIN's SQL, races for row locks, and restarts by `kill -9`.

use proptest::prelude::*;
use talent_sync_model::chunk::Chunk;

use super::{Reached, seeded};
use crate::harness::*;
use crate::model::scenario::{Commit, history, log};
use crate::model::stored::{view, write_as_pin};
use crate::model::{Model, Op};

/// Nothing is left to commit. A claim counts until the job has logged it.
const IS_IDLE: &str = "
    SELECT NOT EXISTS (SELECT FROM sync.inbox) AND NOT EXISTS (SELECT FROM sync.pin_changes)
       AND (SELECT count(*) FROM sync.developer_claims) = 2 * count(*)
       AND count(*) FILTER (WHERE id NOT IN (SELECT id FROM sync.developer_claims)) = 0
    FROM chessboard.developers WHERE sync_source = 'Manual'";

#[test]
fn the_job_agrees_with_the_model_across_workers_races_and_restarts() {
    let (reached, redone) = (Reached::default(), std::cell::Cell::new(0.));
    let count_races = |job: &Job| redone.set(redone.get() + job.metric("talent_sync_redone_objects_total").unwrap());
    let check = |commits: Vec<Commit>| {
        let (world, mut model) = (World::without_kafka(), Model::default());
        let (mut job, mut crm) = (world.start(&["--workers", "2"]), world.connect());
        for Commit { pin, entries, is_race, restart } in commits {
            let (claims, writes): (Vec<_>, Vec<_>) = pin.into_iter().partition(|op| matches!(op, Op::Claim(..)));
            for op in claims {
                write_as_pin(&mut crm, &op, &mut model)?;
                world.wait_for(IS_IDLE, "t");
            }
            if restart.is_some() {
                count_races(&job);
                job.signal(nix::sys::signal::Signal::SIGKILL);
            }
            crm.batch_execute("BEGIN").unwrap();
            writes.iter().try_for_each(|op| write_as_pin(&mut crm, op, &mut model))?;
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
            prop_assert_eq!(view(&world, |topic| world.outbox(topic)), model.view());
            reached.note(&model);
        }
        count_races(&job);
        world.assert_aggregates_match_rows();
        world.ok(&["verify"]);
        Ok(())
    };
    seeded(20).run(&history(), check).unwrap();
    reached.assert_all();
    eprintln!("{} objects were raced for", redone.get());
    assert!(redone.get() >= 5., "only {} objects were raced for", redone.get());
}
