//! `resync project ID`
//!
//! Talent's newest status is the one that a final sale refused, unless its API has a newer
//! snapshot. Each object that is shown gets a decision of its own, so no other can be un-sold.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;
use talent_sync_clients::postgres::{Session, array};
use talent_sync_model::change::{Backlog, Tally};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::entities::Body;
use talent_sync_model::event::decode;
use talent_sync_model::id::{Id, Version};
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::{Label, Status};
use talent_sync_model::log::{Decision, Entry};
use talent_sync_sources::command::Command;
use talent_sync_sources::talent::{Client, entries};

use crate::commands::import::print_counts;
use crate::commands::submit::submit;
use crate::settings::Settings;
use crate::settings::talent::TalentApi;
use crate::terminal::{Progress, printable, say, say_json, table};

#[derive(Args)]
pub struct ResyncProject {
    /// The project's id
    id: Id,
    /// Go on; without this it only shows what it would do
    #[arg(long)]
    yes: bool,
    /// Print the plan and its outcome as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    talent: TalentApi,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    id: Id,
    building: Option<String>,
    number: Option<String>,
    /// Talent's newest, where that is not a sale.
    new_status: Option<&'static str>,
    #[serde(skip)]
    is_finally_sold: bool,
    #[serde(skip)]
    highest_version: Version,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    to_unsell: Vec<Object>,
    /// Objects for which Talent's API gave nothing that can be read. They stay as they are.
    unanswered: Vec<Id>,
    /// Null without `--yes`.
    unsold: Option<Vec<Id>>,
    /// What came of the snapshots from Talent's API.
    counts: Option<Tally>,
}

impl ResyncProject {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let client = self.talent.client()?;
        let database = settings.migrated_database().await?;
        let session = database.connect().await?;
        let project = session.query("SELECT name FROM chessboard.projects WHERE id = $1", &[&self.id]).await?;
        let name: &str = project.first().with_context(|| format!("there is no project {}", self.id))?.get(0);

        let (mut objects, mut report) = (objects(&session, self.id).await?, Report::default());
        let mut events = Vec::new();
        if let Some(client) = &client {
            events = fetch(client, &objects, self.talent.talent_page_size).await.context("nothing was changed")?;
            report.unanswered = learn(&mut objects, &events);
        }
        objects.retain(|object| object.is_finally_sold && object.new_status.is_some());
        report.to_unsell = objects;
        if !self.json {
            print_plan(&printable(name), &report, client.map(|_| events.len()))?;
        }
        if !self.yes {
            return if self.json { say_json(&report) } else { Ok(say!("Nothing was changed. Add --yes to go on.")?) };
        }

        let shown = array(&report.to_unsell, |object| object.id);
        let decisions = array(&shown, |&object_id| Entry::Decision(Decision::AcceptStatus { object_id }));
        let chunks: Vec<_> = Chunk::split(entries(Kind::PropertyObject, &events).chain(decisions)).collect();
        let tally =
            submit(settings, database, async move |command: &mut Command| command.send_all(chunks).await).await?;
        let unsold =
            "SELECT id FROM chessboard.property_objects WHERE id = ANY($1) AND talent_status <> 'Sold' ORDER BY id";
        let unsold: Vec<Id> = array(&session.query(unsold, &[&shown]).await?, |row| row.get(0));
        let counts = (!events.is_empty()).then_some(tally);
        if self.json {
            return say_json(&Report { unsold: Some(unsold), counts, ..report });
        }
        counts.map(print_counts).transpose()?;
        let rest = if unsold.len() < shown.len() { " Talent has sold the others again meanwhile." } else { "" };
        Ok(say!("Un-sold {} of {}.{rest}", unsold.len(), shown.len())?)
    }
}

async fn objects(session: &Session, project_id: Id) -> Result<Vec<Object>> {
    let select = "
        SELECT o.id, b.name, o.number, o.refused_status, o.replica_version, backlog,
               o.talent_status = 'Sold' AND (o.pin_status IS NULL OR o.refused_status IS NOT NULL)
        FROM chessboard.property_objects o
        LEFT JOIN chessboard.buildings b ON b.id = o.building_id
        LEFT JOIN sync.backlogs w ON w.id = o.id AND w.kind = $2
        WHERE o.project_id = $1 ORDER BY b.name, length(o.number), o.number, o.id";
    let object = |row: tokio_postgres::Row| {
        let backlog: Option<Backlog> = row.get::<_, Option<&str>>(5).map(serde_json::from_str).transpose()?;
        let waiting = backlog.and_then(|backlog| Some(backlog.waiting.last()?.snapshot.version));
        Ok(Object {
            id: row.get(0),
            building: row.get(1),
            number: row.get(2),
            new_status: row.get::<_, Option<Status>>(3).map(Status::as_str),
            is_finally_sold: row.get(6),
            highest_version: waiting.unwrap_or(row.get(4)),
        })
    };
    session.query(select, &[&project_id, &Kind::PropertyObject]).await?.into_iter().map(object).collect()
}

async fn fetch(client: &Client, objects: &[Object], page_size: u32) -> Result<Vec<String>> {
    let (mut progress, mut events) = (Progress::new("fetching"), Vec::new());
    for objects_of_page in objects.chunks(page_size as usize) {
        let page = client.objects_by_ids(&array(objects_of_page, |object| object.id)).await?;
        ensure!(page.next_cursor.is_none(), "Talent answered for only some of the ids; lower --talent-page-size");
        events.extend(page.events);
        progress.update(events.len() as u64, objects.len() as u64);
    }
    Ok(events)
}

/// Gives each object the status that `events` will leave as Talent's newest. Returns those that have no event.
fn learn(objects: &mut [Object], events: &[String]) -> Vec<Id> {
    let mut by_id: HashMap<Id, (&mut Object, bool)> =
        objects.iter_mut().map(|object| (object.id, (object, false))).collect();
    for snapshot in events.iter().flat_map(|event| decode(Kind::PropertyObject, event.as_bytes(), &mut Vec::new())) {
        if let (Some((object, is_answered)), Body::PropertyObject(body)) = (by_id.get_mut(&snapshot.id), &snapshot.body)
        {
            *is_answered = true;
            if snapshot.version > object.highest_version {
                object.highest_version = snapshot.version;
                object.new_status = (body.talent_status != Status::Sold).then(|| body.talent_status.as_str());
            }
        }
    }
    let mut unanswered = Vec::new();
    for (object, _) in by_id.into_values().filter(|(_, is_answered)| !is_answered) {
        // A flat that Talent may no longer have must not go back on sale.
        object.new_status = None;
        unanswered.push(object.id);
    }
    unanswered.sort_unstable();
    unanswered
}

fn print_plan(project: &str, Report { to_unsell, unanswered, .. }: &Report, fetched: Option<usize>) -> Result<()> {
    match fetched {
        Some(snapshots) => say!("Talent's API gave {snapshots} snapshot(s) for {project}; the newer ones apply.")?,
        None => say!("No --talent-url, so this goes by the events that have come for {project}.")?,
    }
    if !unanswered.is_empty() {
        say!(
            "It gave nothing readable for {} object(s), which stay as they are; --json lists them.",
            unanswered.len()
        )?;
    }
    say!("{} sold object(s) to un-sell{}", to_unsell.len(), if to_unsell.is_empty() { "." } else { ":" })?;
    if !to_unsell.is_empty() {
        let row = |object: &Object| {
            let (building, number) = (object.building.as_deref(), object.number.as_deref());
            [Some(&*object.id.to_string()), building, number, object.new_status]
                .map(|cell| cell.unwrap_or("-").to_owned())
        };
        say!("{}", table(&["OBJECT", "BUILDING", "NUMBER", "BECOMES"], to_unsell.iter().map(row)))?;
    }
    Ok(())
}
