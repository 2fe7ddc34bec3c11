//! One worker's handle on the graph.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use differential_dataflow::consolidation::consolidate;
use talent_sync_model::aggregate::{AggregateChange, Figures, Group};
use talent_sync_model::change::{Account, Change, WaitChange};
use talent_sync_model::input::Input;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::ProbeHandle;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::vec::input::Handle;
use timely::dataflow::operators::{Operator, Probe};
use timely::worker::Worker;

use crate::steps::{Step, Stream};

/// This worker's share of what an epoch changed.
#[derive(Default)]
pub struct Outputs {
    /// At most one for each entity.
    pub changes: Vec<Rc<Change>>,
    pub stale: Vec<Account>,
    pub waits: Vec<WaitChange>,
    aggregates: Vec<((Group, Figures), isize)>,
}

impl Outputs {
    /// The groups whose figures changed, in order.
    pub fn aggregates(&mut self) -> Vec<AggregateChange> {
        consolidate(&mut self.aggregates);
        let groups = self.aggregates.chunk_by(|((one, _), _), ((other, _), _)| one == other);
        groups
            .map(|updates| (updates[0].0.0, updates.iter().find(|(_, diff)| *diff > 0).map(|((_, new), _)| *new)))
            .collect()
    }

    /// Folds in the changes and aggregates of the same epoch's next step.
    pub fn amend(&mut self, next: Self) {
        let redone: HashSet<_> = next.changes.iter().filter(|c| c.is_redone).map(|c| c.entity).collect();
        if !redone.is_empty() {
            self.changes.retain(|change| !redone.contains(&change.entity));
        }
        self.changes.extend(next.changes);
        self.aggregates.extend(next.aggregates);
    }
}

pub struct Replica {
    input: Handle<Step, Input>,
    probe: ProbeHandle<Step>,
    outputs: Rc<RefCell<Outputs>>,
}

impl Replica {
    pub fn new(worker: &mut Worker) -> Self {
        let mut replica = Self { input: Handle::new(), probe: ProbeHandle::new(), outputs: Rc::default() };
        worker.dataflow(|scope| {
            let graph = crate::graph(replica.input.to_stream(scope));
            replica.collect(graph.changes, |outputs, batch| outputs.changes.append(batch));
            replica.collect(graph.stale, |outputs, batch| outputs.stale.append(batch));
            replica.collect(graph.waits, |outputs, batch| outputs.waits.append(batch));
            replica.collect(graph.aggregates.inner, |outputs, batch| {
                outputs.aggregates.extend(batch.drain(..).map(|(aggregates, _, diff)| (aggregates, diff)));
            });
        });
        replica
    }

    /// Adds an input to the current step, from any worker.
    pub fn push(&mut self, input: Input) {
        self.input.send(input);
    }

    /// Completes the step. Every worker must call this, as each waits for the others.
    ///
    /// PIN's changes take a step of their own, straight after the step with the rest of their
    /// epoch, even if that one is empty. [`Outputs::amend`] joins the two.
    pub fn step(&mut self, worker: &mut Worker) -> Outputs {
        let next = self.input.time() + 1;
        self.input.advance_to(next);
        worker.step_or_park_while(None, || self.probe.less_than(&next));
        self.outputs.take()
    }

    fn collect<D: 'static>(&self, stream: Stream<'_, D>, keep: impl Fn(&mut Outputs, &mut Vec<D>) + 'static) {
        let outputs = self.outputs.clone();
        let done = stream.unary::<CapacityContainerBuilder<Vec<()>>, _, _, _>(Pipeline, "Collect", |_, _| {
            move |input, _output| input.for_each(|_, batch| keep(&mut outputs.borrow_mut(), batch))
        });
        done.probe_with(&self.probe);
    }
}
