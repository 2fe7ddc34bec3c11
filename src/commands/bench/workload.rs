//! The backlog of each scenario and shape.

use std::sync::mpsc;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use serde::Serialize;
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;
use talent_sync_sources::generate::{self, Event, Generator};

use super::contender::Contender;
use crate::commands::generate::Talent;
use crate::terminal::Progress;
use crate::threads;

const BATCH_EVENTS: usize = 20_000;
pub const CHILDREN_FIRST: [Kind; 6] =
    [Kind::PropertyObject, Kind::Layout, Kind::Building, Kind::LayoutGroup, Kind::Project, Kind::Developer];

#[derive(Args, Clone, Copy, Serialize)]
pub struct Workload {
    /// How many flats; the usual shape has about two events for each
    #[arg(long, default_value_t = 100_000, value_name = "N", value_parser = value_parser!(u64).range(1..=100_000_000))]
    pub objects: u64,
    /// The same seed gives the same events
    #[arg(long, default_value_t = 1, value_name = "S")]
    pub seed: u64,
    /// Where the backlog comes from
    #[arg(long, default_value = "first-load")]
    pub scenario: Scenario,
    /// What the catalogue's events are like
    #[arg(long, default_value = "usual")]
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// The whole catalogue, into an empty database
    FirstLoad,
    /// One event for each flat, on average, has come while the job was down
    CatchUp,
    /// Talent has sent every entity's newest snapshot again while the job was down
    ReEmit,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// A first snapshot of each flat, and as much news
    Usual,
    /// One project holds half of all flats
    HugeProject,
    /// No parent is sent until every flat's events are committed
    ParentsLast,
    /// Twenty versions of each flat
    TwentyVersions,
    /// Four events in five are redeliveries
    Redeliveries,
}

/// Events that have been sent, and what they should lead to.
pub struct Backlog {
    pub generator: Generator,
    /// Those that are held back included.
    pub events: u64,
    /// The catalogue's entities other than flats, each of which has one version.
    pub parents: Vec<Event>,
    pub holds_parents_back: bool,
    /// The version that each flat which these events change must reach, oldest flat first.
    pub flats: Vec<(Id, u32)>,
}

impl Workload {
    pub fn ensure_suits(self, contenders: &[Contender]) -> Result<()> {
        let (is_first, is_staged) = (self.scenario == Scenario::FirstLoad, self.shape == Shape::ParentsLast);
        ensure!(is_first || !is_staged, "--shape parents-last needs --scenario first-load");
        ensure!(
            (is_first && !is_staged) || contenders.iter().all(Contender::is_job),
            "peers run only in --scenario first-load, and not with --shape parents-last"
        );
        Ok(())
    }

    pub fn generator(self) -> Generator {
        Generator::new(self.objects, self.seed).with_shape(match self.shape {
            Shape::Usual | Shape::ParentsLast => generate::Shape::Usual,
            Shape::HugeProject => generate::Shape::HugeProject,
            Shape::TwentyVersions => generate::Shape::TwentyVersions,
            Shape::Redeliveries => generate::Shape::Redeliveries,
        })
    }

    pub async fn send_catalogue(self, talent: Talent) -> Result<Backlog> {
        threads::spawn("generate", async move || {
            let (mut generator, mut parents) = (self.generator(), Vec::new());
            let (expected, holds_parents_back) = (generator.expected_events(), self.shape == Shape::ParentsLast);
            let events = generator.by_ref().filter(|event| {
                if event.kind != Kind::PropertyObject {
                    parents.push(event.clone());
                }
                event.kind == Kind::PropertyObject || !holds_parents_back
            });
            let events =
                send(talent, events, expected).await? + if holds_parents_back { parents.len() as u64 } else { 0 };
            let flats = generator.flats().iter().map(|flat| (flat.id, flat.version)).collect();
            Ok(Backlog { generator, events, parents, holds_parents_back, flats })
        })
        .await
    }

    /// Sends what comes while the job is down, once it has loaded the catalogue.
    pub async fn send_sequel(self, talent: Talent, catalogue: Backlog) -> Result<Backlog> {
        threads::spawn("generate", async move || {
            let Backlog { mut generator, parents, flats: before, .. } = catalogue;
            let events = if self.scenario == Scenario::CatchUp {
                send(talent, (0..self.objects).map(|_| generator.news()), self.objects).await?
            } else {
                let events = (0..parents.len() + before.len()).map(|at| match at.checked_sub(parents.len()) {
                    None => generator.reemit(&parents[at]),
                    Some(at) => generator.reemit(&generator.render(&generator.flats()[at])),
                });
                send(talent, events, self.objects).await?
            };
            let after = generator.flats().iter().map(|flat| (flat.id, flat.version));
            let flats = after.zip(before).filter(|(after, before)| after != before).map(|(after, _)| after).collect();
            Ok(Backlog { generator, events, parents, holds_parents_back: false, flats })
        })
        .await
    }
}

/// Sends each kind once the broker has the kind below it.
pub fn send_parents(mut talent: Talent, parents: Vec<Event>) -> impl Future<Output = Result<()>> {
    threads::spawn("parents", async move || {
        let of_kind = |kind| Vec::from_iter(parents.iter().filter(|event| event.kind == kind).cloned());
        CHILDREN_FIRST.into_iter().try_for_each(|kind| talent.send(&of_kind(kind)))
    })
}

/// Makes one batch while the broker takes the last. Returns how many events there were.
async fn send(mut talent: Talent, mut events: impl Iterator<Item = Event>, expected: u64) -> Result<u64> {
    let (batches, to_send) = mpsc::sync_channel::<Vec<Event>>(1);
    let sent = threads::spawn("preload", async move || to_send.iter().try_for_each(|batch| talent.send(&batch)));
    let (mut progress, mut count) = (Progress::new("loading the backlog"), 0);
    loop {
        let batch: Vec<_> = events.by_ref().take(BATCH_EVENTS).collect();
        count += batch.len() as u64;
        if batch.is_empty() || batches.send(batch).is_err() {
            drop(batches);
            return sent.await.map(|()| count);
        }
        progress.update(count, expected);
    }
}
