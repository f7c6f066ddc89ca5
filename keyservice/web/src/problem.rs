//! Turns errors into RFC 9457 problem documents.

use axum::http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use keyvouch_api::Problem;
use keyvouch_core::error::{Code, Error};

/// An error of the service, as an HTTP response.
pub struct Refused(pub Error);

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let status =
            StatusCode::from_u16(error.code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let printable = |text: &str| keylist::printable(text).into_owned();
        let problem = Problem {
            kind: "about:blank".into(),
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            code: error.code,
            field: error.field.as_deref().map(printable),
            hint: error.hint.as_deref().map(printable),
            detail: printable(&error.to_string()),
            request: error.request.as_deref().map(Into::into),
            errors: error.items.iter().map(|(index, item)| item.as_item(*index)).collect(),
        };
        let mut response = (status, axum::Json(problem)).into_response();
        let mut set =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(CONTENT_TYPE, "application/problem+json");
        match error.code {
            Code::Unauthenticated => set(WWW_AUTHENTICATE, "Bearer"),
            Code::TooMany
            | Code::Unavailable
            | Code::Halted
            | Code::Interrupted
            | Code::ReadOnly => set(RETRY_AFTER, "2"),
            _ => None,
        };
        // Close the connection if the client is unauthenticated or the request body is unread.
        if matches!(
            error.code,
            Code::Unauthenticated | Code::TooMany | Code::TooLarge | Code::TooSlow
        ) {
            set(CONNECTION, "close");
        }
        response
    }
}
