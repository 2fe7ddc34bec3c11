//! The job's status, and what an operator should look into.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use talent_sync_clients::postgres::Session;
use talent_sync_model::labels::Label;
use talent_sync_model::letter::Code;
use talent_sync_sources::survey::Survey;

use super::{answer, list};
use crate::advice::advice;
use crate::status::Status;

const MAX_WAITS: u32 = 50;
const MAX_LETTERS: u32 = 50;

/// With the newest open dead letters of `code`, or of any.
pub async fn read(session: &Session, survey: Option<&Survey>, code: Option<Code>) -> Result<Value> {
    let waits = list(&format!(
        r#"SELECT parent_type AS "parentType", parent_id AS "parentId", state, children, since, deadline_at AS "deadlineAt"
           FROM sync.waits WHERE state IN ('Waiting', 'Expired') ORDER BY children DESC, parent_id LIMIT {MAX_WAITS}"#
    ));
    let letters = list(&format!(
        r#"SELECT id, code, topic, entity_id AS "entityId", project_id AS "projectId", detail, opened_at AS "openedAt",
                  fingerprint IS NOT NULL AS "isRejection"
           FROM sync.dead_letters WHERE state = 'Open' AND ($1::text IS NULL OR code = $1)
           ORDER BY id DESC LIMIT {MAX_LETTERS}"#
    ));
    let page = answer(session, &format!("SELECT {waits} AS waits, {letters} AS letters"), &[&code]).await?;
    let mut page: Value = serde_json::from_str(&page.context("the job has a writer's row")?)?;
    for letter in page["letters"].as_array_mut().into_iter().flatten() {
        let known = letter["id"].as_i64().zip(letter["code"].as_str().and_then(Code::named));
        let (id, code) = known.context("a dead letter has a known code")?;
        let (why, next) = advice(id, code, letter["entityId"].as_str(), letter["isRejection"] == true);
        (letter["why"], letter["next"]) = (json!(why), json!(next));
    }
    page["status"] = json!(Status::read(session, survey).await?);
    Ok(page)
}
