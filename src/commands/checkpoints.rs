//! `checkpoints`

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use talent_sync_api::status::{PartitionState, Status};
use talent_sync_model::checkpoint::{Checkpoint, Checkpoints};
use talent_sync_model::kind::Kind;
use talent_sync_sinks::checkpoints::Move;
use talent_sync_sources::checkpoints;
use talent_sync_sources::gap::Gap;
use talent_sync_sources::survey::{Extent, Surveyor, Topic};

use super::parse_kind;
use crate::job::seize;
use crate::settings::Settings;
use crate::terminal::{say, say_json, table};

#[derive(Subcommand)]
pub enum CheckpointsCommand {
    /// Show each partition's checkpoint, and whether it is behind, blocked or halted
    List {
        #[arg(long)]
        json: bool,
    },
    /// Move checkpoints: past a gap, onto a recreated topic, or back to read again
    Set(Set),
}

#[derive(Args)]
pub struct Set {
    /// The topic, given whole or as a type such as buildings
    #[arg(value_name = "TOPIC", value_parser = parse_kind)]
    kind: Kind,
    /// Only this partition
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// The next offset to read, or earliest, or latest
    #[arg(long, value_name = "OFFSET", value_parser = parse_target)]
    to: Target,
    /// Only show what would be skipped or read again
    #[arg(long)]
    dry_run: bool,
    /// Go on even if that skips records that Kafka still has
    #[arg(long)]
    yes: bool,
}

#[derive(Clone, Copy)]
enum Target {
    Earliest,
    Latest,
    Offset(i64),
}

fn parse_target(text: &str) -> Result<Target, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "earliest" => Ok(Target::Earliest),
        "latest" => Ok(Target::Latest),
        number => number.parse().map(Target::Offset).or(Err("expected an offset, earliest or latest")),
    }
}

impl CheckpointsCommand {
    pub async fn run(self, settings: Settings) -> Result<()> {
        match self {
            Self::List { json } => list(settings, json).await,
            Self::Set(set) => set.run(settings).await,
        }
    }
}

async fn list(settings: Settings, json: bool) -> Result<()> {
    let session = settings.migrated_database().await?.connect().await?;
    let survey = settings.kafka()?.map(|kafka| Surveyor::new(&kafka)?.survey()).transpose()?;
    let partitions = Status::read(&session, survey.as_ref()).await?.partitions;
    if json {
        return say_json(&partitions);
    }
    let rows = partitions.into_iter().map(|one| {
        let state = one.state.map_or("-", PartitionState::as_str).into();
        [one.topic, one.partition.to_string(), cell(one.next_offset), cell(one.unread), cell(one.blocked), state]
    });
    Ok(say!("{}", table(&["TOPIC", "PARTITION", "CHECKPOINT", "UNREAD", "BLOCKED", "STATE"], rows))?)
}

fn cell(number: Option<i64>) -> String {
    number.map_or("-".into(), |number| number.to_string())
}

/// One partition's move, and what comes of it.
struct Step {
    change: Move,
    effects: Vec<String>,
    skips_records: bool,
}

impl Set {
    async fn run(self, settings: Settings) -> Result<()> {
        ensure!(Kind::with_topics().any(|kind| kind == self.kind), "{} have no topic", self.kind.plural());
        let kafka =
            settings.kafka()?.context("offsets are checked against Kafka; set --brokers (TALENT_SYNC_BROKERS)")?;
        let (database, surveyor) = (settings.migrated_database().await?, Surveyor::new(&kafka)?);
        let plan = async |session| {
            // In this order, a running job cannot put a checkpoint beyond the surveyed end.
            let checkpoints = checkpoints::load(session).await?;
            let topic = surveyor.survey()?.topics.remove(&self.kind).expect("a survey has every topic");
            anyhow::Ok((self.plan(&topic, &checkpoints)?, topic.name))
        };
        let is_allowed = |steps: &[Step]| !self.dry_run && (self.yes || !steps.iter().any(|step| step.skips_records));

        // A running job is only disturbed for a move that will be made, and it reads on until then.
        let session = database.connect().await?;
        let (mut steps, mut topic) = plan(&session).await?;
        if is_allowed(&steps) {
            let mut writer = seize(&settings, &database).await?;
            (steps, topic) = plan(&session).await?;
            if is_allowed(&steps) {
                let moves: Vec<_> = steps.iter().map(|step| step.change).collect();
                writer.move_checkpoints(self.kind, &topic, &moves).await?;
            }
        }

        let rows = steps.iter().map(|Step { change: Move { partition, from, to }, effects, .. }| {
            let [from, to] = [from, to].map(|at| cell(at.map(|at| at.next_offset)));
            [partition.to_string(), from, to, if effects.is_empty() { "none".into() } else { effects.join("; ") }]
        });
        say!("{topic}\n{}", table(&["PARTITION", "FROM", "TO", "EFFECT"], rows))?;
        ensure!(
            self.dry_run || is_allowed(&steps),
            "nothing was changed, as that would skip records that Kafka still has; add --yes to go on"
        );
        Ok(say!("{}", if self.dry_run { "Nothing was changed." } else { "The checkpoints are set." })?)
    }

    fn plan(&self, topic: &Topic, checkpoints: &Checkpoints) -> Result<Vec<Step>> {
        if let Some(problem) = topic.problem.as_ref().filter(|_| !topic.is_missing()) {
            bail!("{} {}", topic.name, problem.detail);
        }
        let stored = topic.own(checkpoints).map(|(partition, _)| partition);
        let mut partitions: BTreeSet<_> = stored.chain(topic.partitions.keys().copied()).collect();
        ensure!(!partitions.is_empty(), "{} does not exist, and has no checkpoints; check --topic-prefix", topic.name);
        if let Some(wanted) = self.partition {
            ensure!(partitions.contains(&wanted), "{} has no partition {wanted}", topic.name);
            partitions = [wanted].into();
        }
        let is_offset = matches!(self.to, Target::Offset(offset) if offset != 0);
        ensure!(!is_offset || partitions.len() == 1, "an offset belongs to one partition; add --partition");
        let from = |partition| checkpoints.get(&(topic.name.clone(), partition)).copied();
        partitions.into_iter().map(|partition| self.step(topic, partition, from(partition))).collect()
    }

    fn step(&self, topic: &Topic, partition: i32, from: Option<Checkpoint>) -> Result<Step> {
        let gap = from.and_then(|from| Gap::find(topic, partition, from));
        let mut effects = Vec::from_iter(gap.map(|gap| gap.to_string()));
        let Some(&Extent { first, end, .. }) = topic.partitions.get(&partition) else {
            effects.push("forgets the checkpoint".into());
            return Ok(Step { change: Move { partition, from, to: None }, effects, skips_records: false });
        };
        let next = match self.to {
            Target::Earliest => first,
            Target::Latest => end,
            Target::Offset(offset) => offset,
        };
        ensure!(
            (first..=end).contains(&next),
            "partition {partition} of {} can be read from offsets {first} to {end}, not from {next}",
            topic.name
        );
        // Past any gap, all that Kafka holds is unread.
        let unread_from = from.filter(|_| gap.is_none()).map_or(first, |from| from.next_offset);
        let mut note = |verb: &str, start: i64, stop: i64| {
            effects.extend((start < stop).then(|| format!("{verb} offsets {start} to {}", stop - 1)))
        };
        note("skips", unread_from, next);
        note("reads again", next, unread_from);
        note("reads", next.max(unread_from), end);
        // A move within the history leaves the live lane where it is.
        let is_same_partition = gap.is_none_or(|gap| matches!(gap, Gap::RecordsDeleted { .. }));
        let ahead = from.and_then(|from| from.ahead).filter(|ahead| is_same_partition && next < ahead.from);
        let window = from.filter(|from| ahead.is_some() && from.next_offset == next).and_then(|from| from.window);
        let to = Some(Checkpoint { next_offset: next, ahead, window, topic_id: topic.id });
        Ok(Step { change: Move { partition, from, to }, effects, skips_records: unread_from < next })
    }
}
