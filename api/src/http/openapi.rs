//! `/openapi.json`, made from the same declarations as the routes.

use axum::Router;
use axum::body::Bytes;
use axum::http::header;
use axum::routing::get;
use utoipa::OpenApi;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use super::problem::{self, Problem};

#[derive(OpenApi)]
#[openapi(info(title = "talent-sync"), components(schemas(Problem)))]
struct Document;

/// `routes`, and one more that describes them.
pub fn described<S: Clone + Send + Sync + 'static>(routes: OpenApiRouter<S>) -> Router<S> {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi()).merge(routes).split_for_parts();
    // The crate declares no licence, and an unnamed one is invalid.
    document.info.license = None;
    let bearer = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).bearer_format("JWT").build();
    document.components.get_or_insert_default().add_security_scheme("bearer", SecurityScheme::Http(bearer));
    let problem = ResponseBuilder::new()
        .description("An RFC 9457 problem document")
        .content(problem::MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for operation in document.paths.paths.values_mut().flat_map(|path| path.get.iter_mut().chain(&mut path.post)) {
        operation.responses.responses.insert("default".into(), problem.clone().into());
    }
    let json = Bytes::from(document.to_json().expect("the document has a JSON form"));
    router.route("/openapi.json", get(async move || ([(header::CONTENT_TYPE, "application/json")], json)))
}
