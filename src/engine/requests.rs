//! Carries out operators' requests.

use super::admin::{NewRequest, Requester, RunningTask, Task};
use super::authorize::{authorize, authorize_forwarding, restricted_site};
use super::{Effect, Engine};
use crate::base::identity::NodeName;
use crate::broker::{First, RunningScan};
use crate::message::{Destination, Message};
use crate::operations::status::{Status, UsageStatus};
use crate::operations::{
    Answer, Cause, Done, DoubtSettled, DrainStarted, Forgotten, Hop, MAX_ROWS, Rejection, RejectionKind, Request,
    ScanAction, Sent, StoreAccepted, Subject, report,
};

/// What comes next for a request.
enum RequestStep {
    /// Nothing was changed, so the answer leaves at once.
    Read(Answer),
    /// The answer waits until what was changed is durable.
    Changed(Answer),
    Task(Task),
    /// A neighbour takes it from here, over the link to it.
    PassOn(NodeName, Request),
    /// It needs files, so the node carries it out.
    Reload,
}

impl Engine {
    /// Starts the new requests, continues the tasks, and gives out the answers that are due. The routes must be fresh.
    /// Returns whether any request was new, and so may have left work for another turn.
    pub(super) fn run_requests(&mut self, effect: &mut impl FnMut(Effect)) -> bool {
        let (now, new) = (self.cx.now.monotonic, self.admin.take_new());
        let had_requests = !new.is_empty();
        for NewRequest { requester, node, request } in new {
            if let Some(node) = node.filter(|node| node != self.cx.name()) {
                match authorize_forwarding(&self.cx, &node, &request) {
                    Ok(()) => self.admin.forward(&self.cx, &mut self.mesh, requester, node, false, &request),
                    Err(rejection) => self.admin.answer(requester, Err(rejection)),
                }
                continue;
            }
            match self.execute(&requester, request) {
                Err(rejection) => self.admin.answer(requester, Err(rejection)),
                Ok(RequestStep::Read(answer)) => self.admin.answer(requester, answer),
                Ok(RequestStep::Changed(answer)) => self.admin.answer_when_durable(&mut self.cx, requester, answer),
                Ok(RequestStep::Task(task)) => self.admin.start_task(requester, task, now),
                Ok(RequestStep::PassOn(neighbour, request)) => {
                    self.admin.forward(&self.cx, &mut self.mesh, requester, neighbour, true, &request);
                }
                Ok(RequestStep::Reload) => effect(Effect::Reload(requester)),
            }
        }
        for RunningTask { requester, deadline, task } in self.admin.take_tasks() {
            match self.run_task(task, now >= deadline) {
                RequestStep::Task(task) => self.admin.continue_task(RunningTask { requester, deadline, task }),
                RequestStep::Changed(answer) => self.admin.answer_when_durable(&mut self.cx, requester, answer),
                RequestStep::Read(answer) => self.admin.answer(requester, answer),
                RequestStep::PassOn(..) | RequestStep::Reload => unreachable!("a task goes on, or ends with an answer"),
            }
        }
        self.admin.flush(&self.cx, &mut self.mesh, |number, answer| effect(Effect::Answer(number, answer)));
        had_requests
    }

    fn execute(&mut self, requester: &Requester, request: Request) -> Result<RequestStep, Rejection> {
        let Self { cx, queues, broker, mesh, .. } = self;
        authorize(cx, mesh, requester, &request)?;
        Ok(match request {
            Request::Status => RequestStep::Read(report(self.status())),
            Request::Summary => RequestStep::Read(report(self.summary())),
            Request::List(subject, listing) => RequestStep::Read(match subject {
                Subject::Destinations => report(broker.reports().list_destinations(cx, queues, &listing)),
                Subject::Consumers => report(broker.reports().list_consumers(&listing)),
                Subject::Connections => report(broker.reports().list_connections(&listing)),
                Subject::Subscriptions => report(broker.reports().list_subscriptions(queues, &listing)),
                Subject::Branches => report(broker.reports().list_branches(&listing)),
            }),
            Request::Explain(destination) => RequestStep::Task(Task::Explain(destination)),
            Request::Probe { destination, target, links } => self.probe(destination, target, links)?,
            Request::Scan(scan) if scan.action == ScanAction::Move(scan.destination.clone()) => {
                return Err(RejectionKind::Invalid.because("messages cannot be moved to where they are"));
            }
            Request::Scan(scan) => {
                RequestStep::Task(Task::Scan(Box::new(RunningScan::new(scan, restricted_site(cx, requester)))))
            }
            Request::Send(head, body) => {
                let id = broker.send_for_operator(cx, queues, Message { head: *head, body }, mesh.remote_view_mut())?;
                RequestStep::Changed(report(Sent { id: id.to_string() }))
            }
            Request::DropSubscription { client_id, name } => {
                broker.drop_subscription(cx, queues, client_id, name)?;
                RequestStep::Changed(report(Done {}))
            }
            Request::SettleBranch { xid, commit } => {
                broker.settle_branch(cx, queues, &xid, commit, mesh.remote_view_mut())?;
                RequestStep::Changed(report(Done {}))
            }
            Request::SettleDoubt { peer, .. } if mesh.can_reach(&peer) => {
                return Err(RejectionKind::Conflict
                    .because(format_args!("{peer} is within reach, and settles its doubts itself")));
            }
            Request::SettleDoubt { peer, resend } => {
                RequestStep::Changed(report(DoubtSettled { count: mesh.settle_doubts(cx, queues, &peer, resend) }))
            }
            Request::Drain(wanted) => {
                let wanted = wanted.or_else(|| broker.heir().cloned());
                let heir = mesh.choose_heir(cx, wanted, |peer| broker.barred_subscription(cx, peer))?;
                broker.start_drain(cx, heir.clone()).map_err(|earlier| {
                    RejectionKind::Conflict.because(format_args!("it is being drained to {earlier}; cancel that first"))
                })?;
                RequestStep::Changed(report(DrainStarted { heir: heir.to_string() }))
            }
            Request::CancelDrain => {
                broker.cancel_drain(cx);
                RequestStep::Changed(report(Done {}))
            }
            Request::DrainBlockers(draining_node) => {
                let mut blockers = broker.reports().drain_blockers(cx, queues, &draining_node);
                mesh.add_drain_blockers(cx, queues, &draining_node, &mut blockers);
                RequestStep::Read(report(blockers))
            }
            Request::Forget(node) => {
                mesh.require_gone(cx, &node)?;
                let subscriptions = broker.inherit(cx, queues, &node)?;
                RequestStep::Task(Task::Forget { node, subscriptions, inherited: cx.writes.sync_barrier() })
            }
            Request::ForgetBroker(name) => {
                RequestStep::Changed(report(Forgotten { subscriptions: broker.forget_broker(cx, queues, &name) }))
            }
            Request::AcceptStore => {
                RequestStep::Changed(report(StoreAccepted { subscriptions: broker.accept_store(cx, queues) as u64 }))
            }
            Request::Reload => RequestStep::Reload,
        })
    }

    /// The status without its destinations.
    fn summary(&self) -> Status {
        let Self { cx, queues, broker, mesh, .. } = self;
        let (usage, limits) = (queues.usage(), cx.limits());
        Status {
            node: cx.name().to_string(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            draining: broker.is_draining(),
            nodes: mesh.node_status(),
            links: mesh.link_status(),
            brokers: broker.reports().broker_status(cx),
            destinations: Vec::new(),
            connections: broker.reports().connection_count(),
            blocked: broker.reports().blocked_count(),
            store_open: queues.capacity(cx).takes_stored_messages(),
            store_stuck: cx.health.stuck().map(|trouble| trouble.to_string()),
            messages: usage.depth,
            usage: UsageStatus { memory: usage.memory(), store: usage.stored },
            limits: UsageStatus { memory: limits.memory, store: limits.store },
            ignored_acks: cx.counters.ignored_acks,
            dropped: cx.counters.dropped,
            certificates: self.certificates.clone(),
            store_damaged: cx.health.damage.found,
            replicas: self.replicas.clone(),
            missing_subscriptions: broker.missing_subscriptions(cx, cx.name()),
            resends: broker.reports().resends_dropped(),
        }
    }

    pub(super) fn status(&self) -> Status {
        let Self { cx, queues, broker, .. } = self;
        Status { destinations: broker.reports().destination_status(cx, queues), ..self.summary() }
    }

    /// Answers a probe that has crossed all its `links` or reached its target, and passes any other on.
    fn probe(&mut self, destination: Destination, target: NodeName, links: u16) -> Result<RequestStep, Rejection> {
        let own = self.cx.name();
        let Some(links) = links.checked_sub(1).filter(|_| target != *own) else {
            let depth = self.queues.find(&destination).map_or(0, |id| self.queues[id].usage.depth);
            return Ok(RequestStep::Read(report(Hop { node: own.to_string(), depth })));
        };
        let hop = self.mesh.next_hop(&destination, &target).map_err(|obstacle| {
            let why = if obstacle == Cause::Filter { "a link's filter or direction bars" } else { "a link is down on" };
            RejectionKind::Conflict.because(format_args!("{why} every way from {own} to {target}"))
        })?;
        Ok(RequestStep::PassOn(hop, Request::Probe { destination, target, links }))
    }

    /// Does one step of a task. If it is `overdue`, it answers with what it has.
    fn run_task(&mut self, task: Task, overdue: bool) -> RequestStep {
        let Self { cx, queues, broker, mesh, .. } = self;
        match task {
            Task::Scan(mut scan) => match broker.run_scan(cx, queues, &mut scan, mesh.remote_view_mut()) || overdue {
                true if scan.only_reads() => RequestStep::Read(report(scan.finish())),
                true => RequestStep::Changed(report(scan.finish())),
                false => RequestStep::Task(Task::Scan(scan)),
            },
            Task::Forget { inherited, .. } if !cx.writes.is_done(inherited) => RequestStep::Task(task),
            Task::Forget { node, subscriptions, .. } => {
                if let Err(rejection) = mesh.require_gone(cx, &node) {
                    return RequestStep::Read(Err(rejection));
                }
                if let Some(received) = mesh.forget_node(cx, queues, &node) {
                    self.handle_received(received);
                }
                // The copies for the node are due to its heir at once.
                self.cx.wake_all();
                RequestStep::Changed(report(Forgotten { subscriptions }))
            }
            Task::Explain(destination) => {
                let related = broker.reports().related(&destination).into_iter().take(MAX_ROWS);
                let firsts: Vec<_> =
                    related.map(|name| (broker.reports().first_waiting(cx, queues, &name), name)).collect();
                if !overdue && firsts.iter().any(|(first, _)| matches!(first, First::Later)) {
                    return RequestStep::Task(Task::Explain(destination));
                }
                let holdings = firsts.iter().map(|(first, name)| {
                    let first = if let First::Found(head) = first { Some(&**head) } else { None };
                    let mut holding = broker.reports().holding(cx, queues, name, first);
                    mesh.explain(queues, name, first, &mut holding);
                    holding
                });
                RequestStep::Read(report(holdings.collect::<Vec<_>>()))
            }
        }
    }
}
