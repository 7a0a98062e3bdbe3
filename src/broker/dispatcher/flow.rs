//! Flow control: which consumers have room for another delivery, and how much the mesh should therefore bring here.

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use super::Dispatcher;
use super::backpressure::has_too_many_delayed;
use super::binding::State;
use super::state_index::List;
use super::wait_list::{BindingKey, Limit};
use crate::broker::api::Output;
use crate::broker::clients::{Clients, ConsumerKey};
use crate::broker::destinations::Destinations;
use crate::context::{Context, DestinationId};
use crate::demand::LocalDemand;
use crate::queues::{Role, Subqueues};
use crate::selector::Selector;
use crate::store::BatchId;
use crate::topology::SlowSubscribers;

impl Dispatcher {
    /// Whether a binding may get another delivery. If not, this arranges for it to be tried again when it may.
    pub(super) fn has_room_or_wait(
        &mut self,
        cx: &Context,
        queues: &Subqueues,
        destinations: &Destinations,
        key: BindingKey,
    ) -> bool {
        let set = self.sets.get_mut(&key.destination).expect("a destination with a binding has a consumer set");
        let binding = set.binding_mut(key.serial);
        let (ConsumerKey { client, id }, queue, wait_lists) =
            (binding.consumer, binding.queue, &mut binding.wait_lists);
        let receiver = self.receivers.get_mut(&client).expect("a binding's client is connected");
        let consumer = &receiver.consumers[&id];
        if destinations.drains().is_draining() && queues[queue].role == Role::Main {
            // Cancelling the drain wakes every destination.
            set.mark_ready(key.serial);
        } else if !self.backpressure.has_window(cx, receiver) {
            receiver.waiters.join(Limit::Window, key, wait_lists);
        } else if has_too_many_delayed(cx, self.leases.delayed().len(), queues, queue) {
            self.backpressure.throttle(key, wait_lists);
        } else if !consumer.has_prefetch() {
            receiver.consumer_mut(id).waiters.join(Limit::Prefetch, key, wait_lists);
        } else if self.backpressure.throttles(cx, queues, receiver, consumer) {
            // Room may come from other consumers' acknowledgements, or from its own.
            self.backpressure.throttle(key, wait_lists);
            receiver.consumer_mut(id).waiters.join(Limit::Prefetch, key, wait_lists);
        } else {
            return true;
        }
        set.set_state(key.serial, State::Busy);
        false
    }

    /// Wakes some of the bindings that now have room. Call once a turn, before the dispatches.
    pub(crate) fn wake_bindings(&mut self, cx: &mut Context, queues: &Subqueues) {
        self.backpressure.wake_bindings(cx, queues, &mut self.receivers, &mut self.sets);
    }

    pub(crate) fn set_prefetch(&mut self, key: ConsumerKey, prefetch: u32) {
        if let Some(consumer) = self.receivers.get_mut(&key.client).and_then(|it| it.consumers.get_mut(&key.id)) {
            consumer.subscription.prefetch = prefetch;
            self.backpressure.wake_consumer(key, consumer);
        }
    }

    /// Lets a consumer have one message beyond its prefetch, if one comes within the timeout.
    pub(crate) fn pull(&mut self, cx: &mut Context, key: ConsumerKey, timeout: Option<Duration>) {
        let Some(consumer) = self.receivers.get_mut(&key.client).and_then(|it| it.consumers.get_mut(&key.id)) else {
            return;
        };
        self.pulls.cancel(key, &mut consumer.pull);
        consumer.pull = Some(self.pulls.start(key, cx.now.monotonic, timeout));
        self.wake_all_bindings(cx, key);
    }

    fn wake_all_bindings(&mut self, cx: &mut Context, key: ConsumerKey) {
        let consumer = &self.receivers[&key.client].consumers[&key.id];
        for destination in &consumer.destinations {
            let set = self.sets.get_mut(destination).expect("a destination with a binding has a consumer set");
            set.mark_ready(consumer.serial);
            cx.wake(*destination);
        }
    }

    /// Redelivers the messages whose delay is over, and tells the consumers whose pulls have timed out.
    pub(crate) fn fire_timers(&mut self, cx: &mut Context, queues: &mut Subqueues, clients: &mut Clients) {
        self.leases.redeliver_due(cx, queues);
        let now = cx.now.monotonic;
        while let Some(key) = self.pulls.pop_due(now) {
            let receiver = self.receivers.get_mut(&key.client).expect("a pull ends with its consumer");
            let consumer = receiver.consumer_mut(key.id);
            let mut bindings = consumer.destinations.iter().map(|id| self.sets[id].binding(consumer.serial));
            let is_searching =
                bindings.any(|it| !it.is_starved() && (it.is_replaying() || !queues[it.queue].is_empty()));
            if is_searching && consumer.pull.as_mut().is_some_and(|pull| self.pulls.extend(key, pull, now)) {
                continue;
            }
            consumer.pull = None;
            // The next dispatch tells the mesh that the consumer no longer wants a message.
            self.wake_all_bindings(cx, key);
            clients.send(key.client, Output::NothingLeft(key.id), BatchId::default());
        }
    }

    /// How readily the consumers that a flow with this selector feeds take messages. It is current after a dispatch.
    pub(crate) fn demand(
        &mut self,
        cx: &Context,
        queues: &Subqueues,
        destinations: &Destinations,
        destination: DestinationId,
        selector: Option<&Selector>,
    ) -> LocalDemand {
        let state = &queues[destination];
        let fans_out = destinations.fans_out(&state.name);
        // Only a queue has a flow for each selector.
        let only = Some(selector).filter(|_| !fans_out && !state.name.kind().is_temporary());
        let starved = self.has_starved(cx, queues, destinations, destination, only);
        let set = self.sets.get_or_default(destination);
        let totals = only.map_or(set.totals(), |selector| set.totals_for(selector));
        let drained = if fans_out { set.most_delivered() } else { totals.delivered_cost };
        let mut demand = LocalDemand { present: totals.consumers > 0, starved, drained };

        // A topic that stores or drops its messages takes them as fast as they come, within the limits.
        let stores =
            fans_out && (state.history.is_some() || destinations.durables().bindings(&state.name).next().is_some());
        if stores || (fans_out && (!demand.present || state.policy.slow_subscribers != SlowSubscribers::Wait)) {
            (demand.starved, demand.drained) = (true, set.arrived_cost);
        }
        // These destinations will have consumers. If their flows were recalled meanwhile, each would reopen with new
        // initial credit.
        demand.present |= stores || destinations.temporaries().is_owned_here(&state.name);
        demand
    }

    /// Whether a consumer has room and nothing here to take. With `only`, it must have exactly that selector.
    fn has_starved(
        &mut self,
        cx: &Context,
        queues: &Subqueues,
        destinations: &Destinations,
        destination: DestinationId,
        only: Option<Option<&Selector>>,
    ) -> bool {
        while let Some(set) = self.sets.get(&destination) {
            let idle = only.map_or_else(|| set.listed(List::Idle).next(), |selector| set.idle_with(selector));
            let Some(idle) = idle.filter(|idle| !queues[idle.queue].has_unoffered(set.unfinished)) else { break };
            // Deliveries from another destination may have used up its room since. It then stops being idle.
            if self.has_room_or_wait(cx, queues, destinations, BindingKey { destination, serial: idle.serial }) {
                return true;
            }
        }
        false
    }

    /// The selectors whose consumers' demand may have changed since the last call.
    pub(crate) fn take_changed_selectors(&mut self, destination: DestinationId) -> BTreeSet<Selector> {
        match self.sets.get_mut(&destination) {
            Some(set) if set.unfinished => set.tried_selectors.clone(),
            Some(set) => mem::take(&mut set.tried_selectors),
            None => BTreeSet::new(),
        }
    }
}
