//! Archive and restore. Like any command they reach the one writer through the inbox, and the
//! commit that decides them writes the audit row that is the answer.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::path::ErrorKind;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Serialize;
use talent_sync_model::chunk::Chunk;
use talent_sync_model::kind::{Domain, EntityRef};
use talent_sync_model::labels::Label;
use talent_sync_model::log::Entry;
use talent_sync_sources::command::Command;
use tokio::time::timeout;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::permission::{Granted, Permission};
use super::problem::Problem;
use super::{Api, Routes};

/// Each holds a connection to Postgres until it is answered.
pub const MAX_AT_ONCE: usize = 8;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ACTOR_BYTES: usize = 1_024;

pub struct Manage;

impl Permission for Manage {
    const NAME: &str = "handbook.entries.manage";
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(archive)).routes(routes!(restore))
}

#[derive(serde::Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct Target {
    /// countries, regions, cities, currencies or languages
    r#type: String,
    #[param(value_type = i64)]
    id: String,
}

#[derive(Serialize, ToSchema)]
enum Outcome {
    Done,
    Unchanged,
    Queued,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Decided {
    r#type: &'static str,
    id: i64,
    outcome: Outcome,
    /// Absent while it is queued.
    #[serde(skip_serializing_if = "Option::is_none")]
    is_archived: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'static str>,
}

type Answer = Result<(StatusCode, Json<Decided>), Problem>;

/// Archive a record
#[utoipa::path(post, path = "/api/v1/admin/handbook/{type}/{id}/archive", tag = "admin", params(Target),
    security(("bearer" = ["handbook.entries.manage"])),
    responses(
        (status = OK, description = "It is archived", body = Decided),
        (status = ACCEPTED, description = "It is queued for the writer", body = Decided),
    ))]
async fn archive(caller: Granted<Manage>, api: State<Arc<Api>>, target: Result<Path<Target>, PathRejection>) -> Answer {
    decide(&api, actor(&caller)?, entity(target)?, true).await
}

/// Restore an archived record
#[utoipa::path(post, path = "/api/v1/admin/handbook/{type}/{id}/restore", tag = "admin", params(Target),
    security(("bearer" = ["handbook.entries.manage"])),
    responses(
        (status = OK, description = "It is not archived", body = Decided),
        (status = ACCEPTED, description = "It is queued for the writer", body = Decided),
        (status = CONFLICT, description = "Another record has its ISO code", body = Problem,
            content_type = "application/problem+json"),
    ))]
async fn restore(caller: Granted<Manage>, api: State<Arc<Api>>, target: Result<Path<Target>, PathRejection>) -> Answer {
    decide(&api, actor(&caller)?, entity(target)?, false).await
}

/// The audit must be able to store it: U+0000 would fail the writer's commit.
fn actor(caller: &Granted<Manage>) -> Result<&str, Problem> {
    let is_name =
        |sub: &&str| !sub.trim().is_empty() && sub.len() <= MAX_ACTOR_BYTES && !sub.contains(char::is_control);
    let detail = "The token has no `sub` claim that can name the actor in the audit.";
    caller.claims.sub.as_deref().filter(is_name).ok_or_else(|| Problem::new(StatusCode::FORBIDDEN, detail))
}

fn entity(target: Result<Path<Target>, PathRejection>) -> Result<EntityRef, Problem> {
    let Path(Target { r#type, id }) = target.map_err(|rejection| match &rejection {
        PathRejection::FailedToDeserializePathParams(failure)
            if let ErrorKind::InvalidUtf8InPathParam { key } = failure.kind() =>
        {
            Problem::invalid(key, "must be percent-encoded UTF-8")
        }
        _ => Problem::new(rejection.status(), rejection.body_text()),
    })?;
    let is_named = |name: &str| name.eq_ignore_ascii_case(&r#type);
    let kind = Domain::Handbook.kinds().find(|kind| is_named(kind.plural()) || is_named(kind.as_str()));
    let kind = kind.ok_or_else(|| {
        let names: Vec<_> = Domain::Handbook.kinds().map(|kind| kind.plural()).collect();
        Problem::invalid("type", format!("must be one of {}", names.join(", ")))
    })?;
    let fault = || Problem::invalid("id", format!("must be a whole number in the range of {} ids", kind.as_str()));
    EntityRef::parse(kind, &id).ok_or_else(fault)
}

async fn decide(api: &Api, actor: &str, entity: EntityRef, is_archived: bool) -> Answer {
    let turn = timeout(QUEUE_TIMEOUT, api.archive_turns.acquire()).await;
    let _turn = turn.map_err(|_| Problem::unavailable("Too many archives and restores are under way."))?;
    let queue = async {
        let mut command = Command::open(&api.database).await?;
        command.send_all(Chunk::split([Entry::Archive { entity, is_archived, actor }])).await?;
        anyhow::Ok(command)
    };
    let command = timeout(QUEUE_TIMEOUT, queue).await.ok().and_then(Result::ok);
    let command =
        command.ok_or_else(|| Problem::unavailable("Postgres does not answer. It is safe to repeat this."))?;

    let (outcome, status, detail) = match committed_outcome(api, command).await {
        Some((outcome, _)) if outcome == "NotFound" => {
            return Err(Problem::new(StatusCode::NOT_FOUND, format!("There is no {entity}.")));
        }
        Some((outcome, detail)) if outcome == "Refused" => {
            return Err(Problem::new(StatusCode::CONFLICT, detail.unwrap_or_default()));
        }
        Some((outcome, _)) => {
            let lag = (!api.handbook.catch_up().await).then_some("It is committed, but lookup does not show it yet.");
            (if outcome == "Done" { Outcome::Done } else { Outcome::Unchanged }, StatusCode::OK, lag)
        }
        None => {
            let detail = "It is queued, and the writer's next commit decides it; see handbook.archive_audit.";
            (Outcome::Queued, StatusCode::ACCEPTED, Some(detail))
        }
    };
    let (r#type, id) = (entity.kind.plural(), entity.id.number());
    let is_archived = (status == StatusCode::OK).then_some(is_archived);
    Ok((status, Json(Decided { r#type, id, outcome, is_archived, detail })))
}

/// The audit's outcome and detail, or `None` if they cannot be had in time.
async fn committed_outcome(api: &Api, command: Command) -> Option<(String, Option<String>)> {
    let id = command.id();
    timeout(COMMIT_TIMEOUT, command.finish()).await.ok()?.ok()?;
    let select = "SELECT outcome, detail FROM handbook.archive_audit WHERE command_id = $1 ORDER BY id DESC LIMIT 1";
    let row = api.ask(|session| async move { session.query_one(select, &[&id]).await }).await.ok()?;
    Some((row.get(0), row.get(1)))
}
