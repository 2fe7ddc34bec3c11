//! Talent's events, with small numbers for ids. Each names parent number 1 unless told otherwise.

use chrono::NaiveDate;
use serde_json::{Value, json};
use uuid::Uuid;

pub const DEVELOPER: usize = 0;
pub const PROJECT: usize = 1;
pub const BUILDING: usize = 2;
pub const LAYOUT_GROUP: usize = 3;
pub const LAYOUT: usize = 4;
pub const OBJECT: usize = 5;
pub const COUNTRY: usize = 6;
pub const REGION: usize = 7;
pub const CITY: usize = 8;
pub const CURRENCY: usize = 9;
pub const LANGUAGE: usize = 10;
pub const TENANT: usize = 15;

pub const INPUT_TOPICS: [&str; 6] = [
    "talent.chessboard.developers.v1",
    "talent.chessboard.projects.v1",
    "talent.chessboard.buildings.v1",
    "talent.chessboard.layout-groups.v1",
    "talent.chessboard.layouts.v1",
    "talent.chessboard.property-objects.v1",
];
pub const HANDBOOK_TOPICS: [&str; 4] = [
    "handbooks.after-country-information-update",
    "handbooks.after-city-information-update",
    "handbooks.after-currency-information-update",
    "handbooks.after-language-information-update",
];
pub const OBJECTS: &str = INPUT_TOPICS[OBJECT];
pub const TABLES: [&str; 6] = ["developers", "projects", "buildings", "layout_groups", "layouts", "property_objects"];

pub const UPSERTED_TOPICS: [&str; 6] = [
    "pin.chessboard.developer-upserted.v1",
    "pin.chessboard.project-upserted.v1",
    "pin.chessboard.building-upserted.v1",
    "pin.chessboard.layout-group-upserted.v1",
    "pin.chessboard.layout-upserted.v1",
    "pin.chessboard.property-object-upserted.v1",
];
pub const UPSERTED: &str = UPSERTED_TOPICS[OBJECT];
pub const PRICES: &str = "pin.chessboard.property-object-price-changed.v1";
pub const STATUSES: &str = "pin.chessboard.property-object-status-changed.v1";
pub const AGGREGATES: &str = "pin.chessboard.project-aggregates-changed.v1";
pub const DLQ: &str = "pin.chessboard.talent-sync-dlq.v1";

pub const HANDBOOK_DLQ: &str = "pin.handbook.talent-sync-dlq.v1";

pub fn id(kind: usize, number: u32) -> String {
    match kind {
        COUNTRY..=LANGUAGE => number.to_string(),
        _ => format!("{kind:x}aaaaaaa-0000-4000-8000-{number:012}"),
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: usize,
    pub value: Value,
}

impl Event {
    pub fn new(kind: usize, number: u32, version: i64, mut payload: Value) -> Self {
        (payload["id"], payload["version"]) =
            (if kind < COUNTRY { json!(id(kind, number)) } else { json!(number) }, json!(version));
        let value = json!({
            "eventId": Uuid::new_v4(),
            "occurredAt": "2026-03-01T10:00:00Z",
            "correlationId": format!("{}-{number}-v{version}", TABLES.get(kind).unwrap_or(&"handbook")),
            "contractVersion": if kind < COUNTRY { 1 } else { 2 },
            "payload": payload,
        });
        Self { kind, value }
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.value["payload"][field] = value.into();
        self
    }

    /// Occurs this many minutes after the other events.
    pub fn at(mut self, minutes: u32) -> Self {
        self.value["occurredAt"] = json!(format!("2026-03-01T{}:{:02}:00Z", 10 + minutes / 60, minutes % 60));
        self
    }

    pub fn on(mut self, day: NaiveDate) -> Self {
        self.value["occurredAt"] = json!(format!("{day}T00:00:00Z"));
        self
    }

    /// Puts a city, and its region, in a country.
    pub fn in_region(self, region: u32, name: &str, country: u32) -> Self {
        self.with("countryId", country).with("region", json!({"id": region, "name": name, "countryId": country}))
    }

    pub fn key(&self) -> String {
        self.value["payload"]["id"].to_string().replace('"', "")
    }

    pub fn topic(&self) -> &'static str {
        match self.kind {
            COUNTRY => HANDBOOK_TOPICS[0],
            CITY..=LANGUAGE => HANDBOOK_TOPICS[self.kind - REGION],
            kind => INPUT_TOPICS[kind],
        }
    }
}

pub fn developer(number: u32, version: i64) -> Event {
    Event::new(DEVELOPER, number, version, json!({"name": "Застройщик"}))
}

pub fn project(number: u32, version: i64) -> Event {
    Event::new(PROJECT, number, version, json!({"developerId": id(DEVELOPER, 1), "name": "ЖК Ёлки", "currencyId": 1}))
}

pub fn building(number: u32, version: i64) -> Event {
    Event::new(BUILDING, number, version, json!({"projectId": id(PROJECT, 1), "name": "Корпус"}))
}

pub fn layout_group(number: u32, version: i64) -> Event {
    Event::new(LAYOUT_GROUP, number, version, json!({"projectId": id(PROJECT, 1), "name": "Студии"}))
}

pub fn layout(number: u32, version: i64) -> Event {
    Event::new(LAYOUT, number, version, json!({"layoutGroupId": id(LAYOUT_GROUP, 1), "name": "С-1"}))
}

pub fn object(number: u32, version: i64) -> Event {
    let payload = json!({"buildingId": id(BUILDING, 1), "status": "available", "price": 100, "layout": {"square": 50}});
    Event::new(OBJECT, number, version, payload)
}

/// Its code is `C` and its number.
pub fn country(number: u32, version: i64) -> Event {
    Event::new(COUNTRY, number, version, json!({"name": "Россия", "isoAlpha2": format!("C{number}")}))
}

pub fn city(number: u32, version: i64) -> Event {
    Event::new(CITY, number, version, json!({"name": "Орёл"})).in_region(1, "Орловская область", 1)
}

/// Its code is `RU` and its number.
pub fn currency(number: u32, version: i64) -> Event {
    Event::new(CURRENCY, number, version, json!({"name": "Рубль", "isoCode": format!("RU{number}"), "symbol": "₽"}))
}

/// Its code is `l` and its number.
pub fn language(number: u32, version: i64) -> Event {
    Event::new(LANGUAGE, number, version, json!({"name": "Русский", "isoCode": format!("l{number}")}))
}

/// A developer, a project and a building, then `more`.
pub fn parents_and(more: impl IntoIterator<Item = Event>) -> Vec<Event> {
    [developer(1, 1), project(1, 1), building(1, 1)].into_iter().chain(more).collect()
}

/// One of each kind.
pub fn one_of_each(version: i64) -> [Event; 6] {
    [developer, project, building, layout_group, layout, object].map(|make| make(1, version))
}

pub fn lines(events: &[Event]) -> String {
    events.iter().map(|event| format!("{}\n", json!({"topic": event.topic(), "value": event.value}))).collect()
}
