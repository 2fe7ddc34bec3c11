//! Runs a generated backfill through the real dataflow on two workers, and counts from timely's own
//! log what one sends to the other. As two processes, they would serialize just that.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use talent_sync_dataflow::Replica;
use talent_sync_model::aggregate::Cell;
use talent_sync_model::amount::Amount;
use talent_sync_model::event::decode;
use talent_sync_model::id::Id;
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::kind::EntityRef;
use talent_sync_model::measures::Stock;
use talent_sync_model::row::{Placement, Row};
use talent_sync_sources::generate::Generator;
use timely::logging::{TimelyEvent, TimelyEventBuilder};
use timely::worker::Worker;

/// The default of `--epoch-max-events`.
const EPOCH_EVENTS: usize = 100_000;

/// A record, its step and its difference.
pub type Update<D> = (D, u64, isize);
type Present = (EntityRef, Arc<Placement>);
/// Records sent, by the name of their batch's type.
pub type Counts = BTreeMap<String, u64>;

/// Records of each type, made from one worker's first epoch.
#[derive(Default)]
pub struct Samples {
    pub inputs: Vec<Input>,
    pub placements: Vec<Update<(Id, Present)>>,
    pub links: Vec<Update<(EntityRef, Id)>>,
    pub waits: Vec<Update<(EntityRef, ())>>,
    pub stock: Vec<Update<(Cell, Stock)>>,
    pub amounts: Vec<Update<(Id, Amount)>>,
}

impl Samples {
    fn add(&mut self, row: &Row) {
        for parent in row.snapshot.body.parents().iter() {
            self.placements.push(((row.snapshot.id, (parent, row.placement.clone())), 0, 1));
            self.links.push(((parent, row.snapshot.id), 0, 1));
            self.waits.push(((parent, ()), 0, 1));
        }
        let Some((cell, stock)) = Cell::of(row).zip(Stock::of(row)) else { return };
        self.stock.push(((cell, stock), 0, 1));
        self.amounts.extend(stock.price_per_m2().map(|amount| ((cell.project_id, amount), 0, 1)));
    }
}

pub fn backfill(objects: u64) -> (Counts, Samples) {
    let workers = timely::execute(timely::Config::process(2), move |worker| work(worker, objects));
    let results = workers.expect("two threads start").join().into_iter().map(|result| result.expect("no panic"));
    let merged = results.reduce(|(mut counts, samples), (more, _)| {
        more.into_iter().for_each(|(channel, records)| *counts.entry(channel).or_default() += records);
        (counts, samples)
    });
    merged.expect("there are workers")
}

fn work(worker: &mut Worker, objects: u64) -> (Counts, Samples) {
    let counts = count_sent(worker);
    let (mut replica, mut samples) = (Replica::new(worker), Samples::default());
    let mut events = Generator::new(objects, 1).peekable();
    while events.peek().is_some() {
        let is_first = samples.inputs.is_empty();
        for (entry, event) in (0..).zip(events.by_ref().take(EPOCH_EVENTS)) {
            // Kafka's partitions have nothing to do with timely's hash, so any even split will do.
            if entry as usize % worker.peers() != worker.index() {
                continue;
            }
            let snapshot = decode(event.kind, event.json.as_bytes(), &mut Vec::new()).ok();
            let snapshot = snapshot.expect("generated events decode");
            let (entity, position) = (snapshot.entity(), Position { chunk: 0, entry });
            let input = Input { entity, position, command: None, action: Action::Snapshot(snapshot.into()) };
            samples.inputs.extend(is_first.then(|| input.clone()));
            replica.push(input);
        }
        let changes = replica.step(worker).changes;
        changes.iter().filter(|_| is_first).filter_map(|change| change.new.as_ref()).for_each(|row| samples.add(row));
    }
    worker.log_register().expect("logging is on").flush();
    (counts.take(), samples)
}

fn count_sent(worker: &Worker) -> Rc<RefCell<Counts>> {
    let (counts, mut types) = (Rc::<RefCell<Counts>>::default(), HashMap::new());
    let sent = counts.clone();
    worker.log_register().expect("logging is on").insert::<TimelyEventBuilder, _>("timely", move |_, events| {
        for (_, event) in events.iter().flatten() {
            match event {
                TimelyEvent::Channels(channel) => _ = types.insert(channel.id, channel.typ.clone()),
                TimelyEvent::Messages(message) if message.is_send && message.source != message.target => {
                    *sent.borrow_mut().entry(types[&message.channel].clone()).or_default() +=
                        message.record_count as u64;
                }
                _ => {}
            }
        }
    });
    counts
}
