//! The operator that holds the rows. It brings each entity its inputs and the news of its parents,
//! and [`crate::entity`] decides what follows.
//!
//! PIN's changes arrive one step after the rest of their epoch, yet they reached the rows first.
//! So the operator remembers its last step, and redoes an object's part of it with PIN's in front.

use std::rc::Rc;

use differential_dataflow::{AsCollection, Hashable};
use talent_sync_model::change::Change;
use talent_sync_model::history::{Fact, What};
use talent_sync_model::id::Id;
use talent_sync_model::input::{Action, Input, Position};
use talent_sync_model::kind::{EntityRef, Kind};
use timely::dataflow::operators::Exchange;

use crate::by_id::ById;
use crate::entity::Entity;
use crate::parents::Present;
use crate::steps::{Collection, Step, Stream, each_step};

pub fn show<'s>(
    kind: Kind,
    inputs: Stream<'s, Input>,
    parents: Collection<'s, (Id, Present)>,
) -> Stream<'s, Rc<Change>> {
    let parents = parents.inner.exchange(|((child, _), _, _)| child.hashed()).as_collection();
    let mut entities = ById::default();
    let mut last = Work::default();

    each_step("Rows", inputs, parents, move |step, inputs, parents| {
        // Rows are never deleted, so a retraction only ever comes with its replacement.
        let parents = parents.into_iter().filter(|(_, diff)| *diff > 0).map(|(news, _)| news).collect();
        let mut work = Work { step, inputs, parents, before: Vec::new(), sales: Vec::new() };
        work.inputs.sort_unstable_by_key(|input| (input.entity.id, input.position));

        let mut changes = Vec::new();
        let (mut inputs, mut parents) = (&work.inputs[..], &work.parents[..]);
        while let Some(id) = next_id(inputs, parents) {
            let own_inputs = take_while(&mut inputs, |input| input.entity.id == id);
            let own_parents = take_while(&mut parents, |(child, _)| *child == id);
            let (name, entity) = (EntityRef { kind, id }, entities.get_or_insert_with(id, Entity::default));

            let is_pin = own_inputs.first().is_some_and(|input| matches!(input.action, Action::Pin(_)));
            let change = if is_pin && let Some(before) = last.before(step, id) {
                let overtaken = std::mem::replace(entity, before.clone());
                // With no position, PIN's changes also precede any move of a parent.
                let inputs = own_inputs.iter().map(|pin| (None, pin)).chain(last.inputs_of(id).iter().map(placed));
                let change = entity.advance(name, last.step, last.parents_of(id), inputs);
                Some(Change { old: overtaken.into_row(), is_redone: true, undone_sales: last.sales_of(id), ..change })
            } else {
                if entity.is_open_to_pin() {
                    work.before.push((id, entity.clone()));
                }
                Some(entity.advance(name, step, own_parents, own_inputs.iter().map(placed)))
                    .filter(|change| !change.is_idle())
            };
            let facts = change.iter().flat_map(|change| &change.facts);
            work.sales.extend(facts.filter(|(fact, _)| matches!(fact.what, What::Sale { .. })).map(|fact| (id, *fact)));
            changes.extend(change.map(Rc::new));
        }
        last = work;
        changes
    })
}

/// One step's inputs, and the objects as they were before it. Each list is sorted by id.
#[derive(Default)]
struct Work {
    step: Step,
    inputs: Vec<Input>,
    parents: Vec<(Id, Present)>,
    before: Vec<(Id, Entity)>,
    /// Its sales, which have gone on into the months' sums.
    sales: Vec<(Id, (Fact, isize))>,
}

impl Work {
    fn before(&self, now: Step, id: Id) -> Option<&Entity> {
        let (_, entity) = having(&self.before, id, |(id, _)| *id).first()?;
        (self.step + 1 == now).then_some(entity)
    }

    fn inputs_of(&self, id: Id) -> &[Input] {
        having(&self.inputs, id, |input| input.entity.id)
    }

    fn sales_of(&self, id: Id) -> Vec<(Fact, isize)> {
        having(&self.sales, id, |(id, _)| *id).iter().map(|(_, fact)| *fact).collect()
    }

    fn parents_of(&self, id: Id) -> &[(Id, Present)] {
        having(&self.parents, id, |(child, _)| *child)
    }
}

fn placed(input: &Input) -> (Option<Position>, &Input) {
    (Some(input.position), input)
}

fn next_id(inputs: &[Input], parents: &[(Id, Present)]) -> Option<Id> {
    inputs.first().map(|input| input.entity.id).into_iter().chain(parents.first().map(|(child, _)| *child)).min()
}

fn take_while<'a, T>(items: &mut &'a [T], belongs: impl Fn(&T) -> bool) -> &'a [T] {
    let taken;
    (taken, *items) = items.split_at(items.iter().take_while(|item| belongs(item)).count());
    taken
}

fn having<T>(sorted: &[T], id: Id, id_of: impl Fn(&T) -> Id) -> &[T] {
    let mut rest = &sorted[sorted.partition_point(|item| id_of(item) < id)..];
    take_while(&mut rest, |item| id_of(item) == id)
}
