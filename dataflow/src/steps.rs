//! Time, and the shape that every stateful operator here shares.

use std::collections::BTreeMap;

use differential_dataflow::consolidation::consolidate;
use differential_dataflow::{AsCollection, Data, VecCollection};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::generic::operator::empty;
use timely::dataflow::operators::{Capability, Operator};
use timely::dataflow::{Scope, StreamVec};

/// The dataflow's time. An epoch takes one step, and a second if PIN changed something.
pub type Step = u64;

pub type Stream<'s, D> = StreamVec<'s, Step, D>;
pub type Collection<'s, D> = VecCollection<'s, Step, D, isize>;

pub fn nothing<D: Data>(scope: Scope<'_, Step>) -> Collection<'_, D> {
    empty(scope).as_collection()
}

/// Calls `logic` once for each step, in order, with all of that step's events and its updates,
/// sorted and consolidated. Both inputs must already be on the worker that holds their key.
pub fn each_step<'s, E: 'static, U: Data, O: 'static>(
    name: &str,
    events: Stream<'s, E>,
    updates: Collection<'s, U>,
    mut logic: impl FnMut(Step, Vec<E>, Vec<(U, isize)>) -> Vec<O> + 'static,
) -> Stream<'s, O> {
    struct Pending<E, U>(Capability<Step>, Vec<E>, Vec<(U, isize)>);

    events.binary_frontier(updates.inner, Pipeline, Pipeline, name, |_, _| {
        let mut pending: BTreeMap<Step, Pending<E, U>> = BTreeMap::new();
        move |(events, events_frontier), (updates, updates_frontier), output| {
            events.for_each(|time, batch| {
                let step = *time.least().expect("an event has a time");
                let open = || Pending(time.delayed(&step, 0), Vec::new(), Vec::new());
                pending.entry(step).or_insert_with(open).1.append(batch);
            });
            updates.for_each(|time, batch| {
                for (update, step, diff) in batch.drain(..) {
                    let open = || Pending(time.delayed(&step, 0), Vec::new(), Vec::new());
                    pending.entry(step).or_insert_with(open).2.push((update, diff));
                }
            });
            let is_complete = |step: &Step| !events_frontier.less_equal(step) && !updates_frontier.less_equal(step);
            while let Some(first) = pending.first_entry().filter(|first| is_complete(first.key())) {
                let (step, Pending(capability, events, mut updates)) = first.remove_entry();
                consolidate(&mut updates);
                output.session(&capability).give_container(&mut logic(step, events, updates));
            }
        }
    })
}

/// Turns each record of a stream into updates of a collection, at the record's own step.
pub fn to_collection<'s, E: 'static, D: Data, I: IntoIterator<Item = (D, isize)>>(
    stream: Stream<'s, E>,
    mut updates_of: impl FnMut(E) -> I + 'static,
) -> Collection<'s, D> {
    stream
        .unary(Pipeline, "ToCollection", |_, _| {
            move |input, output| {
                input.for_each(|time, batch| {
                    let step = *time.least().expect("a record has a time");
                    let updates = batch.drain(..).flat_map(&mut updates_of);
                    output.session(&time).give_iterator(updates.map(|(data, diff)| (data, step, diff)));
                });
            }
        })
        .as_collection()
}

/// The updates that replace `old` with `new`: none if they are equal.
pub fn replace<D: PartialEq>(old: Option<D>, new: Option<D>) -> impl Iterator<Item = (D, isize)> {
    let (old, new) = if old == new { (None, None) } else { (old, new) };
    old.map(|old| (old, -1)).into_iter().chain(new.map(|new| (new, 1)))
}
