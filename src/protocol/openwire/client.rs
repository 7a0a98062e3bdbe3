//! The client's end of an OpenWire connection. Commands are only queued, and [`Client::next`] writes them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use smol_str::SmolStr;
use tokio::io::{ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep_until};

use super::codec::commands::{
    Base, BrokerInfo, ClientKey, ConnectionId, ConnectionInfo, ConsumerInfo, Id, KeepAliveInfo, MessageDispatch,
    NONE_DELIVERED, RemoveInfo, Reply, SessionInfo, ShutdownInfo, Throwable, WireFormatInfo,
};
use super::codec::{Decoder, Encoder, Format, Malformed, Object, values};
use super::handshake::{Framing, MAGIC, NEWEST_VERSION, OLDEST_BRIDGE_VERSION, OLDEST_VERSION, PROVIDER};
use crate::base::password::Secret;
use crate::env::Stream;
use crate::message::Value;
use crate::protocol::adapter::HeartBeats;
use crate::protocol::read_buffer::ReadBuffer;
use crate::protocol::write_buffer::WriteBuffer;

/// The one session of a connection.
pub(super) const SESSION: i64 = 1;

/// ActiveMQ's default. We disconnect from a broker that is silent for twice as long.
const INACTIVITY: Duration = Duration::from_secs(30);

/// The keep-alive interval. A broker may lower [`INACTIVITY`], and this is within a third of any value from three
/// seconds up.
const BEAT: Duration = Duration::from_secs(1);

/// A longer handshake means that the peer speaks another protocol.
const HANDSHAKE_BYTES: usize = 64 << 10;

/// A broker's description of itself includes those of its neighbours.
const GREETING_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the broker closed the connection")]
    Closed,
    #[error("the broker has been silent for {:?}", INACTIVITY * 2)]
    Silent,
    #[error("the broker does not speak OpenWire {OLDEST_VERSION} to {NEWEST_VERSION} on this port")]
    Handshake,
    #[error("the broker is too old: a bridge needs OpenWire {OLDEST_BRIDGE_VERSION} or later")]
    TooOld,
    #[error("the broker sent what cannot be read: {0}")]
    Malformed(String),
    #[error("{cause}")]
    Thrown { class: SmolStr, cause: SmolStr },
}

impl From<Malformed> for ClientError {
    fn from(malformed: Malformed) -> Self {
        const BLOB_MESSAGE: u8 = 29;
        Self::Malformed(match malformed {
            Malformed::Type(BLOB_MESSAGE) => "a blob message, whose body is not in the broker".into(),
            other => other.to_string(),
        })
    }
}

impl From<Option<Throwable>> for ClientError {
    fn from(thrown: Option<Throwable>) -> Self {
        let Throwable { class, message } = thrown.unwrap_or_default();
        let class = class.unwrap_or_default();
        Self::Thrown { cause: message.unwrap_or_else(|| class.clone()), class }
    }
}

impl ClientError {
    pub(super) fn is_class(&self, name: &str) -> bool {
        matches!(self, Self::Thrown { class, .. } if class.ends_with(name))
    }
}

/// Whether the client resends unanswered requests, as one with a `failover:` URL does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Failover {
    No,
    #[cfg(feature = "sim")]
    First,
    Reconnect,
}

pub(super) enum Event {
    Message(Box<MessageDispatch>),
    /// The answer to the request of this number.
    Answer(i32, Result<(), ClientError>),
    /// The broker's durable subscriptions, if it was asked for them.
    Subscriptions(Vec<ConsumerInfo>),
}

pub(super) struct Client {
    reader: ReadHalf<Box<dyn Stream>>,
    writer: WriteHalf<Box<dyn Stream>>,
    input: ReadBuffer,
    output: WriteBuffer,
    decoder: Decoder,
    encoder: Encoder,
    pub(super) id: SmolStr,
    /// The longest frame that the broker takes.
    pub(super) max_frame_bytes: usize,
    /// The broker is a FerryMQ node.
    pub(super) is_node: bool,
    last_request: i32,
    last_heard: Instant,
    next_beat: Instant,
}

impl Client {
    /// Negotiates the simplest format, and logs in. `id` must be unique to this connection.
    pub(super) async fn connect(
        stream: Box<dyn Stream>,
        id: SmolStr,
        client_id: SmolStr,
        login: Option<&(String, Secret)>,
        failover: Failover,
    ) -> Result<Self, ClientError> {
        let mut client = Self::open(stream, id).await?;
        let info = ConnectionInfo {
            base: client.request(),
            connection: Some(client.connection().into()),
            client_id: Some(client_id),
            user: login.map(|(user, _)| user.into()),
            password: login.map(|(_, password)| password.expose().into()),
            fault_tolerant: failover != Failover::No,
            failover_reconnect: failover == Failover::Reconnect,
            ..ConnectionInfo::default()
        };
        client.queue(&info);
        client.answer(info.base.id).await?;
        let session = Some(Arc::new(ClientKey { connection: Some(client.id.clone()), value: SESSION }));
        client.queue(&SessionInfo { base: Base::default(), session });
        Ok(client)
    }

    async fn open(stream: Box<dyn Stream>, id: SmolStr) -> Result<Self, ClientError> {
        let (reader, writer) = tokio::io::split(stream);
        let ((input, output, decoder, encoder), now) = (Default::default(), Instant::now());
        let mut client = Self {
            reader,
            writer,
            input,
            output,
            decoder,
            encoder,
            id,
            max_frame_bytes: usize::MAX,
            is_node: false,
            last_request: 0,
            last_heard: now,
            next_beat: now + BEAT,
        };
        client.handshake().await?;
        Ok(client)
    }

    /// Makes the handshake and reads the broker's description of itself. A bridge takes over from there.
    pub(super) async fn greet(
        stream: Box<dyn Stream>,
    ) -> Result<(Box<dyn Stream>, ReadBuffer, Framing, BrokerInfo), ClientError> {
        let Self { mut reader, writer, mut input, mut decoder, encoder, .. } = Self::open(stream, "".into()).await?;
        if decoder.version() < OLDEST_BRIDGE_VERSION {
            return Err(ClientError::TooOld);
        }
        let info = loop {
            if let Some(info) = decoder.decode(&mut input.bytes, GREETING_BYTES)? {
                break info;
            } else if input.read_from(&mut reader).await? == 0 {
                return Err(ClientError::Closed);
            }
        };
        let heart_beats = HeartBeats { ours: Some(BEAT * 2), theirs: Some(INACTIVITY) };
        Ok((reader.unsplit(writer), input, Framing { decoder, encoder, heart_beats }, info))
    }

    async fn handshake(&mut self) -> Result<(), ClientError> {
        let inactivity = Value::Long(INACTIVITY.as_millis() as i64);
        let options = [
            ("TcpNoDelayEnabled", Value::Bool(true)),
            ("MaxFrameSize", Value::Long(i64::MAX)),
            ("MaxInactivityDuration", inactivity.clone()),
            ("MaxInactivityDurationInitalDelay", inactivity),
        ];
        self.queue(&WireFormatInfo {
            magic: MAGIC,
            version: NEWEST_VERSION,
            options: Some(values::write_map(&options)),
        });
        self.output.flush_to(&mut self.writer).await?;
        let theirs: WireFormatInfo = loop {
            let decoded = self.decoder.decode(&mut self.input.bytes, HANDSHAKE_BYTES);
            if let Some(info) = decoded.map_err(|_| ClientError::Handshake)? {
                break info;
            } else if self.input.read_from(&mut self.reader).await? == 0 {
                return Err(ClientError::Closed);
            }
        };
        if theirs.magic != MAGIC || theirs.version < OLDEST_VERSION {
            return Err(ClientError::Handshake);
        }
        for (name, value) in theirs.options.as_deref().map(values::read_map).transpose()?.unwrap_or_default() {
            match (name.as_str(), value) {
                ("MaxFrameSize", Value::Long(bytes @ 1..)) => {
                    self.max_frame_bytes = bytes.try_into().unwrap_or(usize::MAX)
                }
                ("ProviderName", Value::String(provider)) => self.is_node = provider == PROVIDER,
                _ => {}
            }
        }
        let format = Format { version: theirs.version.min(NEWEST_VERSION), tight: false, cache: 0 };
        (self.decoder, self.encoder) = (Decoder::new(format), Encoder::new(format));
        Ok(())
    }

    pub(super) fn connection(&self) -> ConnectionId {
        ConnectionId { value: Some(self.id.clone()) }
    }

    /// The header for a command that the broker must answer.
    pub(super) fn request(&mut self) -> Base {
        self.last_request = self.last_request.wrapping_add(1);
        Base { id: self.last_request, response_required: true }
    }

    pub(super) fn queue(&mut self, command: &impl Object) {
        self.encoder.encode(command, &mut self.output);
    }

    /// The bytes that are yet to be written.
    pub(super) fn backlog(&self) -> usize {
        self.output.len()
    }

    pub(super) fn is_mid_frame(&self) -> bool {
        !self.input.bytes.is_empty()
    }

    /// Waits for the answer to one request, and discards all other events.
    pub(super) async fn answer(&mut self, request: i32) -> Result<(), ClientError> {
        loop {
            match self.next(true).await? {
                Event::Answer(number, outcome) if number == request => return outcome,
                _ => {}
            }
        }
    }

    /// Waits for the next event, and writes queued commands meanwhile. Without `listening`, it only writes. Safe to
    /// cancel.
    pub(super) async fn next(&mut self, listening: bool) -> Result<Event, ClientError> {
        loop {
            if !listening {
                self.last_heard = Instant::now();
            } else if let Some(event) = self.buffered()? {
                return Ok(event);
            }
            tokio::select! {
                biased;
                written = self.output.write_to(&mut self.writer), if !self.output.is_flushed() => written?,
                count = self.input.read_from(&mut self.reader), if listening => match count? {
                    0 => return Err(ClientError::Closed),
                    _ => self.last_heard = Instant::now(),
                },
                () = sleep_until(self.next_beat) => {
                    if listening && self.last_heard.elapsed() > INACTIVITY * 2 {
                        return Err(ClientError::Silent);
                    }
                    if self.output.is_flushed() {
                        self.queue(&KeepAliveInfo::default());
                    }
                    self.next_beat = Instant::now() + BEAT;
                }
            }
        }
    }

    fn buffered(&mut self) -> Result<Option<Event>, ClientError> {
        loop {
            // Skip `BrokerInfo` undecoded. A client does not need it.
            if let Some((length, [code, ..])) = self.input.bytes.split_first_chunk()
                && BrokerInfo::blank(*code).is_some()
            {
                let length = length.len() + u32::from_be_bytes(*length) as usize;
                if self.input.bytes.len() < length {
                    return Ok(None);
                }
                self.input.bytes.advance(length);
                continue;
            }
            return Ok(Some(match self.decoder.decode(&mut self.input.bytes, i32::MAX as usize)? {
                None => return Ok(None),
                Some(Reply::Dispatch(dispatch)) => Event::Message(dispatch),
                Some(Reply::Response(response)) => Event::Answer(response.request, Ok(())),
                Some(Reply::Subscriptions(list)) => Event::Subscriptions(list.subscriptions.unwrap_or_default()),
                Some(Reply::Vote(response)) => Event::Answer(response.request, Ok(())),
                Some(Reply::Exception(response)) => Event::Answer(response.request, Err(response.exception.into())),
                Some(Reply::Error(error)) => return Err(error.exception.into()),
                Some(Reply::Shutdown(_)) => return Err(ClientError::Closed),
                Some(Reply::ConsumerControl(control)) if control.close => return Err(ClientError::Closed),
                Some(Reply::KeepAlive(_) | Reply::ConnectionControl(_) | Reply::ConsumerControl(_)) => continue,
            }));
        }
    }

    pub(super) async fn close(&mut self) -> Result<(), ClientError> {
        let (base, object) = (self.request(), Some(Id::Connection(self.connection().into())));
        self.queue(&RemoveInfo { base: base.clone(), object, last_delivered: NONE_DELIVERED });
        self.answer(base.id).await?;
        self.queue(&ShutdownInfo::default());
        Ok(self.output.flush_to(&mut self.writer).await?)
    }
}
