//! The aggregates of every level, kept up to date from each object's change alone.
//!
//! ```text
//! objects ─ cells ─┬─ buildings
//!                  ├─ rooms
//!                  └─ projects ─ join with where each is ─ developers, cities, regions
//! ```
//!
//! Each level summarizes the summaries below it, so a project that moves costs as much as one that
//! changes a price.

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use talent_sync_model::aggregate::{Cell, CurrencyId, Figures, Group};
use talent_sync_model::amount::Amount;
use talent_sync_model::change::Change;
use talent_sync_model::entities::Body;
use talent_sync_model::id::Id;
use talent_sync_model::measures::{Measures, Stock, Summary};
use talent_sync_model::row::{Detail, Row};

use crate::medians::median;
use crate::steps::{Collection, Stream, replace, to_collection};
use crate::summaries::summarize;

pub fn of_stock<'s>(
    projects: Stream<'s, Rc<Change>>,
    objects: Stream<'s, Rc<Change>>,
) -> Collection<'s, (Group, Figures)> {
    let sites = of_rows(projects, Site::of);
    let stock = of_rows(objects, |row| Some((Cell::of(row)?, Stock::of(row)?)));

    let cells = summarize(stock.clone());
    let within_projects =
        summarize(cells.clone().flat_map(|(cell, summary)| cell.groups().map(|group| (group, summary))));
    let projects = summarize(cells.map(|(cell, summary)| (cell.project_id, summary)));
    let located = projects.clone().join_map(sites.clone(), |_, summary, site| (*site, *summary));
    let across_projects =
        summarize(located.flat_map(|(site, summary)| site.groups().map(move |group| (group, summary))));

    let medians = median(stock.flat_map(|(cell, stock)| Some((cell.project_id, stock.price_per_m2()?))));
    within_projects
        .concat(across_projects)
        .map(|(group, summary)| (group, Figures::Stock(summary.measures())))
        .concat(every_project(sites, projects, medians))
}

fn of_rows<'s, D: differential_dataflow::Data>(
    changes: Stream<'s, Rc<Change>>,
    view: fn(&Row) -> Option<D>,
) -> Collection<'s, D> {
    to_collection(changes, move |change| {
        replace(change.old.as_ref().and_then(view), change.new.as_ref().and_then(view))
    })
}

/// Whose a project is, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Site {
    developer_id: Id,
    city_id: Option<i64>,
    region_id: Option<i64>,
    currency_id: CurrencyId,
}

impl Site {
    fn of(row: &Row) -> Option<(Id, Self)> {
        let (Body::Project(project), Detail::Project(geography)) = (&row.snapshot.body, &row.detail) else {
            return None;
        };
        let (developer_id, city_id, currency_id) = (project.developer_id, project.city_id, project.currency_id);
        Some((row.snapshot.id, Self { developer_id, city_id, region_id: geography.region_id, currency_id }))
    }

    fn groups(self) -> impl Iterator<Item = Group> {
        let groups = [
            Some(Group::Developer(self.developer_id, self.currency_id)),
            self.city_id.map(|city_id| Group::CityDeveloper(city_id, self.developer_id, self.currency_id)),
            self.city_id.map(|city_id| Group::City(city_id, self.currency_id)),
            self.region_id.map(|region_id| Group::Region(region_id, self.currency_id)),
        ];
        groups.into_iter().flatten()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Part {
    Project,
    Measures(Measures),
    Median(Amount),
}

/// An outer join, so that a project with no objects has zeros.
fn every_project<'s>(
    sites: Collection<'s, (Id, Site)>,
    summaries: Collection<'s, (Id, Summary)>,
    medians: Collection<'s, (Id, Amount)>,
) -> Collection<'s, (Group, Figures)> {
    sites
        .map(|(id, _)| (id, Part::Project))
        .concat(summaries.map(|(id, summary)| (id, Part::Measures(summary.measures()))))
        .concat(medians.map(|(id, median)| (id, Part::Median(median))))
        .reduce(|_, parts, output| {
            let (mut measures, mut median_price_per_m2) = Default::default();
            for (part, _) in parts {
                match part {
                    Part::Project => {}
                    Part::Measures(found) => measures = *found,
                    Part::Median(median) => median_price_per_m2 = Some(*median),
                }
            }
            output.push((Figures::Project { measures, median_price_per_m2 }, 1));
        })
        .map(|(id, figures)| (Group::Project(id), figures))
}
