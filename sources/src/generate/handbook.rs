//! Reference data: the countries, currencies and languages around Russia, and any number of cities.

use serde_json::{Value, json};
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;

use super::names::*;
use super::{Event, Generator};

const CITIES_A_REGION: u64 = 100;
/// Invented places are numbered from here, clear of those that projects name.
const FIRST_INVENTED: u64 = 1_001;

impl Generator {
    /// Begins with the reference data, which has `invented_cities` beside those of the projects.
    pub fn with_handbook(mut self, invented_cities: u64) -> Self {
        // The catalogue that follows is the same as without.
        let (rng, clock) = (self.rng.clone(), self.clock);
        self.rng.set_stream(1);
        for (id, &(name, code, symbol)) in (1..).zip(CURRENCIES) {
            self.list(Kind::Currency, id, json!({"name": name, "isoCode": code, "symbol": symbol}));
        }
        for (id, &(name, code)) in (1..).zip(LANGUAGES) {
            self.list(Kind::Language, id, json!({"name": name, "isoCode": code}));
        }
        for (id, &(name, _, region)) in (1..).zip(CITIES) {
            self.list(Kind::City, id, city(name, id, region));
        }
        // Some cities come before their country.
        for (id, &(name, alpha2, alpha3)) in (1..).zip(COUNTRIES) {
            let codes = json!({
                "name": name, "isoAlpha2": alpha2, "isoAlpha3": alpha3, "defaultCurrencyId": id, "defaultLanguageId": id,
            });
            self.list(Kind::Country, id, codes);
        }
        for number in 0..invented_cities {
            let name = format!("{}{}{}", self.pick(PLACE_PREFIXES), self.pick(PLACE_STEMS), self.pick(PLACE_ENDINGS));
            let region = number / CITIES_A_REGION;
            let fields = city(&name, FIRST_INVENTED + region, &format!("Округ № {}", region + 1));
            self.list(Kind::City, FIRST_INVENTED + number, fields);
        }
        (self.rng, self.clock) = (rng, clock);
        self
    }

    /// A new version of one of the projects' cities, from 1, that gives its region another name.
    pub fn rename_region(&mut self, city_id: u64, version: u64, name: &str) -> Event {
        let mut fields = city(CITIES[city_id as usize - 1].0, city_id, name);
        fields["version"] = json!(version);
        self.record(Kind::City, city_id, fields)
    }

    fn list(&mut self, kind: Kind, id: u64, mut fields: Value) {
        fields["version"] = json!(1);
        let event = self.record(kind, id, fields);
        self.clock = self.clock.map(|clock| clock - self.tick);
        self.queue.push_back(event);
    }

    fn record(&mut self, kind: Kind, id: u64, mut fields: Value) -> Event {
        fields["id"] = json!(id);
        self.stamp().on(kind, Id::from_number(id as i64), fields)
    }
}

fn city(name: &str, region_id: u64, region: &str) -> Value {
    json!({"name": name, "countryId": 1, "region": {"id": region_id, "name": region, "countryId": 1}})
}
