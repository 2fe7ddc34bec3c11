//! The console's page and its files, from `api/console`. They hold no data.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use utoipa_axum::routes;

use super::Read;
use crate::http::Routes;
use crate::http::permission::Granted;
use crate::http::problem::Problem;

macro_rules! embedded {
    ($($path:literal),+ $(,)?) => { &[$(($path, include_str!(concat!("../../../console/", $path)))),+] };
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = embedded![
    "icon.svg", "css/base.css", "css/parts.css", "css/chessboard.css",
    "js/main.js", "js/route.js", "js/session.js", "js/feeds.js", "js/shell.js", "js/format.js", "js/csv.js",
    "js/chart.js", "js/parts.js", "js/columns.js", "js/market.js", "js/project.js", "js/chessboard.js", "js/flat.js",
    "js/operations.js", "js/trouble.js",
    "vendor/lit-html/lit-html.js", "vendor/uplot/uPlot.esm.js", "vendor/uplot/uPlot.min.css",
];

/// Only the console's own files run, and only lit-html, which never parses data, may make markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types lit-html";

/// In each file's address, so that a browser can keep the file for good and still gets an upgrade.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    FILES.hash(&mut hasher);
    format!("{:x}", hasher.finish())
});

/// It names every module, so that a browser asks for them all at once.
static PAGE: LazyLock<String> = LazyLock::new(|| {
    let modules = FILES.iter().filter(|(path, _)| path.ends_with(".js"));
    let links: String =
        modules.map(|(path, _)| format!(r#"<link rel="modulepreload" href="console/{{version}}/{path}">"#)).collect();
    let page = include_str!("../../../console/index.html").replace("<!-- modules -->", &links);
    page.replace("{version}", &VERSION)
});

pub fn routes() -> Routes {
    // Links are relative, so that a gateway may put the console under a prefix.
    let page = Routes::new().routes(routes!(page)).route("/console/", get(async || Redirect::temporary("../console")));
    FILES.iter().fold(page, |routes, &(path, text)| {
        let media_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            _ => "image/svg+xml",
        };
        let file = async move |version: Result<Path<String>, PathRejection>| {
            // During a rollout, the page may have come from another release.
            let is_ours = version.is_ok_and(|Path(version)| version == *VERSION);
            (headers(media_type, if is_ours { "max-age=31536000, immutable" } else { "no-store" }), text)
        };
        routes.route(&format!("/console/{{version}}/{path}"), get(file))
    })
}

fn headers(media_type: &'static str, caching: &'static str) -> [(HeaderName, &'static str); 5] {
    [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, caching),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ]
}

/// Open the console
///
/// A browser cannot send a token when it follows a link, so a client that accepts HTML gets the page
/// with a refusal's status too, and signs in there.
#[utoipa::path(get, path = "/console", tag = "console", security(("bearer" = ["chessboard.console.read"])),
    responses((status = OK, description = "The page", body = String, content_type = "text/html")))]
async fn page(granted: Result<Granted<Read>, Problem>, request: HeaderMap) -> Response {
    let takes_html = |accept: &HeaderValue| accept.to_str().is_ok_and(|accept| accept.contains("text/html"));
    let status = match granted {
        Ok(_) => StatusCode::OK,
        Err(problem) if request.get_all(header::ACCEPT).iter().any(takes_html) => problem.status(),
        Err(problem) => return problem.into_response(),
    };
    let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
    (status, challenge, headers("text/html; charset=utf-8", "no-store"), PAGE.as_str()).into_response()
}
