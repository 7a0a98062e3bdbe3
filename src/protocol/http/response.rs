//! The responses of `/api/message`.

use std::fmt::Display;

use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};

use crate::broker::api::Delivery;
use crate::message::{BodyKind, Message, MessageId};
use crate::protocol::adapter::is_hidden;

/// A producer must not steer the caller's HTTP client. All other headers that do so have a hyphen.
const HTTP_HEADERS: &str = "age allow connection date etag expires link location nel pragma refresh server te trailer upgrade vary via warning";

/// Further properties are left out, since HTTP clients refuse a response with many headers.
const MAX_HEADERS: usize = 90;

/// Adds a header, unless HTTP cannot carry it or the response has it already.
fn add(headers: &mut HeaderMap, name: &str, value: impl Display) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_bytes(value.to_string().as_bytes()))
        && headers.len() < MAX_HEADERS
    {
        headers.entry(name).or_insert(value);
    }
}

pub(super) fn text(text: &'static str, sent: Option<&MessageId>) -> Response {
    let mut headers = HeaderMap::new();
    if let Some(id) = sent {
        add(&mut headers, "messageID", id);
    }
    (headers, text).into_response()
}

pub(super) fn nothing() -> Response {
    StatusCode::NO_CONTENT.into_response()
}

pub(super) fn message(delivery: &Delivery, content_type: Option<&'static str>) -> Response {
    let (Message { head, body }, mut headers) = (&*delivery.message, HeaderMap::new());
    let usual = match head.body_kind {
        BodyKind::Text if body.starts_with(b"<") => "application/xml",
        BodyKind::Text | BodyKind::NoText | BodyKind::Empty => "text/plain; charset=utf-8",
        _ => "application/octet-stream",
    };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type.unwrap_or(usual)));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // A browser would run the scripts in an XML body with the console's rights.
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox; default-src 'none'"));
    add(&mut headers, "destination", &head.destination);
    add(&mut headers, "id", &head.id);
    add(&mut headers, "priority", head.priority);
    add(&mut headers, "redelivered", delivery.redeliveries > 0);
    if let Some(id) = head.extras.as_ref().and_then(|extras| extras.correlation_id.as_ref()) {
        add(&mut headers, "JMSCorrelationID", id);
    }
    let is_harmless = |name: &str| {
        !name.contains('-') && !is_hidden(name) && !HTTP_HEADERS.split(' ').any(|it| it.eq_ignore_ascii_case(name))
    };
    for (name, value) in head.properties.iter().filter(|(name, _)| is_harmless(name)) {
        add(&mut headers, name, value);
    }
    (headers, body.clone()).into_response()
}
