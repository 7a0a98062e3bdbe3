//! The sending end of credit: a balance for each destination and target beyond one connection.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::wire::{Control, FlowId, FlowKey, Frame, LOAN, Target};
use crate::message::Destination;
use crate::queues::DestinationId;

/// How many flows may run on a loan that the receiver has not answered yet.
pub(super) const MAX_OPEN_LOANS: u64 = 32;

struct Flow {
    id: FlowId,
    key: FlowKey,
    granted: u64,
    spent: u64,
    need: u64,
    answered: bool,
}

/// What a sender would like to pay for.
#[derive(Clone, Copy)]
pub(super) struct Purchase<'a> {
    pub(super) id: DestinationId,
    pub(super) destination: &'a Destination,
    pub(super) target: &'a Target,
    pub(super) cost: u64,
    pub(super) spill: bool,
    /// A message that has moved before must be asked for, or hung consumers would trade it for ever.
    pub(super) may_borrow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    /// No flow, or nothing in it.
    Empty,
    /// It has asked for more, and not had it.
    Waiting,
    Funded,
}

#[derive(Default)]
pub(super) struct Accounts {
    flows: FxHashMap<DestinationId, BTreeMap<Target, Box<Flow>>>,
    names: FxHashMap<FlowId, (DestinationId, Target)>,
    last_flow: u64,
    open_loans: u64,
    pub(super) loans_allowed: bool,
}

impl Accounts {
    pub(super) fn uses(&self, destination: DestinationId) -> bool {
        self.flows.contains_key(&destination)
    }

    pub(super) fn standing(&self, destination: DestinationId, target: &Target) -> Standing {
        match self.flows.get(&destination).and_then(|flows| flows.get(target)) {
            Some(flow) if flow.granted < flow.need => Standing::Waiting,
            Some(flow) if flow.granted > flow.spent => Standing::Funded,
            _ => Standing::Empty,
        }
    }

    /// Whether the balance covers the purchase. If not, the receiver is asked.
    pub(super) fn afford(&mut self, purchase: Purchase<'_>, output: &mut Vec<Frame>) -> bool {
        let Purchase { id, destination, target, cost, spill, may_borrow } = purchase;
        let flows = self.flows.entry(id).or_default();
        let known = flows.contains_key(target);
        if !known {
            let loan = may_borrow && !spill && cost <= LOAN && self.loans_allowed && self.open_loans < MAX_OPEN_LOANS;
            self.open_loans += u64::from(loan);
            self.last_flow += 1;
            self.names.insert(FlowId(self.last_flow), (id, target.clone()));
            let key = FlowKey { destination: destination.clone(), target: target.clone(), loan, spill };
            let granted = if loan { LOAN } else { 0 };
            let flow = Flow { id: FlowId(self.last_flow), key, granted, spent: 0, need: 0, answered: false };
            flows.insert(target.clone(), Box::new(flow));
        }
        let flow = flows.get_mut(target).expect("it was just opened");
        let need = flow.spent + cost;
        if !known || flow.key.spill != spill || (need > flow.granted && need != flow.need) {
            (flow.need, flow.key.spill) = (need, spill);
            output.push(Frame::Control(Control::Want { flow: flow.id, key: flow.key.clone(), need }));
        }
        need <= flow.granted
    }

    /// Pays what [`Self::afford`] allowed, and returns the flow's line on the waybill.
    pub(super) fn spend(
        &mut self,
        destination: DestinationId,
        target: &Target,
        cost: u64,
    ) -> (FlowId, Option<Box<FlowKey>>) {
        let flow = self.flows.get_mut(&destination).and_then(|flows| flows.get_mut(target));
        let flow = flow.expect("what is spent was afforded");
        flow.spent += cost;
        assert!(flow.spent <= flow.granted, "credit is never overdrawn");
        // The transfer may overtake the `Want` that announces its flow.
        (flow.id, (!flow.answered).then(|| Box::new(flow.key.clone())))
    }

    /// Returns the destination and target that can use the credit.
    pub(super) fn credit(&mut self, id: FlowId, bytes: u64) -> Option<(DestinationId, Target)> {
        let (destination, target) = self.names.get(&id)?.clone();
        let flow = self.flows.get_mut(&destination)?.get_mut(&target)?;
        flow.granted = flow.granted.saturating_add(bytes);
        if !std::mem::replace(&mut flow.answered, true) {
            self.open_loans -= u64::from(flow.key.loan);
        }
        Some((destination, target))
    }

    /// Gives up a flow. Returns its destination and target, which may need a new one.
    pub(super) fn recall(&mut self, id: FlowId, output: &mut Vec<Frame>) -> Option<(DestinationId, Target)> {
        let (destination, target) = self.credit(id, 0)?;
        self.names.remove(&id);
        let flows = self.flows.get_mut(&destination)?;
        let flow = flows.remove(&target)?;
        if flows.is_empty() {
            self.flows.remove(&destination);
        }
        output.push(Frame::Control(Control::Close { flow: id, spent: flow.spent }));
        Some((destination, target))
    }
}
