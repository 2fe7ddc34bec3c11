//! The handbook's rules. After each event it tries every waiting snapshot, in every company.

use std::collections::BTreeMap;

use super::{Key, View};
use crate::harness::{CITY, COUNTRY, CURRENCY, REGION};

/// No two kinds share a number, so a number alone names a record.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub key: Key,
    pub version: i64,
    pub minute: u32,
    pub name: u32,
    pub code: u32,
    /// Only a country's counts.
    pub second_code: Option<u32>,
    /// Only a city's count.
    pub country: u32,
    pub region: Option<(u32, u32)>,
}

impl Entry {
    fn codes(&self) -> Vec<(u32, u32)> {
        [(2, self.code)]
            .into_iter()
            .chain(self.second_code.filter(|_| self.key.0 == COUNTRY).map(|code| (3, code)))
            .collect()
    }

    fn region_id(&self) -> Option<u32> {
        self.region.map(|region| region.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum HandbookOp {
    Talent(Entry),
    Archive(Key, bool),
}

#[derive(Clone, Copy)]
struct Pending {
    entry: Entry,
    restores: bool,
    reemitted: Option<Entry>,
}

#[derive(Clone, Default)]
struct Record {
    row: Option<Entry>,
    is_archived: bool,
    pending: Vec<Pending>,
}

impl Record {
    fn newest(&self) -> Option<Entry> {
        self.pending.last().map(|pending| pending.entry).or(self.row)
    }
}

#[derive(Clone)]
struct Region {
    name: u32,
    country: u32,
    stamp: (u32, u32, i64),
    is_archived: bool,
}

#[derive(Clone, Default)]
pub struct Handbook {
    records: BTreeMap<Key, Record>,
    regions: BTreeMap<u32, Region>,
    ops: Vec<HandbookOp>,
    /// The rarer things that have happened.
    pub feats: Vec<&'static str>,
}

impl Handbook {
    pub fn push(&mut self, op: HandbookOp) {
        self.ops.push(op);
    }

    /// A country is there for every city event of its commit.
    pub fn commit(&mut self) {
        let is_local = |op: &HandbookOp| {
            let (HandbookOp::Talent(Entry { key, .. }) | HandbookOp::Archive(key, _)) = op;
            matches!(key.0, CITY | REGION)
        };
        let (of_cities, others): (Vec<_>, Vec<_>) = std::mem::take(&mut self.ops).into_iter().partition(is_local);
        for op in others {
            self.apply(op);
            self.settle(|kind| kind != CITY);
        }
        self.settle(|kind| kind == CITY);
        for op in of_cities {
            self.apply(op);
            self.settle(|kind| kind == CITY);
        }
    }

    fn apply(&mut self, op: HandbookOp) {
        match op {
            HandbookOp::Archive((REGION, id), to) => {
                self.regions.get_mut(&id).into_iter().for_each(|region| region.is_archived = to)
            }
            HandbookOp::Archive(key, to) => {
                let mut changed = self.clone();
                let Some(record) =
                    changed.records.get_mut(&key).filter(|record| record.row.is_some() && record.is_archived != to)
                else {
                    return;
                };
                record.is_archived = to;
                record.pending.iter_mut().for_each(|pending| pending.restores = false);
                if changed.has_unique_codes(key.0) { *self = changed } else { self.feats.push("refusal") }
            }
            HandbookOp::Talent(entry) => {
                let record = self.records.entry(entry.key).or_default();
                if record.newest().is_none_or(|newest| entry.version > newest.version) {
                    record.pending.retain(|older| entry.key.0 == CITY && older.entry.country != entry.country);
                    return record.pending.push(Pending { entry, restores: true, reemitted: None });
                }
                let repeats = |earlier: &Entry| {
                    (entry.key.0, entry.version, entry.region_id()) == (CITY, earlier.version, earlier.region_id())
                };
                for pending in record.pending.iter_mut().filter(|pending| repeats(&pending.entry)) {
                    if entry.minute > pending.reemitted.unwrap_or(pending.entry).minute {
                        pending.reemitted = Some(entry);
                    }
                }
                if record.row.as_ref().is_some_and(repeats) {
                    self.count_for_region(entry, false);
                }
            }
        }
    }

    fn row(&self, key: Key) -> Option<Entry> {
        self.records.get(&key)?.row
    }

    fn candidate(&self, key: Key) -> Option<usize> {
        self.records[&key]
            .pending
            .iter()
            .rposition(|pending| key.0 != CITY || self.row((COUNTRY, pending.entry.country)).is_some())
    }

    fn candidates(&self) -> Vec<Entry> {
        let mut found: Vec<_> =
            self.records.iter().filter_map(|(key, record)| Some(record.pending[self.candidate(*key)?].entry)).collect();
        found.sort_by_key(|entry| (entry.minute, entry.key));
        found
    }

    fn settle(&mut self, is_due: impl Fn(usize) -> bool) {
        let next =
            |now: &Self| now.candidates().iter().filter(|entry| is_due(entry.key.0)).find_map(|entry| now.with(entry));
        while let Some(next) = next(self) {
            *self = next;
        }
    }

    /// The handbook once `entry` shows, with as few others as that takes, if it can.
    fn with(&self, entry: &Entry) -> Option<Self> {
        let peers: Vec<_> = self.candidates().into_iter().filter(|peer| peer.key.0 == entry.key.0).collect();
        let showing = |entries: Vec<&Entry>, feat| {
            let mut next = self.clone();
            next.feats.extend((entries.len() > 1).then_some(feat));
            entries.into_iter().for_each(|entry| next.show(entry.key));
            next
        };
        if entry.key.0 != CITY {
            let mut companies: Vec<Vec<_>> = (0..1 << peers.len())
                .map(|mask| (0..).zip(&peers).filter(|(bit, _)| mask >> bit & 1 == 1).map(|(_, peer)| peer).collect())
                .collect();
            companies.retain(|company| company.iter().any(|peer| peer.key == entry.key));
            companies.sort_by_key(Vec::len);
            return companies
                .into_iter()
                .map(|company| showing(company, "swap"))
                .find(|next| next.has_unique_codes(entry.key.0));
        }
        if entry.region_id().and_then(|id| self.regions.get(&id)).is_none_or(|region| region.country == entry.country) {
            return Some(showing(vec![entry], ""));
        }
        let voters = self.records.iter().filter(|(key, city)| {
            key.0 == CITY && (!city.is_archived || city.pending.last().is_some_and(|pending| pending.restores))
        });
        let votes: Vec<_> = voters
            .filter_map(|(_, city)| city.newest())
            .filter(|newest| newest.region_id() == entry.region_id())
            .collect();
        let movers = peers.iter().filter(|peer| (peer.region_id(), peer.country) == (entry.region_id(), entry.country));
        (!votes.is_empty() && votes.iter().all(|vote| vote.country == entry.country))
            .then(|| showing(movers.collect(), "move"))
    }

    fn has_unique_codes(&self, kind: usize) -> bool {
        let active = self.records.iter().filter(|(key, record)| key.0 == kind && kind != CITY && !record.is_archived);
        let codes: Vec<_> = active.filter_map(|(_, record)| record.row).flat_map(|row| row.codes()).collect();
        codes.iter().all(|code| codes.iter().filter(|other| *other == code).count() == 1)
    }

    fn show(&mut self, key: Key) {
        let index = self.candidate(key).unwrap();
        let record = self.records.get_mut(&key).unwrap();
        let Pending { entry, restores, reemitted } = record.pending.drain(..=index).next_back().unwrap();
        self.feats.extend((record.is_archived && restores).then_some("restore"));
        (record.row, record.is_archived) = (Some(entry), record.is_archived && !restores);
        if key.0 == CITY {
            self.count_for_region(entry, true);
            reemitted.into_iter().for_each(|entry| self.count_for_region(entry, false));
        }
    }

    fn count_for_region(&mut self, city: Entry, is_accepted: bool) {
        let Some((id, name)) = city.region else { return };
        let (country, stamp) = (city.country, (city.minute, city.key.1, city.version));
        let region = self.regions.entry(id).or_insert(Region { name, country, stamp, is_archived: false });
        if is_accepted {
            region.country = country;
        }
        if region.country == country && stamp > region.stamp {
            self.feats.extend((!is_accepted && name != region.name).then_some("resync"));
            (region.name, region.stamp, region.is_archived) = (name, stamp, region.is_archived && !is_accepted);
        }
    }

    /// The countries that cities name, once for each city.
    pub fn named_countries(&self) -> impl Iterator<Item = Key> {
        self.records.iter().filter(|(key, _)| key.0 == CITY).map(|(_, city)| (COUNTRY, city.newest().unwrap().country))
    }

    pub fn has_received(&self, key: &Key) -> bool {
        self.records.contains_key(key)
    }

    /// A project's `region_id`, `country_name`, `region_name`, `city_name` and `currency_code`.
    pub fn geography(&self, country: u32, city: Option<u32>, currency: Option<u32>) -> String {
        let (region_id, city) = (self.region_of(city), city.and_then(|city| self.row((CITY, city))));
        let cells = [
            region_id.map(|id| id.to_string()),
            self.row((COUNTRY, country)).map(|country| format!("n{}", country.name)),
            region_id.map(|id| format!("n{}", self.regions[&id].name)),
            city.map(|city| format!("n{}", city.name)),
            currency.and_then(|id| self.row((CURRENCY, id))).map(|currency| format!("C{}", currency.code)),
        ];
        cells.map(|cell| cell.unwrap_or("-".into())).join(" ")
    }

    pub fn region_of(&self, city: Option<u32>) -> Option<u32> {
        self.row((CITY, city?))?.region_id()
    }

    pub fn show_in(&self, view: &mut View) {
        for (key, record) in &self.records {
            let Some(row) = record.row else { continue };
            let more = match key.0 {
                CITY => format!("{} {}", row.country, row.region_id().map_or("-".into(), |id| id.to_string())),
                _ => format!("C{}", row.code),
            };
            view.rows.insert(format!("{} {} n{} {} {more}", key.1, record.is_archived, row.name, row.version));
        }
        for (id, Region { name, country, is_archived, .. }) in &self.regions {
            view.rows.insert(format!("{id} {is_archived} n{name} {country}"));
        }
        for Entry { key, .. } in self.candidates() {
            view.open_letters.insert(format!(
                "{} HANDBOOK_SYNC_{}",
                key.1,
                if key.0 == CITY { "GEO_MISMATCH" } else { "ISO_CONFLICT" }
            ));
        }
    }
}
