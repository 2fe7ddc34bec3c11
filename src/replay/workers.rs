//! A dataflow of the replay's own: inputs in, changes out.

use std::rc::Rc;
use std::sync::{Mutex, mpsc};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use talent_sync_dataflow::Replica;
use talent_sync_model::aggregate::AggregateChange;
use talent_sync_model::change::{Change, WaitChange};
use talent_sync_model::input::{Action, Input, Position};
use tokio::sync::oneshot;

/// One worker's share of a step.
pub struct Outcome {
    pub changes: Vec<Change>,
    pub aggregates: Vec<AggregateChange>,
    pub waits: Vec<WaitChange>,
}

struct Order {
    inputs: Vec<Input>,
    has_pin_changes: bool,
    reply: oneshot::Sender<Outcome>,
}

pub struct Workers(Vec<mpsc::Sender<Order>>);

/// A step that has begun.
#[derive(Default)]
pub struct Running(Vec<oneshot::Receiver<Outcome>>);

impl Workers {
    pub fn start(workers: usize) -> Result<Self> {
        let (senders, queues): (Vec<_>, Vec<_>) =
            (0..workers).map(|_| mpsc::channel::<Order>()).map(|(sender, queue)| (sender, Mutex::new(queue))).unzip();
        let threads = timely::execute(timely::Config::process(workers), move |timely| {
            let mut replica = Replica::new(timely);
            let orders = queues[timely.index()].lock().expect("a worker has its queue to itself");
            for Order { inputs, has_pin_changes, reply } in orders.iter() {
                // Straight after another step, PIN's changes would be taken to belong before it.
                if has_pin_changes {
                    replica.step(timely);
                }
                inputs.into_iter().for_each(|input| replica.push(input));
                let mut outputs = replica.step(timely);
                let aggregates = outputs.aggregates();
                let changes = outputs.changes.into_iter().map(Rc::unwrap_or_clone).collect();
                _ = reply.send(Outcome { changes, aggregates, waits: outputs.waits });
            }
            timely.installed_dataflows().into_iter().for_each(|dataflow| timely.drop_dataflow(dataflow));
        });
        // They end when their queues close.
        std::mem::forget(threads.map_err(|error| anyhow!("cannot start the replay's workers: {error}"))?);
        Ok(Self(senders))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Begins a step in which the inputs count in the order given.
    pub fn step(&self, mut inputs: Vec<Input>) -> Running {
        let has_pin_changes = inputs.iter().any(|input| matches!(input.action, Action::Pin(_)));
        (0..).zip(&mut inputs).for_each(|(entry, input)| input.position = Position { chunk: 0, entry });
        let share = inputs.len().div_ceil(self.count());
        let order = |worker: &mpsc::Sender<Order>| {
            let (reply, outcome) = oneshot::channel();
            let inputs = inputs.split_off(inputs.len().saturating_sub(share));
            _ = worker.send(Order { inputs, has_pin_changes, reply });
            outcome
        };
        Running(self.0.iter().map(order).collect())
    }
}

impl Running {
    pub async fn finish(self) -> Result<Vec<Outcome>> {
        try_join_all(self.0).await.map_err(|_| anyhow!("a worker of the replay stopped on a bug"))
    }
}
