//! The dataflow alone, on many histories, with records serialised between workers as between processes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use talent_sync_dataflow::{Outputs, Replica};
use talent_sync_model::aggregate::{Figures, Group};
use talent_sync_model::amount::{Fixed, Price};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::entities::{Body, Country, Currency, Language};
use talent_sync_model::handbook::Geography;
use talent_sync_model::history::{Fact, Place, What};
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::{Label, Status};
use talent_sync_model::letter::{LetterAction, LetterChange};
use talent_sync_model::log::Entry;
use talent_sync_model::row::Detail;
use talent_sync_model::trade::{Movement, PinChange};
use talent_sync_sources::decode::{Findings, Placed};
use timely::{CommunicationConfig, Config, WorkerConfig};

use super::{Reached, seeded};
use crate::harness::OBJECT;
use crate::model::analytics::cell;
use crate::model::scenario::{Commit, DAYS, FIRST_DAY, entity, history, log};
use crate::model::{Model, Op, View};

#[test]
fn the_dataflow_agrees_with_the_model_after_every_epoch() {
    let reached = Reached::default();
    seeded(60).run(&(history(), 1..=4_usize), |(commits, workers)| check(&commits, workers, &reached)).unwrap();
    reached.assert_all();
}

pub(super) fn check(commits: &[Commit], workers: usize, reached: &Reached) -> Result<(), TestCaseError> {
    let mut model = Model::default();
    let play = |commit| {
        let epoch = epoch(commit, &mut model);
        reached.note(&model);
        (epoch, model.view())
    };
    let (epochs, expected): (Vec<_>, Vec<_>) = commits.iter().map(play).unzip();
    for (found, expected) in run(epochs, workers).into_iter().zip(expected) {
        prop_assert_eq!(found, expected);
    }
    Ok(())
}

/// The chunks of an epoch's two steps. Each entry has its own, so that workers take turns.
type Epoch = [Vec<Chunk>; 2];

fn epoch(commit: &Commit, model: &mut Model) -> Epoch {
    let mut steps = Epoch::default();
    // In the log, PIN's writes count before the rest of their commit.
    let (claims, writes): (Vec<_>, Vec<_>) = commit.pin.iter().partition(|op| matches!(op, Op::Claim(..)));
    for op in writes.into_iter().chain(claims).chain(&commit.entries) {
        let mut chunk = Chunk::default();
        match (model.apply(op), op) {
            (false, _) => {}
            (true, Op::PinStatus(number, _) | Op::LocalPrice(number, _)) => {
                let flat = &model.flats[number];
                chunk.push(&Entry::Pin(PinChange {
                    object_id: entity((OBJECT, *number)).id,
                    seen_version: Default::default(),
                    pin_status: flat.pin_status.and_then(Status::named),
                    local_price: flat.local_price.and_then(|units| Price::new(Fixed(units * 100))),
                    cause: Default::default(),
                }));
                steps[1].push(chunk);
            }
            (true, _) => {
                log(op, &mut chunk);
                steps[0].push(chunk);
            }
        }
    }
    model.commit();
    steps
}

/// What the sinks would store after each epoch.
pub fn run(epochs: Vec<Epoch>, workers: usize) -> Vec<View> {
    let stored = Arc::new(Mutex::new(epochs.iter().map(|_| Vec::new()).collect::<Vec<_>>()));
    let writes = stored.clone();
    let config = Config { communication: CommunicationConfig::ProcessBinary(workers), worker: WorkerConfig::default() };
    let threads = timely::execute(config, move |worker| {
        let mut replica = Replica::new(worker);
        for (number, steps) in epochs.iter().enumerate() {
            let (mut outputs, mut waits, mut index) = (Outputs::default(), Vec::new(), 0);
            for chunks in steps {
                for chunk in chunks {
                    index += 1;
                    if index as usize % workers == worker.index() {
                        let placed = Placed { chunk, index, command: None, now: Default::default() };
                        Findings::default().decode(placed, |input| replica.push(input)).unwrap();
                    }
                }
                let mut step = replica.step(worker);
                waits.append(&mut step.waits);
                outputs.amend(step);
            }
            outputs.waits = waits;
            writes.lock().unwrap()[number].extend(writes_of(outputs));
        }
    });
    assert!(threads.unwrap().join().iter().all(Result::is_ok));

    let (mut lines, mut events) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    let mut facts = BTreeMap::<_, isize>::new();
    let view = |writes: Vec<Write>| {
        for write in writes {
            match write {
                Write::Line(table, key, Some(rest)) => _ = lines.insert((table, key), rest),
                Write::Line(table, key, None) => _ = lines.remove(&(table, key)),
                Write::Event(id, event) => events.entry(id).or_default().push(event),
                Write::Fact(table, line, diff) => *facts.entry((table, line)).or_default() += diff,
            }
        }
        let table = |name| {
            lines
                .iter()
                .filter(|((table, _), _)| *table == name)
                .map(|((_, key), rest)| format!("{key}{rest}"))
                .collect()
        };
        let copies = |name| {
            let found = facts.iter().filter(|((table, _), _)| *table == name);
            found.flat_map(|((_, line), count)| vec![line.clone(); usize::try_from(*count).unwrap()]).collect()
        };
        View {
            prices: copies("analytics.price_history"),
            sales: copies("analytics.sales"),
            rows: table("rows"),
            events: events.clone(),
            aggregates: table("aggregates"),
            waits: table("waits"),
            open_letters: table("letters"),
        }
    };
    std::mem::take(&mut *stored.lock().unwrap()).into_iter().map(view).collect()
}

enum Write {
    /// A table, a key, and the rest of its line or `None` to remove it.
    Line(&'static str, String, Option<String>),
    Event(String, String),
    /// A table, a line, and how many copies of it come or go.
    Fact(&'static str, String, isize),
}

fn money(price: Option<Price>) -> String {
    cell(price.map(Price::amount))
}

fn fact_line(Fact { occurred_at, source, what }: &Fact) -> String {
    let day = u32::try_from((occurred_at.to_utc().date_naive() - FIRST_DAY).num_days()).ok().filter(|day| *day < DAYS);
    let rest = match *what {
        What::Price { old, new, version } => format!("{} {} {}", money(old), money(new), version.0),
        What::Sale { units, price, area, place: Place::Project(project, currency) } => {
            format!("{units} {} {} {project} {}", money(price), cell(area), cell(currency))
        }
        What::Sale { .. } => panic!("a sale with no project cannot be stored"),
    };
    format!("{} {} {rest}", cell(day), source.as_str())
}

fn aggregate(group: Group, figures: Option<Figures>) -> Option<Write> {
    let key = match group {
        Group::Project(id) => format!("project {id}"),
        Group::Rooms(id, rooms) => format!("project_room {id} {}", cell(rooms)),
        Group::Building(id) => format!("building {id}"),
        Group::Developer(id, currency) => format!("developer {id} {}", cell(currency)),
        Group::CityDeveloper(city, id, currency) => format!("city_developer {city} {id} {}", cell(currency)),
        Group::City(id, currency) => format!("city {id} {}", cell(currency)),
        Group::Region(id, currency) => format!("region {id} {}", cell(currency)),
        // The tests of the whole job compare these with the sales.
        Group::Month(..) => return None,
    };
    let line = |figures| {
        let (measures, median) = match figures {
            Figures::Stock(measures) => (measures, None),
            Figures::Project { measures, median_price_per_m2 } => (measures, Some(median_price_per_m2)),
            Figures::Sales(_) => unreachable!("only a month has these"),
        };
        let ends = [measures.price, measures.area].map(|range| [range.map(|ends| ends.0), range.map(|ends| ends.1)]);
        let amounts = ends.into_iter().flatten().chain([measures.avg_price_per_m2]).chain(median).map(cell);
        measures
            .objects
            .map(|count| count.to_string())
            .into_iter()
            .chain(amounts)
            .map(|cell| format!(" {cell}"))
            .collect()
    };
    Some(Write::Line("aggregates", key, figures.map(line)))
}

fn writes_of(mut outputs: Outputs) -> Vec<Write> {
    let mut writes = Vec::new();
    let mut letters: Vec<LetterChange> = outputs.waits.iter().filter_map(|wait| wait.letter()).collect();
    for change in &outputs.changes {
        letters.extend_from_slice(&change.letters);
        let id = change.entity.key();
        let facts = change.facts.iter();
        writes.extend(facts.map(|(fact, diff)| Write::Fact(fact.table(), format!("{id} {}", fact_line(fact)), *diff)));
        for event in &change.events {
            let (old, new) = match event.movement {
                Movement::Price { old, new } => (money(old), money(new)),
                Movement::Status { old, new } => (old.as_str().into(), new.as_str().into()),
            };
            writes.push(Write::Event(id.clone(), format!("{old} {new} {}", event.source.as_str())));
        }
        // A consumer's copy, so that a change that is not published fails too.
        let Some(row) = change.new.as_ref().filter(|_| change.upserted.is_some()) else { continue };
        let (version, is_archived) = (row.snapshot.version.0, row.is_archived());
        let mut line = match &row.snapshot.body {
            Body::Country(Country { name, iso_alpha2: code, .. })
            | Body::Currency(Currency { name, iso_code: code, .. })
            | Body::Language(Language { name, iso_code: code }) => {
                format!(" {is_archived} {} {version} {}", &**name, &**code)
            }
            Body::City(city) => {
                format!(" {is_archived} {} {version} {} {}", &*city.name, city.country_id, cell(city.region_id))
            }
            Body::Region(region) => format!(" {is_archived} {} {}", &*region.name, region.country_id),
            _ => format!(" {version} {}", row.lineage().tenant_id),
        };
        if let Detail::Project(geography) = &row.detail {
            let Geography { region_id, country_name, region_name, city_name, currency_code } = &**geography;
            let names = [country_name, region_name, city_name, currency_code].map(|name| cell(name.as_deref()));
            line += &format!(" {} {}", cell(*region_id), names.join(" "));
        }
        if (Kind::Building..=Kind::PropertyObject).contains(&change.entity.kind) {
            line += &format!(" {}", cell(row.lineage().project_id));
        }
        if let Some(trade) = row.trade() {
            let (talent_status, status) = (trade.talent_status.as_str(), trade.status().as_str());
            line += &format!(" {} {talent_status} {status} {}", cell(row.lineage().currency_id), money(trade.price()));
        }
        writes.push(Write::Line("rows", id, Some(line)));
    }
    writes.extend(outputs.aggregates().into_iter().filter_map(|(group, figures)| aggregate(group, figures)));
    for wait in &outputs.waits {
        writes.push(Write::Line(
            "waits",
            wait.parent.key(),
            Some(format!(" {} {}", wait.state.as_str(), wait.children)),
        ));
    }
    for LetterChange { action, .. } in letters {
        let (id, code, line) = match action {
            LetterAction::Open(letter) => (letter.entity().unwrap().key(), letter.code, Some(String::new())),
            LetterAction::Resolve { entity, code } => (entity.key(), code, None),
            other => unreachable!("no history gives {other:?}"),
        };
        writes.push(Write::Line("letters", format!("{id} {}", code.as_str()), line));
    }
    writes
}
