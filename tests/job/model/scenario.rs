//! Random histories over so few ids that they collide, move and arrive in every order.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::Label;
use talent_sync_model::log::{Decision, Entry, Origin};

use super::{Key, Op, Snapshot, name};
use crate::harness::*;

const PARENTS: std::ops::RangeInclusive<u32> = 1..=3;
const FLATS: std::ops::RangeInclusive<u32> = 1..=4;

/// One commit. PIN's writes reach the rows first, however the job comes to learn of them.
#[derive(Clone, Debug)]
pub struct Commit {
    pub pin: Vec<Op>,
    pub entries: Vec<Op>,
    /// Whether PIN's transaction is still open when the job takes up the entries.
    pub is_race: bool,
    /// The number of workers to restart with, before this commit.
    pub restart: Option<usize>,
}

pub fn history() -> impl Strategy<Value = Vec<Commit>> {
    let pin = prop_oneof![
        6 => (FLATS, option::weighted(0.7, select(&["Reserved", "Booked", "Sold"][..]))).prop_map(|(flat, to)| Op::PinStatus(flat, to)),
        4 => (FLATS, option::weighted(0.8, 1..4_u64)).prop_map(|(flat, price)| Op::LocalPrice(flat, price.map(|price| price * 100))),
        1 => (PARENTS, any::<bool>()).prop_map(|(developer, is_held)| Op::Claim(developer, is_held)),
    ];
    let entry = prop_oneof![
        20 => snapshot().prop_map(Op::Talent),
        2 => FLATS.prop_map(Op::AcceptStatus),
        3 => (DEVELOPER..OBJECT, PARENTS).prop_map(Op::Deadline),
    ];
    let entries = prop_oneof![3 => vec(entry.clone(), 0..4), 1 => vec(entry, 4..25)];
    let commit = (vec(pin, 0..4), entries, any::<bool>(), option::weighted(0.15, 1..=3_usize))
        .prop_map(|(pin, entries, is_race, restart)| Commit { pin, entries, is_race, restart });
    vec(commit, 1..35).prop_map(|mut commits| {
        // Versions mostly rise with time, so that late events are not all stale.
        for (time, op) in (0..).zip(commits.iter_mut().flat_map(|commit| &mut commit.entries)) {
            if let Op::Talent(snapshot) = op {
                snapshot.version += time / 4;
            }
        }
        commits
    })
}

fn snapshot() -> impl Strategy<Value = Snapshot> + Clone {
    let key = prop_oneof![(DEVELOPER..OBJECT, PARENTS), (Just(OBJECT), FLATS)];
    let status = select(&["Free", "Free", "Free", "Sold", "Hidden"][..]);
    (
        key,
        0..5_i64,
        PARENTS,
        option::weighted(0.3, PARENTS),
        option::of(1..=2_u32),
        status,
        0..4_u64,
        option::of(0..4_u64),
    )
        .prop_map(|(key, version, parent, layout, inherited, status, price, area)| Snapshot {
            key,
            version,
            parent,
            layout,
            inherited,
            status,
            price: price * 100,
            area: area.map(|area| area * 7),
        })
}

pub fn entity(key: Key) -> EntityRef {
    EntityRef { kind: Kind::ALL[key.0], id: name(key).parse().unwrap() }
}

/// Adds the log entry of anything but a write of PIN's.
pub fn log(op: &Op, chunk: &mut Chunk) {
    match op {
        Op::Talent(snapshot) => {
            let value = event(snapshot).value.to_string();
            let (kind, value) = (Kind::ALL[snapshot.key.0], Some(serde_bytes::Bytes::new(value.as_bytes())));
            chunk.push(&Entry::Record { kind, origin: Origin::File { line: 1 }, value });
        }
        Op::AcceptStatus(flat) => {
            chunk.push(&Entry::Decision(Decision::AcceptStatus { object_id: entity((OBJECT, *flat)).id }))
        }
        Op::Deadline(parent) => chunk.push(&Entry::Expire(entity(*parent))),
        Op::Claim(developer, is_held) => {
            chunk.push(&Entry::Claim { developer_id: entity((DEVELOPER, *developer)).id, is_held: *is_held })
        }
        Op::PinStatus(..) | Op::LocalPrice(..) => unreachable!("PIN's writes are logged by the commit"),
    }
}

fn event(snapshot: &Snapshot) -> Event {
    let (Snapshot { key: (kind, number), version, inherited, .. }, owner) =
        (*snapshot, snapshot.parents().first().copied().map(name));
    let payload = match kind {
        DEVELOPER => json!({"name": "d", "tenantId": inherited.map(|tenant| id(TENANT, tenant))}),
        PROJECT => json!({"name": "p", "developerId": owner, "currencyId": inherited}),
        BUILDING | LAYOUT_GROUP => json!({"name": "b", "projectId": owner}),
        LAYOUT => json!({"name": "l", "layoutGroupId": owner}),
        _ => json!({
            "buildingId": owner,
            "status": snapshot.status,
            "price": snapshot.price,
            "layout": {"id": snapshot.layout.map(|layout| id(LAYOUT, layout)), "square": snapshot.area},
        }),
    };
    Event::new(kind, number, version, payload)
}
