//! Schema `analytics` as an analyst meets it, with the SQL of `docs/analytics.md` as it stands there.

mod access;
mod questions;
mod schema;

use chrono::{Datelike, Months, NaiveDate, Utc};

use crate::harness::*;

const GUIDE: &str = include_str!("../../../docs/analytics.md");

/// The first day of a month.
fn month(ago: u32) -> NaiveDate {
    Utc::now().date_naive().with_day(1).unwrap() - Months::new(ago)
}

/// Three projects of two developers in two currencies, listed two months ago and selling since.
pub fn market() -> World {
    let mut events = vec![country(1, 1), city(1, 1), currency(1, 1), currency(2, 1)];
    events.extend([(1, "Alpha"), (2, "Beta")].map(|(number, name)| developer(number, 1).with("name", name)));
    for (number, name, owner, currency) in [(1, "Pines", 1, 1), (2, "Lakes", 2, 1), (3, "Dunes", 1, 2)] {
        let project = project(number, 1).with("name", name).with("developerId", id(DEVELOPER, owner));
        events.push(project.with("currencyId", currency).with("cityId", 1));
        events.push(building(number, 1).with("projectId", id(PROJECT, number)));
    }
    // Building, rooms, area and first price.
    let flats = [
        (1, 1, 50, 100),
        (1, 1, 50, 200),
        (1, 2, 100, 300),
        (1, 2, 100, 400),
        (1, 0, 20, 80),
        (2, 1, 50, 1000),
        (2, 1, 50, 900),
        (2, 1, 40, 800),
        (3, 1, 50, 10),
        (3, 1, 50, 20),
    ];
    let flat = |number: u32, version| {
        let (building, rooms, area, price) = flats[number as usize - 1];
        let flat = object(number, version).with("buildingId", id(BUILDING, building)).with("number", number);
        flat.with("rooms", rooms).with("price", price).with("layout", serde_json::json!({"square": area}))
    };
    events.extend((1..=10).map(|number| flat(number, 1)));
    events = events.into_iter().map(|event| event.on(month(2))).collect();
    let sale = |number| flat(number, 2).with("status", "sold");
    let last_month = [flat(2, 2).with("price", 300), sale(3).with("price", 0), sale(4), sale(6), sale(10)];
    events.extend(last_month.map(|event| event.on(month(1))));
    events.extend([flat(1, 2).with("price", 90), flat(9, 2).with("price", 5)].map(|event| event.on(month(0))));

    let world = World::without_kafka();
    world.import(&events);
    world.pin(5, "pin_status = 'Reserved', local_price = 40");
    world.settle();
    world
}

/// Follows the guide to a login, and returns its name.
fn add_login(world: &World) -> String {
    let (role, login) = (world.sql(sql_block(GUIDE, "Make the read-only role")), format!("{}_bi", world.name));
    assert_eq!(role, format!("{}_analyst", world.name));
    world.sql(&sql_block(GUIDE, "Add a login").replace(" bi ", &format!(" {login} ")).replace("pin_analyst", &role));
    login
}
