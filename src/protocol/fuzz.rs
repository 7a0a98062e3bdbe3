//! Entry points for the fuzzers, which feed a client's bytes to an adapter without a socket. Each returns the number of
//! commands produced.

use std::sync::Arc;

use bytes::BytesMut;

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
    play(stomp::Stomp::new(1, MAX_BODY_BYTES), input, broker)
}

pub(crate) fn openwire_session(input: &[u8], broker: impl FnMut(Command) -> Vec<Output>) -> usize {
    let shared = Arc::new(openwire::SharedState::new(NodeInfo::default(), MAX_BODY_BYTES));
    play(openwire::OpenWire::new(shared, ([127, 0, 0, 1], 1).into(), false, 1), input, broker)
}

fn play(mut adapter: impl ProtocolAdapter, input: &[u8], mut broker: impl FnMut(Command) -> Vec<Output>) -> usize {
    let (mut read_buffer, mut write_buffer, mut commands) = (BytesMut::new(), WriteBuffer::default(), 0);
    let outcome = input.chunks(READ_BYTES).try_for_each(|read| {
        read_buffer.extend_from_slice(read);
        while !matches!(adapter.phase(), Phase::Connecting | Phase::HandedOver) {
            let command = match adapter.next_command(&mut read_buffer, Timestamp(1), &mut write_buffer)? {
                Some(command) => command,
                None if adapter.memory_need().is_some() => continue,
                None => break,
            };
            commands += 1;
            let mut next = Some(command);
            for _ in 0..MAX_ROUNDS {
                let Some(command) = next.take() else { break };
                for output in broker(command) {
                    next = answer(&mut adapter, output, &mut write_buffer)?.or(next);
                }
            }
            write_buffer.discard();
        }
        Ok(())
    });
    outcome.unwrap_or_else(|fault| adapter.report(&fault, &mut write_buffer));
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
