//! The JSON behind the console.

mod page;

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use talent_sync_clients::postgres::Session;
use talent_sync_model::labels::Label;
use talent_sync_model::letter::Code;
use utoipa_axum::routes;
use uuid::Uuid;

use super::parameters::query;
use super::permission::{Granted, Permission};
use super::problem::Problem;
use super::{Api, Routes};
use crate::console::market::{self, Level};
use crate::console::{operations, project};

pub const PERMISSION: &str = "chessboard.console.read";

struct Read;

impl Permission for Read {
    const NAME: &str = PERMISSION;
}

type Answer = Result<Response, Problem>;
type IdInPath = Result<Path<Uuid>, PathRejection>;

pub fn routes() -> Routes {
    let routes =
        [routes!(get_market), routes!(get_project), routes!(get_prices), routes!(get_flat), routes!(get_operations)];
    routes.into_iter().fold(page::routes(), Routes::routes)
}

fn id_in(path: IdInPath) -> Result<Uuid, Problem> {
    path.map(|Path(id)| id).map_err(|_| Problem::invalid("id", "must be a UUID"))
}

/// `read` gives the JSON of `what`, if there is such a thing.
async fn answer<F>(api: &Api, what: &str, read: impl FnOnce(Arc<Session>) -> F + Send + 'static) -> Answer
where
    F: Future<Output = anyhow::Result<Option<String>>> + Send,
{
    let json = api.console_pool.read(read).await.map_err(|error| {
        tracing::debug!("cannot read the console's {what}: {error:#}");
        Problem::unavailable("Postgres is away, or too busy to answer in time.")
    })?;
    let json = json.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, format!("There is no such {what}.")))?;
    let headers = [
        (header::CONTENT_TYPE, "application/json"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, json).into_response())
}

/// List one level of the market
#[utoipa::path(get, path = "/api/v1/console/market", tag = "console", security(("bearer" = ["chessboard.console.read"])),
    params(
        ("level" = Option<String>, Query, description = "regions (the default), cities, developers or projects"),
        ("regionId" = Option<i64>, Query, description = "For cities"),
        ("cityId" = Option<i64>, Query, description = "For developers and projects"),
        ("developerId" = Option<String>, Query, description = "For projects"),
        ("noRegion" = Option<bool>, Query, description = "For projects: only those that are in no region"),
    ),
    responses((status = OK, description = "A row for each member and currency, largest first", body = Object)))]
async fn get_market(_: Granted<Read>, State(api): State<Arc<Api>>, uri: Uri) -> Answer {
    let [level, region, city, developer, no_region] =
        query(&uri, ["level", "regionId", "cityId", "developerId", "noRegion"])?;
    let (region_id, city_id) = (region.number(i64::MIN..=i64::MAX)?, city.number(i64::MIN..=i64::MAX)?);
    let has_no_region = no_region.choice(&["true", "false"], |name| name)? == Some("true");
    let levels: [(_, _, &[_]); 4] = [
        ("regions", Level::Regions, &[]),
        ("cities", Level::Cities { region_id }, &[region.name]),
        ("developers", Level::Developers { city_id }, &[city.name]),
        (
            "projects",
            Level::Projects { city_id, developer_id: developer.uuid()?, has_no_region },
            &[city.name, developer.name, no_region.name],
        ),
    ];
    let (name, level, filters) = level.choice(&levels, |level| level.0)?.unwrap_or(levels[0]);
    let mut given = [&region, &city, &developer, &no_region].into_iter().filter(|filter| filter.value.is_some());
    if let Some(stray) = given.find(|filter| !filters.contains(&filter.name)) {
        return Err(Problem::invalid(stray.name, format!("does not apply to {name}")));
    }
    answer(&api, "market", move |session| async move { market::read(&session, level).await }).await
}

/// Show a project, with the flats of one building
#[utoipa::path(get, path = "/api/v1/console/projects/{id}", tag = "console", security(("bearer" = ["chessboard.console.read"])),
    params(
        ("id" = String, Path),
        ("buildingId" = Option<String>, Query, description = "By default, or if it is not this project's, the first with flats"),
        ("page" = Option<u32>, Query, minimum = 1, description = "Of the building's flats, 2,000 to a page"),
    ),
    responses((status = OK, description = "Its measures, monthly sales, buildings and flats", body = Object)))]
async fn get_project(_: Granted<Read>, State(api): State<Arc<Api>>, id: IdInPath, uri: Uri) -> Answer {
    let [building_id, page] = query(&uri, ["buildingId", "page"])?;
    let (id, building_id, page) = (id_in(id)?, building_id.uuid()?, page.number(1..=u32::MAX)?.unwrap_or(1));
    answer(&api, "project", move |session| async move { project::read(&session, id, building_id, page).await }).await
}

/// Show a project's price of a square metre over time
#[utoipa::path(get, path = "/api/v1/console/projects/{id}/prices", tag = "console",
    security(("bearer" = ["chessboard.console.read"])), params(("id" = String, Path)),
    responses((status = OK, description = "By day; from a sample if it has over 2,000 objects", body = Object)))]
async fn get_prices(_: Granted<Read>, State(api): State<Arc<Api>>, id: IdInPath, uri: Uri) -> Answer {
    let (id, []) = (id_in(id)?, query(&uri, [])?);
    answer(&api, "project", move |session| async move { project::prices(&session, id).await }).await
}

/// Show a flat
#[utoipa::path(get, path = "/api/v1/console/flats/{id}", tag = "console",
    security(("bearer" = ["chessboard.console.read"])), params(("id" = String, Path)),
    responses((status = OK, description = "Its fields, prices and sales", body = Object)))]
async fn get_flat(_: Granted<Read>, State(api): State<Arc<Api>>, id: IdInPath, uri: Uri) -> Answer {
    let (id, []) = (id_in(id)?, query(&uri, [])?);
    answer(&api, "flat", move |session| async move { project::flat(&session, id).await }).await
}

/// Show how the job is doing
#[utoipa::path(get, path = "/api/v1/console/operations", tag = "console", security(("bearer" = ["chessboard.console.read"])),
    params(("code" = Option<String>, Query, description = "Only dead letters of this code")),
    responses((status = OK, description = "Status, recent history, open waits and dead letters", body = Object)))]
async fn get_operations(_: Granted<Read>, State(api): State<Arc<Api>>, uri: Uri) -> Answer {
    let [code] = query(&uri, ["code"])?;
    let (code, survey) = (code.choice(Code::ALL, Code::as_str)?, api.recent_survey());
    let (history, kafka) = (api.samples.history().clone(), api.kafka_state());
    let read = move |session: Arc<Session>| async move {
        let mut page = operations::read(&session, survey.as_deref(), code).await?;
        (page["history"], page["kafka"]) = (json!(history), json!(kafka));
        Ok(Some(page.to_string()))
    };
    answer(&api, "operations", read).await
}
