//! Flats, and what happens to them.

use rand::RngExt;
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::Status;

use super::{Event, Generator, Stamp};

const FLATS_ON_A_LANDING: u64 = 6;
const VIEWS: &[&str] = &[r#""Yard""#, r#""Street""#, r#""Yard","Street""#, r#""Park""#, r#""Water","City""#];

#[derive(Clone, Copy)]
pub struct Flat {
    pub id: Id,
    pub version: u32,
    pub status: Status,
    /// 0 once a sale has dropped it.
    pub roubles: u64,
    pub building_id: Id,
    layout: u32,
    number: u32,
    floor: u8,
    section: u8,
    views: u8,
    stamp: Stamp,
}

impl Generator {
    /// The first snapshot of the flat that is number `index`, from 0, in its building.
    pub(super) fn new_flat(&mut self, building_id: Id, floors: u64, index: u64) -> Event {
        let landing = index / FLATS_ON_A_LANDING;
        let (floor, section) = (landing % floors + 1, landing / floors + 1);
        let layout = self.rng.random_range(self.project.first_layout..self.layouts.len());
        let per_mille = 1_000 + 4 * floor + self.rng.random_range(0..60);
        let roubles = self.layouts[layout].area.0 * self.project.roubles_per_m2 / 100 * per_mille / 1_000;
        let flat = Flat {
            id: self.id(),
            version: 1,
            status: match self.rng.random_range(0..100) {
                0..8 => Status::Sold,
                8..11 => Status::Hidden,
                _ => Status::Free,
            },
            roubles: roubles / 100 * 100,
            building_id,
            layout: layout as u32,
            number: index as u32 + 1,
            floor: floor as u8,
            section: section as u8,
            views: self.rng.random_range(0..VIEWS.len() as u8),
            stamp: self.stamp(),
        };
        self.flats.push(flat);
        self.render(&flat)
    }

    /// The index of a random flat. A sold one is drawn again, up to `redraws` times.
    fn draw_flat(&mut self, redraws: usize) -> usize {
        let mut index = self.rng.random_range(0..self.flats.len());
        for _ in 0..redraws {
            if self.flats[index].status == Status::Sold {
                index = self.rng.random_range(0..self.flats.len());
            }
        }
        index
    }

    /// The next thing that Talent says of some flat so far.
    pub fn news(&mut self) -> Event {
        let index = self.draw_flat(3);
        let old = self.flats[index];
        let mut new = Flat { version: old.version + 1, stamp: self.stamp(), ..old };
        match (self.rng.random_range(0..100), old.status) {
            (0..5, _) => {
                let stale =
                    Flat { version: old.version - 1, status: Status::Free, roubles: old.roubles / 100 * 97, ..new };
                return self.render(&stale);
            }
            (5..10, _) | (_, Status::Sold) => return self.render(&old),
            (_, Status::Hidden) => new.status = Status::Free,
            (10..13, _) => new.status = Status::Hidden,
            (13..23, _) => new.status = Status::Sold,
            (23..33, _) => (new.status, new.roubles) = (Status::Sold, 0),
            _ => new.roubles = self.next_price(old.roubles),
        }
        self.flats[index] = new;
        self.render(&new)
    }

    /// Unlike news, this is always a flat's next version: a price change, a sale or a new flat.
    pub fn change(&mut self) -> (Flat, Event) {
        let mut index = self.draw_flat(20);
        let old = self.flats[index];
        let mut new = Flat { version: old.version + 1, stamp: self.stamp(), ..old };
        match (self.rng.random_range(0..100), old.status) {
            (0..5, _) | (_, Status::Sold) => {
                new = Flat { id: self.id(), version: 1, status: Status::Free, number: old.number + 1_000, ..new };
                index = self.flats.len();
                self.flats.push(new);
            }
            (_, Status::Hidden) => new.status = Status::Free,
            (5..20, _) => new.status = Status::Sold,
            _ => new.roubles = self.next_price(old.roubles),
        }
        self.flats[index] = new;
        (new, self.render(&new))
    }

    pub(super) fn reprice(&mut self, index: usize) -> Event {
        let old = self.flats[index];
        let roubles = self.next_price(old.roubles);
        self.flats[index] = Flat { version: old.version + 1, roubles, stamp: self.stamp(), ..old };
        self.render(&self.flats[index])
    }

    pub(super) fn redelivery(&mut self) -> Event {
        let index = self.rng.random_range(0..self.flats.len());
        self.render(&self.flats[index])
    }

    fn next_price(&mut self, roubles: u64) -> u64 {
        roubles * self.rng.random_range(970..1_050) / 100_000 * 100
    }

    /// The event that gave this snapshot.
    pub fn render(&self, flat: &Flat) -> Event {
        let Flat { id, version, roubles, building_id, number, floor, section, .. } = *flat;
        let layout = self.layouts[flat.layout as usize];
        let status = match flat.status {
            Status::Sold => "sold",
            Status::Hidden => "withdrawn",
            _ => "available",
        };
        let payload = format_args!(
            concat!(
                r#"{{"id":"{}","version":{},"buildingId":"{}","status":"{}","number":"{}","floor":{},"section":"{}","#,
                r#""rooms":{},"price":{}.00,"windowViews":[{}],"capacity":{},"#,
                r#""layout":{{"id":"{}","square":{},"livingSquare":{}}}}}"#,
            ),
            id,
            version,
            building_id,
            status,
            number,
            floor,
            section,
            layout.rooms,
            roubles,
            VIEWS[flat.views as usize],
            layout.rooms + 1,
            layout.id,
            layout.area,
            layout.living_area,
        );
        flat.stamp.on(Kind::PropertyObject, id, payload)
    }
}
