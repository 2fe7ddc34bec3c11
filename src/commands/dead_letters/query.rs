//! Finds dead letters.

use anyhow::Result;
use chrono::{DateTime, Utc};
use clap::{Args, ValueEnum};
use serde::{Serialize, Serializer};
use talent_sync_clients::postgres::Session;
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;
use talent_sync_model::labels::{Label, LetterState};
use talent_sync_model::letter::Code;
use tokio_postgres::Row;

use crate::commands::{parse_key, parse_kind};

const COLUMNS: &str = "id, code, state, topic, entity_id, entity_version, event_id, correlation_id, tenant_id, \
                       project_id, detail, origin, opened_at, closed_at, fingerprint IS NOT NULL AS is_rejection";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Letter {
    pub id: i64,
    #[serde(serialize_with = "by_name")]
    pub code: Code,
    pub state: LetterState,
    pub topic: Option<String>,
    pub entity_id: Option<String>,
    pub entity_version: Option<i64>,
    pub event_id: Option<Id>,
    pub correlation_id: Option<String>,
    pub tenant_id: Option<Id>,
    pub project_id: Option<Id>,
    pub detail: String,
    pub origin: Option<String>,
    pub opened_at: DateTime<Utc>,
    pub closed_at: Option<DateTime<Utc>>,
    /// Whether its record was turned away whole. A conflict's snapshot is kept, and applies by itself.
    #[serde(skip)]
    pub is_rejection: bool,
}

fn by_name<S: Serializer>(code: &Code, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(code.as_str())
}

impl From<&Row> for Letter {
    fn from(row: &Row) -> Self {
        Self {
            id: row.get("id"),
            code: row.get("code"),
            state: row.get("state"),
            topic: row.get("topic"),
            entity_id: row.get("entity_id"),
            entity_version: row.get("entity_version"),
            event_id: row.get("event_id"),
            correlation_id: row.get("correlation_id"),
            tenant_id: row.get("tenant_id"),
            project_id: row.get("project_id"),
            detail: row.get("detail"),
            origin: row.get("origin"),
            opened_at: row.get("opened_at"),
            closed_at: row.get("closed_at"),
            is_rejection: row.get("is_rejection"),
        }
    }
}

#[derive(Args)]
pub struct Filter {
    /// Only this code, given whole or by its end, such as HOLD_CONFLICT
    #[arg(long, value_parser = parse_code)]
    code: Option<Codes>,
    /// Only this topic, given whole or as a type such as buildings
    #[arg(long, value_parser = parse_kind)]
    topic: Option<Kind>,
    /// Only this entity
    #[arg(long, value_name = "ID", value_parser = parse_key)]
    entity: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum StateFilter {
    Open,
    Resolved,
    Dismissed,
    All,
}

/// Both domains have a code that ends in `SCHEMA_MISMATCH`.
#[derive(Clone)]
struct Codes(Vec<Code>);

fn parse_code(name: &str) -> Result<Codes, String> {
    let end = format!("_{}", name.to_uppercase().replace('-', "_"));
    let codes: Vec<_> =
        Code::ALL.iter().copied().filter(|code| format!("_{}", code.as_str()).ends_with(&end)).collect();
    (!codes.is_empty()).then_some(Codes(codes)).ok_or_else(|| {
        format!("expected one of {}", Code::ALL.iter().map(|code| code.as_str()).collect::<Vec<_>>().join(", "))
    })
}

impl Filter {
    pub fn names_code_or_entity(&self) -> bool {
        self.code.is_some() || self.entity.is_some()
    }

    pub async fn newest(&self, session: &Session, state: StateFilter, limit: i64) -> Result<Vec<Letter>> {
        let rows = self.select(session, COLUMNS, state, &format!("ORDER BY id DESC LIMIT {limit}")).await?;
        Ok(rows.iter().map(Letter::from).collect())
    }

    pub async fn count(&self, session: &Session, state: StateFilter) -> Result<i64> {
        Ok(self.select(session, "count(*)", state, "").await?[0].get(0))
    }

    pub async fn open_ids(&self, session: &Session) -> Result<Vec<i64>> {
        Ok(self.select(session, "id", StateFilter::Open, "ORDER BY id").await?.iter().map(|row| row.get(0)).collect())
    }

    async fn select(&self, session: &Session, columns: &str, state: StateFilter, order: &str) -> Result<Vec<Row>> {
        let state = match state {
            StateFilter::Open => Some(LetterState::Open),
            StateFilter::Resolved => Some(LetterState::Resolved),
            StateFilter::Dismissed => Some(LetterState::Dismissed),
            StateFilter::All => None,
        };
        let select = format!(
            "SELECT {columns} FROM sync.dead_letters
             WHERE ($1::text IS NULL OR state = $1) AND ($2::text[] IS NULL OR code = ANY($2))
               AND ($3::text IS NULL OR topic = $3) AND ($4::text IS NULL OR entity_id = $4) {order}"
        );
        let (codes, topic) = (self.code.as_ref().map(|codes| &codes.0), self.topic.map(Kind::topic));
        session.query(&select, &[&state, &codes, &topic, &self.entity]).await
    }
}

pub async fn with_raw(session: &Session, ids: &[i64]) -> Result<Vec<(Letter, Option<Vec<u8>>)>> {
    let select = format!("SELECT {COLUMNS}, raw FROM sync.dead_letters WHERE id = ANY($1) ORDER BY id");
    Ok(session.query(&select, &[&ids]).await?.iter().map(|row| (row.into(), row.get("raw"))).collect())
}
