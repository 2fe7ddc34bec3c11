//! Developers, projects, layouts and buildings.

use rand::RngExt;
use serde_json::{Value, json};
use talent_sync_model::amount::{Amount, Fixed};
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;

use super::names::*;
use super::{Event, Generator};

/// The project that is being filled.
#[derive(Default)]
pub struct Project {
    pub id: Id,
    pub name: String,
    pub flats_left: u64,
    pub roubles_per_m2: u64,
    pub first_layout: usize,
    pub late_developer: Option<Event>,
    buildings: u32,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub id: Id,
    pub rooms: usize,
    pub area: Amount,
    pub living_area: Amount,
}

impl Generator {
    pub(super) fn start_project(&mut self, flats: u64) {
        let mut late_developer = None;
        // A developer is listed once for each project, so the large ones keep growing.
        let developer_id = if self.developers.is_empty() || self.rng.random_bool(0.3) {
            let developer = self.new_developer();
            let id = developer.id;
            if self.rng.random_bool(0.1) {
                late_developer = Some(developer)
            } else {
                self.queue.push_back(developer)
            }
            id
        } else {
            self.developers[self.rng.random_range(0..self.developers.len())]
        };
        self.developers.push(developer_id);

        let name = format!("ЖК «{} {}»", self.pick(PROJECT_ADJECTIVES), self.pick(PROJECT_NOUNS));
        let city_index = self.rng.random_range(0..CITIES.len());
        let (city, usual_price, _) = CITIES[city_index];
        let classes = [("Economy", 80), ("Comfort", 100), ("Comfort", 105), ("Business", 145), ("Premium", 220)];
        let (class, percent) = self.pick(&classes);
        let fields = json!({
            "developerId": developer_id,
            "name": name,
            "type": self.pick(&["ResidentialComplex", "ResidentialComplex", "ResidentialComplex", "ApartmentComplex"]),
            "class": class,
            "constructionStatus": self.construction_status(),
            "address": format!("{city}, {}, {}", self.pick(STREETS), self.rng.random_range(1..120)),
            "countryId": 1,
            "cityId": city_index + 1,
            "currencyId": 1,
        });
        let id = self.announce(Kind::Project, fields);
        let (roubles_per_m2, first_layout) = (usual_price * percent / 100, self.layouts.len());
        self.project =
            Project { id, name, flats_left: flats, roubles_per_m2, first_layout, late_developer, buildings: 0 };
        for rooms in 0..self.rng.random_range(3..=ROOMS.len()) {
            self.add_layouts(rooms, (flats / 150).clamp(1, 30));
        }
    }

    fn new_developer(&mut self) -> Event {
        let ((stem, latin_stem), (noun, latin_noun)) = (self.pick(DEVELOPER_STEMS), self.pick(DEVELOPER_NOUNS));
        let fields = json!({
            "name": format!("{} «{stem} {noun}»", self.pick(LEGAL_FORMS)),
            // No region has the code 00, so this is nobody's real number.
            "inn": format!("00{:08}", self.rng.random_range(0..100_000_000)),
            "website": format!("https://{latin_stem}-{latin_noun}.example"),
        });
        self.first_snapshot(Kind::Developer, fields)
    }

    fn add_layouts(&mut self, rooms: usize, count: u64) {
        let (name, least, greatest) = ROOMS[rooms];
        let group_id = self.announce(Kind::LayoutGroup, json!({"projectId": self.project.id, "name": name}));
        for number in 1..=count {
            let tenths = self.rng.random_range(least * 10..=greatest * 10);
            let (area, living_area): (Amount, Amount) = (Fixed(tenths * 10), Fixed(tenths * 55 / 100 * 10));
            let exact = |amount: Amount| amount.to_string().parse::<Value>().expect("an amount is a JSON number");
            let url = |kind| format!("https://talent.example/plans/{group_id}/{number}-{kind}.png");
            let fields = json!({
                "layoutGroupId": group_id,
                "name": format!("Планировка {rooms}-{number}"),
                "rooms": rooms,
                "square": exact(area),
                "livingSquare": exact(living_area),
                "schemas": [{"kind": "Plan2D", "url": url("2d")}, {"kind": "Furnished", "url": url("furnished")}],
            });
            let id = self.announce(Kind::Layout, fields);
            self.layouts.push(Layout { id, rooms, area, living_area });
        }
    }

    /// Returns the building's id, name, number of floors and event.
    pub(super) fn new_building(&mut self) -> (Id, String, u64, Event) {
        self.project.buildings += 1;
        let (name, floors) = (format!("Корпус {}", self.project.buildings), self.pick(&[5, 9, 12, 17, 25]));
        let quarter_end = self.pick(&["03-31", "06-30", "09-30", "12-31"]);
        let fields = json!({
            "projectId": self.project.id,
            "name": name,
            "floors": floors,
            "constructionStatus": self.construction_status(),
            "completionDate": format!("{}-{quarter_end}", self.rng.random_range(2026..2031)),
        });
        let event = self.first_snapshot(Kind::Building, fields);
        (event.id, name, floors, event)
    }

    fn construction_status(&mut self) -> &'static str {
        self.pick(&["Planned", "UnderConstruction", "UnderConstruction", "UnderConstruction", "Completed"])
    }

    fn announce(&mut self, kind: Kind, fields: Value) -> Id {
        let event = self.first_snapshot(kind, fields);
        let id = event.id;
        self.queue.push_back(event);
        id
    }

    fn first_snapshot(&mut self, kind: Kind, mut fields: Value) -> Event {
        let id = self.id();
        (fields["id"], fields["version"]) = (json!(id), json!(1));
        self.stamp().on(kind, id, fields)
    }
}
