//! The replica as a timely and differential-dataflow graph. It does no I/O and reads no clock.
//!
//! ```text
//! developers ─ projects ─┬─ buildings ───────────────┬─ objects ── aggregates, sales
//!                        ├─ layout groups ─ layouts ─┘
//!                        └──────────────────┐
//! countries ─ cities ─ regions ─────────────┼─ projects with their geography
//! currencies ───────────────────────────────┘
//! languages
//!
//! each level:  inputs ─ versions::accept ─ parents::join ─ rows::show or records::show ─ changes
//! ```
//!
//! [`graph`] is the whole of it, and [`Replica`] drives it one step at a time.

mod aggregates;
mod borders;
mod by_id;
mod entity;
mod geography;
mod groups;
mod iso_codes;
mod medians;
mod parents;
mod records;
mod regions;
mod replica;
mod rows;
mod sales;
mod steps;
mod summaries;
mod versions;
mod waits;

use std::rc::Rc;

use differential_dataflow::collection::concatenate;
use talent_sync_model::aggregate::{Figures, Group};
use talent_sync_model::change::{Account, Change, WaitChange};
use talent_sync_model::id::Id;
use talent_sync_model::input::{Action, Input};
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::Label;
use timely::dataflow::operators::vec::Partition;
use timely::dataflow::operators::{Concat, Concatenate, OkErr};

use crate::borders::Borders;
use crate::iso_codes::IsoCodes;
use crate::parents::{Placements, Present};
pub use crate::replica::{Outputs, Replica};
use crate::steps::{Collection, Stream, nothing};

/// What the graph gives to the sinks.
struct Graph<'s> {
    changes: Stream<'s, Rc<Change>>,
    stale: Stream<'s, Account>,
    waits: Stream<'s, WaitChange>,
    aggregates: Collection<'s, (Group, Figures)>,
}

fn graph(inputs: Stream<'_, Input>) -> Graph<'_> {
    let scope = inputs.scope();
    let (deadlines, inputs) = inputs.ok_err::<Vec<_>, _, Vec<_>, _, _>(|input| match input.action {
        Action::Expire => Ok(input.entity),
        _ => Err(input),
    });
    let (stored_sales, inputs) = inputs.ok_err::<Vec<_>, _, Vec<_>, _, _>(|input| match input.action {
        Action::StoredSales(month) => Ok(*month),
        _ => Err(input),
    });
    let by_kind = inputs.partition(Kind::ALL.len() as u64, |input| (input.entity.kind as u64, input));
    let inputs_of = |kind: Kind| by_kind[kind as usize].clone();

    let coded = |kind| {
        level(inputs_of(kind), nothing(scope), |inputs, parents| records::show::<IsoCodes>(kind, inputs, parents))
    };
    let [countries, currencies, languages] = [Kind::Country, Kind::Currency, Kind::Language].map(coded);
    let cities = level(inputs_of(Kind::City), countries.placements(), |inputs, parents| {
        records::show::<Borders>(Kind::City, inputs.concat(inputs_of(Kind::Region)), parents)
    });
    let regions = regions::derive(cities.changes.clone(), inputs_of(Kind::Region));

    let child = |kind, parents| level(inputs_of(kind), parents, |inputs, parents| rows::show(kind, inputs, parents));
    let developers = child(Kind::Developer, nothing(scope));
    let mut projects = child(Kind::Project, developers.placements());
    let buildings = child(Kind::Building, projects.placements());
    let layout_groups = child(Kind::LayoutGroup, projects.placements());
    let layouts = child(Kind::Layout, layout_groups.placements());
    let objects = child(Kind::PropertyObject, buildings.placements().concat(layouts.placements()));

    // After the placements are taken, so that a rename never reaches a project's descendants.
    let named = [&countries.changes, &regions, &cities.changes, &currencies.changes].map(Clone::clone);
    projects.changes = geography::attach(projects.changes, scope.concatenate(named));

    let aggregates = aggregates::of_stock(projects.changes.clone(), objects.changes.clone())
        .concat(sales::by_month(objects.changes.clone(), stored_sales));

    let levels =
        [developers, projects, buildings, layout_groups, layouts, objects, countries, cities, currencies, languages];
    let changes = scope.concatenate(levels.iter().map(|level| level.changes.clone()).chain([regions]));
    let received = concatenate(scope, levels.iter().map(|level| level.received.clone()));
    let waits = waits::track(changes.clone(), received, deadlines);

    let stale = scope.concatenate(levels.map(|level| level.stale));
    Graph { changes, stale, waits, aggregates }
}

/// One kind of entity, replicated.
struct Level<'s> {
    changes: Stream<'s, Rc<Change>>,
    received: Collection<'s, EntityRef>,
    stale: Stream<'s, Account>,
}

fn level<'s>(
    inputs: Stream<'s, Input>,
    parents: Placements<'s>,
    show: impl FnOnce(Stream<'s, Input>, Collection<'s, (Id, Present)>) -> Stream<'s, Rc<Change>>,
) -> Level<'s> {
    let versions::Accepted { inputs, links, received, stale } = versions::accept(inputs);
    Level { changes: show(inputs, parents::join(links, parents)), received, stale }
}

impl<'s> Level<'s> {
    fn placements(&self) -> Placements<'s> {
        parents::placements(self.changes.clone())
    }
}
