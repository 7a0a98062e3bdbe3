//! Entry points for the fuzzers, which feed a client's bytes to an adapter without a socket. Each returns the number of
//! commands produced.

use std::slice::Chunks;
use std::sync::Arc;

use bytes::BytesMut;
use tokio::time::Instant;

use super::adapter::{Fault, Phase, ProtocolAdapter};
use super::node_info::NodeInfo;
use super::write_buffer::WriteBuffer;
use super::{openwire, stomp};
use crate::base::time::Timestamp;
use crate::broker::api::{Action, Command, Output};

const MAX_BODY_BYTES: u64 = 1 << 16;

/// Limits the flushes after one command, since a repeating scheduled message would cause them for ever.
const MAX_ROUNDS: usize = 3;

/// Odd, so that frames are cut at all kinds of places.
const READ_BYTES: usize = 61;

pub(crate) fn stomp_session(input: &[u8], broker: impl FnMut(Command) -> Vec<Output>) -> usize {
    play(&mut stomp::Stomp::new(1, MAX_BODY_BYTES), &mut Input::new(input), broker)
}

pub(crate) fn openwire_session(input: &[u8], mut broker: impl FnMut(Command) -> Vec<Output>) -> usize {
    let shared = Arc::new(openwire::SharedState::new(NodeInfo::default(), MAX_BODY_BYTES));
    let (mut adapter, mut input) =
        (openwire::OpenWire::new(shared, ([127, 0, 0, 1], 1).into(), false, 1), Input::new(input));
    let commands = play(&mut adapter, &mut input, &mut broker);
    if adapter.phase() == Phase::HandedOver { play(&mut adapter.into_bridge(), &mut input, broker) } else { commands }
}

struct Input<'a> {
    reads: Chunks<'a, u8>,
    buffer: BytesMut,
}

impl<'a> Input<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { reads: bytes.chunks(READ_BYTES), buffer: BytesMut::new() }
    }
}

fn play(
    adapter: &mut impl ProtocolAdapter,
    input: &mut Input,
    mut broker: impl FnMut(Command) -> Vec<Output>,
) -> usize {
    let (mut write_buffer, mut commands) = (WriteBuffer::default(), 0);
    let mut run = || {
        while adapter.phase() != Phase::HandedOver {
            let translated = match adapter.phase() {
                Phase::Connecting => None,
                _ => adapter.next_command(&mut input.buffer, Timestamp(1), &mut write_buffer)?,
            };
            let mut next = match translated {
                None if adapter.memory_need().is_some() => continue,
                None => adapter.poll(Instant::now(), &|| None, &mut write_buffer)?,
                command => command,
            };
            if next.is_none() {
                let Some(read) = input.reads.next() else { break };
                input.buffer.extend_from_slice(read);
                continue;
            }
            commands += 1;
            for _ in 0..MAX_ROUNDS {
                let Some(command) = next.take() else { break };
                for output in broker(command) {
                    next = answer(adapter, output, &mut write_buffer)?.or(next);
                }
            }
            write_buffer.discard();
        }
        Ok(())
    };
    run().unwrap_or_else(|fault| adapter.report(&fault, &mut write_buffer));
    commands
}

/// Returns the flush that a delivery calls for.
fn answer(
    adapter: &mut impl ProtocolAdapter,
    output: Output,
    write_buffer: &mut WriteBuffer,
) -> Result<Option<Command>, Fault> {
    match output {
        Output::Confirmed(request, reply) => adapter.confirmed(request, reply, write_buffer),
        Output::Refused(request, error) => adapter.refused(request, &error, write_buffer)?,
        Output::NothingLeft(consumer) => adapter.nothing_left(consumer, write_buffer),
        Output::ConsumerEnded(consumer, cause) => adapter.consumer_ended(consumer, &cause, write_buffer)?,
        Output::Deliver(delivery) => {
            adapter.deliver(&delivery, write_buffer);
            return Ok(Some(Action::Flushed(delivery.tag).into()));
        }
        Output::Adverts(update) => adapter.learn(*update, write_buffer),
        Output::Closed => return Err(Fault::new("closed")),
        Output::Credit(_) | Output::Pause(_) | Output::Closing => {}
    }
    Ok(None)
}
