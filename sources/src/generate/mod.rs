//! A believable catalogue, as the events that Talent would send. A seed always gives the same ones.
//!
//! There are two object events for each object: its first snapshot, and some news of any object so
//! far. News is a price change, a sale, a withdrawal, a stale version or a redelivery. Some
//! buildings, and some developers, arrive after their children.

mod flats;
mod handbook;
mod names;
mod projects;

use std::collections::VecDeque;
use std::fmt::Display;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, LogNormal};
use talent_sync_model::id::Id;
use talent_sync_model::kind::{EntityRef, Kind};

pub use self::flats::Flat;
use self::projects::{Layout, Project};

const START: DateTime<Utc> = DateTime::from_timestamp_nanos(1_767_225_600_000_000_000); // 2026-01-01
const SPAN: TimeDelta = TimeDelta::days(270);
const LARGEST_PROJECT: u64 = 20_000;
const PRICE_ROUNDS: u64 = 19;
const REDELIVERIES_AN_OBJECT: u64 = 8;

#[derive(Clone)]
pub struct Event {
    pub kind: Kind,
    pub id: Id,
    pub json: String,
}

impl Event {
    pub fn key(&self) -> String {
        EntityRef { kind: self.kind, id: self.id }.key()
    }
}

/// An event's envelope.
#[derive(Clone, Copy)]
struct Stamp {
    event_id: Id,
    correlation_id: Id,
    occurred_at: DateTime<Utc>,
}

impl Stamp {
    fn on(self, kind: Kind, id: Id, payload: impl Display) -> Event {
        let Self { event_id, correlation_id, occurred_at } = self;
        let contract_version = kind.domain().contract_version();
        let at = occurred_at.to_rfc3339_opts(SecondsFormat::Millis, true);
        let json = format!(
            r#"{{"eventId":"{event_id}","occurredAt":"{at}","correlationId":"{correlation_id}","contractVersion":{contract_version},"payload":{payload}}}"#
        );
        Event { kind, id, json }
    }
}

/// What a catalogue's events are like.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Usual,
    /// The first project holds half of all objects.
    HugeProject,
    /// In place of news, every object changes its price in each of 19 rounds after the first snapshots.
    TwentyVersions,
    /// Four events in five repeat an earlier one.
    Redeliveries,
}

/// A building and the first snapshots of its flats.
pub struct Building {
    pub project_id: Id,
    pub project_name: String,
    pub name: String,
    pub event: Event,
    pub flats: Vec<Event>,
}

pub struct Generator {
    rng: ChaCha8Rng,
    /// `None` follows the real clock.
    clock: Option<DateTime<Utc>>,
    tick: TimeDelta,
    objects: u64,
    shape: Shape,
    /// How many price changes the rounds of [`Shape::TwentyVersions`] have made.
    repriced: u64,
    developers: Vec<Id>,
    project: Project,
    layouts: Vec<Layout>,
    flats: Vec<Flat>,
    queue: VecDeque<Event>,
}

impl Generator {
    pub fn new(objects: u64, seed: u64) -> Self {
        Self {
            rng: ChaCha8Rng::seed_from_u64(seed),
            clock: Some(START),
            tick: TimeDelta::microseconds(SPAN.num_seconds() * 1_000_000 / (2 * objects as i64 + 100)),
            objects,
            shape: Shape::Usual,
            repriced: 0,
            developers: Vec::new(),
            project: Project::default(),
            layouts: Vec::new(),
            flats: Vec::new(),
            queue: VecDeque::new(),
        }
    }

    pub fn with_shape(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    /// About how many events there are in all.
    pub fn expected_events(&self) -> u64 {
        self.objects
            * match self.shape {
                Shape::Usual | Shape::HugeProject => 2,
                Shape::TwentyVersions => 1 + PRICE_ROUNDS,
                Shape::Redeliveries => 2 + REDELIVERIES_AN_OBJECT,
            }
    }

    /// The same snapshot as a new event, which is what Talent sends when it is asked to re-emit.
    pub fn reemit(&mut self, event: &Event) -> Event {
        let (_, payload) = event.json.split_once(r#""payload":"#).expect("a generated event has a payload");
        self.stamp().on(event.kind, event.id, &payload[..payload.len() - 1])
    }

    /// From now on, events occur when they are made.
    pub fn follow_real_clock(&mut self) {
        self.clock = None;
    }

    /// Each flat so far, as its newest snapshot has it.
    pub fn flats(&self) -> &[Flat] {
        &self.flats
    }

    /// One more building of the latest project. The caller chooses what to send first.
    pub fn building(&mut self, flats: u64) -> Building {
        let (id, name, floors, event) = self.new_building();
        let flats = (0..flats).map(|index| self.new_flat(id, floors, index)).collect();
        Building { project_id: self.project.id, project_name: self.project.name.clone(), name, event, flats }
    }

    fn plan_building(&mut self) {
        if self.project.flats_left == 0 {
            let size = LogNormal::new(6.3, 1.2).expect("a valid spread").sample(&mut self.rng) as u64;
            let largest = (self.objects / 4).clamp(20, LARGEST_PROJECT);
            let size = if size > largest { self.rng.random_range(largest / 2..=largest) } else { size.max(12) };
            let is_huge = self.shape == Shape::HugeProject && self.flats.is_empty();
            let size = if is_huge { self.objects.div_ceil(2) } else { size };
            self.start_project(size.min(self.objects - self.flats.len() as u64));
        }
        let flats = self.rng.random_range(80..=480).min(self.project.flats_left);
        self.project.flats_left -= flats;
        let (id, _, floors, building) = self.new_building();
        let (early, late) = if self.rng.random_bool(0.15) { (None, Some(building)) } else { (Some(building), None) };
        self.queue.extend(early);
        for index in 0..flats {
            let mut events = vec![self.new_flat(id, floors, index)];
            if self.shape != Shape::TwentyVersions {
                events.push(self.news());
            }
            if self.shape == Shape::Redeliveries {
                events.extend((0..REDELIVERIES_AN_OBJECT).map(|_| self.redelivery()));
            }
            self.queue.extend(events);
        }
        self.queue.extend(late.into_iter().chain(self.project.late_developer.take()));
    }

    fn id(&mut self) -> Id {
        uuid::Builder::from_random_bytes(self.rng.random()).into_uuid().into()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).expect("something to choose from")
    }

    fn stamp(&mut self) -> Stamp {
        self.clock = self.clock.map(|clock| clock + self.tick);
        Stamp { event_id: self.id(), correlation_id: self.id(), occurred_at: self.clock.unwrap_or_else(Utc::now) }
    }
}

impl Iterator for Generator {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        if self.queue.is_empty() && (self.flats.len() as u64) < self.objects {
            self.plan_building();
        }
        if self.queue.is_empty() && self.shape == Shape::TwentyVersions && self.repriced < PRICE_ROUNDS * self.objects {
            self.repriced += 1;
            return Some(self.reprice(((self.repriced - 1) % self.objects) as usize));
        }
        self.queue.pop_front()
    }
}
