//! Random histories in which most flats are listed, and sell while everything above them moves.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::handbook::{Entry, HandbookOp};
use super::scenario::{CITIES, Commit, PARENTS, pin_write, record, snapshot};
use super::{Op, Snapshot};
use crate::harness::*;

const FLATS: std::ops::RangeInclusive<u32> = 1..=6;
const LOST_BUILDING: u32 = 4;

pub fn market() -> impl Strategy<Value = Vec<Commit>> {
    let of_kind = |kind| (PARENTS, snapshot()).prop_map(move |(number, any)| Snapshot { key: (kind, number), ..any });
    let statuses = select(&["Free", "Free", "Free", "Free", "Sold", "Sold", "Hidden"][..]);
    let flat = (FLATS, statuses, snapshot(), 0..8).prop_map(|(number, status, any, luck)| Snapshot {
        key: (OBJECT, number),
        status,
        layout: any.layout.filter(|_| luck < 2),
        parent: if luck == 2 { LOST_BUILDING } else { any.parent },
        ..any
    });
    let entry = prop_oneof![
        24 => flat.prop_map(Op::Talent),
        8 => FLATS.prop_map(Op::AcceptStatus),
        7 => of_kind(BUILDING).prop_map(Op::Talent),
        6 => of_kind(PROJECT).prop_map(Op::Talent),
        3 => prop_oneof![of_kind(DEVELOPER), of_kind(LAYOUT_GROUP), of_kind(LAYOUT)].prop_map(Op::Talent),
        2 => (CITIES, record()).prop_map(|(number, any)| city(number, any)),
    ];
    let entries = prop_oneof![vec(entry.clone(), 0..6), vec(entry, 15..40)];
    let commit = (vec(pin_write(FLATS), 0..6), entries, any::<bool>(), option::weighted(0.15, 1..=3_usize))
        .prop_map(|(pin, entries, is_race, restart)| Commit { pin, entries, is_race, restart });
    (opening(), vec((commit, snapshot()), 6..14)).prop_map(|(opening, commits)| {
        let mut commits = with_hold_conflicts(commits);
        commits.insert(0, Commit { pin: Vec::new(), entries: opening, is_race: false, restart: None });
        for (time, op) in (0..).zip(commits.iter_mut().flat_map(|commit| &mut commit.entries)) {
            match op {
                Op::Talent(snapshot) => {
                    snapshot.delay(time, 2);
                    // Two cities, so that projects often share one.
                    snapshot.city = snapshot.city.map(|city| CITIES.start() + city % 2);
                }
                Op::Handbook(HandbookOp::Talent(entry)) => entry.version += time,
                _ => {}
            }
        }
        commits
    })
}

/// Talent sells the first flat that PIN reserves in a commit, and PIN lets it go in the next.
fn with_hold_conflicts(commits: Vec<(Commit, Snapshot)>) -> Vec<Commit> {
    let mut held = None;
    let conflict = |(mut commit, any): (Commit, Snapshot)| {
        commit.pin.splice(..0, held.map(|flat| Op::PinStatus(flat, None)));
        held = commit
            .pin
            .iter()
            .find_map(|op| if let Op::PinStatus(flat, Some("Reserved")) = op { Some(*flat) } else { None });
        commit.entries.extend(held.map(|flat| Op::Talent(Snapshot { key: (OBJECT, flat), status: "Sold", ..any })));
        commit
    };
    commits.into_iter().map(conflict).collect()
}

/// A country with its cities, and most of the parents. Each project starts in one city with a currency of its own.
fn opening() -> impl Strategy<Value = Vec<Op>> {
    let keys: Vec<_> = (DEVELOPER..OBJECT).flat_map(|kind| PARENTS.map(move |number| (kind, number))).collect();
    let parents = (subsequence(keys.clone(), 11..=keys.len()), vec(snapshot(), keys.len()));
    (parents, vec(record(), 4)).prop_map(|((keys, snapshots), records)| {
        let country = Op::Handbook(HandbookOp::Talent(Entry { key: (COUNTRY, 11), ..records[0] }));
        let cities = CITIES.zip(records).map(|(number, any)| city(number, any));
        let parents = keys.into_iter().zip(snapshots).map(|(key @ (_, number), any)| {
            let (city, inherited) = (Some(*CITIES.start()), (number < 3).then_some(number));
            Op::Talent(Snapshot {
                key,
                city,
                inherited,
                parent: if key.0 == BUILDING { number } else { any.parent },
                ..any
            })
        });
        [country].into_iter().chain(cities).chain(parents).collect()
    })
}

fn city(number: u32, any: Entry) -> Op {
    Op::Handbook(HandbookOp::Talent(Entry { key: (CITY, number), country: 11, ..any }))
}
