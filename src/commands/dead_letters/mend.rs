//! `dead-letters replay` and `dead-letters dismiss`

use anyhow::{Result, bail, ensure};
use clap::{ArgGroup, Args};
use serde::Serialize;
use serde_bytes::Bytes;
use talent_sync_clients::postgres::{Database, Session};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::event::decode;
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::{Label, LetterState};
use talent_sync_model::letter::Code;
use talent_sync_model::log::{Decision, Entry, Origin};
use talent_sync_sources::command::Command;
use talent_sync_sources::file::Line;

use super::query::{self, Filter, Letter};
use crate::commands::submit::submit;
use crate::settings::Settings;
use crate::terminal::{say, say_json, table};

const PAGE_LETTERS: usize = 500;
const SHOWN_OUTCOMES: usize = 20;

#[derive(Args)]
#[command(group = ArgGroup::new("which").args(["ids", "code", "topic", "entity", "all"]).required(true).multiple(true))]
pub struct Mend {
    /// Open dead letters, by id
    ids: Vec<i64>,
    #[command(flatten)]
    filter: Filter,
    /// Every open dead letter
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Tell what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
pub enum Remedy {
    Replay,
    Dismiss,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    id: i64,
    code: &'static str,
    closes: bool,
    note: String,
}

impl Mend {
    pub async fn run(self, remedy: Remedy, settings: Settings, database: Database, session: &Session) -> Result<()> {
        let (mut outcomes, mut chunks) = (Vec::new(), Vec::new());
        let is_deliberate = !self.ids.is_empty() || self.filter.names_code_or_entity();
        for ids in self.chosen(session).await?.chunks(PAGE_LETTERS) {
            let mut entries = Chunk::default();
            for (letter, raw) in query::with_raw(session, ids).await? {
                let planned = match remedy.danger(letter.code).filter(|_| !is_deliberate) {
                    Some(danger) => Err(format!("stays open: this would {danger}, so give its id, --code or --entity")),
                    None => remedy.plan(&letter, raw.as_deref().unwrap_or_default(), &mut entries),
                };
                let (closes, Ok(note) | Err(note)) = (planned.is_ok(), planned.map(str::to_owned));
                outcomes.push(Outcome { id: letter.id, code: letter.code.as_str(), closes, note });
            }
            chunks.extend((!entries.is_empty()).then_some(entries));
        }
        if !self.dry_run && !chunks.is_empty() {
            submit(settings, database, async move |command: &mut Command| command.send_all(chunks).await).await?;
        }
        if self.json { say_json(&outcomes) } else { self.print(remedy, &outcomes) }
    }

    /// The open letters that were asked for. One wrong id refuses them all.
    async fn chosen(&self, session: &Session) -> Result<Vec<i64>> {
        for id in &self.ids {
            let state = session.query("SELECT state FROM sync.dead_letters WHERE id = $1", &[id]).await?;
            match state.first().map(|row| row.get(0)) {
                Some(LetterState::Open) => {}
                Some(state) => bail!("dead letter {id} is already {}; nothing was changed", state.as_str()),
                None => bail!("there is no dead letter {id}; nothing was changed"),
            }
        }
        let mut ids = self.filter.open_ids(session).await?;
        ids.retain(|id| self.ids.is_empty() || self.ids.contains(id));
        ensure!(!ids.is_empty(), "no open dead letters match; nothing was changed");
        Ok(ids)
    }

    fn print(&self, remedy: Remedy, outcomes: &[Outcome]) -> Result<()> {
        let row = |outcome: &Outcome| [outcome.id.to_string(), outcome.code.to_owned(), outcome.note.clone()];
        say!("{}", table(&["ID", "CODE", "OUTCOME"], outcomes.iter().take(SHOWN_OUTCOMES).map(row)))?;
        if outcomes.len() > SHOWN_OUTCOMES {
            say!(" ... and {} more; --json lists them all", outcomes.len() - SHOWN_OUTCOMES)?;
        }
        let verb = match (remedy, self.dry_run) {
            (Remedy::Replay, false) => "Replayed",
            (Remedy::Replay, true) => "Dry run: would replay",
            (Remedy::Dismiss, false) => "Dismissed",
            (Remedy::Dismiss, true) => "Dry run: would dismiss",
        };
        Ok(say!("{verb} {} of {}.", outcomes.iter().filter(|outcome| outcome.closes).count(), outcomes.len())?)
    }
}

impl Remedy {
    /// What makes this too risky to do to a letter that was only swept up with others.
    fn danger(self, code: Code) -> Option<&'static str> {
        match (self, code) {
            (Self::Replay, Code::InvalidStatusTransition) => Some("undo a sale"),
            (Self::Dismiss, Code::HoldConflict) => Some("hide a flat that may be sold twice"),
            _ => None,
        }
    }

    /// Adds the entry that closes the letter, or tells why there is none.
    fn plan(self, letter: &Letter, raw: &[u8], entries: &mut Chunk) -> Result<&'static str, String> {
        let letter_id = letter.id;
        match (self, letter.code) {
            (Self::Dismiss, _) => {
                entries.push(&Entry::Decision(Decision::Dismiss { letter_id }));
                Ok("closes, and changes no row")
            }
            (Self::Replay, Code::InvalidStatusTransition) => {
                let object_id =
                    letter.entity_id.as_ref().and_then(|id| id.parse().ok()).ok_or("stays open: it names no object")?;
                entries.push(&Entry::Decision(Decision::AcceptStatus { object_id }));
                Ok("cancels the sale, and accepts Talent's newest status")
            }
            (Self::Replay, _) if letter.is_rejection => {
                let still = |cause: String| format!("stays open, as it still does not fit: {cause}");
                let Line { kind, value } = match letter.topic.as_deref().and_then(Kind::of_topic) {
                    Some(kind) => Line { kind, value: Some(raw.into()) },
                    None => Line::parse(raw).map_err(still)?,
                };
                let value = value.unwrap_or_default();
                decode(kind, &value, &mut Vec::new()).map_err(|misfit| still(misfit.to_string()))?;
                entries.push(&Entry::Record {
                    kind,
                    origin: Origin::Replay { letter_id },
                    value: Some(Bytes::new(&value)),
                });
                Ok("decodes now, and applies unless it is stale")
            }
            (Self::Replay, _) => Err(format!(
                "stays open: it closes by itself once its cause is gone; see `dead-letters show {letter_id}`"
            )),
        }
    }
}
