//! One price change in the bare dataflow, from its decoded event to the changed aggregates.
//!
//! Every object is Free and has a price of its own, so that extremes and medians have the most to keep.

use std::time::{Duration, Instant};

use anyhow::{Error, Result, ensure};
use clap::Args;
use serde_json::{Value, json};
use talent_sync_dataflow::Replica;
use talent_sync_model::event::decode;
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::kind::Kind;
use timely::worker::Worker;
use uuid::Uuid;

use crate::print_spread;

const EPOCH_EVENTS: usize = 100_000;
const BUILDING_OBJECTS: u64 = 250;
/// A price shows in its building, rooms, project, developer, developer in a city, city and region.
const LEVELS: usize = 7;
/// A prime, which scatters neighbouring numbers.
const STRIDE: u64 = 7_919;

#[derive(Args, Clone, Copy)]
pub struct Catalogue {
    /// The developer's objects, all in one city
    #[arg(long, default_value_t = 500_000)]
    objects: u64,
    /// The objects of each project
    #[arg(long, default_value_t = 20_000)]
    project_objects: u64,
    /// How many changes of each kind to time
    #[arg(long, default_value_t = 5_000, value_parser = clap::value_parser!(u64).range(1..))]
    changes: u64,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    workers: u16,
}

/// How long a step took on one worker, and how many groups it changed there.
type Step = (Duration, usize);

pub fn measure(catalogue: Catalogue) -> Result<()> {
    let Catalogue { objects, project_objects, changes, workers } = catalogue;
    ensure!(
        changes <= project_objects && project_objects <= objects,
        "need --changes <= --project-objects <= --objects"
    );
    let threads = timely::execute(timely::Config::process(workers.into()), move |worker| catalogue.work(worker));
    let steps: Vec<_> =
        threads.map_err(Error::msg)?.join().into_iter().collect::<Result<_, _>>().map_err(Error::msg)?;

    println!("A project of {project_objects} objects under a developer of {objects}; workers: {workers}");
    let mut times = Vec::new();
    for change in 0..steps[0].len() {
        let groups: usize = steps.iter().map(|steps| steps[change].1).sum();
        ensure!(groups == LEVELS, "change {change} reached {groups} of {LEVELS} levels");
        times.extend(steps.iter().map(|steps| steps[change].0).max());
    }
    let (extreme, ordinary) = times.split_at_mut(changes as usize);
    print_spread("A flat's price rises", ordinary);
    print_spread("The cheapest flat becomes the dearest", extreme);
    Ok(())
}

impl Catalogue {
    fn work(self, worker: &mut Worker) -> Vec<Step> {
        let (mut replica, (index, peers)) = (Replica::new(worker), (worker.index(), worker.peers()));
        let mut prices: Vec<u64> = (0..self.objects).map(|number| 3_000_000 + 10 * number).collect();
        self.parents().filter(|_| index == 0).for_each(|input| replica.push(input));
        for numbers in Vec::from_iter(0..prices.len()).chunks(EPOCH_EVENTS) {
            for &number in numbers.iter().skip(index).step_by(peers) {
                replica.push(self.flat(number as u64, 1, prices[number]));
            }
            replica.step(worker);
        }

        // Enough to move the developer's average by a kopeck.
        let rise = 2 * self.objects;
        let top = prices[prices.len() - 1] + rise;
        let change = |change: u64| {
            let is_extreme = change < self.changes;
            let number = if is_extreme { change } else { change * STRIDE % self.project_objects };
            let price = &mut prices[number as usize];
            *price = if is_extreme { top + change } else { *price + rise };
            let input = self.flat(number, 2 + change, *price);
            let started = Instant::now();
            if index == 0 {
                replica.push(input);
            }
            let groups = replica.step(worker).aggregates().len();
            (started.elapsed(), groups)
        };
        (0..2 * self.changes).map(change).collect()
    }

    fn buildings_a_project(self) -> u64 {
        self.project_objects.div_ceil(BUILDING_OBJECTS)
    }

    fn parents(self) -> impl Iterator<Item = Input> {
        let region = json!({"id": 1, "name": "r", "countryId": 1});
        let first = [
            input(Kind::Country, 1, json!({"id": 1, "name": "c", "isoAlpha2": "RU"})),
            input(Kind::City, 1, json!({"id": 1, "name": "c", "countryId": 1, "region": region})),
            input(Kind::Developer, 1, json!({"id": id(0), "name": "d"})),
        ];
        let project = |number| {
            let payload = json!({"id": id(number), "name": "p", "developerId": id(0), "cityId": 1, "currencyId": 1});
            input(Kind::Project, 1, payload)
        };
        let building = move |number| {
            let project = id(number / self.buildings_a_project());
            input(Kind::Building, 1, json!({"id": id(number), "name": "b", "projectId": project}))
        };
        let projects = self.objects.div_ceil(self.project_objects);
        first
            .into_iter()
            .chain((0..projects).map(project))
            .chain((0..projects * self.buildings_a_project()).map(building))
    }

    fn flat(self, number: u64, version: u64, price: u64) -> Input {
        let buildings = self.buildings_a_project();
        let building = id(number / self.project_objects * buildings + number % buildings);
        let area = 2_500 + number * STRIDE % 9_000;
        let payload = json!({
            "id": id(number), "buildingId": building, "status": "available", "price": price, "rooms": area / 2_500 - 1,
            "layout": {"square": format!("{}.{:02}", area / 100, area % 100)},
        });
        input(Kind::PropertyObject, version, payload)
    }
}

/// Scattered, as real ids are.
fn id(number: u64) -> Uuid {
    Uuid::from_u128(u128::from(number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
}

fn input(kind: Kind, version: u64, mut payload: Value) -> Input {
    payload["version"] = version.into();
    let event = json!({"eventId": Uuid::new_v4(), "occurredAt": "2026-03-01T10:00:00Z", "payload": payload});
    let snapshot = decode(kind, event.to_string().as_bytes(), &mut Vec::new()).expect("the events decode");
    let (entity, position) = (snapshot.entity(), Position::default());
    Input { entity, position, command: None, action: Action::Snapshot(snapshot.into()) }
}
