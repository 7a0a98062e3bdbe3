//! AMQP 0-9-1, for RabbitMQ's durable queues, which the caller makes. It uses one channel, pipelines its sends with
//! publisher confirms, and acknowledges all that one read has brought at once.

use crate::Result;
use crate::protocol::{Event, Protocol};
use crate::wire::{put, take_body};

const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const CONTENT_BODY: u8 = 3;
const FRAME_END: u8 = 0xce;

/// A method's class and number.
type Method = [u8; 4];

const START: Method = [0, 10, 0, 10];
const START_OK: Method = [0, 10, 0, 11];
const TUNE: Method = [0, 10, 0, 30];
const TUNE_OK: Method = [0, 10, 0, 31];
const OPEN: Method = [0, 10, 0, 40];
const OPEN_OK: Method = [0, 10, 0, 41];
const CHANNEL_OPEN: Method = [0, 20, 0, 10];
const CHANNEL_OPEN_OK: Method = [0, 20, 0, 11];
const CHANNEL_CLOSE: Method = [0, 20, 0, 40];
const CHANNEL_CLOSE_OK: Method = [0, 20, 0, 41];
const QOS: Method = [0, 60, 0, 10];
const QOS_OK: Method = [0, 60, 0, 11];
const CONSUME: Method = [0, 60, 0, 20];
const CONSUME_OK: Method = [0, 60, 0, 21];
const PUBLISH: Method = [0, 60, 0, 40];
const DELIVER: Method = [0, 60, 0, 60];
const ACK: Method = [0, 60, 0, 80];
const CONFIRM_SELECT: Method = [0, 85, 0, 10];
const CONFIRM_SELECT_OK: Method = [0, 85, 0, 11];

const EMPTY_TABLE: &[u8] = &[0; 4];
const PREFETCH: u16 = 1000;
const MAX_FRAME_BYTES: u32 = 128 << 10;

/// A body must fit in one frame.
pub const MAX_BODY_BYTES: usize = MAX_FRAME_BYTES as usize - 8;

fn frame(output: &mut Vec<u8>, kind: u8, channel: u8, parts: &[&[u8]]) {
    let length = parts.iter().map(|part| part.len() as u32).sum::<u32>();
    put(output, &[&[kind, 0, channel], &length.to_be_bytes()]);
    put(output, parts);
    output.push(FRAME_END);
}

/// Takes one frame, and returns its payload.
fn take_frame<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
    let Some((&[_, _, _, length @ ..], rest)) = input.split_first_chunk::<7>() else { return Ok(None) };
    *input = rest;
    take_body(input, u32::from_be_bytes(length) as usize, &[FRAME_END])
}

pub struct Amqp {
    name: String,
    /// RabbitMQ confirms one queue's messages in order.
    confirmed: u64,
}

impl Amqp {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), confirmed: 0 }
    }

    /// With its length in front.
    fn queue(&self, destination: usize) -> Vec<u8> {
        let name = format!("{}.{destination}", self.name);
        [&[name.len() as u8], name.as_bytes()].concat()
    }
}

/// The answer to a step of the handshake, if `method` is one.
fn continue_handshake(method: Method) -> Option<Vec<u8>> {
    let mut output = Vec::new();
    let reply = &mut output;
    match method {
        START => frame(reply, METHOD, 0, &[&START_OK, EMPTY_TABLE, b"\x05PLAIN\0\0\0\x0c\0guest\0guest\x05en_US"]),
        TUNE => {
            frame(reply, METHOD, 0, &[&TUNE_OK, &[0, 1], &MAX_FRAME_BYTES.to_be_bytes(), &[0, 0]]);
            frame(reply, METHOD, 0, &[&OPEN, b"\x01/\0\0"]);
        }
        OPEN_OK => frame(reply, METHOD, 1, &[&CHANNEL_OPEN, &[0]]),
        CHANNEL_OPEN_OK => frame(reply, METHOD, 1, &[&QOS, &[0; 4], &PREFETCH.to_be_bytes(), &[0]]),
        QOS_OK => frame(reply, METHOD, 1, &[&CONFIRM_SELECT, &[0]]),
        _ => return None,
    }
    Some(output)
}

impl Protocol for Amqp {
    fn hello(&self, output: &mut Vec<u8>) {
        put(output, &[b"AMQP\0\0\x09\x01"]);
    }

    fn goodbye(&self, output: &mut Vec<u8>) {
        frame(output, METHOD, 1, &[&CHANNEL_CLOSE, &200_u16.to_be_bytes(), &[0; 5]]);
    }

    fn subscribe(&self, output: &mut Vec<u8>, destination: usize) {
        frame(output, METHOD, 1, &[&CONSUME, &[0, 0], &self.queue(destination), &[0, 0], EMPTY_TABLE]);
    }

    fn send(&self, output: &mut Vec<u8>, destination: usize, _sequence: usize, body: &[u8]) {
        const PERSISTENT: &[u8] = &[0x10, 0, 2];
        frame(output, METHOD, 1, &[&PUBLISH, &[0; 3], &self.queue(destination), &[0]]);
        frame(output, CONTENT_HEADER, 1, &[&[0, 60, 0, 0], &(body.len() as u64).to_be_bytes(), PERSISTENT]);
        frame(output, CONTENT_BODY, 1, &[body]);
    }

    fn acknowledge(&self, output: &mut Vec<u8>, ack: &[u8]) {
        const ACK_BYTES: usize = 21;
        // It covers all earlier deliveries, so it replaces one that is not written yet.
        if let Some(last) = output.len().checked_sub(ACK_BYTES).filter(|last| output[last + 7..].starts_with(&ACK)) {
            output.truncate(last);
        }
        frame(output, METHOD, 1, &[&ACK, ack, &[1]]);
    }

    fn parse<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Event<'a>>> {
        let Some(payload) = take_frame(input)? else { return Ok(None) };
        let (&method, arguments) = payload.split_first_chunk().ok_or("a frame has no method")?;
        Ok(Some(match method {
            DELIVER => {
                let (Some(_header), Some(body)) = (take_frame(input)?, take_frame(input)?) else { return Ok(None) };
                let tag = arguments.first().and_then(|&consumer| arguments.get(1 + usize::from(consumer)..)?.get(..8));
                Event::Message { body, ack: tag.ok_or("a delivery has no tag")? }
            }
            ACK => {
                let tag = u64::from_be_bytes(*arguments.first_chunk().ok_or("a confirm has no tag")?);
                let count = tag.checked_sub(self.confirmed).ok_or("confirms came out of order")?;
                self.confirmed = tag;
                Event::Confirmed(count as usize)
            }
            CONFIRM_SELECT_OK | CHANNEL_CLOSE_OK => Event::Answered,
            CONSUME_OK => Event::Reply(Vec::new()),
            _ => Event::Reply(
                continue_handshake(method).ok_or_else(|| format!("the broker sent {}", payload.escape_ascii()))?,
            ),
        }))
    }
}
