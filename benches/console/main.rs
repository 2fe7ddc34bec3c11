//! How long each page of the console takes to load in Chromium, from the start of a navigation until
//! all its data is painted. It runs a job of its own, without Kafka, on a database that you have loaded.
//!
//! ```text
//! cargo bench --bench console -- --database-url URL
//! ```

#[expect(dead_code, reason = "only the tests read downloads")]
#[path = "../../tests/job/http/console/chromium.rs"]
mod chromium;

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fantoccini::wd::WebDriverCompatibleCommand;
use jsonwebtoken::{EncodingKey, Header};
use reqwest::{Method, Url};
use serde_json::json;
use talent_sync_api::http::CONSOLE_PERMISSION;
use talent_sync_clients::postgres::Database;

use crate::chromium::{Chromium, Running};

const PARTY: &str = "bench";
const PATIENCE: Duration = Duration::from_secs(600);
/// The page makes this mark.
const AWAIT_LOADED: &str = "const [done] = arguments;
    new PerformanceObserver((marks) => done(marks.getEntries()[0].startTime)).observe({type: 'mark', buffered: true})";
/// The largest project, with its largest building and a flat there.
const LARGEST: &str = "
    SELECT p.id::text, p.developer_id::text, p.city_id::text, p.region_id::text, b.id::text,
           (SELECT id::text FROM chessboard.property_objects WHERE project_id = p.id AND building_id = b.id LIMIT 1),
           format('%s objects in %s projects; the largest has %s, and its largest building %s',
                  (SELECT sum(objects_total) FROM analytics.project_aggregates),
                  (SELECT count(*) FROM chessboard.projects), a.objects_total, ba.objects_total)
    FROM chessboard.projects p JOIN analytics.project_aggregates a ON a.project_id = p.id
    JOIN chessboard.buildings b ON b.project_id = p.id JOIN analytics.building_aggregates ba ON ba.building_id = b.id
    ORDER BY a.objects_total DESC, ba.objects_total DESC LIMIT 1";

#[derive(Parser)]
struct Options {
    #[arg(long, env = "TALENT_SYNC_DATABASE_URL", hide_env_values = true)]
    database_url: String,
    /// How many times to load each page with an empty cache, and again with a full one
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    loads: u16,
    /// Time to leave the job for reading its state, which competes for the processor
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    settle: Duration,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (address, secret) = (TcpListener::bind("127.0.0.1:0")?.local_addr()?, uuid::Uuid::new_v4().to_string());
    let mut job = Command::new(env!("CARGO_BIN_EXE_talent-sync"));
    job.args(["run", "--listen", &address.to_string(), "--jwt-issuer", PARTY, "--jwt-audience", PARTY]);
    job.env("TALENT_SYNC_DATABASE_URL", &options.database_url).env("TALENT_SYNC_JWT_SECRET", &secret);
    let mut job = Running(job.env_remove("TALENT_SYNC_BROKERS").stdout(Stdio::null()).spawn()?);
    let (agent, started) = (ureq::Agent::config_builder().proxy(None).build().new_agent(), Instant::now());
    while agent.get(format!("http://{address}/health/ready")).call().is_err() {
        ensure!(job.0.try_wait()?.is_none() && started.elapsed() < PATIENCE, "the job did not become ready");
        std::thread::sleep(Duration::from_millis(100));
    }
    let browser = Chromium::start("en")?;
    std::thread::sleep(options.settle);

    let expiry = jsonwebtoken::get_current_timestamp() + 86_400;
    let claims = json!({"iss": PARTY, "aud": PARTY, "exp": expiry, "permissions": CONSOLE_PERMISSION});
    let token = jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(secret.as_bytes())?)?;
    browser.runtime.block_on(measure(&options, &browser.client, &format!("http://{address}/console"), &token))
}

async fn measure(options: &Options, browser: &fantoccini::Client, console: &str, token: &str) -> Result<()> {
    let session = options.database_url.parse::<Database>()?.connect().await?;
    let largest = session.query(LARGEST, &[]).await?.pop().context("the database has no objects")?;
    let [project, developer, city, region, building, flat, size] =
        std::array::from_fn(|at| largest.get::<_, Option<&str>>(at).unwrap_or_default());
    let pages = [
        ("Regions", "regions".to_owned()),
        ("Cities of a region", format!("cities?regionId={region}")),
        ("Developers in a city", format!("developers?cityId={city}")),
        ("A developer's projects there", format!("projects?cityId={city}&developerId={developer}")),
        ("All developers", "developers".into()),
        ("All projects", "projects".into()),
        ("The largest project", format!("project/{project}?buildingId={building}")),
        ("The same, with a flat open", format!("project/{project}?buildingId={building}&flat={flat}")),
        ("Operations", "operations".into()),
    ];
    browser.goto(&format!("{console}#token={token}")).await?;
    println!(
        "{size}\n\n| Page, in ms | First visit: median | slowest | Files cached: median | slowest |\n|---|---|---|---|---|"
    );
    for (name, fragment) in pages {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..options.loads {
            browser.issue_cmd(EmptyCache).await?;
            for times in &mut times {
                // Otherwise only the fragment would change.
                browser.goto("about:blank").await?;
                browser.goto(&format!("{console}#/{fragment}")).await?;
                let loaded = browser.execute_async(AWAIT_LOADED, Vec::new()).await;
                times.push(loaded.with_context(|| format!("{name} did not load"))?.as_f64().context("a time")?);
            }
        }
        let [first, cached] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            format!("{:.0} | {:.0}", times[times.len() / 2], times[times.len() - 1])
        });
        println!("| {name} | {first} | {cached} |");
    }
    Ok(())
}

#[derive(Debug)]
struct EmptyCache;

impl WebDriverCompatibleCommand for EmptyCache {
    fn endpoint(&self, base: &Url, session: Option<&str>) -> Result<Url, <Url as FromStr>::Err> {
        base.join(&format!("session/{}/goog/cdp/execute", session.unwrap_or_default()))
    }

    fn method_and_body(&self, _: &Url) -> (Method, Option<String>) {
        (Method::POST, Some(json!({"cmd": "Network.clearBrowserCache", "params": {}}).to_string()))
    }
}
