//! Lookup and resolve under load, during a backfill and then on the idle job.
//!
//! Each connection sends its next request as soon as it has an answer. Every request's answer is
//! first checked against the table, and every timed answer must then equal it byte for byte.

use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use jsonwebtoken::{EncodingKey, Header};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use reqwest::{Client, Url};
use serde_json::{Value, json};
use talent_sync_clients::postgres::Session;
use talent_sync_model::kind::Domain;
use talent_sync_sources::checkpoints;
use talent_sync_sources::generate::Generator;
use talent_sync_sources::survey::Surveyor;

use crate::scratch::Scratch;
use crate::{Options, SEED, check, figure, rename};

const DISTINCT_REQUESTS: usize = 1_000;
const PAGE_SIZE: usize = 50;
const IDS_A_RESOLVE: usize = 100;
/// Lookup and resolve take turns of this length during the backfill.
const TURN: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(600);

struct City {
    /// Lower case, with е for ё.
    key: String,
    id: i64,
    name: String,
    country_id: i16,
    region_id: Option<i64>,
}

struct Exchange {
    path: String,
    /// A resolve has one.
    body: Option<String>,
    answer: Vec<u8>,
}

/// A running job, which is killed when this is dropped.
struct Server {
    job: Child,
    origin: String,
    client: Client,
    token: String,
}

pub async fn measure(scratch: &Scratch, options: &Options, cities: u64) -> Result<()> {
    let mut catalogue = Generator::new(options.objects, SEED).with_handbook(cities);
    scratch.import(catalogue.by_ref().take_while(|event| event.kind.domain() == Domain::Handbook))?;
    catalogue.by_ref().for_each(drop);
    let (objects, seed) = (options.objects.to_string(), SEED.to_string());
    let session = scratch.database.connect().await?;
    let cities = read_cities(&session).await?;
    println!("{} cities, {objects} objects, {} connections\n", cities.len(), options.connections);

    let server = Server::start(scratch).await?;
    let kinds =
        [("City lookup", lookups(&server, &cities).await?), ("Resolve of 100 ids", resolves(&server, &cities).await?)];
    rename::published(&session).await?;
    drop(server);

    scratch.run(&["generate", "--objects", &objects, "--seed", &seed, "--cities", "0"])?;
    scratch.settle().await?;
    let (backlog, started) = (Surveyor::new(&scratch.kafka)?.survey()?, Instant::now());
    let server = Server::start(scratch).await?;
    figure("Start, to the first lookup", format!("{:.1} s", started.elapsed().as_secs_f64()));
    let mut loads = [Load::new()?, Load::new()?];
    loop {
        for (load, (_, exchanges)) in loads.iter_mut().zip(&kinds) {
            load.add(&server, exchanges, options.connections, TURN).await?;
        }
        let is_read = backlog.is_read(&checkpoints::load(&session).await?);
        if is_read && session.execute("SELECT FROM sync.outbox LIMIT 1", &[]).await? == 0 {
            break;
        }
        ensure!(started.elapsed() < PATIENCE * 6, "the backfill does not end");
    }
    let backfill_seconds = started.elapsed().as_secs_f64();
    check::replica(scratch, &catalogue).await?;
    figure("Backfill beside that load", format!("{backfill_seconds:.1} s"));
    for (load, (name, _)) in loads.iter().zip(&kinds) {
        figure(&format!("{name} during it, p50/p95/p99/max"), load.summary());
    }

    scratch.settle().await?;
    for (name, exchanges) in &kinds {
        let mut load = Load::new()?;
        load.add(&server, exchanges, options.connections, options.live.max(TURN)).await?;
        figure(&format!("{name} when idle, p50/p95/p99/max"), load.summary());
    }
    rename::measure(scratch, &mut catalogue).await
}

/// In the order that lookup must give.
async fn read_cities(session: &Session) -> Result<Vec<City>> {
    let rows = session.query("SELECT id, name, country_id, region_id FROM handbook.cities", &[]).await?;
    let city = |row: &tokio_postgres::Row| {
        let key = row.get::<_, &str>(1).to_lowercase().replace('ё', "е");
        City { key, id: row.get(0), name: row.get(1), country_id: row.get(2), region_id: row.get(3) }
    };
    let mut cities: Vec<_> = rows.iter().map(city).collect();
    cities.sort_by(|a, b| (&a.key, a.id).cmp(&(&b.key, b.id)));
    Ok(cities)
}

/// Each mix of country, region and search in turn, on a page anywhere in its results.
async fn lookups(server: &Server, cities: &[City]) -> Result<Vec<Exchange>> {
    let (mut rng, mut exchanges) = (StdRng::seed_from_u64(SEED), Vec::new());
    for number in 0..DISTINCT_REQUESTS {
        let like = cities.choose(&mut rng).context("there are no cities")?;
        let country_id = Some(like.country_id).filter(|_| number & 1 != 0);
        let region_id = like.region_id.filter(|_| number & 2 != 0);
        let search: String = like.key.chars().take(if number & 4 != 0 { rng.random_range(1..6) } else { 0 }).collect();
        let is_found = |city: &&City| {
            country_id.is_none_or(|id| city.country_id == id)
                && region_id.is_none_or(|id| city.region_id == Some(id))
                && city.key.starts_with(search.trim())
        };
        let found: Vec<_> = cities.iter().filter(is_found).collect();
        let page = rng.random_range(0..found.len().div_ceil(PAGE_SIZE));

        let parameters = [
            ("countryId", country_id.map(|id| id.to_string())),
            ("regionId", region_id.map(|id| id.to_string())),
            ("search", Some(search.to_uppercase())),
            ("page", Some((page + 1).to_string())),
        ];
        let url = Url::parse_with_params(
            &server.origin,
            parameters.into_iter().filter_map(|(name, value)| Some((name, value?))),
        )?;
        let path = format!("/api/v1/handbook/cities?{}", url.query().unwrap_or_default());
        let answer = server.ask(&path, None).await?;
        let json: Value = serde_json::from_slice(&answer)?;
        let expected = found.iter().copied().skip(page * PAGE_SIZE).take(PAGE_SIZE);
        ensure!(json["total"] == found.len() && json["items"] == records(expected), "a wrong answer to {path}");
        exchanges.push(Exchange { path, body: None, answer });
    }
    Ok(exchanges)
}

async fn resolves(server: &Server, cities: &[City]) -> Result<Vec<Exchange>> {
    let (mut rng, mut exchanges) = (StdRng::seed_from_u64(SEED), Vec::new());
    for _ in 0..DISTINCT_REQUESTS {
        let wanted: Vec<_> = cities.sample(&mut rng, IDS_A_RESOLVE).collect();
        let body = json!({"cityIds": wanted.iter().map(|city| city.id).collect::<Vec<_>>()}).to_string();
        let path = "/internal/handbook/resolve".to_owned();
        let answer = server.ask(&path, Some(&body)).await?;
        ensure!(serde_json::from_slice::<Value>(&answer)?["cities"] == records(wanted), "a wrong answer to {body}");
        exchanges.push(Exchange { path, body: Some(body), answer });
    }
    Ok(exchanges)
}

fn records<'a>(cities: impl IntoIterator<Item = &'a City>) -> Value {
    let record = |City { id, name, country_id, region_id, .. }: &City| json!({"id": id, "name": name, "countryId": country_id, "regionId": region_id, "isArchived": false});
    cities.into_iter().map(record).collect()
}

impl Server {
    /// Returns once it answers a lookup.
    async fn start(scratch: &Scratch) -> Result<Self> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds much faster")]
        let _already_installed = rustls::crypto::ring::default_provider().install_default();
        let (secret, log) = (uuid::Uuid::new_v4().to_string(), tempfile::NamedTempFile::new()?);
        let expiry = chrono::Utc::now().timestamp() + 86_400;
        let claims = json!({"iss": "bench", "aud": "bench", "exp": expiry, "permissions": ["handbook.resolve"]});
        let token = jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(secret.as_bytes())?)?;
        let mut command = scratch.command(&["run"]);
        command.args(["--jwt-issuer", "bench", "--jwt-audience", "bench"]).env("TALENT_SYNC_JWT_SECRET", secret);
        let client = Client::builder().no_proxy().timeout(PATIENCE).build()?;
        let mut server = Self { job: command.stderr(log.reopen()?).spawn()?, origin: String::new(), client, token };

        let started = Instant::now();
        loop {
            let log = std::fs::read_to_string(&log)?;
            let address = |line| Some(serde_json::from_str::<Value>(line).ok()?["address"].as_str()?.to_owned());
            if let Some(address) = log.lines().find_map(address) {
                server.origin = format!("http://{address}");
                if server.ask("/api/v1/handbook/cities", None).await.is_ok() {
                    return Ok(server);
                }
            }
            ensure!(server.job.try_wait()?.is_none() && started.elapsed() < PATIENCE, "the job does not serve: {log}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn ask(&self, path: &str, body: Option<&str>) -> Result<Vec<u8>> {
        let url = format!("{}{path}", self.origin);
        let request = match body {
            Some(body) => self.client.post(url).bearer_auth(&self.token).body(body.to_owned()),
            None => self.client.get(url),
        };
        Ok(request.send().await?.error_for_status()?.bytes().await?.into())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.job.kill();
        _ = self.job.wait();
    }
}

struct Load {
    latency_us: Histogram<u64>,
    time: Duration,
}

impl Load {
    fn new() -> Result<Self> {
        Ok(Self { latency_us: Histogram::new(3)?, time: Duration::ZERO })
    }

    async fn add(&mut self, server: &Server, exchanges: &[Exchange], connections: u16, time: Duration) -> Result<()> {
        let started = Instant::now();
        let connection = async |_| {
            let (first, mut latencies) = (rand::random_range(0..exchanges.len()), Vec::new());
            for Exchange { path, body, answer } in exchanges.iter().cycle().skip(first) {
                let sent = Instant::now();
                if sent - started >= time {
                    break;
                }
                ensure!(server.ask(path, body.as_deref()).await? == *answer, "another answer to {path} than before");
                latencies.push(sent.elapsed());
            }
            Ok(latencies)
        };
        for latency in try_join_all((0..connections).map(connection)).await?.concat() {
            self.latency_us.record(latency.as_micros() as u64)?;
        }
        self.time += started.elapsed();
        Ok(())
    }

    fn summary(&self) -> String {
        let [p50, p95, p99, max] = [0.5, 0.95, 0.99, 1.].map(|at| self.latency_us.value_at_quantile(at) as f64 / 1e3);
        let rate = self.latency_us.len() as f64 / self.time.as_secs_f64();
        format!("{p50:.1} / {p95:.1} / {p99:.1} / {max:.1} ms ({rate:.0} requests/s)")
    }
}
