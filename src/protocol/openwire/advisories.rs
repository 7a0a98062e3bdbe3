//! Adds the OpenWire objects that Java clients expect to find in advisory messages. STOMP clients get the same
//! objects as text.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::codec::commands::{
    self as wire, ADD, ConnectionId, ConnectionInfo, ConsumerId, ConsumerInfo, DestinationInfo, Id, MessageFields,
    ProducerId, ProducerInfo, REMOVE, RemoveInfo, Subject,
};
use super::names;
use crate::broker::api::Delivery;
use crate::message::{ADVISORY_PREFIX, BodyKind, Destination, Head, Kind, TEMPORARY_ADVISORIES, Value};

/// How many deleted temporary destinations a connection remembers.
const REMEMBERED_ENDS: usize = 256;

fn text<'a>(head: &'a Head, property: &str) -> Option<&'a str> {
    if let Value::String(text) = head.property(property)? { Some(text) } else { None }
}

/// An advisory's topic name without the prefix, and whether it reports an addition or a removal.
fn event(head: &Head) -> Option<(&str, bool)> {
    let topic = head.destination.name().strip_prefix(ADVISORY_PREFIX).filter(|_| head.destination.is_advisory())?;
    Some((topic, text(head, "event")? == "added"))
}

fn destination(head: &Head) -> Option<Destination> {
    let (kind, name) = names::split_scheme(text(head, "orignalDestination")?)?;
    Destination::new(kind, name).ok()
}

fn destination_info(destination: &Destination, began: bool) -> Subject {
    Subject::Destination(Box::new(DestinationInfo {
        connection: destination.owner().map(|owner| Arc::new(ConnectionId { value: Some(owner.into()) })),
        destination: Some(names::to_wire(destination).into()),
        operation: if began { ADD } else { REMOVE },
        ..DestinationInfo::default()
    }))
}

pub(super) fn subject(head: &Head) -> Option<Subject> {
    let (topic, began) = event(head)?;
    let removal = |id: Id| Subject::Remove(Box::new(RemoveInfo { object: Some(id), ..RemoveInfo::default() }));
    if topic == "Connection" {
        let id = Arc::new(ConnectionId { value: Some(text(head, "connectionId")?.into()) });
        let client_id = text(head, "clientId").map(Into::into);
        let info = ConnectionInfo { connection: Some(id.clone()), client_id, ..ConnectionInfo::default() };
        return Some(if began { Subject::Connection(Box::new(info)) } else { removal(id.into()) });
    }
    let Some((role @ ("Consumer" | "Producer"), rest)) = topic.split_once('.') else {
        return Some(destination_info(&destination(head)?, began));
    };
    let (kind, name) = rest.split_once('.')?;
    let kind = if kind == "Queue" { Kind::Queue } else { Kind::Topic };
    let destination = Some(Arc::new(wire::Destination { kind, name: Some(name.into()) }));
    if role == "Producer" {
        let id = Arc::new(names::producer_id(text(head, "producerId")?)?);
        let info = ProducerInfo { producer: Some(id.clone()), destination, ..ProducerInfo::default() };
        return Some(if began { Subject::Producer(Box::new(info)) } else { removal(id.into()) });
    }
    let ProducerId { connection, session, value } = names::producer_id(text(head, "consumerId")?)?;
    let (id, selector) = (Arc::new(ConsumerId { connection, session, value }), text(head, "selector").map(Into::into));
    let info = ConsumerInfo { consumer: Some(id.clone()), destination, selector, ..ConsumerInfo::default() };
    Some(if began { Subject::Consumer(Box::new(info)) } else { removal(id.into()) })
}

/// The class and the fields of an advisory's [`subject`], as ActiveMQ names them. It has only the fields that the
/// node knows.
pub(in crate::protocol) fn document(head: &Head) -> Option<(&'static str, Json)> {
    let id = |id: Option<Id>| match id? {
        Id::Connection(id) => Some(("ConnectionId", json!({"value": id.value}))),
        Id::Consumer(id) => {
            Some(("ConsumerId", json!({"connectionId": id.connection, "sessionId": id.session, "value": id.value})))
        }
        Id::Producer(id) => {
            Some(("ProducerId", json!({"connectionId": id.connection, "sessionId": id.session, "value": id.value})))
        }
        _ => None,
    };
    let fields = |it: Option<Id>| id(it).map(|(_, fields)| fields);
    let place = |destination: Option<Arc<wire::Destination>>| {
        destination.map(|it| json!({"@class": format!("ActiveMQ{:?}", it.kind), "string": it.name}))
    };
    let (class, mut document) = match subject(head)? {
        Subject::Connection(it) => {
            ("ConnectionInfo", json!({"connectionId": fields(it.connection.map(Id::from)), "clientId": it.client_id}))
        }
        Subject::Destination(it) => {
            ("DestinationInfo", json!({"destination": place(it.destination), "operationType": it.operation}))
        }
        Subject::Consumer(it) => {
            let id = fields(it.consumer.map(Id::from));
            ("ConsumerInfo", json!({"consumerId": id, "destination": place(it.destination), "selector": it.selector}))
        }
        Subject::Producer(it) => (
            "ProducerInfo",
            json!({"producerId": fields(it.producer.map(Id::from)), "destination": place(it.destination)}),
        ),
        Subject::Unsubscribe(_) | Subject::Broker(_) | Subject::Message(_) => return None,
        Subject::Remove(it) => {
            let (class, mut fields) = id(it.object)?;
            fields["@class"] = class.into();
            ("RemoveInfo", json!({"objectId": fields}))
        }
    };
    document.as_object_mut()?.retain(|_, value| !value.is_null());
    Some((class, document))
}

/// The advisory consumer through which a Java client learns of temporary destinations. The client refuses to send to
/// one that it has not heard of.
pub(super) struct TemporariesWatcher {
    pub(super) consumer: Arc<ConsumerId>,
    /// The destinations that the client knows: those in the mesh, and the reply addresses of requests whose senders
    /// have gone.
    known: BTreeSet<Destination>,
    ended: VecDeque<Destination>,
}

impl TemporariesWatcher {
    /// Beyond this many, a destination is announced again with each request.
    const MAX_KNOWN: usize = 10_000;

    pub(super) fn new(consumer: Arc<ConsumerId>) -> Self {
        Self { consumer, known: BTreeSet::new(), ended: VecDeque::new() }
    }

    /// Records an advisory for this consumer, and returns whether to deliver it.
    pub(super) fn note(&mut self, head: &Head) -> bool {
        let (Some((_, began)), Some(destination)) = (event(head), destination(head)) else { return true };
        // Skip the client's own destinations. After a failover, it must not hear that they ended with its previous
        // socket.
        if destination.owner() == self.consumer.connection.as_deref() {
            return false;
        }
        if began {
            self.ended.retain(|ended| *ended != destination);
            self.learn(destination);
        } else {
            self.known.remove(&destination);
            self.ended.truncate(REMEMBERED_ENDS - 1);
            self.ended.push_front(destination);
        }
        true
    }

    fn learn(&mut self, destination: Destination) {
        if self.known.len() < Self::MAX_KNOWN {
            self.known.insert(destination);
        }
    }

    /// Makes an advisory to send before a request, if the request has overtaken the real advisory for its reply
    /// address.
    pub(super) fn early_advisory(&mut self, request: &Delivery) -> Option<wire::Message> {
        let reply_to = request.message.head.extras.as_ref()?.reply_to.as_ref()?;
        let foreign = Some(reply_to.owner()?) != self.consumer.connection.as_deref();
        if !foreign || request.hints.reply_to_deleted || self.known.contains(reply_to) || self.ended.contains(reply_to)
        {
            return None;
        }
        self.learn(reply_to.clone());
        let name = Some(TEMPORARY_ADVISORIES[usize::from(reply_to.kind() == Kind::TempTopic)].into());
        let fields = MessageFields {
            destination: Some(Arc::new(wire::Destination { kind: Kind::Topic, name })),
            id: Some(wire::MessageId { producer: Some(Arc::default()), ..wire::MessageId::default() }),
            subject: Some(destination_info(reply_to, true)),
            ..MessageFields::default()
        };
        Some(wire::Message { kind: BodyKind::Empty, fields })
    }
}
