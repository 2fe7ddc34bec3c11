//! Live events overtake their history in any interleaving, and the end is that of offset order.

use std::cell::Cell;
use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::log::Entry;

use super::{dataflow, seeded};
use crate::harness::*;
use crate::model::scenario::{log, snapshot};
use crate::model::{Model, Op, Snapshot, View, stored};

/// Topics have no order among them, with lanes or without. So a sale has one right project and
/// currency only if they do not depend on whether its building's or project's events came first.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Moves {
    Anything,
    /// Among parents that are all there from the start.
    Flats,
    /// And parents come at any time.
    Nothing,
}

#[derive(Clone, Debug)]
struct Load {
    moves: Moves,
    /// Committed before either lane.
    opening: Vec<Snapshot>,
    history: Vec<Snapshot>,
    live: Vec<Snapshot>,
    /// How many of each lane every commit takes, and the workers to restart with before it.
    commits: Vec<(usize, usize, Option<usize>)>,
}

fn load() -> impl Strategy<Value = Load> {
    let commits = vec((0..6_usize, 0..4_usize, option::weighted(0.15, 1..=3_usize)), 5..20);
    let moves = select(&[Moves::Anything, Moves::Anything, Moves::Flats, Moves::Nothing][..]);
    (vec(snapshot(), 20..60), vec(snapshot(), 5..30), commits, any::<bool>(), moves).prop_map(
        |(mut history, mut live, commits, has_stale_live, moves)| {
            (0..).zip(&mut history).for_each(|(time, snapshot)| snapshot.delay(time, 6));
            (if has_stale_live { 20 } else { 200 }..)
                .zip(&mut live)
                .for_each(|(time, snapshot)| snapshot.delay(time, 4));
            // A live snapshot that turns out stale may have made a row, which stays. In offset order that
            // row comes only once the history's parents have, so they all come.
            let every_parent = (DEVELOPER..OBJECT).flat_map(|kind| (1..=3).map(move |number| (kind, number)));
            let template = live[0];
            let every_parent = every_parent.map(|key| Snapshot { key, version: 99, ..template });
            let mut opening = Vec::from_iter(every_parent.clone().filter(|_| moves == Moves::Flats));
            live.extend(every_parent.filter(|_| has_stale_live));
            for snapshot in opening.iter_mut().chain(&mut history).chain(&mut live) {
                let (kind, number) = snapshot.key;
                if moves == Moves::Nothing || moves == Moves::Flats && kind != OBJECT {
                    (snapshot.parent, snapshot.inherited) = (1 + number % 3, Some(number % 2 + 1));
                }
                // A flat that comes Sold has no sale.
                if snapshot.status == "Sold" && snapshot.version < 4 {
                    snapshot.status = "Free";
                }
            }
            Load { moves, opening, history, live, commits }
        },
    )
}

impl Load {
    fn commits(&self) -> Vec<(Vec<Chunk>, Option<usize>)> {
        let (mut history, mut live) = (self.history.iter(), self.live.iter());
        let chunk = |mark, snapshots: Vec<&Snapshot>| {
            let mut chunk = Chunk::default().behind(Some(&mark));
            snapshots.into_iter().for_each(|snapshot| log(&Op::Talent(*snapshot), &mut chunk));
            chunk
        };
        let commit = |(old, new, restart): (usize, usize, _)| {
            (
                vec![
                    chunk(Entry::History, history.by_ref().take(old).collect()),
                    chunk(Entry::Overtaking(vec![0]), live.by_ref().take(new).collect()),
                ],
                restart,
            )
        };
        let lanes = self.commits.iter().copied().chain([(0, usize::MAX, None), (usize::MAX, 0, None)]).map(commit);
        [(vec![chunk(Entry::History, self.opening.iter().collect())], None)].into_iter().chain(lanes).collect()
    }

    fn model_of(&self, lanes: [&[Snapshot]; 2]) -> View {
        let mut model = Model::default();
        self.opening
            .iter()
            .chain(lanes.into_iter().flatten())
            .for_each(|snapshot| _ = model.apply(&Op::Talent(*snapshot)));
        model.commit();
        model.view()
    }

    /// Returns whether the history mattered: with the lanes the other way round, the rows would differ.
    fn check(&self, found: View) -> Result<bool, TestCaseError> {
        let expected = self.model_of([&self.history, &self.live]);
        let open =
            |view: &View| view.waits.iter().filter(|wait| wait.contains("Waiting")).cloned().collect::<BTreeSet<_>>();
        prop_assert_eq!(open(&found), open(&expected));
        prop_assert_eq!(
            (&found.rows, &found.aggregates, &found.open_letters),
            (&expected.rows, &expected.aggregates, &expected.open_letters)
        );
        prop_assert_eq!(&found.prices, &expected.prices);
        let cells = if self.moves == Moves::Anything { 6 } else { 8 };
        let sales = |view: &View| -> Vec<String> {
            view.sales.iter().map(|sale| sale.split(' ').take(cells).collect::<Vec<_>>().join(" ")).collect()
        };
        prop_assert_eq!(sales(&found), sales(&expected));
        for (id, events) in &found.events {
            let row: Vec<_> = found.rows.iter().find(|row| row.starts_with(id)).unwrap().split(' ').collect();
            for (is_status, last) in [(true, row[row.len() - 2]), (false, row[row.len() - 1])] {
                let steps = events.iter().filter(|event| event.starts_with(char::is_alphabetic) == is_status);
                let ends: Vec<_> = steps.flat_map(|event| event.split(' ').take(2)).chain([last]).skip(1).collect();
                prop_assert!(ends.chunks(2).all(|link| link[0] == link[1]), "{} has a broken chain: {:?}", id, events);
            }
        }
        Ok(self.model_of([&self.live, &self.history]).rows != expected.rows)
    }
}

#[test]
fn the_dataflow_ends_as_in_offset_order() {
    let (mattered, sales) = (Cell::new(0), [const { Cell::new(0) }; 3]);
    let check = |(load, workers): (Load, usize)| {
        let epochs = load.commits().into_iter().map(|(chunks, _)| [chunks, Vec::new()]).collect();
        let found = dataflow::run(epochs, workers).pop().unwrap();
        sales[load.moves as usize].update(|sales| sales + found.sales.len());
        mattered.set(mattered.get() + u32::from(load.check(found)?));
        Ok(())
    };
    seeded(60).run(&(load(), 1..=3_usize), check).unwrap();
    assert!(mattered.get() >= 20 && sales.iter().all(|sales| sales.get() >= 10), "{mattered:?} {sales:?}");
}

#[test]
fn the_job_ends_as_in_offset_order_across_restarts() {
    let check = |load: Load| {
        let world = World::without_kafka();
        // An idle job forgets what overtook, unless some partition's history is still to come.
        world.ok(&["migrate"]);
        for topic in INPUT_TOPICS {
            world.sql(&format!("INSERT INTO sync.checkpoints VALUES ('{topic}', 0, 0, NULL, 1, 1)"));
        }
        let mut job = world.start(&[]);
        for (chunks, restart) in load.commits() {
            if let Some(workers) = restart {
                drop(job);
                job = world.start(&["--workers", &workers.to_string()]);
            }
            chunks.iter().for_each(|chunk| world.queue(chunk));
            world.wait_for("SELECT count(*) FROM sync.inbox", "0");
        }
        load.check(stored::view(&world, |topic| world.outbox(topic)))?;
        world.assert_aggregates_match_rows();
        world.ok(&["verify"]);
        Ok(())
    };
    seeded(6).run(&load(), check).unwrap();
}
