//! The commands that ask a running node, through its admin routes, about the whole mesh, or change something in it.

mod api;
mod arguments;
mod explain;
mod list;
mod messages;
mod nodes;
mod settle;
mod status;

use self::api::Api;
pub(super) use self::arguments::Operation;
use super::Failure;

pub(super) fn run(operation: Operation) -> Result<(), Failure> {
    match operation {
        Operation::Status { admin, node, json } => status::status(&Api::new(admin)?, node, json),
        Operation::Explain { destination, admin, json } => explain::explain(&Api::new(admin)?, &destination, json),
        Operation::Trace { destination, to, admin, json } => explain::trace(&Api::new(admin)?, &destination, to, json),
        Operation::List { what, pattern, node, limit, admin, json } => {
            list::list(&Api::new(admin)?, what, pattern, node, limit, json)
        }
        Operation::Browse { destination, choice, admin, json } => {
            messages::browse(&Api::new(admin)?, &destination, &choice, json)
        }
        Operation::Purge { destination, choice, consent, admin } => {
            messages::act(&Api::new(admin)?, &messages::Act::Purge, &destination, &choice, consent)
        }
        Operation::Move { destination, to, choice, consent, admin } => {
            messages::act(&Api::new(admin)?, &messages::Act::Move(to), &destination, &choice, consent)
        }
        Operation::Retry { destination, choice, consent, admin } => {
            messages::act(&Api::new(admin)?, &messages::Act::Retry, &destination, &choice, consent)
        }
        Operation::Delete { destination, consent, admin } => {
            messages::act(&Api::new(admin)?, &messages::Act::Delete, &destination, &Default::default(), consent)
        }
        Operation::Unsubscribe { client_id, name, consent, admin } => {
            settle::unsubscribe(&Api::new(admin)?, &client_id, &name, consent)
        }
        Operation::SettleBranch { xid, decision, consent, admin } => {
            settle::branch(&Api::new(admin)?, &xid, decision, consent)
        }
        Operation::SettleLink { node, peer, decision, consent, admin } => {
            settle::link(&Api::new(admin)?, &node, &peer, decision, consent)
        }
        Operation::Drain { node, cancel: true, admin, .. } => nodes::resume(&Api::new(admin)?, &node),
        Operation::Drain { node, to, timeout, consent, admin, .. } => {
            nodes::drain(&Api::new(admin)?, &node, to, timeout.map(|timeout| timeout.0), consent)
        }
        Operation::Forget { node, consent, admin } => nodes::forget(&Api::new(admin)?, &node, consent),
        Operation::AcceptStore { node, consent, admin } => nodes::accept_store(&Api::new(admin)?, &node, consent),
        Operation::Reload { node, admin } => nodes::reload(&Api::new(admin)?, node),
    }
}
