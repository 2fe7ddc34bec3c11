//! Public lookup: the unarchived records, in order of name.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::parameters::query;
use super::problem::Problem;
use super::{Api, Routes};
use crate::handbook::records::{City, Country, Currency, Language, Record, Region};
use crate::handbook::table::{Scope, Table};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 1_000;
const MAX_SEARCH_CHARS: usize = 200;

pub fn routes() -> Routes {
    let short_lists = [routes!(countries), routes!(regions), routes!(currencies), routes!(languages)];
    short_lists.into_iter().fold(Routes::new(), Routes::routes).routes(routes!(cities))
}

#[derive(Serialize, ToSchema)]
struct List<R> {
    items: Vec<R>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct CityPage<'a> {
    items: Vec<&'a City>,
    /// How many cities match, on all pages.
    total: usize,
    page: u32,
    page_size: u32,
}

fn list<R: Record>(table: &Table<R>, scope: Scope) -> Response {
    Json(List { items: table.starting_with(scope, "").iter().map(|entry| &entry.record).collect() }).into_response()
}

/// List countries
#[utoipa::path(get, path = "/api/v1/handbook/countries", tag = "lookup",
    responses((status = OK, description = "Every unarchived one", body = List<Country>)))]
async fn countries(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Problem> {
    let [] = query(&uri, [])?;
    Ok(list(&api.tables().await?.countries, Scope::default()))
}

/// List currencies
#[utoipa::path(get, path = "/api/v1/handbook/currencies", tag = "lookup",
    responses((status = OK, description = "Every unarchived one", body = List<Currency>)))]
async fn currencies(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Problem> {
    let [] = query(&uri, [])?;
    Ok(list(&api.tables().await?.currencies, Scope::default()))
}

/// List languages
#[utoipa::path(get, path = "/api/v1/handbook/languages", tag = "lookup",
    responses((status = OK, description = "Every unarchived one", body = List<Language>)))]
async fn languages(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Problem> {
    let [] = query(&uri, [])?;
    Ok(list(&api.tables().await?.languages, Scope::default()))
}

/// List regions
#[utoipa::path(get, path = "/api/v1/handbook/regions", tag = "lookup",
    params(("countryId" = Option<i16>, Query)),
    responses((status = OK, description = "Every unarchived one", body = List<Region>)))]
async fn regions(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Problem> {
    let [country_id] = query(&uri, ["countryId"])?;
    let scope = Scope { country_id: country_id.number(i16::MIN..=i16::MAX)?, region_id: None };
    Ok(list(&api.tables().await?.regions, scope))
}

/// Find cities
#[utoipa::path(get, path = "/api/v1/handbook/cities", tag = "lookup",
    params(
        ("countryId" = Option<i16>, Query),
        ("regionId" = Option<i64>, Query),
        ("search" = Option<String>, Query, max_length = 200, description = "The start of a name, in any case; ё is е"),
        ("page" = Option<u32>, Query, minimum = 1, description = "1 by default"),
        ("pageSize" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "50 by default"),
    ),
    responses((status = OK, description = "One page of the unarchived ones that match", body = CityPage)))]
async fn cities(State(api): State<Arc<Api>>, uri: Uri) -> Result<Response, Problem> {
    let [country_id, region_id, search, page, page_size] =
        query(&uri, ["countryId", "regionId", "search", "page", "pageSize"])?;
    let scope = Scope {
        country_id: country_id.number(i16::MIN..=i16::MAX)?,
        region_id: region_id.number(i64::MIN..=i64::MAX)?,
    };
    let (search, page) = (search.text(MAX_SEARCH_CHARS)?, page.number(1..=u32::MAX)?.unwrap_or(1));
    let page_size = page_size.number(1..=MAX_PAGE_SIZE)?.unwrap_or(DEFAULT_PAGE_SIZE);

    let tables = api.tables().await?;
    let found = tables.cities.starting_with(scope, search);
    let on_page = found.chunks(page_size as usize).nth(page as usize - 1).unwrap_or_default();
    let items = on_page.iter().map(|entry| &entry.record).collect();
    Ok(Json(CityPage { items, total: found.len(), page, page_size }).into_response())
}
