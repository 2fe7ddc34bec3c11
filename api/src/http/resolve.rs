//! Resolve, for other services: records by id, archived ones included.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use foldhash::HashSet;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::parameters::{Parameter, by_name};
use super::permission::{Granted, Permission};
use super::problem::Problem;
use super::{Api, Routes};
use crate::handbook::records::{City, Country, Currency, Language, Record, Region};
use crate::handbook::table::Table;

const MAX_IDS: usize = 10_000;
const MAX_BODY_BYTES: usize = 512 << 10;

struct Resolve;

impl Permission for Resolve {
    const NAME: &str = "handbook.resolve";
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(resolve)).layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

/// At most 10,000 ids in all.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
struct Wanted {
    #[schema(required = false)]
    country_ids: Vec<i64>,
    #[schema(required = false)]
    region_ids: Vec<i64>,
    #[schema(required = false)]
    city_ids: Vec<i64>,
    #[schema(required = false)]
    currency_ids: Vec<i64>,
    #[schema(required = false)]
    language_ids: Vec<i64>,
}

#[derive(Serialize, ToSchema)]
struct Resolved<'a> {
    countries: Vec<&'a Country>,
    regions: Vec<&'a Region>,
    cities: Vec<&'a City>,
    currencies: Vec<&'a Currency>,
    languages: Vec<&'a Language>,
}

/// Resolve ids
#[utoipa::path(post, path = "/internal/handbook/resolve", tag = "internal", request_body = Wanted,
    security(("bearer" = ["handbook.resolve"])),
    responses((status = OK, description = "Each known record once, in the order asked for", body = Resolved)))]
async fn resolve(_: Granted<Resolve>, State(api): State<Arc<Api>>, request: Request) -> Result<Response, Problem> {
    let body = tokio::time::timeout(api.client_timeout, Bytes::from_request(request, &())).await;
    let body = body.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "The body did not arrive in time."))?;
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            Problem::invalid("body", format!("may have at most {MAX_BODY_BYTES} bytes")).with_status(status)
        }
        _ => Problem::invalid("body", "is cut short or badly framed"),
    })?;
    let (wanted, tables) = (Wanted::parse(&body)?, api.tables().await?);
    let resolved = Resolved {
        countries: find(&tables.countries, &wanted.country_ids),
        regions: find(&tables.regions, &wanted.region_ids),
        cities: find(&tables.cities, &wanted.city_ids),
        currencies: find(&tables.currencies, &wanted.currency_ids),
        languages: find(&tables.languages, &wanted.language_ids),
    };
    Ok(Json(resolved).into_response())
}

fn find<'a, R: Record>(table: &'a Table<R>, ids: &[i64]) -> Vec<&'a R> {
    let mut seen = HashSet::default();
    ids.iter().filter(|id| seen.insert(**id)).filter_map(|id| table.get(*id)).collect()
}

impl Wanted {
    fn parse(body: &[u8]) -> Result<Self, Problem> {
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let Fields(fields) = serde_json::from_slice(json).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            Problem::invalid("body", format!("must be one JSON object; see line {line}, column {column}"))
        })?;
        let [countries, regions, cities, currencies, languages] =
            by_name(["countryIds", "regionIds", "cityIds", "currencyIds", "languageIds"], fields)?;
        let mut room = MAX_IDS;
        Ok(Self {
            country_ids: ids(countries, &mut room)?,
            region_ids: ids(regions, &mut room)?,
            city_ids: ids(cities, &mut room)?,
            currency_ids: ids(currencies, &mut room)?,
            language_ids: ids(languages, &mut room)?,
        })
    }
}

/// An object's fields as they were written. A map would drop the ids of a name that is given twice.
struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self)
    }
}

/// An id may be in quotes, which is how JavaScript keeps 64 bits.
fn ids(Parameter { name, value }: Parameter<&RawValue>, room: &mut usize) -> Result<Vec<i64>, Problem> {
    let items: Option<Vec<&RawValue>> = serde_json::from_str(value.map_or("null", RawValue::get))
        .map_err(|_| Problem::invalid(name, "must be an array of ids"))?;
    let items = items.unwrap_or_default();
    let too_many = || Problem::invalid(name, format!("takes the request over its limit of {MAX_IDS} ids"));
    *room = room.checked_sub(items.len()).ok_or_else(too_many)?;
    let id = |(index, item): (usize, &RawValue)| {
        let id = item.get().trim_matches('"').parse();
        id.map_err(|_| Problem::invalid(&format!("{name}[{index}]"), "must be a whole number of 64 bits"))
    };
    items.into_iter().enumerate().map(id).collect()
}
