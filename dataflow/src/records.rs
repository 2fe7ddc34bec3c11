//! The operator that holds the handbook's rows.
//!
//! Records of one kind can conflict: over an ISO code, or over the country of a region. Who came
//! first decides, so each kind lives on one worker and takes its inputs strictly in log order. After
//! each input an [`Arbiter`] admits what it can. Of several snapshots that could go next, the one that
//! occurred first does, and then the lowest id.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use differential_dataflow::AsCollection;
use foldhash::HashMap;
use talent_sync_model::change::Change;
use talent_sync_model::event::Snapshot;
use talent_sync_model::id::Id;
use talent_sync_model::input::{Action, Input};
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::letter::Code;
use talent_sync_model::time::Timestamp;
use timely::dataflow::operators::Exchange;

use crate::entity::Entity;
use crate::entity::record::{Record, Standing, Turn};
use crate::parents::Present;
use crate::steps::{Collection, Stream, each_step};

/// A candidate's place in the queue for admission.
pub type Ticket = (Timestamp, Id);

pub fn ticket(snapshot: &Snapshot) -> Ticket {
    (snapshot.cause.occurred_at, snapshot.id)
}

pub type Standings = HashMap<Id, Standing>;

/// A rule that spans the records of one kind.
pub trait Arbiter: Default + 'static {
    const CONFLICT: Code;

    /// Follows one record's change. Returns the candidates whose conflict may be over.
    fn follow(&mut self, old: &Standing, new: &Standing) -> Vec<Ticket>;

    /// The records whose candidates can show together, `id` among them, or else the conflict.
    fn judge(&self, id: Id, standings: &Standings) -> Result<Vec<Id>, String>;

    /// Why an archived record cannot be restored now.
    fn objection_to_restoring(&self, _row: &Snapshot) -> Option<String> {
        None
    }

    /// Told of each snapshot that is admitted, and at a restart of each stored one of another kind.
    fn establish(&mut self, _snapshot: &Snapshot) {}
}

pub fn show<'s, A: Arbiter>(
    kind: Kind,
    inputs: Stream<'s, Input>,
    parents: Collection<'s, (Id, Present)>,
) -> Stream<'s, Rc<Change>> {
    let inputs = inputs.exchange(move |_| kind as u64);
    let parents = parents.inner.exchange(move |_| kind as u64).as_collection();
    let (arbiter, entities, standings, open, queue, turn) = Default::default();
    let mut register = Register::<A> { kind, arbiter, entities, standings, open, queue, turn };

    each_step("Records", inputs, parents, move |_, mut inputs: Vec<Input>, parents| {
        inputs.sort_unstable_by_key(|input| input.position);
        // A restart's step brings back what was decided, and part of it could be judged otherwise.
        let is_restart = inputs.iter().any(|input| input.action.is_stored());
        register.turn = Turn::default();
        for ((id, country), _) in parents.iter().filter(|(_, diff)| *diff > 0) {
            register.change(*id, |record, _| record.learn(country));
        }
        register.settle(is_restart);
        for input in &inputs {
            register.apply(input);
            register.settle(is_restart);
        }
        register.finish()
    })
}

struct Register<A> {
    kind: Kind,
    arbiter: A,
    entities: HashMap<Id, Entity>,
    standings: Standings,
    /// The records that this step has touched.
    open: BTreeMap<Id, Record>,
    queue: BTreeSet<Ticket>,
    turn: Turn,
}

impl<A: Arbiter> Register<A> {
    fn apply(&mut self, input: &Input) {
        let id = input.entity.id;
        if input.entity.kind != self.kind {
            return input.action.snapshot().into_iter().for_each(|snapshot| self.arbiter.establish(snapshot));
        }
        let restored = match &input.action {
            Action::Archive(wish) if !wish.is_archived => self.standings.get(&id).and_then(|now| now.row.as_ref()),
            _ => None,
        };
        let objection = restored.and_then(|row| self.arbiter.objection_to_restoring(&row.snapshot));
        self.turn.position = Some(input.position);
        self.change(id, |record, turn| record.apply(input, objection, turn));
    }

    fn record(&mut self, id: Id) -> (&mut Record, &mut Turn) {
        let name = EntityRef { kind: self.kind, id };
        let begin = || Record::begin(name, self.entities.remove(&id).unwrap_or_default(), A::CONFLICT);
        (self.open.entry(id).or_insert_with(begin), &mut self.turn)
    }

    /// Changes a record, and queues every candidate that this may let in.
    fn change(&mut self, id: Id, change: impl FnOnce(&mut Record, &mut Turn)) {
        let (record, turn) = self.record(id);
        change(record, turn);
        let new = record.standing();
        let old = self.standings.remove(&id).unwrap_or_default();
        self.queue.extend(self.arbiter.follow(&old, &new));
        self.queue.extend(new.candidate.as_ref().map(|candidate| ticket(&candidate.snapshot)));
        self.standings.insert(id, new);
    }

    fn settle(&mut self, is_restart: bool) {
        while let Some((_, id)) = self.queue.pop_first() {
            if is_restart || self.standings[&id].candidate.is_none() {
                continue;
            }
            match self.arbiter.judge(id, &self.standings) {
                Err(conflict) => self.record(id).0.bar(conflict),
                Ok(together) => {
                    for id in together {
                        let candidate = self.standings[&id].candidate.as_ref().expect("only candidates are judged");
                        self.arbiter.establish(&candidate.snapshot);
                        self.change(id, Record::admit);
                    }
                }
            }
        }
    }

    fn finish(&mut self) -> Vec<Rc<Change>> {
        let finish = |(id, record): (Id, Record)| {
            let (entity, change) = record.finish();
            self.entities.insert(id, entity);
            Rc::new(change)
        };
        std::mem::take(&mut self.open).into_iter().map(finish).collect()
    }
}
