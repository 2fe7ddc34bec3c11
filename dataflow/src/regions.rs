//! Regions, derived from the city events that were applied.
//!
//! The name is that of the latest `occurredAt`; ties go to the higher city id, then version. The
//! country is that of the last accepted event, which [`crate::borders`] has let through. This is a
//! fold and not a reduction over the cities' rows: a region outlives its last city, and keeps the
//! name that a city gave it before moving away.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::Hashable;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use talent_sync_model::change::{Change, Write};
use talent_sync_model::entities::{Body, CityRegion, Region};
use talent_sync_model::event::{Cause, Snapshot};
use talent_sync_model::handbook::{Mention, Naming, RecordNews, SyncState, Weight};
use talent_sync_model::id::Id;
use talent_sync_model::input::{Action, Input};
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::ArchiveOutcome;
use talent_sync_model::row::{Detail, Row};
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Concat, Exchange};

use crate::entity::record::audit;
use crate::steps::{Stream, each_step, nothing};

#[derive(Clone, Serialize, Deserialize)]
enum News {
    Mention(Naming, Mention),
    Input(Input),
}

pub fn derive<'s>(cities: Stream<'s, Rc<Change>>, inputs: Stream<'s, Input>) -> Stream<'s, Rc<Change>> {
    let mentions = cities.flat_map(|change| {
        let of_region = |mention: &Mention| {
            let naming = Naming::of(&mention.city)?;
            Some((Id::from_number(naming.region.id), News::Mention(naming, mention.clone())))
        };
        change.record.iter().flat_map(|record| &record.mentions).filter_map(of_region).collect::<Vec<_>>()
    });
    let no_updates = nothing::<()>(inputs.scope());
    let news =
        mentions.concat(inputs.map(|input| (input.entity.id, News::Input(input)))).exchange(|(id, _)| id.hashed());
    let mut rows: HashMap<Id, Row> = HashMap::default();

    each_step("Regions", news, no_updates, move |_, mut news: Vec<(Id, News)>, _| {
        news.sort_unstable_by_key(|(_, news)| match news {
            News::Mention(_, mention) => mention.turn,
            News::Input(input) => (input.position, usize::MAX),
        });
        let mut folds: BTreeMap<Id, Fold> = BTreeMap::new();
        for (id, news) in news {
            let fold = folds.entry(id).or_insert_with(|| Fold { row: rows.get(&id).cloned(), ..Fold::default() });
            match news {
                News::Mention(naming, mention) => fold.count(naming, &mention),
                News::Input(input) => fold.apply(&input),
            }
        }
        let finish = |(id, fold): (Id, Fold)| {
            let old = fold.row.clone().and_then(|new| rows.insert(id, new));
            Rc::new(fold.finish(EntityRef { kind: Kind::Region, id }, old))
        };
        folds.into_iter().map(finish).collect()
    })
}

#[derive(Default)]
struct Fold {
    row: Option<Row>,
    /// The last thing to change what is published.
    cause: Option<Cause>,
    is_republished: bool,
    is_seen: bool,
    news: RecordNews,
}

fn fields(snapshot: &Snapshot) -> &Region {
    if let Body::Region(region) = &snapshot.body { region } else { unreachable!("a region's snapshot") }
}

fn naming_of(snapshot: &Snapshot) -> Naming {
    let Region { name, country_id, source_city_id } = fields(snapshot).clone();
    Naming {
        region: CityRegion { id: snapshot.id.number(), name, country_id },
        stamp: (snapshot.cause.occurred_at, source_city_id, snapshot.version),
    }
}

fn snapshot(naming: Naming, cause: &Cause) -> Arc<Snapshot> {
    let Naming { region: CityRegion { id, name, country_id }, stamp: (occurred_at, source_city_id, version) } = naming;
    let (cause, body) =
        (Cause { occurred_at, ..cause.clone() }, Body::Region(Region { name, country_id, source_city_id }));
    Arc::new(Snapshot { id: Id::from_number(id), version, event_id: Id::default(), cause, body })
}

fn published(row: &Option<Row>) -> Option<(&str, i16, bool)> {
    row.as_ref().map(|row| (&*fields(&row.snapshot).name, fields(&row.snapshot).country_id, row.is_archived()))
}

impl Fold {
    fn set(&mut self, snapshot: Arc<Snapshot>, is_archived: bool, cause: &Cause) {
        let new = Some(Row { snapshot, placement: Arc::default(), detail: Detail::Record { is_archived } });
        if published(&self.row) != published(&new) {
            self.cause = Some(cause.clone());
        }
        self.row = new;
    }

    fn count(&mut self, naming: Naming, Mention { city, weight, .. }: &Mention) {
        let (is_accepted, cause) = (*weight == Weight::Accepted, &city.cause);
        self.is_seen = true;
        let Some(row) = self.row.clone() else {
            if is_accepted {
                self.set(snapshot(naming, cause), false, cause);
            }
            return;
        };
        let (current, country_id) = (naming_of(&row.snapshot), naming.region.country_id);
        let is_moved = current.region.country_id != country_id;
        if naming.stamp > current.stamp && (is_accepted || *weight == Weight::Repeated && !is_moved) {
            self.news.restores.extend((row.is_archived() && is_accepted).then(|| cause.clone()));
            self.set(snapshot(naming, cause), row.is_archived() && !is_accepted, cause);
        } else if is_moved && is_accepted {
            let moved = Naming { region: CityRegion { country_id, ..current.region }, ..current };
            self.set(snapshot(moved, cause), row.is_archived(), cause);
        }
    }

    fn apply(&mut self, input: &Input) {
        match (&input.action, self.row.clone()) {
            (Action::Archive(wish), row) => {
                let audit = audit(input, wish, row.as_ref().map(Row::is_archived), None);
                if let (ArchiveOutcome::Done, Some(row)) = (audit.outcome, row) {
                    self.set(row.snapshot, wish.is_archived, &wish.cause);
                }
                self.news.audits.push(audit);
            }
            (Action::RevokeName(revocation, cause), row) => {
                let Some(row) = row.filter(|row| naming_of(&row.snapshot).stamp == revocation.revoked.stamp) else {
                    return;
                };
                // With no other event the name stays, and gives way to any.
                let fallback = Naming { stamp: Default::default(), ..naming_of(&row.snapshot) };
                let other = revocation
                    .replacement
                    .clone()
                    .filter(|other| other.region.country_id == fallback.region.country_id);
                self.set(snapshot(other.unwrap_or(fallback), cause), row.is_archived(), cause);
                self.is_seen = true;
            }
            (Action::Republish(cause), _) => (self.is_republished, self.cause) = (true, Some(Cause::clone(cause))),
            (Action::StoredSnapshot(snapshot), _) => self.set(snapshot.clone(), false, &snapshot.cause),
            (Action::StoredRecord { is_archived }, Some(row)) => {
                self.set(row.snapshot, *is_archived, &Cause::default())
            }
            _ => unreachable!("nothing else is said of a region"),
        }
    }

    fn finish(mut self, entity: EntityRef, old: Option<Row>) -> Change {
        let write = match (&old, &self.row) {
            (None, Some(_)) => Some(Write::Insert),
            (Some(old), Some(new)) if !old.has_fields_of(new) => Some(Write::Update),
            _ => None,
        };
        let is_upserted = self.row.is_some() && (self.is_republished || published(&old) != published(&self.row));
        let seen = self.row.as_ref().filter(|_| self.is_seen);
        self.news.seen = seen.map(|row| SyncState { version: None, event_at: row.snapshot.cause.occurred_at });
        let (upserted, record) = (self.cause.filter(|_| is_upserted), Some(Box::new(self.news)));
        Change { write, upserted, record, ..Change::between(entity, old, self.row) }
    }
}
