//! The console's page and its files, from `api/console`. They hold no data.

use std::sync::LazyLock;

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

/// It names every module, so that a browser asks for them all at once.
static PAGE: LazyLock<String> = LazyLock::new(|| {
    let modules = FILES.iter().filter(|(path, _)| path.ends_with(".js"));
    let links: String =
        modules.map(|(path, _)| format!(r#"<link rel="modulepreload" href="console/{path}">"#)).collect();
    include_str!("../../../console/index.html").replace("<!-- modules -->", &links)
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
        routes.route(&format!("/console/{path}"), get(async move || (headers(media_type), text)))
    })
}

fn headers(media_type: &'static str) -> [(HeaderName, &'static str); 5] {
    [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-cache"),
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
    (status, challenge, headers("text/html; charset=utf-8"), PAGE.as_str()).into_response()
}
