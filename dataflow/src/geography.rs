//! Geography on projects: the names of their country, region and city, and their currency's code.
//!
//! These are outer joins. A project never waits for a record; the name fills in when the record
//! comes, and follows it. Projects join regions through their own cities, so a region's rename costs
//! as much as it has projects, however many cities it has.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::{AsCollection, Hashable};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use talent_sync_model::change::{Change, Write};
use talent_sync_model::entities::Body;
use talent_sync_model::event::Cause;
use talent_sync_model::handbook::Geography;
use talent_sync_model::id::Id;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::row::{Detail, Row};
use talent_sync_model::text::Text;
use timely::dataflow::operators::Exchange;

use crate::steps::{Collection, Stream, each_step, replace, to_collection};

/// What a project shows of one record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Name {
    kind: Kind,
    text: Text,
    /// A city's.
    region_id: Option<i64>,
    cause: Cause,
}

/// Completes the changes of `projects`, and adds one for each project that `records` touch.
pub fn attach<'s>(projects: Stream<'s, Rc<Change>>, records: Stream<'s, Rc<Change>>) -> Stream<'s, Rc<Change>> {
    let names = to_collection(records, |change| replace(change.old.as_ref().map(name), change.new.as_ref().map(name)));
    let names = names.arrange_by_key();
    let references = to_collection(projects.clone(), |change| {
        let (old, new, project) = (references(&change.old), references(&change.new), change.entity.id);
        old.into_iter()
            .zip(new)
            .flat_map(|(old, new)| replace(old, new))
            .map(move |(record, diff)| ((record, project), diff))
    });
    let named = |references: Collection<'s, (EntityRef, Id)>| {
        references.join_core(names.clone(), |_, project, name| Some((*project, name.clone())))
    };
    let direct = named(references);
    let regions =
        direct.clone().flat_map(|(project, city)| Some((EntityRef::numbered(Kind::Region, city.region_id?), project)));
    fill(projects, direct.concat(named(regions)))
}

fn name(row: &Row) -> (EntityRef, Name) {
    let (text, region_id) = match &row.snapshot.body {
        Body::Country(country) => (&country.name, None),
        Body::Region(region) => (&region.name, None),
        Body::City(city) => (&city.name, city.region_id),
        Body::Currency(currency) => (&currency.iso_code, None),
        _ => unreachable!("projects name no other kind"),
    };
    let record = row.snapshot.entity();
    (record, Name { kind: record.kind, text: text.clone(), region_id, cause: row.snapshot.cause.clone() })
}

fn references(row: &Option<Row>) -> [Option<EntityRef>; 3] {
    let Some(Body::Project(project)) = row.as_ref().map(|row| &row.snapshot.body) else { return [None; 3] };
    [
        Some(EntityRef::numbered(Kind::Country, project.country_id)),
        project.city_id.map(|id| EntityRef::numbered(Kind::City, id)),
        project.currency_id.map(|id| EntityRef::numbered(Kind::Currency, id)),
    ]
}

/// The projects' changes are already on the workers of their ids.
fn fill<'s>(projects: Stream<'s, Rc<Change>>, names: Collection<'s, (Id, Name)>) -> Stream<'s, Rc<Change>> {
    let names = names.inner.exchange(|((project, _), _, _)| project.hashed()).as_collection();
    let mut rows: HashMap<Id, Row> = HashMap::default();

    each_step("Geography", projects, names, move |_, changes, mut names| {
        let mut changes: BTreeMap<Id, Change> =
            changes.into_iter().map(|change| (change.entity.id, Rc::unwrap_or_clone(change))).collect();
        let mut renamed: BTreeMap<Id, (Geography, Option<Cause>)> = BTreeMap::new();
        // Retractions first, as each clears what its replacement sets.
        names.sort_by_key(|(_, diff)| *diff);
        for ((id, name), diff) in names {
            let (geography, cause) =
                renamed.entry(id).or_insert_with(|| (Geography::clone(&geography_of(rows.get(&id))), None));
            let name_now = (diff > 0).then_some(name.text);
            *cause = cause.take().max(name_now.as_ref().and(Some(name.cause)));
            match name.kind {
                Kind::Country => geography.country_name = name_now,
                Kind::Region => geography.region_name = name_now,
                Kind::City => {
                    (geography.city_name, geography.region_id) = (name_now, name.region_id.filter(|_| diff > 0))
                }
                _ => geography.currency_code = name_now,
            }
        }
        renamed.retain(|id, (geography, _)| *geography != *geography_of(rows.get(id)));
        for &id in renamed.keys() {
            let unchanged = || Change::between(EntityRef { kind: Kind::Project, id }, None, rows.get(&id).cloned());
            changes.entry(id).or_insert_with(unchanged);
        }
        let complete = |(id, mut change): (Id, Change)| {
            let Some(new) = &mut change.new else { return Rc::new(change) };
            let geography = match renamed.remove(&id) {
                None => geography_of(rows.get(&id)),
                Some((geography, cause)) => {
                    change.write = change.write.or(Some(Write::Update));
                    change.upserted = change.upserted.or(cause);
                    Arc::new(geography)
                }
            };
            new.detail = Detail::Project(geography);
            change.old = rows.insert(id, new.clone());
            Rc::new(change)
        };
        changes.into_iter().map(complete).collect()
    })
}

fn geography_of(row: Option<&Row>) -> Arc<Geography> {
    if let Some(Row { detail: Detail::Project(geography), .. }) = row { geography.clone() } else { Arc::default() }
}
