//! Reports the destinations that a bridge's user has no right to. The bridge leaves those out, and goes on.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::base::printable::Printable;
use crate::message::Pattern;
use crate::security::{Denial, Principal, Right};

/// A bridge logs this many different problems.
const MAX_LOGGED: usize = 100;

#[derive(Default)]
pub(super) struct Rights {
    /// `None` if the node has dialled, and may do everything.
    principal: Option<Principal>,
    /// Whether the bridge has left something out since the last review.
    has_denied: bool,
    logged: BTreeSet<String>,
    /// A denial that the broker has not been told of.
    pub(super) unreported: Option<Denial>,
}

impl Rights {
    /// Takes up the user's present rights. Returns whether the bridge should check its destinations again.
    pub(super) fn review(&mut self, principal: Option<Principal>) -> bool {
        self.principal = principal;
        std::mem::take(&mut self.has_denied)
    }

    pub(super) fn allow(&mut self, broker: &str, right: Right, pattern: &Pattern) -> bool {
        let Some(Err(denial)) = self.principal.as_ref().map(|it| it.require(right, pattern)) else { return true };
        self.has_denied = true;
        if self.warn(broker, format_args!("{denial}, so those messages do not cross")) {
            self.unreported.get_or_insert(denial);
        }
        false
    }

    /// Logs a problem, unless it has been logged. Returns whether it is new.
    pub(super) fn warn(&mut self, broker: &str, problem: impl Display) -> bool {
        let problem = problem.to_string();
        let is_new = self.logged.len() < MAX_LOGGED && self.logged.insert(problem.clone());
        if is_new {
            tracing::warn!("on the link to the ActiveMQ broker {}: {}", Printable(broker), Printable(&problem));
        }
        is_new
    }
}
