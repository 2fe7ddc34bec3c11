//! The HTTP API and the console, as front ends, services and administrators call it.

mod access;
mod admin;
mod console;
mod keys;
mod limits;
mod lookup;
mod outages;

use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use crate::harness::*;

const SECRET: &str = "a secret that only these tests know";
const PARTIES: [&str; 4] = ["--jwt-issuer", "https://id.pin.test", "--jwt-audience", "handbook"];
const RESOLVE: &str = "/internal/handbook/resolve";
const ADMIN: &str = "/api/v1/admin/handbook";

/// `run`, trusting `SECRET`. It may not be the writer yet.
fn serve(world: &World, arguments: &[&str]) -> Job {
    Job::spawn(world.command(&[&["run", "--jwt-secret", SECRET], &PARTIES[..], arguments].concat()))
}

/// The writer, ready, after importing `events`.
fn serving(world: &World, events: &[Event]) -> Job {
    world.import(events);
    let job = serve(world, &[]);
    job.wait_for_log("this process is the writer");
    wait_for_status(&job, "/health/ready", 200);
    job
}

#[track_caller]
fn wait_for_status(job: &Job, path: &str, status: u16) {
    eventually(|| Some(job.get(path)).filter(|found| found.0 != status).map_or(Ok(()), Err));
}

/// Of a token that may do everything, with `changes`. A null takes a claim away.
fn claims(changes: Value) -> Value {
    let mut claims = json!({
        "iss": PARTIES[1], "aud": PARTIES[3], "sub": "admin-7", "exp": chrono::Utc::now().timestamp() + 600,
        "permissions": ["handbook.resolve", "handbook.entries.manage", "chessboard.console.read"],
    });
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    claims
}

fn signed_with(secret: &[u8], changes: Value) -> String {
    jsonwebtoken::encode(&Header::default(), &claims(changes), &EncodingKey::from_secret(secret).unwrap()).unwrap()
}

fn token(changes: Value) -> String {
    signed_with(SECRET.as_bytes(), changes)
}

/// The status and the JSON. Checks that every error is a problem document.
#[track_caller]
fn call_as(job: &Job, token: Option<&str>, method: &str, path: &str, body: &[u8]) -> (u16, Value) {
    let response = job.request(method, path, token, body);
    let (status, json): (_, Value) = (response.status().as_u16(), serde_json::from_str(response.body()).unwrap());
    if status >= 400 {
        assert_eq!(response.headers()["content-type"], "application/problem+json");
        assert!(json["status"] == status && json["title"].is_string() && json["detail"].is_string(), "{json}");
        assert_eq!(response.headers().contains_key("www-authenticate"), status == 401);
    }
    (status, json)
}

#[track_caller]
fn call(job: &Job, method: &str, path: &str, body: &[u8]) -> (u16, Value) {
    call_as(job, Some(&token(json!({}))), method, path, body)
}

#[track_caller]
fn lookup(job: &Job, list_and_query: &str) -> Value {
    let encode = |byte: u8| if byte.is_ascii_graphic() { char::from(byte).into() } else { format!("%{byte:02X}") };
    let encoded: String = list_and_query.bytes().map(encode).collect();
    let (status, json) = call_as(job, None, "GET", &format!("/api/v1/handbook/{encoded}"), b"");
    assert_eq!(status, 200, "{json}");
    json
}

#[track_caller]
fn resolve(job: &Job, ids: Value) -> Value {
    let (status, json) = call(job, "POST", RESOLVE, ids.to_string().as_bytes());
    assert_eq!(status, 200, "{json}");
    json
}

/// One field of each record, joined by commas.
fn each(records: &Value, field: &str) -> String {
    let text = |record: &Value| record[field].as_str().map_or_else(|| record[field].to_string(), str::to_owned);
    records.as_array().unwrap().iter().map(text).collect::<Vec<_>>().join(", ")
}

#[track_caller]
fn names(job: &Job, list_and_query: &str) -> String {
    each(&lookup(job, list_and_query)["items"], "name")
}

#[track_caller]
fn wait_for_names(job: &Job, list_and_query: &str, expected: &str) {
    eventually(|| Some(names(job, list_and_query)).filter(|found| found != expected).map_or(Ok(()), Err));
}

/// A country, and cities numbered from 1.
fn cities(names: &[&str]) -> Vec<Event> {
    let cities = (1..).zip(names).map(|(number, name)| city(number, 1).with("name", *name));
    [country(1, 1)].into_iter().chain(cities).collect()
}
