//! One run of one contender: the backlog, the backfill under live events, the idle phase and the check.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::OptionFuture;
use talent_sync_clients::postgres::Lock;
use talent_sync_model::id::Id;
use talent_sync_sources::generate::{Event, Generator};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::contender::{Contender, Program};
use super::figures::{Backfill, Lags, Run};
use super::finish::Finish;
use super::live::Live;
use super::processes::Processes;
use super::scratch::Scratch;
use super::topics::Topics;
use super::usage::{self, Meter};
use super::workload::{self, Backlog, Scenario};
use super::{Bench, check, rows};
use crate::commands::generate::Talent;
use crate::terminal::Progress;
use crate::threads;

const TICK: Duration = Duration::from_millis(20);
const MEMORY_SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// How long live events in flight get before a scan of the rows competes with them.
const GRACE: Duration = Duration::from_secs(2);
/// A peer may write its aggregates after its rows.
const CHECKS_OF_A_PEER: usize = 5;

struct Trial<'a> {
    bench: &'a Bench,
    contender: &'a Contender,
    scratch: &'a Scratch,
    live: Live,
    finish: Finish,
    meter: Meter,
    processes: Processes,
    /// The last measure of progress, and when it was new.
    progress: ([u64; 2], Instant),
    peak_memory_kib: (Option<u64>, Instant),
}

pub async fn run(bench: &Bench, contender: &Contender, scratch: &Scratch) -> Result<Run> {
    let talent = Talent::connect(scratch.kafka.clone()).await?;
    scratch.furnish().await?;
    let (live, [in_rows, on_topics]) = Live::new(scratch, if contender.is_rate_only { 0 } else { bench.live_rate })?;
    let mut backlog = bench.workload.send_catalogue(talent).await?;
    let mut awaited: Vec<_> = backlog.parents.iter().map(|parent| (parent.id, 1)).collect();
    if let (Scenario::CatchUp | Scenario::ReEmit, Program::Job(job)) = (bench.workload.scenario, &contender.program) {
        tracing::info!("loading the catalogue, which is not timed");
        let mut loading = Processes::of_job(job, scratch, &["--until-caught-up"])?;
        while loading.exits().len() < job.processes.into() && loading.exits().iter().all(|exit| exit.success()) {
            sleep(TICK).await;
        }
        if let Some(exit) = loading.exits().iter().find(|exit| !exit.success()) {
            return Err(loading.explain(anyhow::anyhow!("the first load ended with {exit}")));
        }
        backlog = bench.workload.send_sequel(Talent::connect(scratch.kafka.clone()).await?, backlog).await?;
        awaited.clear();
    }
    scratch.settle().await?;

    let topics = Topics::new(scratch, awaited.iter().chain(&backlog.flats).copied().collect()).await?;
    let (session, watching) = (rows::connect(scratch).await?, rows::connect(scratch).await?);
    let late = OptionFuture::from(backlog.holds_parents_back.then(|| Talent::connect(scratch.kafka.clone())));
    let (late, meter) = (late.await.transpose()?, Meter::new(scratch, [&session, &watching]).await?);
    let finish = Finish::new(scratch, session, &backlog, topics.awaited_count.clone(), contender.is_job()).await?;
    let rows = threads::spawn("rows", async move || rows::watch(watching, in_rows).await);
    let topics = (!contender.is_rate_only).then(|| threads::spawn("topics", async move || topics.watch(on_topics)));
    let watchers = async { tokio::try_join!(rows, async { OptionFuture::from(topics).await.transpose() }) };

    let processes = match &contender.program {
        Program::Job(job) => Processes::of_job(job, scratch, &[])?,
        Program::Peer { command } => Processes::of_peer(command, scratch, backlog.events)?,
    };
    let (progress, peak_memory_kib) = (([0; 2], processes.started), (None, processes.started));
    let mut trial = Trial { bench, contender, scratch, live, finish, meter, processes, progress, peak_memory_kib };
    let run = tokio::select! {
        run = Box::pin(trial.measure(backlog, late)) => run,
        Err(error) = watchers => Err(error),
    };
    run.map_err(|error| trial.processes.explain(error))
}

impl Trial<'_> {
    async fn measure(&mut self, backlog: Backlog, late: Option<Talent>) -> Result<Run> {
        let Backlog { generator, events, parents, flats, .. } = backlog;
        let ready = self.ready().await?;
        let started = if self.contender.is_job() { self.processes.started } else { ready };
        let (live, stop) = (self.live.clone(), CancellationToken::new());
        let backfill = async {
            let _stop = stop.drop_guard_ref();
            self.backfill(started, events, &flats, late.map(|talent| (talent, parents.clone()))).await
        };
        let (mut generator, backfill) = tokio::try_join!(live.send(generator, stop.clone()), backfill)?;

        let mut lags = Vec::new();
        if backfill.is_slice && !self.contender.is_rate_only {
            check::so_far(&self.scratch.database.connect().await?, self.bench.workload, live.sent()).await?;
            lags.extend(Lags::extrapolated(&backfill, self.bench.live_rate));
        } else if !self.contender.is_rate_only {
            self.drain().await?;
            lags.extend(Lags::measured("backfill", &live, started..started + backfill.time));
            if let Some(time) = self.bench.idle {
                self.scratch.settle().await?;
                let started = Instant::now();
                generator = self.idle(generator, time).await?;
                lags.extend(Lags::measured("idle", &live, started..Instant::now()));
            }
            self.check(&generator, &parents).await.context("its result is wrong")?;
        }
        self.sample_memory();
        Ok(Run::new(ready - self.processes.started, &backfill, &lags, self.peak_memory_kib.0))
    }

    /// The job has had its first look at the topics by the time that it is the writer. That is before it
    /// reads, or loads its state, so live events wait for it no less than for a peer that says `ready`.
    async fn ready(&mut self) -> Result<Instant> {
        loop {
            if !self.contender.is_job() {
                if let Some(ready) = self.processes.said().ready {
                    return Ok(ready);
                }
            } else if self.finish.session.execute(&Lock::Lease.holders(), &[]).await? > 0 {
                return Ok(Instant::now());
            }
            self.tick([0; 2]).await.context("it never became ready")?;
        }
    }

    async fn backfill(
        &mut self,
        started: Instant,
        events: u64,
        flats: &[(Id, u32)],
        mut late: Option<(Talent, Vec<Event>)>,
    ) -> Result<Backfill> {
        let (mut progress, mut steps) = (Progress::new("backfill"), Vec::new());
        let (mut furthest, mut parents_sent) = (0, None);
        let (done, ended, cpu) = loop {
            let said = self.processes.said();
            let done = self.finish.done(said).await?;
            if done > furthest {
                furthest = done;
                steps.push((started.elapsed(), done));
                progress.update(done, events);
            }
            if let Some((talent, parents)) = late.take_if(|(_, parents)| done >= events - parents.len() as u64) {
                parents_sent = Some(started.elapsed());
                workload::send_parents(talent, parents).await?;
            }

            if self.contender.is_rate_only {
                if let Some((_, at)) = said.done.filter(|(count, _)| *count >= events) {
                    break (events, at, self.meter.cpu(&self.processes.ids()));
                }
            } else if self.finish.seems_reached().await? {
                let (at, cpu) = (Instant::now(), self.meter.cpu(&self.processes.ids()));
                if self.is_confirmed(flats).await? {
                    break (events, at, cpu);
                }
            }
            let is_cut = self.contender.slice.is_some_and(|slice| started.elapsed() >= slice);
            // A peer that says that it has finished is timed to its end like any other.
            if is_cut && said.done.is_none_or(|(count, _)| count < events) {
                let (count, at) =
                    said.done.filter(|(count, _)| *count > 0).context("it printed no `done N` in its slice")?;
                break (count, at, self.meter.cpu(&self.processes.ids()));
            }
            let awaited = self.finish.awaited();
            self.tick([furthest, awaited as u64]).await.with_context(|| {
                format!(
                    "it finished {furthest} of {events} events, and the topics lack {awaited} entities' last versions"
                )
            })?;
        };
        let time = (ended - started).max(Duration::from_micros(1));
        Ok(Backfill { events, done, is_slice: done < events, time, steps, parents_sent, cpu })
    }

    /// Whether all rows were there at this moment. A snapshot holds the moment, so reading them takes no time.
    async fn is_confirmed(&mut self, flats: &[(Id, u32)]) -> Result<bool> {
        let (session, sent, began) = (&self.finish.session, self.live.sent(), Instant::now());
        session.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT").await?;
        while self.live.seen().iter().any(|seen| *seen < sent) && began.elapsed() < GRACE {
            sleep(TICK).await;
        }
        let behind = check::behind(session, flats).await?;
        session.run("COMMIT").await?;
        self.finish.wait_for(&behind);
        Ok(behind.is_empty())
    }

    async fn idle(&mut self, generator: Generator, time: Duration) -> Result<Generator> {
        let stop = CancellationToken::new();
        let timer = async {
            let _stop = stop.drop_guard_ref();
            sleep(time).await;
            Ok(())
        };
        let (generator, ()) = tokio::try_join!(self.live.send(generator, stop.clone()), timer)?;
        self.drain().await.map(|()| generator)
    }

    /// Waits until every live event has been seen in both places.
    async fn drain(&mut self) -> Result<()> {
        self.progress.1 = Instant::now();
        loop {
            let (sent, [rows, topic]) = (self.live.sent(), self.live.seen());
            if rows == sent && topic == sent {
                return Ok(());
            }
            let lack = || format!("of {sent} live events, {rows} reached Postgres and {topic} the topic");
            self.tick([rows as u64, topic as u64]).await.with_context(lack)?;
        }
    }

    async fn check(&self, generator: &Generator, parents: &[Event]) -> Result<()> {
        let session = self.scratch.database.connect().await?;
        for _ in (1..CHECKS_OF_A_PEER).filter(|_| !self.contender.is_job()) {
            if check::whole(&session, generator.flats(), parents, false).await.is_ok() {
                return Ok(());
            }
            sleep(Duration::from_secs(1)).await;
        }
        check::whole(&session, generator.flats(), parents, self.contender.is_job()).await
    }

    /// Lets a moment pass. Fails if the contender has exited, or `progress` has stood still for too long.
    async fn tick(&mut self, progress: [u64; 2]) -> Result<()> {
        if progress != self.progress.0 {
            self.progress = (progress, Instant::now());
        }
        let (patience, still) = (self.bench.patience, self.progress.1.elapsed());
        ensure!(still < patience, "no progress in {} (--patience)", humantime::format_duration(patience));
        // The last lines of a process that has just exited may still be in the pipe.
        if still > TICK * 10
            && let Some(exit) = self.processes.exits().first()
        {
            bail!("it ended with {exit}");
        }
        if self.peak_memory_kib.1.elapsed() >= MEMORY_SAMPLE_EVERY {
            self.sample_memory();
        }
        sleep(TICK).await;
        Ok(())
    }

    fn sample_memory(&mut self) {
        let peak = self.peak_memory_kib.0.max(usage::peak_memory_kib(&self.processes.ids()));
        self.peak_memory_kib = (peak, Instant::now());
    }
}
