//! The replica as a timely and differential-dataflow graph. It does no I/O and reads no clock.
//!
//! ```text
//! developers ─ projects ─┬─ buildings ───────────────┬─ objects ── aggregates
//!                        └─ layout groups ─ layouts ─┘
//!
//! each level:  inputs ─ versions::accept ─ parents::join ─ rows::show ─ changes
//! ```
//!
//! [`graph`] is the whole of it, and [`Replica`] drives it one step at a time.

mod aggregates;
mod entity;
mod extremes;
mod parents;
mod replica;
mod rows;
mod steps;
mod versions;
mod waits;

use std::rc::Rc;

use differential_dataflow::collection::concatenate;
use talent_sync_model::change::{Change, WaitChange};
use talent_sync_model::id::{CommandId, Id};
use talent_sync_model::input::{Action, Input};
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::Label;
use talent_sync_model::measures::Measures;
use timely::dataflow::operators::vec::Partition;
use timely::dataflow::operators::{Concatenate, OkErr};

use crate::parents::Placements;
pub use crate::replica::{Outputs, Replica};
use crate::steps::{Collection, Stream, nothing};

/// What the graph gives to the sinks.
struct Graph<'s> {
    changes: Stream<'s, Rc<Change>>,
    stale: Stream<'s, Option<CommandId>>,
    waits: Stream<'s, WaitChange>,
    project_aggregates: Collection<'s, (Id, Measures)>,
}

fn graph(inputs: Stream<'_, Input>) -> Graph<'_> {
    let scope = inputs.scope();
    let (deadlines, inputs) = inputs.ok_err::<Vec<_>, _, Vec<_>, _, _>(|input| match input.action {
        Action::Expire => Ok(input.entity),
        _ => Err(input),
    });
    let by_kind = inputs.partition(Kind::ALL.len() as u64, |input| (input.entity.kind as u64, input));
    let level = |kind: Kind, parents| level(kind, by_kind[kind as usize].clone(), parents);

    let developers = level(Kind::Developer, nothing(scope));
    let projects = level(Kind::Project, developers.placements());
    let buildings = level(Kind::Building, projects.placements());
    let layout_groups = level(Kind::LayoutGroup, projects.placements());
    let layouts = level(Kind::Layout, layout_groups.placements());
    let objects = level(Kind::PropertyObject, buildings.placements().concat(layouts.placements()));

    let project_aggregates = aggregates::by_project(projects.changes.clone(), objects.changes.clone());

    let levels = [developers, projects, buildings, layout_groups, layouts, objects];
    let changes = scope.concatenate(levels.iter().map(|level| level.changes.clone()));
    let received = concatenate(scope, levels.iter().map(|level| level.received.clone()));
    let waits = waits::track(changes.clone(), received, deadlines);

    let stale = scope.concatenate(levels.map(|level| level.stale));
    Graph { changes, stale, waits, project_aggregates }
}

/// One kind of entity, replicated.
struct Level<'s> {
    changes: Stream<'s, Rc<Change>>,
    received: Collection<'s, EntityRef>,
    stale: Stream<'s, Option<CommandId>>,
}

fn level<'s>(kind: Kind, inputs: Stream<'s, Input>, parents: Placements<'s>) -> Level<'s> {
    let versions::Accepted { inputs, links, received, stale } = versions::accept(inputs);
    let present_parents = parents::join(links, parents);
    Level { changes: rows::show(kind, inputs, present_parents), received, stale }
}

impl<'s> Level<'s> {
    fn placements(&self) -> Placements<'s> {
        parents::placements(self.changes.clone())
    }
}
