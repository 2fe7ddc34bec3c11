//! The rules, written again as simply as possible and with none of the product's code.
//!
//! It keeps every accepted snapshot, and works the rows out from scratch when asked.

pub mod analytics;
pub mod handbook;
pub mod market;
pub mod scenario;
pub mod stored;

use std::collections::{BTreeMap, BTreeSet};

use self::analytics::Ledger;
use self::handbook::{Handbook, HandbookOp};
use crate::harness::{BUILDING, COUNTRY, DEVELOPER, LAYOUT, LAYOUT_GROUP, OBJECT, PROJECT, TENANT, id};

/// A kind and a number.
pub type Key = (usize, u32);

#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    pub key: Key,
    pub version: i64,
    pub parent: u32,
    pub layout: Option<u32>,
    /// A developer's tenant, or a project's currency.
    pub inherited: Option<u32>,
    pub status: &'static str,
    /// Whole units. 0 is no price.
    pub price: u64,
    pub area: Option<u64>,
    pub rooms: Option<u32>,
    /// When it occurred, counted from [`scenario::FIRST_DAY`].
    pub day: u32,
    /// A project's.
    pub country: u32,
    pub city: Option<u32>,
}

impl Snapshot {
    /// Versions mostly rise with time, so that late events are not all stale. Some events share a day.
    pub fn delay(&mut self, time: i64, events_a_version: i64) {
        (self.version, self.day) = (self.version + time / events_a_version, time as u32 / 4 * 3);
    }

    pub fn parents(&self) -> Vec<Key> {
        match self.key.0 {
            DEVELOPER => vec![],
            PROJECT => vec![(DEVELOPER, self.parent)],
            BUILDING | LAYOUT_GROUP => vec![(PROJECT, self.parent)],
            LAYOUT => vec![(LAYOUT_GROUP, self.parent)],
            _ => [(BUILDING, self.parent)].into_iter().chain(self.layout.map(|layout| (LAYOUT, layout))).collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Op {
    Talent(Snapshot),
    PinStatus(u32, Option<&'static str>),
    LocalPrice(u32, Option<u64>),
    Claim(u32, bool),
    AcceptStatus(u32),
    Deadline(Key),
    Handbook(HandbookOp),
}

#[derive(Clone, Default)]
pub struct Flat {
    talent_status: &'static str,
    reported_status: &'static str,
    pub pin_status: Option<&'static str>,
    talent_price: u64,
    pub local_price: Option<u64>,
    price: u64,
    events: Vec<String>,
}

impl Flat {
    fn status(&self) -> &'static str {
        self.pin_status.unwrap_or(self.talent_status)
    }

    fn source(&self) -> &'static str {
        if self.pin_status.is_some() { "Crm" } else { "TalentSync" }
    }
}

/// What the model and the product must agree on, as lines of text.
#[derive(Debug, Default, PartialEq)]
pub struct View {
    pub rows: BTreeSet<String>,
    /// Each listed object's price and status events, in order.
    pub events: BTreeMap<String, Vec<String>>,
    /// Each line starts with its level.
    pub aggregates: BTreeSet<String>,
    /// Both are sorted. A sale's line ends with its project and currency.
    pub prices: Vec<String>,
    pub sales: Vec<String>,
    pub waits: BTreeSet<String>,
    pub open_letters: BTreeSet<String>,
}

#[derive(Default)]
pub struct Model {
    accepted: BTreeMap<Key, Vec<Snapshot>>,
    pub flats: BTreeMap<u32, Flat>,
    pub claims: BTreeSet<u32>,
    /// Developers that got their row while nobody claimed their id.
    admitted: BTreeSet<u32>,
    waits: BTreeMap<Key, (&'static str, usize)>,
    deadlines: Vec<Key>,
    pub handbook: Handbook,
    pub ledger: Ledger,
}

impl Model {
    /// Returns false, having changed nothing, for a write of PIN's that Postgres would not make.
    pub fn apply(&mut self, op: &Op) -> bool {
        match *op {
            Op::Talent(ref snapshot) => self.accept(snapshot),
            Op::PinStatus(number, new) => {
                let Some(flat) = self.shown((OBJECT, number)).map(|_| &self.flats[&number]) else { return false };
                let is_hold = |status| matches!(status, Some("Reserved" | "Booked"));
                let is_sold = flat.talent_status == "Sold" && new.is_some() && new != flat.pin_status;
                if is_sold || flat.talent_status == "Hidden" && is_hold(new) && !is_hold(flat.pin_status) {
                    return false;
                }
                self.change(number, "Crm", None, |flat| flat.pin_status = new);
            }
            Op::LocalPrice(number, _) if self.shown((OBJECT, number)).is_none() => return false,
            Op::LocalPrice(number, new) => self.change(number, "Crm", None, |flat| {
                if std::mem::replace(&mut flat.local_price, new) != new {
                    flat.price = new.unwrap_or(flat.talent_price);
                }
            }),
            Op::Claim(number, true) if self.admitted.contains(&number) || !self.claims.insert(number) => return false,
            Op::Claim(number, false) if !self.claims.remove(&number) => return false,
            Op::Claim(..) => {}
            Op::AcceptStatus(number) => {
                self.change(number, "TalentSync", None, |flat| flat.talent_status = flat.reported_status)
            }
            Op::Deadline(parent) => self.deadlines.push(parent),
            Op::Handbook(op) => self.handbook.push(op),
        }
        let received = self.accepted.keys().filter(|key| key.0 == DEVELOPER).map(|key| key.1);
        self.admitted.extend(received.filter(|number| !self.claims.contains(number)));
        self.place_sales();
        true
    }

    fn accept(&mut self, snapshot: &Snapshot) {
        let accepted = self.accepted.entry(snapshot.key).or_default();
        if accepted.iter().any(|earlier| earlier.version >= snapshot.version) {
            return;
        }
        accepted.push(*snapshot);
        let (OBJECT, number) = snapshot.key else { return };
        let Snapshot { status, price, day, .. } = *snapshot;
        if accepted.len() == 1 {
            self.flats.insert(number, Flat { talent_status: status, talent_price: price, price, ..Flat::default() });
            self.enter(number, None, "TalentSync", Some(day));
        }
        self.change(number, "TalentSync", Some(day), |flat| {
            flat.reported_status = status;
            if flat.talent_status != "Sold" || flat.pin_status.is_some() {
                flat.talent_status = status;
            }
            if std::mem::replace(&mut flat.talent_price, price) != price {
                flat.price = price;
            }
        });
    }

    fn change(&mut self, number: u32, actor: &str, day: Option<u32>, change: impl FnOnce(&mut Flat)) {
        let Some(flat) = self.flats.get_mut(&number) else { return };
        let old = flat.clone();
        change(flat);
        if flat.price != old.price {
            flat.events.push(format!("{} {} {actor}", money(old.price), money(flat.price)));
        }
        if flat.status() != old.status() {
            flat.events.push(format!("{} {} {}", old.status(), flat.status(), flat.source()));
        }
        self.enter(number, Some(&old), actor, day);
    }

    /// Waits begin and end with commits.
    pub fn commit(&mut self) {
        self.handbook.commit();
        self.note_moves();
        let is_received = |parent: &Key| self.accepted.contains_key(parent) || self.handbook.has_received(parent);
        let named = self.accepted.values().flat_map(|snapshots| snapshots.last().unwrap().parents());
        let mut children = BTreeMap::new();
        for parent in named.chain(self.handbook.named_countries()) {
            if !is_received(&parent) {
                *children.entry(parent).or_insert(0) += 1;
            }
        }
        for (parent, (state, _)) in self.waits.iter_mut().filter(|(parent, _)| !children.contains_key(parent)) {
            *state = match (*state, is_received(parent)) {
                ("Waiting", true) => "Resolved",
                ("Expired", true) => "ResolvedLate",
                ("Waiting" | "Expired", false) => "Cancelled",
                (finished, _) => finished,
            };
        }
        for (parent, children) in children {
            let is_expired =
                self.deadlines.contains(&parent) || matches!(self.waits.get(&parent), Some(("Expired", _)));
            self.waits.insert(parent, (if is_expired { "Expired" } else { "Waiting" }, children));
        }
        self.deadlines.clear();
    }

    fn shown(&self, key: Key) -> Option<&Snapshot> {
        if key.0 == DEVELOPER && !self.admitted.contains(&key.1) {
            return None;
        }
        let has_parents =
            |snapshot: &&Snapshot| snapshot.parents().into_iter().all(|parent| self.shown(parent).is_some());
        self.accepted.get(&key)?.iter().rev().find(has_parents)
    }

    pub fn is_listed(&self, flat: u32) -> bool {
        self.shown((OBJECT, flat)).is_some()
    }

    fn ancestor(&self, key: Key, kind: usize) -> Option<&Snapshot> {
        let shown = self.shown(key)?;
        if key.0 == kind { Some(shown) } else { self.ancestor(*shown.parents().first()?, kind) }
    }

    pub fn view(&self) -> View {
        let mut view = View::default();
        self.handbook.show_in(&mut view);
        self.show_analytics_in(&mut view);
        for (&key, shown) in self.accepted.keys().filter_map(|key| Some((key, self.shown(*key)?))) {
            let (developer, project) = (self.ancestor(key, DEVELOPER).unwrap(), self.ancestor(key, PROJECT));
            let tenant = developer.inherited.map_or(name(developer.key), |tenant| id(TENANT, tenant));
            let mut row = format!("{} {} {tenant}", name(key), shown.version);
            if key.0 == PROJECT {
                row += &format!(" {}", self.handbook.geography(shown.country, shown.city, shown.inherited));
            }
            if key.0 > PROJECT {
                row += &format!(" {}", name(project.unwrap().key));
            }
            if key.0 == OBJECT {
                let (flat, currency) =
                    (&self.flats[&key.1], project.unwrap().inherited.map_or("-".into(), |id| id.to_string()));
                row += &format!(" {currency} {} {} {}", flat.talent_status, flat.status(), money(flat.price));
                view.events.extend((!flat.events.is_empty()).then(|| (name(key), flat.events.clone())));
            }
            view.rows.insert(row);
        }
        for (&parent, (state, children)) in &self.waits {
            view.waits.insert(format!("{} {state} {children}", name(parent)));
            let code = if parent.0 == COUNTRY { "HANDBOOK_SYNC_COUNTRY" } else { "CHESSBOARD_SYNC_PARENT" };
            view.open_letters.extend((*state == "Expired").then(|| format!("{} {code}_NOT_FOUND", name(parent))));
        }
        for (&number, flat) in &self.flats {
            let conflicts = [
                (flat.talent_status == "Sold" && flat.status() != "Sold", "CHESSBOARD_SYNC_HOLD_CONFLICT"),
                (flat.talent_status != flat.reported_status, "CHESSBOARD_PROPERTY_OBJECT_INVALID_STATUS_TRANSITION"),
            ];
            view.open_letters.extend(
                conflicts.iter().filter(|open| open.0).map(|open| format!("{} {}", id(OBJECT, number), open.1)),
            );
        }
        let barred = self.claims.iter().filter(|number| self.accepted.contains_key(&(DEVELOPER, **number)));
        view.open_letters
            .extend(barred.map(|number| format!("{} CHESSBOARD_DEVELOPER_TALENT_DUPLICATE", id(DEVELOPER, *number))));
        view
    }
}

pub fn name((kind, number): Key) -> String {
    id(kind, number)
}

fn money(units: u64) -> String {
    if units == 0 { "-".into() } else { format!("{units}.00") }
}
