//! Every relation of schema `analytics`, on histories that are mostly sales and moves.

use proptest::prelude::*;

use super::{Reached, dataflow, seeded, whole_job};
use crate::model::market::market;
use crate::model::scenario::Commit;
use crate::model::stored::{ANALYTICS_TABLES, view};

const CASES: [&str; 19] = [
    "sale by PIN",
    "sale on a released hold",
    "cancellation by PIN",
    "cancellation by Talent",
    "sale at a dropped price",
    "sale at a local price",
    "sale before the row",
    "sale in a building yet to come",
    "move, then sale",
    "sale, then move",
    "sale, then new currency",
    "sale between a move and its undoing",
    "Reserved",
    "Booked",
    "no rooms",
    "no currency",
    "two currencies in a developer",
    "two currencies in a city",
    "two currencies in a region",
];

#[test]
fn the_dataflow_derives_the_models_aggregates_prices_and_sales_however_they_are_batched() {
    let reached = Reached::default();
    let check = |(commits, workers): (Vec<Commit>, usize)| dataflow::check(&commits, workers, &reached);
    seeded(24).run(&(market(), 1..=3_usize), check).unwrap();
    reached.assert(&CASES);
}

#[test]
fn every_relation_equals_its_query_from_scratch_across_restarts_and_a_rebuild() {
    let (reached, restarts) = (Reached::default(), std::cell::Cell::new(0));
    let check = |mut commits: Vec<Commit>| {
        restarts.set(restarts.get() + commits.iter().filter(|commit| commit.restart.is_some()).count());
        let later = commits.split_off(commits.len() * 2 / 3);
        let mut run = whole_job::Run::start();
        // Compiling the query from scratch would take longer than running it.
        run.world.sql("SET jit = off");
        let play = |run: &mut whole_job::Run, commit| {
            run.play(commit, &reached).inspect(|()| run.world.assert_aggregates_match_rows())
        };
        commits.into_iter().try_for_each(|commit| play(&mut run, commit))?;

        run.world.sql(&format!("TRUNCATE {}", ANALYTICS_TABLES.map(|table| format!("analytics.{table}")).join(", ")));
        run.world.ok(&["rebuild"]);
        prop_assert_eq!(view(&run.world, |topic| run.world.outbox(topic)), run.model.view());
        run.world.assert_aggregates_match_rows();
        later.into_iter().try_for_each(|commit| play(&mut run, commit))?;
        run.world.ok(&["verify"]);
        Ok(())
    };
    seeded(6).run(&market(), check).unwrap();
    reached.assert(&CASES);
    assert!(restarts.get() >= 3, "only {} restarts", restarts.get());
}
