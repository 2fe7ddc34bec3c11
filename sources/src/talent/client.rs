//! Requests to Talent's API, and the care of its token.
//!
//! The token goes to the given address alone: no redirect is followed, and plain HTTP needs
//! loopback or the user's word. Talent's answers are cleared of it before they are quoted.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{RequestBuilder, Response, StatusCode, Url};
use talent_sync_clients::http::{client_for, is_loopback};
use talent_sync_model::id::Id;
use talent_sync_model::kind::Kind;
use talent_sync_model::text::excerpt;

use super::page::Page;
use super::retry::FailureKind::{Final, Passing, Throttled};
use super::retry::{Failure, Patience, retry_after};

const MAX_BODY_BYTES: usize = 64 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Access {
    pub url: String,
    pub token: Option<String>,
    pub allows_http: bool,
}

pub struct Client {
    http: reqwest::Client,
    /// Without a slash at its end.
    url: String,
    token: Option<String>,
    patience: Patience,
    has_connected: AtomicBool,
}

impl Client {
    pub fn new(Access { url, token, allows_http }: Access, patience: Patience) -> Result<Self> {
        // No message quotes a refused URL, which may hold a secret.
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--talent-url is not of the form https://host/path")?;
        ensure!(
            url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none(),
            "--talent-url must have no user, password, query or fragment; the token goes in \
             TALENT_SYNC_TALENT_TOKEN or --talent-token-file"
        );
        ensure!(
            token.iter().flat_map(|token| token.bytes()).all(|byte| byte.is_ascii_graphic()),
            "Talent's token must be one word of printable ASCII"
        );
        let (is_plain, is_loopback) = (url.scheme() == "http", is_loopback(&url));
        ensure!(
            token.is_none() || !is_plain || is_loopback || allows_http,
            "{url} would get the token unencrypted; use https, or give --talent-allow-http"
        );

        let http = client_for(&url)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(patience.timeout)
            .build()
            .context("cannot set up the client for Talent's API")?;
        let url = url.as_str().trim_end_matches('/').to_owned();
        Ok(Self { http, url, token, patience, has_connected: AtomicBool::new(false) })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub async fn list(&self, kind: Kind, cursor: Option<&str>, limit: u32) -> Result<Page> {
        let mut url = self.route(kind.plural())?;
        url.query_pairs_mut().extend_pairs(cursor.map(|at| ("cursor", at))).append_pair("limit", &limit.to_string());
        self.page(kind, url, None).await
    }

    pub async fn objects_by_ids(&self, ids: &[Id]) -> Result<Page> {
        let body = serde_json::json!({ "ids": ids }).to_string();
        self.page(Kind::PropertyObject, self.route("property-objects/by-ids")?, Some(&body)).await
    }

    /// Asks Talent to send every handbook record to its topics again.
    pub async fn reemit_handbook(&self) -> Result<()> {
        self.fetch(&self.route("sync-handbooks")?, Some("{}")).await.map(drop)
    }

    fn route(&self, path: &str) -> Result<Url> {
        Ok(format!("{}/{path}", self.url).parse()?)
    }

    async fn page(&self, kind: Kind, url: Url, posted: Option<&str>) -> Result<Page> {
        let body = self.fetch(&url, posted).await?;
        Page::read(kind, &body)
            .map_err(|cause| anyhow!("{}: a malformed page: {cause}{}", name(&url), self.quote(&body)))
    }

    /// A GET, or a POST of the given JSON.
    async fn fetch(&self, url: &Url, posted: Option<&str>) -> Result<Vec<u8>> {
        let attempt = || {
            let request = match posted {
                Some(json) => {
                    self.http.post(url.clone()).header(CONTENT_TYPE, "application/json").body(json.to_owned())
                }
                None => self.http.get(url.clone()),
            };
            self.attempt(
                self.token.iter().fold(request, RequestBuilder::bearer_auth).header(ACCEPT, "application/json"),
            )
        };
        self.patience.retry(&name(url), attempt).await
    }

    async fn attempt(&self, request: RequestBuilder) -> Result<Vec<u8>, Failure> {
        let mut response = request.send().await.map_err(|error| self.broken(error))?;
        self.has_connected.store(true, Relaxed);
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        let (mut body, promised_bytes) = (Vec::new(), response.content_length().unwrap_or(0) as usize);
        while body.len().max(promised_bytes) <= MAX_BODY_BYTES {
            match response.chunk().await.map_err(|error| self.broken(error))? {
                Some(bytes) => body.extend_from_slice(&bytes),
                None => return Ok(body),
            }
        }
        Err(Final.because("the answer is over the limit of 64 MiB; lower --talent-page-size"))
    }

    fn broken(&self, error: reqwest::Error) -> Failure {
        // An address or a certificate that has never worked is more likely wrong than down.
        let is_unproven = error.is_connect() && !self.has_connected.load(Relaxed);
        let cause = format!("{:#}", anyhow!(error.without_url()));
        if is_unproven { Final.because(format!("{cause}; check --talent-url")) } else { Passing.because(cause) }
    }

    async fn refusal(&self, mut response: Response) -> Failure {
        let (status, retry_after) = (response.status(), retry_after(response.headers()).unwrap_or_default());
        let (kind, advice) = match status {
            StatusCode::TOO_MANY_REQUESTS => (Throttled, ""),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                (Final, "; check TALENT_SYNC_TALENT_TOKEN or --talent-token-file")
            }
            _ if status.is_redirection() => (Final, "; redirects are not followed, so correct --talent-url"),
            _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => (Passing, ""),
            _ => (Final, ""),
        };
        let said = match response.headers().get(LOCATION) {
            Some(location) => self.quote(location.as_bytes()),
            None => self.quote(&response.chunk().await.ok().flatten().unwrap_or_default()),
        };
        Failure { retry_after, ..kind.because(format!("Talent answered {status}{said}{advice}")) }
    }

    /// The start of Talent's own words, unless they repeat even the start of the token.
    fn quote(&self, bytes: &[u8]) -> String {
        let text = String::from_utf8_lossy(&bytes[..bytes.len().min(1_024)]);
        let has_token = self.token.as_ref().is_some_and(|token| text.contains(&token[..token.len().min(8)]));
        if has_token || text.trim().is_empty() { String::new() } else { format!(" ({})", excerpt(text.trim())) }
    }
}

/// A request as messages name it. A cursor can be long, and tells a reader nothing.
fn name(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
