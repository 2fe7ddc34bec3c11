//! Seeded random histories, on which the product must agree with the sequential model.
//!
//! `PROPTEST_RNG_SEED` picks other histories, and `PROPTEST_CASES` how many.

mod analytics;
mod dataflow;
mod lanes;
mod whole_job;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::model::Model;

pub fn seeded(cases: u32) -> TestRunner {
    let default = Config::default();
    TestRunner::new(Config {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { default.cases } else { cases },
        rng_seed: if default.rng_seed == RngSeed::Random { RngSeed::Fixed(2027) } else { default.rng_seed },
        failure_persistence: None,
        max_shrink_time: 30_000,
        ..default
    })
}

/// Proves that the histories reached the states that they are meant to.
#[derive(Default)]
struct Reached(RefCell<BTreeSet<String>>);

impl Reached {
    fn note(&self, model: &Model) {
        let view = model.view();
        self.0.borrow_mut().extend(model.handbook.feats.iter().chain(&model.ledger.feats).map(|feat| feat.to_string()));
        let mut seconds = BTreeMap::<_, Vec<_>>::new();
        for cells in view.aggregates.iter().map(|line| line.split(' ').collect::<Vec<_>>()) {
            seconds.entry((cells[0], cells[1])).or_default().push(cells[2]);
        }
        // By the second column of each level's key.
        for ((level, _), found) in seconds {
            self.0.borrow_mut().extend(match level {
                "project_room" if found.contains(&"-") => Some("no rooms".into()),
                "developer" | "city" | "region" if found.ends_with(&["1", "2"]) => {
                    Some(format!("two currencies in a {level}"))
                }
                "developer" if found.contains(&"-") => Some("no currency".into()),
                _ => None,
            });
        }
        let lines = view.waits.iter().chain(&view.open_letters).chain(view.events.values().flatten());
        self.0.borrow_mut().extend(lines.flat_map(|line| line.split(' ')).map(str::to_owned));
    }

    fn assert_all(&self) {
        self.assert(&[
            "Expired",
            "Resolved",
            "ResolvedLate",
            "Cancelled",
            "Crm",
            "Booked",
            "_HOLD_CONFLICT",
            "_TRANSITION",
            "_DUPLICATE",
            "_COUNTRY_NOT_FOUND",
            "_GEO_MISMATCH",
            "_ISO_CONFLICT",
            "swap",
            "move",
            "resync",
            "restore",
            "refusal",
        ]);
    }

    fn assert(&self, states: &[&str]) {
        let is_missed = |state: &&&str| !self.0.borrow().iter().any(|word| word.ends_with(**state));
        let missed: Vec<_> = states.iter().filter(is_missed).collect();
        assert!(missed.is_empty(), "no history reached {missed:?}");
    }
}
