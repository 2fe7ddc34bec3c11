//! Talent's events and PIN's writes, chosen so that the model's answer does not depend on how the
//! faults cut them into commits.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::*;
use crate::model::handbook::HandbookOp;
use crate::model::scenario::{event_of, pin_write, record, snapshot};
use crate::model::{Model, Op, stored};

/// Talent has the even flats in one round and the odd ones in the next, and PIN the others.
const FLAT_PAIRS: u32 = 15;
const ROUND_EVENTS: i64 = 200;

pub struct Traffic<'a> {
    world: &'a World,
    pub model: Model,
    runner: TestRunner,
    round: u32,
    sent: usize,
    /// PIN's half of the flats, as far as they had rows when the round began.
    listed: Vec<u32>,
}

impl<'a> Traffic<'a> {
    pub fn new(world: &'a World, seed: u64) -> Self {
        let runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
        let mut traffic = Self { world, model: Model::default(), runner, round: 0, sent: 0, listed: Vec::new() };
        // What a city does depends on whether its country came in an earlier commit.
        let countries = [11, 12, 13].map(|number| {
            let mut country = traffic.draw(record());
            (country.key, country.code, country.second_code) = ((COUNTRY, number), number, None);
            Op::Handbook(HandbookOp::Talent(country))
        });
        world.sync(&traffic.events_of(countries.into()));
        traffic
    }

    fn draw<S: Strategy>(&mut self, strategy: S) -> S::Value {
        strategy.new_tree(&mut self.runner).unwrap().current()
    }

    fn events_of(&mut self, ops: Vec<Op>) -> Vec<Event> {
        ops.iter().for_each(|op| _ = self.model.apply(op));
        self.model.commit();
        self.sent += ops.len();
        ops.iter().filter_map(event_of).collect()
    }

    pub fn next_round(&mut self) -> Vec<Event> {
        self.round += 1;
        let (parity, start) = (self.round % 2, i64::from(self.round) * ROUND_EVENTS);
        self.listed =
            (0..FLAT_PAIRS).map(|pair| 2 * pair + 1 - parity).filter(|flat| self.model.is_listed(*flat)).collect();
        let op = |time: i64| {
            if time % 10 == 0 {
                let mut entry = self.draw(record());
                (entry.version, entry.minute) = (entry.version + time / 50, entry.minute + (time / 200) as u32 % 800);
                return Op::Handbook(HandbookOp::Talent(entry));
            }
            let mut snapshot = self.draw(snapshot());
            snapshot.version += time / 10;
            if snapshot.key.0 == OBJECT {
                snapshot.key.1 = 2 * self.draw(0..FLAT_PAIRS) + parity;
                // A sale is final, and flats should last.
                if snapshot.status == "Sold" && self.draw(0..40) > 0 {
                    snapshot.status = "Free";
                }
            }
            Op::Talent(snapshot)
        };
        let ops = (start..start + ROUND_EVENTS).map(op).collect();
        self.events_of(ops)
    }

    pub fn write_as_pin(&mut self) {
        let mut crm = self.world.connect();
        for flat in self.listed.clone().into_iter().step_by(2) {
            let op = self.draw(pin_write(flat..=flat));
            stored::write_as_pin(&mut crm, &op, &mut self.model).unwrap();
        }
    }

    pub fn wait_until_committed(&self) {
        let progress = "SELECT sum(next_offset), (SELECT count(*) FROM sync.pin_changes) FROM sync.checkpoints";
        self.world.wait_for(progress, &format!("{} 0", self.sent));
    }
}
