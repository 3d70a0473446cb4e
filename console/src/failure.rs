//! Errors, in the shape that Storm's DRPC server gives them.

use std::fmt::Display;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use squall_client::Error;
use squall_protocol::Refusal;
use utoipa::ToSchema;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    #[serde(skip)]
    status: StatusCode,
    /// The kind, such as `NOT_FOUND`.
    error: &'static str,
    /// The cause, and what to try.
    error_message: String,
}

impl Failure {
    pub fn new(status: StatusCode, error: &'static str, message: impl Display) -> Self {
        Self { status, error, error_message: message.to_string() }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "INVALID", message)
    }

    pub fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NOT_FOUND", message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "TOO_LARGE", message)
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "SERVER_SHUTDOWN", message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL_ERROR", message)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let (status, error) = match refusal {
            Refusal::NotLeader { .. } | Refusal::Unavailable(_) => {
                return Self::unavailable(refusal);
            }
            Refusal::Invalid(_) => return Self::invalid(refusal),
            Refusal::NotFound(_) => return Self::not_found(refusal),
            Refusal::BadToken(_) => (StatusCode::UNAUTHORIZED, "UNAUTHORIZED"),
            Refusal::Denied(_) => (StatusCode::FORBIDDEN, "DENIED"),
            Refusal::Conflict(_) | Refusal::Stale(_) => (StatusCode::CONFLICT, "CONFLICT"),
            Refusal::Limit(_) => (StatusCode::TOO_MANY_REQUESTS, "LIMIT"),
        };
        Self::new(status, error, refusal)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal.into(),
            error if error.is_transient() => Self::unavailable(error),
            error => Self::internal(error),
        }
    }
}

impl From<squall_transport::Error> for Failure {
    fn from(error: squall_transport::Error) -> Self {
        Error::from(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let header = match self.status {
            StatusCode::UNAUTHORIZED => {
                Some([(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))])
            }
            StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, HeaderValue::from_static("1"))]),
            _ => None,
        };
        (self.status, header, Json(self)).into_response()
    }
}
