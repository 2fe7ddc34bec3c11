//! A stand-in for Talent's API. It writes HTTP by hand, so that it can also break off in mid-answer.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::*;

#[derive(Clone)]
pub struct Request {
    /// Such as `GET /v1/projects?limit=2`.
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    pub at: Instant,
}

impl Request {
    pub fn is_for(&self, part: &str) -> bool {
        self.line.contains(part)
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.line.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    }
}

pub struct Talent {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Talent {
    /// `answer` gives the whole response, after which the connection closes.
    pub fn answering(mut answer: impl FnMut(&Request) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let talent = Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = talent.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read_request(&stream) else { continue };
                requests.lock().unwrap().push(request.clone());
                _ = stream.write_all(answer(&request).as_bytes());
            }
        });
        talent
    }

    pub fn holding(events: Vec<Event>) -> Self {
        Self::answering(move |request| serve(&events, request))
    }

    pub fn requests(&self, part: &str) -> Vec<Request> {
        self.requests.lock().unwrap().iter().filter(|request| request.is_for(part)).cloned().collect()
    }

    pub fn lines(&self, part: &str) -> Vec<String> {
        self.requests(part).into_iter().map(|request| request.line).collect()
    }

    /// The arguments of an import in pages of two.
    pub fn import<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["import", "--talent-url", &self.url, "--talent-page-size", "2"], more].concat()
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = lines.next()?.strip_suffix(" HTTP/1.1")?.to_owned();
    let headers: BTreeMap<_, _> = lines
        .filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned())))
        .collect();
    let mut body = String::new();
    reader
        .take(headers.get("content-length").map_or(0, |length| length.parse().unwrap()))
        .read_to_string(&mut body)
        .ok()?;
    Some(Request { line, headers, body, at: Instant::now() })
}

/// `headers` are whole lines.
pub fn response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len())
}

pub fn ok(body: impl ToString) -> String {
    response(200, "", &body.to_string())
}

/// What a sound Talent that holds `events` answers. A cursor is the number of items before it.
pub fn serve(events: &[Event], request: &Request) -> String {
    let payloads = |kind| events.iter().filter(move |event| event.kind == kind).map(|event| &event.value["payload"]);
    if request.line == "POST /v1/property-objects/by-ids" {
        let asked: Value = serde_json::from_str(&request.body).unwrap();
        let items: Vec<_> =
            payloads(OBJECT).filter(|item| asked["ids"].as_array().unwrap().contains(&item["id"])).collect();
        return ok(json!({"items": items}));
    }
    let route = |table: &&str| request.line.starts_with(&format!("GET /v1/{}?", table.replace('_', "-")));
    let Some(kind) = TABLES.iter().position(route) else { return response(404, "", "no such route") };
    let (from, limit) = (request.number("cursor").unwrap_or(0), request.number("limit").unwrap());
    let next = (from + limit < payloads(kind).count()).then(|| (from + limit).to_string());
    ok(json!({"items": payloads(kind).skip(from).take(limit).collect::<Vec<_>>(), "nextCursor": next}))
}

/// Three parents and five objects, which make three pages of two.
pub fn catalogue() -> Vec<Event> {
    parents_and((1..=5).map(|number| object(number, 1)))
}

/// Holds the catalogue, but first gives each of `answers` to a request that has `part` in it.
pub fn faulty(part: &'static str, answers: impl IntoIterator<Item = String>) -> Talent {
    let (events, mut answers) = (catalogue(), Vec::from_iter(answers).into_iter());
    Talent::answering(move |request| {
        request.is_for(part).then(|| answers.next()).flatten().unwrap_or_else(|| serve(&events, request))
    })
}
