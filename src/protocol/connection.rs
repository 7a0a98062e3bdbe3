//! The state of one client connection, in any protocol: flow control, heart-beats and an orderly close.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use tokio::time::Instant;
use tracing::{debug, error};

use super::adapter::{Fault, HeartBeats, Phase, ProtocolAdapter};
use super::client_identity::ClientIdentity;
use super::frame_memory::Grant;
use super::inflation::Inflation;
use super::read_buffer::{MAX_READ_BYTES, ReadBuffer};
use super::services::{self, Call, Next, Services};
use super::write_buffer::WriteBuffer;
use crate::broker::api::{Action, COMMAND_WINDOW, Command, Management, Output, Tag};
use crate::env::Env;
use crate::security::{AuditEvent, Denial, Principal};

pub(super) const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a connection that is ending waits for the broker's confirmations, and then for the client to read them.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// While more than this many bytes of answers are unsent, the client's requests are not read. The broker limits
/// deliveries separately.
pub(super) const MAX_UNREAD_ANSWERS: usize = 32 << 10;

/// A paused connection still reads this much, so that it notices if the client has closed the stream.
const READ_AHEAD_BYTES: usize = MAX_READ_BYTES;

/// How often to write to a client that we have stopped reading, since only a failed write can then show that it has
/// gone.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// After this long without traffic, buffers give their memory back.
const IDLE_AFTER: Duration = Duration::from_secs(1);

/// A read this short is only a heart-beat, and does not count as traffic.
const HEART_BEAT_BYTES: usize = 2;

/// A client is disconnected after this many of its heart-beat intervals pass in silence.
const MISSED_BEATS: u32 = 2;

/// A delivery that is still in the write buffer.
struct Unwritten {
    tag: Tag,
    length: usize,
    /// The value of [`WriteBuffer::written`] at which it has been written completely.
    end: u64,
}

pub(super) struct Connection<D> {
    adapter: D,
    pub(super) identity: ClientIdentity,
    /// A `Connect` whose login has yet to be checked.
    pub(super) pending_connect: Option<Command>,
    pub(super) read_buffer: ReadBuffer,
    pub(super) grant: Grant,
    pub(super) inflation: Inflation,
    pub(super) write_buffer: WriteBuffer,
    pub(super) services: Services,
    /// The next batch for the broker.
    pub(super) commands: Vec<Command>,
    /// How much of the [`COMMAND_WINDOW`] is in use.
    window_used: u64,
    /// The broker has asked for no more commands.
    paused_by_broker: bool,
    /// The commands whose answers the client awaits.
    unanswered: usize,
    deliveries: VecDeque<Unwritten>,
    delivery_bytes: usize,

    /// No more frames are read or delivered. The connection only passes on the broker's remaining answers.
    closing: bool,
    input_ended: bool,
    output_failed: bool,
    fault: Option<Fault>,

    login_deadline: Instant,
    /// Set once the client has failed or gone.
    close_deadline: Option<Instant>,
    /// When the client last sent anything. Time during which we were not reading is added to it.
    last_heard: Instant,
    last_written: Instant,
    /// When the buffers were last used, unless they have shrunk since.
    last_busy: Option<Instant>,
}

impl<D: ProtocolAdapter> Connection<D> {
    pub(super) fn new(
        adapter: D,
        identity: ClientIdentity,
        read_buffer: ReadBuffer,
        grant: Grant,
        inflation: Inflation,
        services: Services,
        login_deadline: Instant,
    ) -> Self {
        Self {
            adapter,
            identity,
            pending_connect: None,
            read_buffer,
            grant,
            inflation,
            write_buffer: WriteBuffer::default(),
            services,
            commands: Vec::new(),
            window_used: 0,
            paused_by_broker: false,
            unanswered: 0,
            deliveries: VecDeque::new(),
            delivery_bytes: 0,
            closing: false,
            input_ended: false,
            output_failed: false,
            fault: None,
            login_deadline,
            close_deadline: None,
            last_heard: Instant::now(),
            last_written: Instant::now(),
            last_busy: None,
        }
    }

    /// Does all the work that is possible without waiting. Returns false when the connection should end.
    pub(super) fn advance(&mut self, env: &Env, now: Instant) -> bool {
        let due = |deadline: Option<Instant>| deadline.is_some_and(|deadline| deadline <= now);
        self.services.start_if_due(|| env.wall_clock());
        // A paused connection still translates in two cases. After the end of the stream, at most one read-ahead is
        // left, and it must not be lost. And memory granted for inflating a body is used at once, since others may be
        // waiting for it.
        if !self.closing && (self.input_ended || self.inflation.is_pending() || !self.is_paused()) {
            self.translate(env, now);
        }
        if self.is_handed_over() {
            return false;
        }
        while !self.closing && self.pending_connect.is_none() {
            match self.adapter.poll(now, &|| self.identity.principal(), &mut self.write_buffer) {
                Ok(Some(command)) => self.take(command, now),
                Ok(None) => break,
                Err(fault) => self.fail(fault, now),
            }
        }
        self.manage_frame_memory(now);
        if self.input_ended && !self.awaits_answer() && !self.inflation.is_pending() {
            if !self.closing && !self.read_buffer.bytes.is_empty() {
                self.adapter.input_truncated(self.read_buffer.bytes.len());
            }
            self.begin_close();
        }
        if due(self.login_due()) {
            self.fail(Fault::new(format_args!("no login within {} seconds", LOGIN_TIMEOUT.as_secs())), now);
        }
        if due(self.shrink_due()) {
            self.shrink(now);
        }
        if due(self.beat_due()) {
            self.adapter.heart_beat(&mut self.write_buffer);
        }
        if self.output_failed {
            self.write_buffer.discard();
        }
        !(due(self.close_due()) || self.closing && (self.unanswered == 0 || self.output_failed))
    }

    pub(super) fn is_handed_over(&self) -> bool {
        self.adapter.phase() == Phase::HandedOver
    }

    pub(super) fn into_parts(self) -> (ReadBuffer, ClientIdentity, D) {
        (self.read_buffer, self.identity, self.adapter)
    }

    pub(super) fn into_fault(self) -> Option<Fault> {
        self.fault
    }

    fn translate(&mut self, env: &Env, now: Instant) {
        if self.read_buffer.bytes.is_empty() && !self.inflation.is_pending() {
            return;
        }
        let (wall_clock, length) = (env.wall_clock(), self.read_buffer.bytes.len());
        let was_pending = self.inflation.is_pending();
        while !self.closing && !self.awaits_answer() && !self.inflation.is_waiting() {
            self.inflation.finish();
            match self.adapter.next_command(&mut self.read_buffer.bytes, wall_clock, &mut self.write_buffer) {
                Ok(Some(command)) => self.take(command, now),
                Ok(None) if let Some(bytes) = self.adapter.memory_need() => self.inflation.ask(bytes),
                Ok(None) => break,
                Err(fault) => self.fail(fault, now),
            }
            // Check the window after each command, since a few compressed bytes can inflate to a large message.
            if self.is_window_full() && !self.input_ended && !self.inflation.is_pending() {
                break;
            }
        }
        // A long frame keeps its memory grant until its body has been inflated.
        if (was_pending || self.read_buffer.bytes.len() < length) && !self.inflation.is_pending() {
            self.grant.release();
        }
    }

    #[inline]
    fn take(&mut self, mut command: Command, now: Instant) {
        match &mut command.action {
            Action::Connect { .. } if self.identity.is_node() => {}
            Action::Connect { takes_over, .. } => {
                *takes_over = self.identity.steals_links;
                return self.pending_connect = Some(command);
            }
            Action::Disconnect => self.closing = true,
            _ if !self.identity.is_logged_in() => return self.fail(Fault::new("the client has not logged in"), now),
            Action::Send(message, options) if options.bridged.is_none() && services::is_request(&message.head) => {
                let Some(principal) = self.identity.principal() else {
                    return self.fail(Fault::new(Denial::Revoked), now);
                };
                let request = command.request;
                let declared_temporaries = options.declared_temporaries;
                command =
                    self.services.submit(Call { request, message: message.clone(), declared_temporaries, principal });
            }
            Action::Send(message, _) => self.identity.stamp_user(message),
            Action::Manage(Management::DeleteDestination(name)) if !name.kind().is_temporary() => {
                self.identity.record(AuditEvent::Admin, format_args!("asked to delete {name}"));
            }
            _ => {}
        }
        self.forward(command);
    }

    fn forward(&mut self, command: Command) {
        if self.commands.last_mut().is_some_and(|last| last.absorb(&command)) {
            return;
        }
        self.window_used += command.cost();
        self.unanswered += usize::from(command.request.is_some());
        self.commands.push(command);
    }

    /// Whether the connection can take a service's next reply now.
    pub(super) fn wants_service(&self) -> bool {
        self.services.is_running() && !self.closing && !self.paused_by_broker && !self.is_window_full()
    }

    pub(super) fn served(&mut self, next: Next, now: Instant) {
        match next {
            Next::Forward(command) => self.forward(command),
            Next::Refuse(output) => {
                self.unanswered += usize::from(matches!(output, Output::Refused(Some(_), _)));
                self.handle(output, now);
            }
        }
    }

    pub(super) fn take_commands(&mut self) -> Vec<Command> {
        let room = Vec::with_capacity(self.commands.len());
        mem::replace(&mut self.commands, room)
    }

    /// Checks the login, and forwards the `Connect`. A refusal ends the connection, so each socket gets only one guess.
    pub(super) async fn log_in(&mut self, connect: Command) -> Option<Arc<Principal>> {
        let outcome = self.identity.log_in(&self.adapter.take_login()).await;
        self.last_heard = Instant::now();
        match &outcome {
            Ok(_) => self.forward(connect),
            Err(denial) => {
                self.fault =
                    self.adapter.refused(connect.request, &denial.clone().into(), &mut self.write_buffer).err();
                self.begin_close();
            }
        }
        outcome.ok()
    }

    /// Requests memory for a long frame, or ends the connection if the frame arrives too slowly while others wait.
    fn manage_frame_memory(&mut self, now: Instant) {
        let length = self.read_buffer.bytes.len();
        if !self.inflation.is_pending() && self.grant.is_too_slow(length, now) {
            let cause = "a long frame came too slowly, while other clients waited for its memory";
            self.identity.record(AuditEvent::Refusal, cause);
            self.fail(Fault::new(cause), now);
        }
        if self.closing {
            self.grant.release();
        } else if !self.is_paused() {
            self.grant.cover(length, self.adapter.announced_length(&self.read_buffer.bytes), now);
        }
    }

    fn is_window_full(&self) -> bool {
        self.window_used + self.adapter.pending_bytes() as u64 >= COMMAND_WINDOW
    }

    /// Whether flow control is pausing the client. That never happens within a long frame, whose memory others may
    /// need.
    fn is_paused(&self) -> bool {
        let is_ahead = self.paused_by_broker
            || self.is_window_full()
            || self.write_buffer.len() > self.delivery_bytes + MAX_UNREAD_ANSWERS;
        (is_ahead && !self.grant.is_active()) || self.inflation.is_pending() || self.awaits_answer()
    }

    /// Whether the client's next frames must wait for the outcome of its login, or of a request to a service.
    fn awaits_answer(&self) -> bool {
        self.adapter.phase() == Phase::Connecting || self.services.holds_input()
    }

    /// Whether reading must stop.
    fn is_full(&self) -> bool {
        !self.closing
            && (self.grant.is_waiting() || (self.is_paused() && self.read_buffer.bytes.len() >= READ_AHEAD_BYTES))
    }

    pub(super) fn wants_input(&self) -> bool {
        !self.input_ended && self.commands.is_empty() && !self.is_full()
    }

    /// Whether we are reading, so that silence can be blamed on the client.
    pub(super) fn is_listening(&self) -> bool {
        !self.closing && !self.is_paused() && self.wants_input()
    }

    pub(super) fn extend_silence_deadline(&mut self, time: Duration) {
        self.last_heard += time;
    }

    pub(super) fn read(&mut self, result: io::Result<usize>, now: Instant) {
        self.last_heard = now;
        if matches!(result, Ok(count) if count > HEART_BEAT_BYTES) {
            self.last_busy = Some(now);
        }
        if self.closing {
            self.read_buffer.bytes.clear();
        }
        if !matches!(result, Ok(1..)) {
            self.input_ended = true;
            self.close_soon(now);
        }
    }

    pub(super) fn wrote(&mut self, result: io::Result<()>, now: Instant) {
        self.last_written = now;
        if result.is_err() {
            // Keep reading: frames that the client sent before it disconnected still count.
            self.output_failed = true;
            return self.close_soon(now);
        }
        self.report_written();
    }

    /// Tells the broker which deliveries have been written to the socket.
    fn report_written(&mut self) {
        let (written, mut last) = (self.write_buffer.written(), None);
        while let Some(delivery) = self.deliveries.pop_front_if(|delivery| delivery.end <= written) {
            self.delivery_bytes -= delivery.length;
            last = Some(delivery.tag);
        }
        if let Some(tag) = last {
            self.commands.push(Action::Flushed(tag).into());
        }
    }

    #[inline]
    pub(super) fn handle(&mut self, output: Output, now: Instant) {
        self.last_busy = Some(now);
        match output {
            Output::Confirmed(request, reply) => {
                self.unanswered = self.unanswered.saturating_sub(1);
                match request {
                    services::BARRIER => self.services.barrier_passed(),
                    _ => self.adapter.confirmed(request, reply, &mut self.write_buffer),
                }
            }
            Output::Refused(request, error) => {
                self.unanswered = self.unanswered.saturating_sub(request.is_some().into());
                self.identity.audit_refusal(&error);
                if let Err(fault) = self.adapter.refused(request, &error, &mut self.write_buffer) {
                    self.fail(fault, now);
                }
            }
            Output::ConsumerEnded(consumer, cause) => {
                self.identity.audit_refusal(&cause);
                if let Err(fault) = self.adapter.consumer_ended(consumer, &cause, &mut self.write_buffer) {
                    self.fail(fault, now);
                }
            }
            // This delivery is never reported as flushed, so the broker will requeue it.
            Output::Deliver(_) if self.output_failed => {}
            Output::Deliver(delivery) => {
                let start = self.write_buffer.len();
                if !self.closing {
                    self.adapter.deliver(&delivery, &mut self.write_buffer);
                }
                let length = self.write_buffer.len() - start;
                self.delivery_bytes += length;
                self.deliveries.push_back(Unwritten { tag: delivery.tag, length, end: self.write_buffer.end() });
                if length == 0 {
                    self.commands.push(Action::Withheld(delivery.tag).into());
                    self.report_written();
                }
            }
            Output::NothingLeft(consumer) => self.adapter.nothing_left(consumer, &mut self.write_buffer),
            Output::Adverts(update) => self.adapter.learn(*update, &mut self.write_buffer),
            Output::Credit(cost) => self.window_used = self.window_used.saturating_sub(cost),
            Output::Pause(paused_by_broker) => self.paused_by_broker = paused_by_broker,
            // A socket reports its deliveries as flushed anyway, so there is nothing to do.
            Output::Closing => {}
            Output::Closed => (self.closing, self.unanswered) = (true, 0),
        }
    }

    /// Enforces the heart-beat deadline. Call it only after a read has found nothing, so that a busy node does not
    /// blame the client.
    pub(super) fn check_silence(&mut self, now: Instant) {
        if self.silence_due().is_some_and(|deadline| deadline <= now) {
            let silence = (now - self.last_heard).as_millis();
            self.fail(Fault::new(format_args!("no heart-beat for {silence} ms")), now);
        }
    }

    fn fail(&mut self, fault: Fault, now: Instant) {
        self.fault.get_or_insert(fault);
        self.begin_close();
        self.close_soon(now);
    }

    /// Called when the node has dropped this client.
    pub(super) fn ended_by_node(&mut self) {
        if !self.closing {
            self.fault = Some(Fault::new("the node ended the session"));
        }
    }

    /// Called after a panic while serving the client, which may have left half a frame in the write buffer.
    pub(super) fn recover_from_panic(&mut self) {
        error!("a bug has ended the connection from {}; the node goes on", self.identity.address());
        self.write_buffer.drop_unsealed();
        self.fault = Some(Fault::new("an internal error has ended this connection; the node's log has the cause"));
    }

    pub(super) fn report_fault(&mut self) {
        if let Some(fault) = &self.fault {
            debug!("closed: {}", fault.cause);
            self.adapter.report(fault, &mut self.write_buffer);
        }
    }

    fn begin_close(&mut self) {
        self.inflation.finish();
        // The connection stays open for its answers. Disconnect now, so that its consumers release their messages.
        if !mem::replace(&mut self.closing, true) && self.unanswered > 0 {
            self.commands.push(Action::Disconnect.into());
        }
    }

    fn close_soon(&mut self, now: Instant) {
        self.close_deadline.get_or_insert(now + CLOSE_TIMEOUT);
    }

    fn shrink(&mut self, now: Instant) {
        self.adapter.shrink();
        self.read_buffer.shrink();
        self.write_buffer.shrink();
        self.deliveries.shrink_to_fit();
        self.commands.shrink_to_fit();
        // The write buffer cannot shrink until it is empty, so try again later.
        self.last_busy = (!self.write_buffer.is_flushed()).then_some(now);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let deadlines = [self.close_due(), self.login_due(), self.beat_due(), self.silence_due(), self.shrink_due()];
        let (grant, adapter) = (self.grant.due(), self.adapter.deadline());
        let others = [grant.filter(|_| !self.inflation.is_pending()), adapter.filter(|_| !self.closing)];
        deadlines.into_iter().chain(others).flatten().min()
    }

    /// The deadline does not apply while a body waits for memory, so that a departed client's last message is not lost.
    fn close_due(&self) -> Option<Instant> {
        self.close_deadline.filter(|_| !self.inflation.is_pending())
    }

    fn heart_beats(&self) -> HeartBeats {
        if let Phase::Open(heart_beats) = self.adapter.phase() { heart_beats } else { HeartBeats::default() }
    }

    fn login_due(&self) -> Option<Instant> {
        let is_awaited =
            self.adapter.phase() == Phase::Handshake || (self.pending_connect.is_none() && self.identity.needs_login());
        (!self.closing && is_awaited).then_some(self.login_deadline)
    }

    fn beat_due(&self) -> Option<Instant> {
        // Half the interval, so that a late timer or a slow network does not make us miss it.
        let beat = self.heart_beats().ours.map(|interval| interval / 2);
        // Writing to a client that has closed causes a TCP reset, which discards its unread frames. So only consumers
        // are probed.
        let probe = (self.is_full() && self.adapter.has_consumers()).then_some(PROBE_INTERVAL);
        let interval = beat.into_iter().chain(probe).min()?;
        (self.write_buffer.is_flushed() && !self.output_failed).then(|| self.last_written + interval)
    }

    fn silence_due(&self) -> Option<Instant> {
        let interval = self.heart_beats().theirs.filter(|_| self.is_listening())?;
        Some(self.last_heard + interval * MISSED_BEATS)
    }

    fn shrink_due(&self) -> Option<Instant> {
        Some(self.last_busy? + IDLE_AFTER)
    }
}
