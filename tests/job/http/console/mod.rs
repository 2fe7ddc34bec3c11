//! The console: its JSON, and its pages in a browser.

mod answers;
mod chromium;
mod pages;

use super::*;

fn flat(number: u32, version: i64, floor: Option<i32>, section: Option<&str>) -> Event {
    object(number, version).with("number", number.to_string()).with("floor", floor).with("section", section)
}

/// In Орёл, project 1 has five flats and project 2 one, in another currency. Project 3 is in no city.
fn market() -> Vec<Event> {
    let in_building = |number, building| object(number, 1).with("buildingId", id(BUILDING, building));
    vec![
        country(1, 1),
        city(1, 1),
        currency(1, 1),
        currency(2, 1),
        developer(1, 1),
        project(1, 1).with("cityId", 1),
        project(2, 1).with("cityId", 1).with("currencyId", 2).with("name", "ЖК Степной"),
        project(3, 1).with("name", "ЖК Нигде"),
        building(1, 1),
        building(2, 1).with("projectId", id(PROJECT, 2)),
        building(3, 1).with("projectId", id(PROJECT, 3)),
        flat(1, 1, Some(2), Some("А")),
        flat(2, 1, Some(2), Some("А")),
        flat(2, 2, Some(2), Some("А")).with("price", 150).at(1),
        flat(3, 1, Some(-1), Some("А")),
        flat(4, 1, None, Some("А")),
        flat(5, 1, Some(0), None),
        in_building(6, 2).with("price", "999999999999999.99"),
        in_building(7, 3),
    ]
}
