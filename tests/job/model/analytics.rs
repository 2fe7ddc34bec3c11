//! Schema `analytics`: an object's prices and sales as they happen, and every level's measures from scratch.

use std::collections::{BTreeMap, BTreeSet};

use super::{Flat, Key, Model, Snapshot, View, money, name};
use crate::harness::{BUILDING, DEVELOPER, OBJECT, PROJECT};

/// A project and its currency.
type Place = (u32, Option<u32>);

struct Sale {
    flat: u32,
    line: String,
    /// Unknown for as long as neither its building nor the flat has a row.
    place: Option<Place>,
}

#[derive(Default)]
pub struct Ledger {
    prices: Vec<(u32, String)>,
    sales: Vec<Sale>,
    last_prices: BTreeMap<u32, u64>,
    /// The buildings of this commit's sales, with where each was then.
    sold_in: Vec<(Key, Place)>,
    /// Where each building was when this commit began.
    began_in: BTreeMap<Key, Place>,
    /// The rare things that have happened.
    pub feats: BTreeSet<&'static str>,
}

impl Model {
    fn place(&self, key: Key) -> Option<Place> {
        self.ancestor(key, PROJECT).map(|project| (project.key.1, project.inherited))
    }

    /// Notes what a decision did to a flat. Only Talent's have a `day`, and the first has no `old`.
    pub(super) fn enter(&mut self, number: u32, old: Option<&Flat>, actor: &str, day: Option<u32>) {
        let (new, newest) = (self.flats[&number].clone(), *self.accepted[&(OBJECT, number)].last().unwrap());
        let (old_price, day) = (old.map_or(0, |old| old.price), cell(day));
        if new.price != old_price {
            let line = format!("{day} {actor} {} {} {}", money(old_price), money(new.price), newest.version);
            self.ledger.prices.push((number, line));
        }
        if new.price > 0 {
            self.ledger.last_prices.insert(number, new.price);
        }

        let Some(old) = old.filter(|old| (old.status() == "Sold") != (new.status() == "Sold")) else { return };
        let (units, source) = if new.status() == "Sold" { (1, new.source()) } else { (-1, old.source()) };
        let price = self.ledger.last_prices.get(&number).copied().unwrap_or(0);
        let line = format!("{day} {source} {units} {} {}", money(price), cents(newest.area.map(|area| area * 100)));
        let (building, row_place) = ((BUILDING, newest.parent), self.place((OBJECT, number)));
        let place = self.place(building);
        self.ledger.sold_in.extend(place.map(|place| (building, place)));
        self.ledger.sales.push(Sale { flat: number, line, place: place.or(row_place) });
        self.ledger.note([
            ("sale by PIN", units > 0 && source == "Crm"),
            ("sale on a released hold", units > 0 && source != actor),
            ("cancellation by PIN", units < 0 && source == "Crm"),
            ("cancellation by Talent", units < 0 && source != "Crm"),
            ("sale at a dropped price", new.price == 0 && price > 0),
            ("sale at a local price", new.price != new.talent_price),
            ("sale before the row", row_place.is_none()),
            ("sale in a building yet to come", place.is_none() && row_place.is_some()),
        ]);
    }

    pub(super) fn place_sales(&mut self) {
        let mut sales = std::mem::take(&mut self.ledger.sales);
        for sale in sales.iter_mut().filter(|sale| sale.place.is_none()) {
            sale.place = self.place((OBJECT, sale.flat));
        }
        self.ledger.sales = sales;
    }

    /// Commits decide nothing here. They only tell which cases could have depended on batching.
    pub(super) fn note_moves(&mut self) {
        let buildings = self.accepted.keys().filter(|key| key.0 == BUILDING);
        let ends_in: BTreeMap<_, _> = buildings.filter_map(|key| Some((*key, self.place(*key)?))).collect();
        for (building, sold) in std::mem::take(&mut self.ledger.sold_in) {
            let (began, ends) = (self.ledger.began_in.get(&building).copied().unwrap_or(sold), ends_in[&building]);
            self.ledger.note([
                ("move, then sale", began.0 != sold.0),
                ("sale, then move", sold.0 != ends.0),
                ("sale, then new currency", sold.0 == ends.0 && sold.1 != ends.1),
                ("sale between a move and its undoing", began == ends && began != sold),
            ]);
        }
        self.ledger.began_in = ends_in;
    }

    pub(super) fn show_analytics_in(&self, view: &mut View) {
        let prices = self.ledger.prices.iter().filter(|(flat, _)| self.is_listed(*flat));
        view.prices = prices.map(|(flat, line)| format!("{} {line}", name((OBJECT, *flat)))).collect();
        for Sale { flat, line, place } in self.ledger.sales.iter().filter(|sale| self.is_listed(sale.flat)) {
            let (project, currency) = place.unwrap();
            view.sales.push(format!(
                "{} {line} {} {}",
                name((OBJECT, *flat)),
                name((PROJECT, project)),
                cell(currency)
            ));
        }
        view.prices.sort();
        view.sales.sort();

        let projects = self.accepted.keys().filter(|key| key.0 == PROJECT && self.shown(**key).is_some());
        let mut groups: BTreeMap<_, _> = projects.map(|key| (format!("project {}", name(*key)), Vec::new())).collect();
        for (&number, flat) in &self.flats {
            let Some(shown) = self.shown((OBJECT, number)) else { continue };
            for group in self.groups_of(shown) {
                groups.entry(group).or_default().push((flat, shown.area));
            }
        }
        let line =
            |(group, flats): (String, Vec<_>)| format!("{group} {}", measures(&flats, group.starts_with("project ")));
        view.aggregates = groups.into_iter().map(line).collect();
    }

    fn groups_of(&self, flat: &Snapshot) -> impl Iterator<Item = String> {
        let project = self.ancestor(flat.key, PROJECT).unwrap();
        let (developer, currency) = (name((DEVELOPER, project.parent)), cell(project.inherited));
        let groups = [
            Some(format!("project {}", name(project.key))),
            Some(format!("project_room {} {}", name(project.key), cell(flat.rooms))),
            Some(format!("building {}", name((BUILDING, flat.parent)))),
            Some(format!("developer {developer} {currency}")),
            project.city.map(|city| format!("city_developer {city} {developer} {currency}")),
            project.city.map(|city| format!("city {city} {currency}")),
            self.handbook.region_of(project.city).map(|region| format!("region {region} {currency}")),
        ];
        groups.into_iter().flatten()
    }
}

impl Ledger {
    fn note<const N: usize>(&mut self, feats: [(&'static str, bool); N]) {
        self.feats.extend(feats.into_iter().filter(|feat| feat.1).map(|feat| feat.0));
    }
}

/// Of flats with their areas.
fn measures(flats: &[(&Flat, Option<u64>)], has_median: bool) -> String {
    let counts = ["Free", "Reserved", "Booked", "Sold", "Hidden"]
        .map(|status| flats.iter().filter(|(flat, _)| flat.status() == status).count().to_string());
    let free = flats.iter().filter(|(flat, _)| flat.status() == "Free").map(|(flat, area)| (flat.price, *area));
    let (prices, areas) =
        (free.clone().map(|free| free.0).filter(|price| *price > 0), free.clone().filter_map(|free| free.1));
    let ends =
        [prices.clone().min(), prices.max(), areas.clone().min(), areas.max()].map(|end| end.map(|end| end * 100));

    let priced = free.filter_map(|(price, area)| Some((price, area?))).filter(|(price, area)| price * area > 0);
    let per_m2 = |(price, area): (u64, u64)| (price * 1_000 / area + 5) / 10;
    let average = priced.clone().reduce(|sums, (price, area)| (sums.0 + price, sums.1 + area)).map(per_m2);
    let mut each: Vec<_> = priced.map(per_m2).collect();
    each.sort();
    let median = has_median.then(|| each.get(each.len().saturating_sub(1) / 2).copied());
    counts.into_iter().chain(ends.into_iter().chain([average]).chain(median).map(cents)).collect::<Vec<_>>().join(" ")
}

fn cents(amount: Option<u64>) -> String {
    cell(amount.map(|cents| format!("{}.{:02}", cents / 100, cents % 100)))
}

pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
