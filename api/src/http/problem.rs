//! Errors, as RFC 9457 problem documents.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use talent_sync_model::text::excerpt;
use utoipa::ToSchema;

pub const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    /// The query parameter, path parameter or body field that is wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    parameter: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { r#type: "about:blank", title, status: status.as_u16(), detail: detail.into(), parameter: None }
    }

    /// `fault` completes a sentence that starts with the parameter's name.
    pub fn invalid(parameter: &str, fault: impl std::fmt::Display) -> Self {
        let parameter = excerpt(parameter);
        let problem = Self::new(StatusCode::BAD_REQUEST, format!("`{parameter}` {fault}."));
        Self { parameter: Some(parameter), ..problem }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { parameter: self.parameter, ..Self::new(status, self.detail) }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).expect("it was made from a status code")
    }

    pub fn unavailable(detail: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status();
        let mut response = (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], axum::Json(self)).into_response();
        let (name, value) = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
