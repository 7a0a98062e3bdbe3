//! The order of work at the end of a turn.

use super::{CLEANUP, Effect, Engine, TICK};
use crate::base::time::{Monotonic, Now};
use crate::context::DestinationId;
use crate::demand::RemoteView;
use crate::mesh::Refreshed;
use crate::message::Kind;
use crate::queues::Target;

/// How many destinations one turn services, before the node applies new events.
const SERVICES_PER_TURN: usize = 1024;

impl Engine {
    /// Moves the messages that the turn's events have made ready, and gives out the effects. Returns when the next
    /// turn is due if no event comes, which may be now.
    pub(crate) fn end_turn(&mut self, now: Now, mut effect: impl FnMut(Effect)) -> Monotonic {
        self.cx.now = now;
        self.run_timers();
        self.refresh_routes();
        let had_requests = self.run_requests(&mut effect);
        self.service_ready();
        self.release_effects(&mut effect);

        // Ask only now: cutting a batch makes room in the next one, which producers may be waiting for.
        let Self { cx, queues, broker, mesh, .. } = self;
        if had_requests || cx.scheduler.ready_count() > 0 || broker.has_work(cx, queues) {
            return now.monotonic;
        }
        let deadlines = [cx.scheduler.deadline(), cx.writes.deadline(), broker.deadline(), mesh.deadline()];
        deadlines.into_iter().flatten().fold(self.next_tick, Monotonic::min)
    }

    fn run_timers(&mut self) {
        let Self { cx, queues, broker, mesh, .. } = self;
        let now = cx.now.monotonic;
        broker.fire_timers(cx, queues);
        cx.scheduler.fire_timers(now);
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            cx.scheduler.shrink();
            queues.tick(cx);
            mesh.tick(cx, queues);
        }
        if now >= self.next_cleanup {
            self.next_cleanup = now + CLEANUP;
            for closed in broker.clean_up(cx, queues, mesh.remote_view(), |destination| mesh.uses(destination)) {
                mesh.forget_destination(closed);
            }
        }
    }

    /// Hands the broker's changed adverts to the mesh, and tells the broker which of them the other nodes know.
    fn refresh_routes(&mut self) {
        let Self { cx, queues, broker, mesh, .. } = self;
        let Refreshed { rerouted, announced } = mesh.refresh_routes(cx, queues, broker.take_advert_changes(cx));
        if let Some(epoch) = announced {
            broker.announced(epoch);
        }
        let all = broker.bridges_need_all_adverts(rerouted).then(|| mesh.remote_adverts());
        broker.inform_bridges(cx, all, mesh.remote_view_mut());
    }

    fn service_ready(&mut self) {
        let Self { cx, queues, broker, mesh, .. } = self;
        broker.prepare(cx, queues, mesh.remote_view_mut());
        // A destination that is woken meanwhile waits for the next turn.
        for _ in 0..cx.scheduler.ready_count().min(SERVICES_PER_TURN) {
            let Some(destination) = self.cx.scheduler.pop_ready() else { break };
            if !self.mesh.holds(destination) {
                self.hand_over_jobs(destination);
                self.service(destination);
            }
        }
        let Self { cx, queues, broker, .. } = self;
        broker.dead_letter_discarded(cx, queues);
    }

    /// Moves a destination's messages as far as they can go now: to local consumers first, then to other nodes. Then
    /// grants credit for more.
    fn service(&mut self, destination: DestinationId) {
        let Self { cx, queues, broker, mesh, .. } = self;
        broker.release_due(cx, queues, destination, mesh.remote_view_mut());
        let plan = mesh.remote_view_mut().plan(destination, &queues[destination].name);
        let receives = mesh.receives(destination);
        let local_done = broker.dispatch(cx, queues, destination, &plan, receives);

        let heir_route = broker.heir().and_then(|heir| mesh.heir_route(heir, &queues[destination].name));
        let sends = !plan.is_empty() || !queues[destination].transit_queues.is_empty();
        if !sends && !receives && heir_route.is_none() {
            return;
        }
        mesh.begin_service(queues, destination);
        // Remote consumers get only what the local ones leave, and nothing of what is due to the heir.
        let include_main = local_done && heir_route.is_none();
        if let Some(route) = heir_route {
            mesh.forward_to_heir(cx, queues, destination, broker.consumers(destination), route);
        }
        if sends {
            mesh.forward(cx, queues, destination, broker.consumers(destination), &plan, include_main);
        }
        if receives {
            mesh.grant_credit(cx, queues, destination, broker, &plan);
        }
        mesh.end_service(destination);
    }

    /// Sends a draining node's scheduled jobs to its heir. If the heir cannot take them now, they run here.
    fn hand_over_jobs(&mut self, destination: DestinationId) {
        let Self { cx, queues, broker, mesh, .. } = self;
        let state = &queues[destination];
        let has_jobs = state.handover.is_some() || (state.scheduled.is_some() && broker.is_draining());
        if !has_jobs || state.name.kind() == Kind::Subscription {
            return;
        }
        let Some(route) = broker.confirmed_heir(cx).and_then(|heir| mesh.job_route(heir, &state.name)) else {
            return broker.recall_jobs(cx, queues, destination);
        };
        let heir = Target { node: route.hop, selector: None };
        let allows = |name: &_| route.filters.iter().all(|filter| filter.allows(name));
        let staged = broker.stage_jobs(cx, queues, destination, &heir, route.message_size, allows);
        mesh.forward_jobs(cx, queues, staged, &heir);
    }

    /// Gives out the frames and outputs that wait for nothing any more, and the turn's requests to the store.
    fn release_effects(&mut self, effect: &mut impl FnMut(Effect)) {
        let Self { cx, queues, broker, mesh, .. } = self;
        mesh.flush(cx, queues, |link| effect(Effect::Link(link)));
        broker.release_outputs(cx, |client, outputs| effect(Effect::Client(client, outputs)));
        queues.read_pages(cx);
        for request in cx.writes.take_requests(cx.now.monotonic) {
            effect(Effect::Store(request));
        }
    }
}
