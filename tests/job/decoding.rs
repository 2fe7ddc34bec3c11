//! The decoder: ordinary spellings, named refusals, and anything at all.

use proptest::prelude::*;
use serde_json::{Value, json};
use talent_sync_model::change::Tally;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::event::{Snapshot, decode};
use talent_sync_model::input::Action;
use talent_sync_model::kind::Kind;
use talent_sync_model::log::{Entry, Origin};
use talent_sync_sources::decode::{Findings, Placed};
use talent_sync_sources::generate::Generator;

use crate::harness::*;
use crate::properties::seeded;

const OBJECT_EVENT: &str = r#"{"eventId":"0b6f1c1e-7a55-4c0a-9d3e-5a1f2b3c4d5e","occurredAt":"2026-03-01T10:00:00.123456Z","correlationId":"c","contractVersion":1,"payload":{"id":"5aaaaaaa-0000-4000-8000-000000000001","version":7,"buildingId":"2aaaaaaa-0000-4000-8000-000000000001","status":"available","number":"12","floor":3,"section":"2","rooms":1,"price":5000000.00,"windowViews":["Park"],"capacity":null,"layout":{"square":54.30}}}"#;

/// Pairs of a clean spelling and an ordinary other one.
const SPELLINGS: &[(&str, &str)] = &[
    (r#"{"eventId""#, "\u{feff} {\r\n\t\"EventId\" "),
    (r#""payload":{"id""#, r#""Payload" : {"Id""#),
    (r#""layout":{"square""#, r#""Layout":{"Square""#),
    ("windowViews", "WindowViews"),
    (r#""floor":3,"section":"2""#, r#""section":"2","floor":3"#),
    (r#""rooms""#, r#""$type":{"id":[1e999,"\ud800",{"payload":null}]},"\ud800":1,"rooms""#),
    (r#""rooms":1"#, r#""rooms":1,"Rooms":1"#),
    (r#""contractVersion":1"#, r#""contractVersion":"1""#),
    (r#""contractVersion":1"#, r#""contractVersion":null"#),
    (r#""contractVersion":1,"#, ""),
    (r#""capacity":null,"#, ""),
    ("5aaaaaaa", "5AAAAAAA"),
    (r#""version":7"#, r#""version":"7""#),
    (r#""floor":3"#, r#""floor":"3""#),
    (r#""floor":3"#, r#""floor":3.0"#),
    (r#""number":"12""#, r#""number":12"#),
    (r#""number":"12""#, r#""number":"\u0031\u00002""#),
    (r#""section":"2""#, r#""section":2"#),
    ("available", "FREE"),
    ("available", "Available"),
    ("Park", "pARK"),
    ("5000000.00", "5000000.0000"),
    ("5000000.00", "5e6"),
    ("5000000.00", "5.0E+6"),
    ("5000000.00", r#""5000000""#),
    ("5000000.00", "4999999.995"),
    ("54.30", "54.299999999999997"),
    ("54.30", "54.30000000000000000000000000000000001"),
    ("10:00:00.123456Z", "13:00:00.1234567+03:00"),
    ("10:00:00.123456Z", "04:30:00.123456999-0530"),
    ("10:00:00.123456Z", "10:00:00.123456"),
];

fn object_with(clean: &str, other: &str) -> Result<Snapshot, String> {
    assert_contains(OBJECT_EVENT, clean);
    decode(Kind::PropertyObject, OBJECT_EVENT.replace(clean, other).as_bytes(), &mut Vec::new())
        .map_err(|misfit| misfit.to_string())
}

#[test]
fn every_ordinary_spelling_gives_the_clean_row() {
    let world = World::new();
    for (number, (clean, other)) in (1..).zip([("c", "c")].iter().chain(SPELLINGS)) {
        assert_eq!(object_with(clean, other), object_with("c", "c"), "{other}");
        let text = OBJECT_EVENT
            .replace(clean, other)
            .replace(r#"000000000001","version"#, &format!(r#"{number:012}","version"#));
        world.kafka().queue(OBJECTS, None, b"key", Some(text.as_bytes()));
    }
    world.sync(&parents_and([]));
    let distinct =
        "SELECT count(*), count(DISTINCT to_jsonb(o) - 'id' - 'external_talent_id') FROM chessboard.property_objects o";
    assert_eq!(world.sql(distinct), format!("{} 1", SPELLINGS.len() + 1));
    let row = "number, floor, section, rooms, price, total_area, window_views, last_synced_at AT TIME ZONE 'UTC'";
    assert_eq!(world.object(1, row), "12 3 2 1 5000000.00 54.30 {Park} 2026-03-01 10:00:00.123456");
}

#[test]
fn a_date_may_be_a_midnight_in_any_offset_and_absent_fields_have_their_defaults() {
    let world = World::without_kafka();
    let dates = [
        "2027-12-31",
        "2027-12-31T00:00:00",
        "2027-12-31T00:00:00.0000000Z",
        "2027-12-31T00:00:00+03:00",
        "2027-12-30T21:00:00Z",
    ];
    let buildings = (1..).zip(dates).map(|(number, date)| building(number, 2).with("completionDate", date));
    world.import(&parents_and(
        buildings.chain([object(1, 1).with("price", 0), object(2, 1).with("price", Value::Null)]),
    ));

    assert_eq!(world.sql("SELECT completion_date, count(*) FROM chessboard.buildings GROUP BY 1"), "2027-12-31 4");
    assert_contains(&world.sql("SELECT detail FROM sync.dead_letters"), "payload.completionDate: expected a date");
    assert_eq!(world.sql("SELECT price, window_views FROM chessboard.property_objects"), "- {}; - {}");
    assert_eq!(world.sql("SELECT country_id, type, tenant_id = developer_id FROM chessboard.projects"), "1 - t");
}

#[test]
fn what_does_not_fit_is_refused_with_its_field_and_cause() {
    let refusals = [
        (r#""contractVersion":1"#, r#""contractVersion":2"#, "contractVersion: expected 1, found 2"),
        ("0b6f1c1e-", "", "eventId: expected a UUID"),
        ("2026-03-01T10", "01.03.2026 10", "occurredAt: expected an ISO 8601 timestamp"),
        (r#""payload""#, r#""data""#, "payload: required"),
        (r#""payload":"#, r#""payload":null,"data":"#, "payload: expected one JSON object"),
        (r#""version":7"#, r#""version":-1"#, "payload.version: expected a whole number from 0"),
        (r#""version":7"#, r#""version":9223372036854775808"#, "payload.version: expected a whole number"),
        (r#""version":7"#, r#""version":7.5"#, "payload.version: expected a whole number"),
        ("buildingId", "building", "payload.buildingId: required"),
        (r#""available""#, "null", "payload.status: required"),
        (r#""rooms":1"#, r#""rooms":-1"#, "payload.rooms: expected a whole number from 0"),
        (r#""rooms":1"#, r#""rooms":1,"Rooms":2"#, "payload.rooms: given twice"),
        (r#""12""#, "true", "payload.number: expected Unicode text"),
        ("5000000.00", "-0.001", "payload.price: expected a decimal"),
        ("5000000.00", "1e15", "payload.price: expected a decimal"),
        ("5000000.00", "999999999999999.995", "payload.price: expected a decimal"),
        ("5000000.00", r#""5,000""#, "payload.price: expected a decimal"),
        ("5000000.00", r#""NaN""#, "payload.price: expected a decimal"),
        ("5000000.00", &format!(r#""{}""#, "0".repeat(500_000)), "payload.price: expected a decimal"),
        ("54.30", "[]", "payload.layout.square: expected a decimal"),
        (r#"{"square":54.30}"#, "5", "payload.layout: expected a JSON object"),
        (r#"["Park"]"#, r#"["Park",{}]"#, "payload.windowViews[1]: expected the name of a value"),
        ("}}}", "}}", "value: not valid JSON: EOF"),
        ("}}}", "}}}{}", "value: not valid JSON: trailing"),
    ];
    for (clean, other, cause) in refusals {
        assert_contains(&object_with(clean, other).expect_err(other), cause);
    }
    assert_contains(&object_with("12", &"1".repeat(1 << 20)).unwrap_err(), "over the limit of 1 MiB");
    let long_cause = object_with(r#""c""#, &format!(r#""{}""#, "€".repeat(300_000))).unwrap().cause;
    assert_eq!(*long_cause.correlation_id.unwrap(), "€".repeat(341));
    let nested = format!(r#""deep":{}{},"rooms""#, "[".repeat(200_000), "]".repeat(200_000));
    assert_eq!(object_with(r#""rooms""#, &nested), object_with("c", "c"), "an unknown field may hold anything");
}

#[derive(Clone, Debug)]
enum Mutation {
    Truncate(prop::sample::Index),
    SetByte(prop::sample::Index, u8),
    ReplaceValue(prop::sample::Index, &'static str),
}

const ODD_VALUES: &[&str] = &[
    "null",
    "true",
    "[]",
    "{}",
    "[[]]",
    "\"\"",
    "\"\\u0000\"",
    "\"\\udc00\"",
    "0",
    "-0",
    "-1",
    "1e400",
    "1e-400",
    "0e99999999999",
    "0.005",
    "1e28",
    "79228162514264337593543950335",
    "99999999999999999999999999999999",
    "\"1e-9223372036854775808\"",
    "\"0000-01-01T00:00:00+23:59\"",
    "\"9999-12-31T23:59:60Z\"",
    "\"+262142-12-31T23:59:59\"",
    "\"-262143-01-01\"",
    "[null]",
    "\"sold\"",
    "\"1e4294967295\"",
    "\"e\"",
    "\".\"",
];

fn mutate(text: &str, mutations: &[Mutation]) -> Vec<u8> {
    let mut value: Value = serde_json::from_str(text).unwrap();
    let mut odd = Vec::new();
    for mutation in mutations {
        if let Mutation::ReplaceValue(at, with) = mutation {
            let envelope =
                value.as_object().unwrap().keys().filter(|key| *key != "payload").map(|key| format!("/{key}"));
            let paths: Vec<_> = envelope
                .chain(value["payload"].as_object().unwrap().keys().map(|key| format!("/payload/{key}")))
                .collect();
            *value.pointer_mut(at.get::<String>(&paths)).unwrap() = json!(format!("ODD{}", odd.len()));
            odd.push(with);
        }
    }
    let text =
        odd.iter().enumerate().fold(value.to_string(), |text, (at, with)| text.replace(&format!("\"ODD{at}\""), with));
    let mut bytes = text.into_bytes();
    for mutation in mutations {
        let length = bytes.len();
        match mutation {
            Mutation::Truncate(at) => bytes.truncate(at.index(length) + 1),
            Mutation::SetByte(at, byte) => bytes[at.index(length)] = *byte,
            Mutation::ReplaceValue(..) => {}
        }
    }
    bytes
}

#[test]
fn a_mutated_event_is_applied_counted_or_a_dead_letter() {
    let catalogue: Vec<_> = Generator::new(20, 1).with_handbook(0).collect();
    let samples: Vec<_> =
        Kind::with_topics().map(|kind| catalogue.iter().find(|event| event.kind == kind).unwrap()).collect();
    let mutation = prop_oneof![
        1 => any::<prop::sample::Index>().prop_map(Mutation::Truncate),
        3 => any::<(prop::sample::Index, u8)>().prop_map(|(at, byte)| Mutation::SetByte(at, byte)),
        12 => (any::<prop::sample::Index>(), prop::sample::select(ODD_VALUES)).prop_map(|(at, with)| Mutation::ReplaceValue(at, with)),
    ];
    let file = std::cell::RefCell::new(Vec::new());
    let check = |(sample, mutations): (usize, Vec<Mutation>)| {
        let (kind, bytes) = (samples[sample].kind, mutate(&samples[sample].json, &mutations));
        let mut chunk = Chunk::default();
        chunk.push(&Entry::Record {
            kind,
            origin: Origin::File { line: 1 },
            value: Some(serde_bytes::Bytes::new(&bytes)),
        });
        let (mut findings, mut snapshots) = (Findings::default(), 0);
        let placed = Placed { chunk: &chunk, index: 0, command: None, now: Default::default() };
        findings.decode(placed, |input| snapshots += i64::from(matches!(input.action, Action::Snapshot(_)))).unwrap();
        let Tally { applied, dead, .. } = findings.tallies[&(None, kind.domain())];
        prop_assert_eq!((applied + dead, applied, dead), (1, snapshots, findings.letters.len() as i64));
        talent_sync_sources::file::Line { kind, value: Some(bytes.into()) }.write(&mut *file.borrow_mut()).unwrap();
        Ok(())
    };
    seeded(6_000).run(&(0..samples.len(), prop::collection::vec(mutation, 1..3)), check).unwrap();

    // Whatever the decoder lets through, and whatever it says of the rest, Postgres must take.
    let world = World::without_kafka();
    let counts = world.import_bytes(&file.borrow());
    let count = |name: &str| counts[name].as_i64().unwrap();
    assert_eq!(count("applied") + count("stale") + count("waiting") + count("dead"), 6_000);
    assert!(count("applied") > 0 && count("stale") > 300 && count("dead") > 3_000, "{counts}");
}
