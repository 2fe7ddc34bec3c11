//! `dead-letters list|show|replay|dismiss`

mod mend;
mod query;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::{Subcommand, value_parser};
use serde_json::json;
use talent_sync_api::advice::advice;
use talent_sync_clients::postgres::Session;
use talent_sync_model::labels::{Label, LetterState};

use self::mend::{Mend, Remedy};
use self::query::{Filter, Letter, StateFilter};
use crate::settings::Settings;
use crate::terminal::{moment, printable, say, say_json, table};

const SHOWN_RAW_BYTES: usize = 4_096;

#[derive(Subcommand)]
pub enum DeadLetters {
    /// List dead letters, newest first
    List {
        #[command(flatten)]
        filter: Filter,
        #[arg(long, default_value = "open", ignore_case = true)]
        state: StateFilter,
        #[arg(long, default_value_t = 50, value_name = "N", value_parser = value_parser!(i64).range(1..))]
        limit: i64,
        #[arg(long)]
        json: bool,
    },
    /// Tell what happened, why, and what to do next
    Show {
        id: i64,
        /// Print JSON, with the whole record
        #[arg(long)]
        json: bool,
    },
    /// Decode records again, or accept a status that would undo a final sale
    Replay(Mend),
    /// Close dead letters that need nothing done; their records stay in the log
    Dismiss(Mend),
}

impl DeadLetters {
    pub async fn run(self, settings: Settings) -> Result<()> {
        let database = settings.migrated_database().await?;
        let session = database.connect().await?;
        match self {
            Self::List { filter, state, limit, json } => list(&session, &filter, state, limit, json).await,
            Self::Show { id, json } => show(&session, id, json).await,
            Self::Replay(mend) => mend.run(Remedy::Replay, settings, database, &session).await,
            Self::Dismiss(mend) => mend.run(Remedy::Dismiss, settings, database, &session).await,
        }
    }
}

async fn list(session: &Session, filter: &Filter, state: StateFilter, limit: i64, json: bool) -> Result<()> {
    let (letters, matching) = (filter.newest(session, state, limit).await?, filter.count(session, state).await?);
    if matching > limit {
        tracing::info!("showing the newest {limit} of {matching}; --limit shows more");
    }
    if json {
        return say_json(&letters);
    }
    if letters.is_empty() {
        return Ok(say!("No dead letters match.")?);
    }
    let row = |letter: Letter| {
        let opened = moment(letter.opened_at);
        let entity = letter.entity_id.unwrap_or("-".into());
        [
            letter.id.to_string(),
            opened,
            letter.state.as_str().into(),
            letter.code.as_str().into(),
            entity,
            letter.detail,
        ]
    };
    Ok(say!("{}", table(&["ID", "OPENED", "STATE", "CODE", "ENTITY", "DETAIL"], letters.into_iter().map(row)))?)
}

async fn show(session: &Session, id: i64, json: bool) -> Result<()> {
    let found = query::with_raw(session, &[id]).await?.pop();
    let (letter, raw) = found.with_context(|| format!("there is no dead letter {id}"))?;
    let (why, next) = advice(id, letter.code, letter.entity_id.as_deref(), letter.is_rejection);
    let next = if letter.state == LetterState::Open { next } else { "Nothing: it is closed.".into() };
    if json {
        let mut value = json!(letter);
        (value["why"], value["next"]) = (json!(why), json!(next));
        value["raw"] = json!(raw.as_ref().and_then(|raw| str::from_utf8(raw).ok()));
        value["rawBase64"] = json!(raw.map(|raw| BASE64_STANDARD.encode(raw)));
        return say_json(&value);
    }
    let text = |value: &dyn std::fmt::Display| value.to_string();
    let facts = [
        ("Code", Some(text(&letter.code.as_str()))),
        ("State", Some(text(&letter.state.as_str()))),
        ("Opened", Some(moment(letter.opened_at))),
        ("Closed", letter.closed_at.map(moment)),
        ("Topic", letter.topic),
        ("Came from", letter.origin),
        ("Entity", letter.entity_id),
        ("Version", letter.entity_version.map(|version| text(&version))),
        ("Tenant", letter.tenant_id.map(|id| text(&id))),
        ("Project", letter.project_id.map(|id| text(&id))),
        ("Event", letter.event_id.map(|id| text(&id))),
        ("Correlation", letter.correlation_id),
    ];
    say!(
        "Dead letter {id}\n{}",
        table(&[], facts.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])))
    )?;
    say!("\nWhat happened\n  {}\n\nWhy\n  {why}\n\nWhat to do next\n  {next}", printable(&letter.detail))?;
    if let Some(raw) = raw {
        let cut = if raw.len() > SHOWN_RAW_BYTES { "… (--json gives all of it)" } else { "" };
        let shown = String::from_utf8_lossy(&raw[..raw.len().min(SHOWN_RAW_BYTES)]);
        say!("\nThe record, {} bytes\n  {}{cut}", raw.len(), printable(&shown))?;
    }
    Ok(())
}
