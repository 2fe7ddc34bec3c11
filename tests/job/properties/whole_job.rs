//! The binary on a real database, with PIN's SQL, races for row locks, and restarts by `kill -9`.

use postgres::Client;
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

/// A job and the model, side by side.
pub struct Run {
    job: Job,
    crm: Client,
    pub world: World,
    pub model: Model,
    /// The objects that jobs since killed were raced for.
    redone: f64,
}

impl Run {
    pub fn start() -> Self {
        let world = World::without_kafka();
        Self { job: world.start(&["--workers", "2"]), crm: world.connect(), world, model: Model::default(), redone: 0. }
    }

    fn races(&self) -> f64 {
        self.redone + self.job.metric("talent_sync_redone_objects_total").unwrap()
    }

    pub(super) fn play(&mut self, commit: Commit, reached: &Reached) -> Result<(), TestCaseError> {
        let Commit { pin, entries, is_race, restart } = commit;
        let (claims, writes): (Vec<_>, Vec<_>) = pin.into_iter().partition(|op| matches!(op, Op::Claim(..)));
        for op in claims {
            write_as_pin(&mut self.crm, &op, &mut self.model)?;
            self.world.wait_for(IS_IDLE, "t");
        }
        if restart.is_some() {
            self.redone = self.races();
            self.job.signal(nix::sys::signal::Signal::SIGKILL);
        }
        let Self { job, crm, world, model, .. } = self;
        crm.batch_execute("BEGIN").unwrap();
        writes.iter().try_for_each(|op| write_as_pin(crm, op, model))?;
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
            *job = world.start(&["--workers", &workers.to_string()]);
        }
        world.wait_for(IS_IDLE, "t");
        prop_assert_eq!(view(world, |topic| world.outbox(topic)), model.view());
        reached.note(model);
        Ok(())
    }
}

#[test]
fn the_job_agrees_with_the_model_across_workers_races_and_restarts() {
    let (reached, redone) = (Reached::default(), std::cell::Cell::new(0.));
    let check = |commits: Vec<Commit>| {
        let mut run = Run::start();
        commits.into_iter().try_for_each(|commit| run.play(commit, &reached))?;
        redone.set(redone.get() + run.races());
        run.world.assert_aggregates_match_rows();
        run.world.ok(&["verify"]);
        Ok(())
    };
    seeded(20).run(&history(), check).unwrap();
    reached.assert_all();
    eprintln!("{} objects were raced for", redone.get());
    assert!(redone.get() >= 5., "only {} objects were raced for", redone.get());
}
