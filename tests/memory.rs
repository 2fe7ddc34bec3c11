//! The dataflow's memory stays flat while it is idle, and under endless versions of one id.
//!
//! This has a process of its own, so that the allocator counts nothing else. `MEMORY_ROUNDS` sets how
//! many epochs each part runs.

use std::sync::Arc;

use talent_sync_dataflow::Replica;
use talent_sync_model::amount::{Fixed, Price};
use talent_sync_model::entities::Body;
use talent_sync_model::event::{Snapshot, decode};
use talent_sync_model::id::Version;
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::Status;
use talent_sync_sources::generate::Generator;

#[global_allocator]
static ALLOCATOR: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

fn input(snapshot: Snapshot, entry: usize) -> Input {
    let position = Position { chunk: 0, entry: entry as u32 };
    Input { entity: snapshot.entity(), position, command: None, action: Action::Snapshot(Arc::new(snapshot)) }
}

#[test]
fn memory_stays_flat_over_idle_epochs_and_over_versions_of_one_id() {
    let rounds: usize = std::env::var("MEMORY_ROUNDS").map_or(2_000, |text| text.parse().unwrap());
    timely::execute_directly(move |worker| {
        let mut replica = Replica::new(worker);
        let catalogue: Vec<_> = Generator::new(100, 1)
            .map(|event| decode(event.kind, event.json.as_bytes(), &mut Vec::new()).unwrap())
            .collect();
        catalogue.iter().enumerate().for_each(|(entry, snapshot)| replica.push(input(snapshot.clone(), entry)));
        let free = replica.step(worker).changes.into_iter().filter_map(|change| change.new.clone());
        let flat = free
            .into_iter()
            .find(|row| row.trade().is_some_and(|trade| trade.status() == Status::Free))
            .unwrap()
            .snapshot;
        let buildings: Vec<_> =
            catalogue.iter().filter(|one| one.body.kind() == Kind::Building).map(|one| one.id).collect();

        // Each version has a new price and another building, so every operator has work.
        let version = |round: usize| {
            let mut snapshot = Snapshot { version: Version(1_000 + round as i64), ..Snapshot::clone(&flat) };
            let Body::PropertyObject(object) = &mut snapshot.body else { unreachable!("a flat") };
            (object.talent_price, object.building_id) =
                (Price::new(Fixed(1 + round as u64)), buildings[round % buildings.len()]);
            input(snapshot, 0)
        };
        for (part, has_versions) in [("idle epochs", false), ("versions of one id", true)] {
            // Buffers and merges rise and fall, so it is the peaks of the two halves that compare.
            let mut peaks = [0; 2];
            for round in 0..rounds {
                has_versions.then(|| replica.push(version(round)));
                assert_eq!(replica.step(worker).changes.len(), usize::from(has_versions));
                let peak = &mut peaks[2 * round / rounds];
                *peak = ALLOCATOR.allocated().max(*peak);
            }
            eprintln!("{rounds} {part}: peaks of {peaks:?} bytes");
            assert!(peaks[1] < peaks[0] + 16_000, "memory grows over {part}");
        }
        worker.installed_dataflows().into_iter().for_each(|dataflow| worker.drop_dataflow(dataflow));
    });
}
