//! Random histories over so few ids that they collide, move and arrive in every order.

use chrono::{Days, NaiveDate};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::Label;
use talent_sync_model::log::{Decision, Entry, Origin};

use super::handbook::{self, HandbookOp};
use super::{Key, Op, Snapshot, name};
use crate::harness::*;

/// Years before the tests run, so that a time of Talent's is told from one of PIN's.
pub const FIRST_DAY: NaiveDate = NaiveDate::from_ymd_opt(2020, 1, 1).unwrap();
pub const DAYS: u32 = 1_500;
pub const PARENTS: std::ops::RangeInclusive<u32> = 1..=3;
const FLATS: std::ops::RangeInclusive<u32> = 1..=4;
const CURRENCIES: std::ops::RangeInclusive<u32> = 1..=3;
const COUNTRIES: std::ops::RangeInclusive<u32> = 11..=13;
const LANGUAGES: std::ops::RangeInclusive<u32> = 21..=22;
pub const CITIES: std::ops::RangeInclusive<u32> = 31..=34;
const REGIONS: std::ops::RangeInclusive<u32> = 41..=42;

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
        10 => pin_write(FLATS),
        1 => (PARENTS, any::<bool>()).prop_map(|(developer, is_held)| Op::Claim(developer, is_held)),
    ];
    let entry = prop_oneof![
        26 => snapshot().prop_map(Op::Talent),
        2 => FLATS.prop_map(Op::AcceptStatus),
        3 => (DEVELOPER..OBJECT, PARENTS).prop_map(Op::Deadline),
        1 => (Just(COUNTRY), COUNTRIES).prop_map(Op::Deadline),
        20 => record().prop_map(|entry| Op::Handbook(HandbookOp::Talent(entry))),
        8 => (prop_oneof![4 => record_key(), 3 => (Just(COUNTRY), COUNTRIES), 1 => (Just(REGION), REGIONS)], any::<bool>()).prop_map(|(key, to)| Op::Handbook(HandbookOp::Archive(key, to))),
    ];
    let entries = prop_oneof![3 => vec(entry.clone(), 0..7), 1 => vec(entry, 7..45)];
    let commit = (vec(pin, 0..4), entries, any::<bool>(), option::weighted(0.15, 1..=3_usize))
        .prop_map(|(pin, entries, is_race, restart)| Commit { pin, entries, is_race, restart });
    vec(commit, 1..35).prop_map(|mut commits| {
        for (time, op) in (0..).zip(commits.iter_mut().flat_map(|commit| &mut commit.entries)) {
            match op {
                Op::Talent(snapshot) => snapshot.delay(time, 8),
                Op::Handbook(HandbookOp::Talent(entry)) => {
                    (entry.version, entry.minute) = (entry.version + time / 24, entry.minute + time as u32 / 12)
                }
                _ => {}
            }
        }
        commits
    })
}

pub fn pin_write(flats: std::ops::RangeInclusive<u32>) -> impl Strategy<Value = Op> {
    prop_oneof![
        6 => (flats.clone(), option::weighted(0.7, select(&["Reserved", "Booked", "Sold"][..]))).prop_map(|(flat, to)| Op::PinStatus(flat, to)),
        4 => (flats, option::weighted(0.8, 1..4_u64)).prop_map(|(flat, price)| Op::LocalPrice(flat, price.map(|price| price * 100))),
    ]
}

pub fn snapshot() -> impl Strategy<Value = Snapshot> + Clone {
    let key = prop_oneof![(DEVELOPER..OBJECT, PARENTS), (Just(OBJECT), FLATS)];
    let status = select(&["Free", "Free", "Free", "Sold", "Sold", "Hidden"][..]);
    (
        key,
        0..5_i64,
        PARENTS,
        option::weighted(0.3, PARENTS),
        option::of(1..=2_u32),
        status,
        0..4_u64,
        option::of(0..4_u64),
        (COUNTRIES, option::weighted(0.8, CITIES)),
    )
        .prop_map(|(key, version, parent, layout, inherited, status, price, area, (country, city))| Snapshot {
            key,
            version,
            parent,
            layout,
            inherited,
            status,
            price: price * 100,
            area: area.map(|area| area * 7),
            rooms: inherited.map(|number| number - 1),
            day: 0,
            country,
            city,
        })
}

fn record_key() -> impl Strategy<Value = Key> + Clone {
    prop_oneof![
        3 => (Just(COUNTRY), COUNTRIES),
        8 => (Just(CITY), CITIES),
        2 => (Just(CURRENCY), CURRENCIES),
        1 => (Just(LANGUAGE), LANGUAGES),
    ]
}

pub fn record() -> impl Strategy<Value = handbook::Entry> + Clone {
    let place = (select(&[11, 11, 11, 12, 12, 13][..]), option::weighted(0.9, (REGIONS, 0..3_u32)));
    (record_key(), 0..3_i64, 0..4_u32, 0..3_u32, 0..4_u32, option::of(0..4_u32), place).prop_map(
        |(key, version, minute, name, code, second_code, (country, region))| handbook::Entry {
            key,
            version,
            minute,
            name,
            code,
            second_code,
            country,
            region,
        },
    )
}

pub fn entity(key: Key) -> EntityRef {
    EntityRef::parse(Kind::ALL[key.0], &name(key)).unwrap()
}

/// Adds the log entry of anything but a write of PIN's.
pub fn log(op: &Op, chunk: &mut Chunk) {
    match op {
        Op::Talent(_) | Op::Handbook(HandbookOp::Talent(_)) => log_event(&event_of(op).unwrap(), chunk),
        Op::Handbook(HandbookOp::Archive(key, to)) => {
            chunk.push(&Entry::Archive { entity: entity(*key), is_archived: *to, actor: "model" })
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

pub fn log_event(event: &Event, chunk: &mut Chunk) {
    let value = event.value.to_string();
    chunk.push(&Entry::Record {
        kind: Kind::ALL[event.kind],
        origin: Origin::Kafka { partition: 0, offset: 0, timestamp_ms: None, key: None, headers: Vec::new() },
        value: Some(serde_bytes::Bytes::new(value.as_bytes())),
    });
}

/// `None` for anything that Talent does not send.
pub fn event_of(op: &Op) -> Option<Event> {
    match op {
        Op::Talent(snapshot) => Some(event(snapshot)),
        Op::Handbook(HandbookOp::Talent(entry)) => Some(record_event(entry)),
        _ => None,
    }
}

fn record_event(entry: &handbook::Entry) -> Event {
    let handbook::Entry { key: (kind, number), country, .. } = *entry;
    let (name, code) = (format!("n{}", entry.name), format!("C{}", entry.code));
    let region = entry.region.map(|(id, name)| json!({"id": id, "name": format!("n{name}"), "countryId": country}));
    let payload = match kind {
        COUNTRY => {
            json!({"name": name, "isoAlpha2": code, "isoAlpha3": entry.second_code.map(|code| format!("CC{code}"))})
        }
        CITY => json!({"name": name, "countryId": country, "region": region}),
        _ => json!({"name": name, "isoCode": code}),
    };
    Event::new(kind, number, entry.version, payload).at(entry.minute)
}

fn event(snapshot: &Snapshot) -> Event {
    let (Snapshot { key: (kind, number), version, inherited, .. }, owner) =
        (*snapshot, snapshot.parents().first().copied().map(name));
    let payload = match kind {
        DEVELOPER => json!({"name": "d", "tenantId": inherited.map(|tenant| id(TENANT, tenant))}),
        PROJECT => {
            json!({"name": "p", "developerId": owner, "currencyId": inherited, "countryId": snapshot.country, "cityId": snapshot.city})
        }
        BUILDING | LAYOUT_GROUP => json!({"name": "b", "projectId": owner}),
        LAYOUT => json!({"name": "l", "layoutGroupId": owner}),
        _ => json!({
            "buildingId": owner,
            "status": snapshot.status,
            "price": snapshot.price,
            "rooms": snapshot.rooms,
            "layout": {"id": snapshot.layout.map(|layout| id(LAYOUT, layout)), "square": snapshot.area},
        }),
    };
    Event::new(kind, number, version, payload).on(FIRST_DAY + Days::new(snapshot.day.into()))
}
