//! The layout of every command, for both encodings and both directions. The names are ActiveMQ's.

use std::sync::Arc;

use super::cache::{Cacheable, Entry};
use super::cached::{Cached, InCache};
use super::field::{Array, Content, Field, Nested, Object, Octets, Since, Text, one_of, structures};
use super::format::Result;
use super::reader::Reader;
#[cfg(test)]
use super::tests::{Arbitrary, Rng};
use super::writer::Writer;
use crate::message::{BodyKind, Kind};

type CachedId = InCache<Id>;

structures! {
    ConnectionId = 120 { value: Text }
    ClientKey = 121 { connection: Text, value: i64 }
    ConsumerId = 122 { connection: Text, session: i64, value: i64 }
    ProducerId = 123 { connection: Text, value: i64, session: i64 }
    BrokerId = 124 { value: Text }
    MessageId = 110 { text_view: Since<10, Text>, producer: Cached<ProducerId>, sequence: i64, broker_sequence: i64 }
    LocalTransactionId = 111 { value: i64, connection: Cached<ConnectionId> }
    XaTransactionId = 112 { format: i32, global: Octets, branch: Octets }
    NetworkBridgeFilter = 91 { broker: Cached<BrokerId>, message_ttl: i32, consumer_ttl: i32 }

    /// We never negotiate stack traces, so there are no further fields. The class name is only text to us.
    Throwable { class: Text, message: Text }

    /// The header of every command except the handshake.
    Base { id: i32, response_required: bool }

    WireFormatInfo = 1 { magic: u64, version: i32, options: Octets }
    BrokerInfo = 2 {
        base: Base, broker: Cached<BrokerId>, url: Text, peers: Array<PeerInfo>, name: Text, slave: bool, master: bool,
        fault_tolerant: bool, duplex: bool, network_connection: bool, connection: i64, upload_url: Text,
        network_properties: Text,
    }
    /// A [`BrokerInfo`] within another. It has no peers of its own.
    PeerInfo = 2 {
        base: Base, broker: Cached<BrokerId>, url: Text, peers: Array<BrokerId>, name: Text, slave: bool, master: bool,
        fault_tolerant: bool, duplex: bool, network_connection: bool, connection: i64, upload_url: Text,
        network_properties: Text,
    }
    BrokerSubscriptionInfo = 92 {
        base: Base, broker: Nested<BrokerId>, name: Text, subscriptions: Array<ConsumerInfo, 32_767>,
    }
    ConnectionInfo = 3 {
        base: Base, connection: Cached<ConnectionId>, client_id: Text, password: Text, user: Text,
        broker_path: Array<BrokerId>, master_connector: bool, manageable: bool, client_master: bool,
        fault_tolerant: bool, failover_reconnect: bool, client_ip: Text,
    }
    SessionInfo = 4 { base: Base, session: Cached<ClientKey> }
    ConsumerInfo = 5 {
        base: Base, consumer: Cached<ConsumerId>, browser: bool, destination: Cached<Destination>, prefetch: i32,
        pending_limit: i32, dispatch_async: bool, selector: Text, client_id: Since<10, Text>, subscription: Text,
        no_local: bool, exclusive: bool, retroactive: bool, priority: i8, broker_path: Array<BrokerId>,
        predicate: Nested<NetworkBridgeFilter>, network_subscription: bool, optimized_acknowledge: bool,
        no_range_acks: bool, network_consumer_path: Array<ConsumerId>,
    }
    ProducerInfo = 6 {
        base: Base, producer: Cached<ProducerId>, destination: Cached<Destination>, broker_path: Array<BrokerId>,
        dispatch_async: bool, window: i32,
    }
    TransactionInfo = 7 { base: Base, connection: Cached<ConnectionId>, transaction: CachedId, step: i8 }
    DestinationInfo = 8 {
        base: Base, connection: Cached<ConnectionId>, destination: Cached<Destination>, operation: i8, timeout: i64,
        broker_path: Array<BrokerId>,
    }
    RemoveSubscriptionInfo = 9 { base: Base, connection: Cached<ConnectionId>, subscription: Text, client_id: Text }
    KeepAliveInfo = 10 { base: Base }
    ShutdownInfo = 11 { base: Base }
    RemoveInfo = 12 { base: Base, object: CachedId, last_delivered: i64 }
    FlushCommand = 15 { base: Base }
    ConnectionError = 16 { base: Base, exception: Option<Throwable>, connection: Nested<ConnectionId> }
    ConsumerControl = 17 {
        base: Base, destination: Nested<Destination>, close: bool, consumer: Nested<ConsumerId>, prefetch: i32,
        flush: bool, start: bool, stop: bool,
    }
    ConnectionControl = 18 {
        base: Base, close: bool, exit: bool, fault_tolerant: bool, resume: bool, suspend: bool,
        connected_brokers: Text, reconnect_to: Text, rebalance: bool, token: Octets,
    }
    ProducerAck = 19 { base: Base, producer: Nested<ProducerId>, size: i32 }
    MessagePull = 20 {
        base: Base, consumer: Cached<ConsumerId>, destination: Cached<Destination>, timeout: i64,
        correlation_id: Text, message: Nested<MessageId>,
    }
    MessageDispatch = 21 {
        base: Base, consumer: Cached<ConsumerId>, destination: Cached<Destination>, message: Nested<Message>,
        redeliveries: i32,
    }
    MessageAck = 22 {
        base: Base, destination: Cached<Destination>, transaction: CachedId, consumer: Cached<ConsumerId>, kind: i8,
        first: Nested<MessageId>, last: Nested<MessageId>, count: i32, poison_cause: Option<Throwable>,
    }
    MessageFields {
        base: Base, producer: Cached<ProducerId>, destination: Cached<Destination>, transaction: CachedId,
        original_destination: Cached<Destination>, id: Nested<MessageId>, original_transaction: CachedId,
        group: Text, group_sequence: i32, correlation_id: Text, persistent: bool, expiration: i64, priority: i8,
        reply_to: Nested<Destination>, timestamp: i64, jms_type: Text, content: Content, properties: Octets,
        subject: Nested<Subject>, target_consumer: Cached<ConsumerId>, compressed: bool, redeliveries: i32,
        broker_path: Array<BrokerId>, arrival: i64, user: Text, received_by_bridge: bool, droppable: bool,
        cluster: Array<BrokerId>, broker_in_time: i64, broker_out_time: i64, first_of_group: Since<10, bool>,
    }
    BlobMessage = 29 { fields: MessageFields, url: Text, mime_type: Text, deleted_by_broker: bool }
    Response = 30 { base: Base, request: i32 }
    ExceptionResponse = 31 { base: Base, request: i32, exception: Option<Throwable> }
    DataArrayResponse = 33 { base: Base, request: i32, data: Array<XaTransactionId> }
    IntegerResponse = 34 { base: Base, request: i32, result: i32 }
}

/// The operations of a [`DestinationInfo`].
pub(in crate::protocol::openwire) const ADD: i8 = 0;
pub(in crate::protocol::openwire) const REMOVE: i8 = 1;

/// The `last_delivered` of a [`RemoveInfo`] if the application saw no message, so that none is flagged as redelivered.
pub(in crate::protocol::openwire) const NONE_DELIVERED: i64 = -1;

one_of! {
    /// What a client may send after the handshake.
    Request {
        Message(Box<Message>), Ack(Box<MessageAck>), Transaction(TransactionInfo), Pull(Box<MessagePull>),
        Connection(Box<ConnectionInfo>), Session(SessionInfo), Consumer(Box<ConsumerInfo>), Producer(ProducerInfo),
        Destination(DestinationInfo), Unsubscribe(RemoveSubscriptionInfo), Remove(RemoveInfo),
        KeepAlive(KeepAliveInfo), Shutdown(ShutdownInfo), Flush(FlushCommand), ConsumerControl(ConsumerControl),
        ConnectionControl(ConnectionControl), Blob(Box<BlobMessage>), Broker(Box<BrokerInfo>), Response(Response),
    }
}

one_of! {
    /// What a broker may send to a client, beside its `BrokerInfo`.
    Reply {
        Dispatch(Box<MessageDispatch>), Response(Response), Exception(ExceptionResponse), Error(ConnectionError),
        KeepAlive(KeepAliveInfo), Shutdown(ShutdownInfo), ConsumerControl(ConsumerControl),
        ConnectionControl(ConnectionControl), Vote(IntegerResponse), Subscriptions(BrokerSubscriptionInfo),
    }
}

one_of! {
    /// What a broker may send on a bridge.
    BridgeTraffic {
        Message(Box<Message>), Response(Response), Exception(ExceptionResponse), Ack(Box<MessageAck>),
        KeepAlive(KeepAliveInfo), Connection(Box<ConnectionInfo>), Session(SessionInfo), Producer(ProducerInfo),
        Consumer(Box<ConsumerInfo>), Remove(RemoveInfo), Shutdown(ShutdownInfo), Error(ConnectionError),
        Broker(Box<BrokerInfo>), Subscriptions(BrokerSubscriptionInfo), ConnectionControl(ConnectionControl),
        Blob(Box<BlobMessage>),
    }
}

one_of! {
    /// What an advisory message is about.
    Subject {
        Destination(Box<DestinationInfo>), Connection(Box<ConnectionInfo>), Consumer(Box<ConsumerInfo>),
        Producer(Box<ProducerInfo>), Remove(Box<RemoveInfo>), Unsubscribe(Box<RemoveSubscriptionInfo>),
        Broker(Box<BrokerInfo>), Message(Box<Message>),
    }
}

macro_rules! cacheable {
    ($($variant:ident($inner:ty)),* $(,)?) => {
        one_of! {
            /// Whatever can be in the marshal cache.
            Id { $($variant(Arc<$inner>)),* }
        }

        impl Cacheable for Id {
            fn to_entry(&self) -> Entry {
                match self {
                    $(Self::$variant(inner) => inner.to_entry(),)*
                }
            }

            fn from_entry(entry: &Entry) -> Option<Self> {
                None$(.or_else(|| Arc::<$inner>::from_entry(entry).map(Self::$variant)))*
            }

            fn address(&self) -> *const () {
                match self {
                    $(Self::$variant(inner) => inner.address(),)*
                }
            }
        }

        $(impl From<Arc<$inner>> for Id {
            fn from(inner: Arc<$inner>) -> Self {
                Self::$variant(inner)
            }
        })*
    };
}

cacheable! {
    Connection(ConnectionId), Session(ClientKey), Consumer(ConsumerId), Producer(ProducerId), Broker(BrokerId),
    Local(LocalTransactionId), Xa(XaTransactionId), Destination(Destination),
}

/// Declares an object whose type code stands for its `kind`.
macro_rules! family {
    ($name:ident { $field:ident: $layout:ty } $kind:ty { $($code:literal => $first:ident $(| $other:ident)*),* $(,)? }) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub(in crate::protocol::openwire) struct $name {
            pub(in crate::protocol::openwire) kind: $kind,
            pub(in crate::protocol::openwire) $field: <$layout as Field>::Value,
        }

        impl Object for $name {
            fn code(&self) -> u8 {
                match self.kind {
                    $(<$kind>::$first $(| <$kind>::$other)* => $code,)*
                }
            }

            fn blank(code: u8) -> Option<Self> {
                let kind = match code {
                    $($code => <$kind>::$first,)*
                    _ => return None,
                };
                Some(Self { kind, $field: Default::default() })
            }

            fn read_fields(&mut self, reader: &mut Reader<'_>) -> Result<()> {
                <$layout>::read(&mut self.$field, reader)
            }

            fn write_fields(&self, writer: &mut Writer) {
                <$layout>::write(&self.$field, writer);
            }
        }

        #[cfg(test)]
        impl Arbitrary for $name {
            type Generated = Self;

            fn arbitrary(rng: &mut Rng) -> Self {
                let kinds = [$(<$kind>::$first),*];
                Self { kind: kinds[rng.below(kinds.len())], $field: <$layout as Arbitrary>::arbitrary(rng) }
            }
        }
    };
}

family! {
    Destination { name: Text }
    Kind { 100 => Queue | Subscription, 101 => Topic, 102 => TempQueue, 103 => TempTopic }
}

family! {
    Message { fields: MessageFields }
    BodyKind { 23 => Empty, 24 => Bytes, 25 => Map, 26 => Object, 27 => Stream, 28 => Text | NoText }
}

impl MessageFields {
    /// The size of the properties and the content of a decoded message.
    pub(in crate::protocol::openwire) fn payload_bytes(&self) -> usize {
        let content = if let Some(Content::Held(bytes)) = &self.content { bytes.len() } else { 0 };
        content + self.properties.as_ref().map_or(0, Vec::len)
    }
}

impl Request {
    pub(in crate::protocol::openwire) fn base(&self) -> &Base {
        match self {
            Self::Message(message) => &message.fields.base,
            Self::Blob(message) => &message.fields.base,
            Self::Ack(ack) => &ack.base,
            Self::Pull(pull) => &pull.base,
            Self::Connection(info) => &info.base,
            Self::Consumer(info) => &info.base,
            Self::Broker(info) => &info.base,
            Self::Transaction(TransactionInfo { base, .. })
            | Self::Session(SessionInfo { base, .. })
            | Self::Producer(ProducerInfo { base, .. })
            | Self::Destination(DestinationInfo { base, .. })
            | Self::Unsubscribe(RemoveSubscriptionInfo { base, .. })
            | Self::Remove(RemoveInfo { base, .. })
            | Self::KeepAlive(KeepAliveInfo { base })
            | Self::Shutdown(ShutdownInfo { base })
            | Self::Response(Response { base, .. })
            | Self::Flush(FlushCommand { base })
            | Self::ConsumerControl(ConsumerControl { base, .. })
            | Self::ConnectionControl(ConnectionControl { base, .. }) => base,
        }
    }
}
