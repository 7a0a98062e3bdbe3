//! What a request to `/api/message` asks for, from its path, its query and its form.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use bytes::Bytes;

use crate::base::time::Timestamp;
use crate::message::{
    BodyKind, DUPLICATE_ID, Destination, Head, Kind, MAX_HEAD_BYTES, MAX_PRIORITY, Message, MessageId, Pattern, Resend,
    USER_ID, Value,
};
use crate::operations::{Rejection, RejectionKind};
use crate::protocol::adapter::is_hidden;
use crate::selector::{Selector, Typing};

/// ActiveMQ waits 20 s. This leaves time for the response before the admin port closes the connection.
const MAX_READ_TIMEOUT: Duration = Duration::from_secs(15);

/// ActiveMQ's default for this route.
const PRIORITY: u8 = 5;

pub(super) struct Parameters {
    /// The rest of the path.
    name: Option<String>,
    /// Those that are left when a message is made become its properties.
    values: BTreeMap<String, String>,
}

fn invalid(name: &str, cause: impl Display) -> Rejection {
    RejectionKind::Invalid.because(format_args!("`{name}`: {cause}"))
}

fn parse(encoded: &[u8]) -> BTreeMap<String, String> {
    form_urlencoded::parse(encoded).into_owned().collect()
}

pub(super) fn selector(headers: &HeaderMap) -> Result<Option<Selector>, Rejection> {
    let text = headers.get("selector").map(|value| String::from_utf8_lossy(value.as_bytes()));
    text.map(|text| Selector::parse(&text, Typing::Lenient).map_err(|cause| invalid("selector", cause))).transpose()
}

impl Parameters {
    pub(super) fn new(name: Option<String>, query: Option<&str>) -> Self {
        Self { name, values: parse(query.unwrap_or_default().as_bytes()) }
    }

    /// Adds the parameters of a form, and returns the message's body. `curl -d` calls any data a form, so one that has
    /// none of the route's own parameters is taken as it is.
    pub(super) fn take_form(&mut self, headers: &HeaderMap, mut data: Bytes) -> Bytes {
        let is_form = headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/x-www-form"));
        let form = if is_form { parse(&data) } else { BTreeMap::new() };
        if ["body", "action", "destination"].iter().any(|&name| form.contains_key(name)) {
            self.values.extend(form);
            data.clear();
        }
        self.values.remove("body").map_or_else(|| Bytes::copy_from_slice(&data), Bytes::from)
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.values.get(name).is_some_and(|own| own.trim().eq_ignore_ascii_case(value))
    }

    fn take<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, Rejection> {
        self.values.remove(name).map(|text| text.trim().parse().map_err(|cause| invalid(name, cause))).transpose()
    }

    pub(super) fn client_id(&self) -> Option<String> {
        self.values.get("clientId").cloned()
    }

    pub(super) fn unsubscribes(&self) -> bool {
        self.is("action", "unsubscribe") && self.client_id().is_some()
    }

    pub(super) fn is_one_shot(&self) -> bool {
        self.is("oneShot", "true")
    }

    pub(super) fn content_type(&self) -> Option<&'static str> {
        let types = [("xml", "application/xml"), ("json", "application/json")];
        types.into_iter().find(|(name, _)| self.is(name, "true")).map(|(_, content_type)| content_type)
    }

    pub(super) fn read_timeout(&mut self) -> Result<Duration, Rejection> {
        let millis = self.take::<i64>("readTimeout")?.and_then(|millis| u64::try_from(millis).ok());
        Ok(millis.map_or(MAX_READ_TIMEOUT, |millis| Duration::from_millis(millis).min(MAX_READ_TIMEOUT)))
    }

    /// As in ActiveMQ, a name without a scheme or a `type` is a topic's.
    pub(super) fn pattern(&mut self) -> Result<Pattern, Rejection> {
        let kind = match self.values.remove("type").map(|kind| kind.to_ascii_lowercase()).as_deref() {
            None | Some("topic") => Kind::Topic,
            Some("queue") => Kind::Queue,
            Some(_) => return Err(invalid("type", "it is `queue` or `topic`")),
        };
        let given = self.values.remove("destination").filter(|name| !name.is_empty());
        let name = given.or_else(|| Some(self.name.as_ref()?.replace('/', "."))).unwrap_or_default();
        let pattern = if name.contains("://") { name.parse() } else { Pattern::new(kind, &name) };
        pattern.map_err(|cause| invalid("destination", cause))
    }

    pub(super) fn into_message(mut self, id: MessageId, body: Bytes, now: Timestamp) -> Result<Message, Rejection> {
        let destination = self.pattern()?.exact().ok_or_else(|| invalid("destination", "it has a wildcard"))?;
        let mut head = Head::new(id, destination, now);
        head.body_kind = if str::from_utf8(&body).is_ok() { BodyKind::Text } else { BodyKind::Bytes };
        head.persistent = match self.take::<String>("JMSDeliveryMode")?.map(|it| it.to_ascii_lowercase()).as_deref() {
            None | Some("persistent") => true,
            Some("non_persistent" | "non-persistent" | "nonpersistent") => false,
            Some(_) => return Err(invalid("JMSDeliveryMode", "it is `persistent` or `non_persistent`")),
        };
        head.priority = self.take("JMSPriority")?.unwrap_or(PRIORITY).min(MAX_PRIORITY);
        let lifetime = self.take::<u64>("JMSTimeToLive")?.filter(|&millis| millis > 0);
        let expiration = self.take::<u64>("JMSExpiration")?.filter(|&time| time > 0);
        head.expires = lifetime.map(|millis| now.0.saturating_add(millis)).or(expiration).map(Timestamp);

        let reply_to = self.take::<String>("JMSReplyTo")?;
        let reply_to =
            reply_to.map(|name| if name.contains("://") { name.parse() } else { Destination::new(Kind::Queue, &name) });
        let extras = head.extras_mut();
        extras.reply_to = reply_to.transpose().map_err(|cause| invalid("JMSReplyTo", cause))?;
        extras.group_sequence = self.take("JMSXGroupSeq")?.unwrap_or(0);
        [extras.correlation_id, extras.jms_type, extras.group] =
            ["JMSCorrelationID", "JMSType", "JMSXGroupID"].map(|name| self.values.remove(name).map(Into::into));

        self.values.retain(|name, _| !name.trim().is_empty() && name != USER_ID && !is_hidden(name));
        head.properties.extend(self.values.into_iter().map(|(name, value)| (name.into(), Value::String(value.into()))));
        if head.property(DUPLICATE_ID).is_some() {
            head.resend = Resend::ByProperty;
        }
        let message = Message { head, body };
        if message.cost() - message.body.len() as u64 > MAX_HEAD_BYTES as u64 {
            return Err(RejectionKind::Invalid.because(format_args!("the properties exceed {MAX_HEAD_BYTES} bytes")));
        }
        Ok(message)
    }
}
