//! Keeps each connection id to one user.
//!
//! A client chooses its own connection id, and that id owns temporary destinations. If another user could take the id,
//! it could read the replies that were meant for the first.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use smol_str::SmolStr;

use crate::broker::counts::Counts;
use crate::demand::{Advert, BEHIND_BRIDGE};
use crate::message::Contents;
use crate::security::Denial;

/// How many past owners of temporary destinations the node remembers.
const MAX_REMEMBERED: usize = 65_536;

/// `None` is an anonymous client.
type User = Option<SmolStr>;

#[derive(Default)]
pub(super) struct ConnectionIds {
    /// The ids in use on this node, each with its user and the number of clients that have it.
    local: BTreeMap<SmolStr, (User, usize)>,
    /// The ids that own temporary destinations on other nodes, with their users.
    remote: BTreeMap<SmolStr, Counts<SmolStr>>,
    /// The user of each id that owns, or once owned, temporary destinations anywhere. A reply may arrive long after
    /// its connection has ended, and the id must not pass to another user in the meantime.
    remembered: BTreeMap<SmolStr, User>,
    /// The same ids by user, oldest first.
    by_user: BTreeMap<User, VecDeque<SmolStr>>,
    /// The owners that other nodes advertised in this turn. Those for which no login follows are anonymous.
    awaiting_login: BTreeSet<SmolStr>,
}

impl ConnectionIds {
    /// Fails if the id belongs to another user, on this node or elsewhere.
    pub(super) fn verify(&self, id: &SmolStr, user: Option<&SmolStr>) -> Result<(), Denial> {
        let mut owners = self.present_owners(id).chain(self.remembered.get(id).map(Option::as_ref));
        if owners.all(|owner| owner == user) { Ok(()) } else { Err(Denial::Taken) }
    }

    /// Fails if a client of the mesh has the id, or if it is remembered for a user that `may_succeed` does not accept.
    pub(super) fn verify_for_bridge(&self, id: &SmolStr, may_succeed: impl Fn(&User) -> bool) -> Result<(), Denial> {
        let is_free = self.present_owners(id).all(|owner| owner == Some(&BEHIND_BRIDGE));
        if is_free && self.remembered.get(id).is_none_or(may_succeed) { Ok(()) } else { Err(Denial::Taken) }
    }

    fn present_owners(&self, id: &SmolStr) -> impl Iterator<Item = Option<&SmolStr>> {
        let remote = self.remote.get(id).into_iter().flat_map(Counts::keys).map(Some);
        remote.chain(self.local.get(id).map(|(owner, _)| owner.as_ref()))
    }

    pub(super) fn claim(&mut self, id: &SmolStr, user: Option<&SmolStr>) {
        self.local.entry(id.clone()).or_insert((user.cloned(), 0)).1 += 1;
    }

    pub(super) fn release(&mut self, id: &SmolStr) {
        if let Some((user, clients @ 2..)) = self.local.remove(id) {
            self.local.insert(id.clone(), (user, clients - 1));
        }
    }

    pub(super) fn learn(&mut self, advert: &Advert, holds: bool) {
        match advert {
            Advert::Owner(id) if holds => _ = self.awaiting_login.insert(id.clone()),
            Advert::Login { connection, user } => {
                let mut users = self.remote.remove(connection).unwrap_or_default();
                users.update(user, holds);
                if !users.is_empty() {
                    self.remote.insert(connection.clone(), users);
                }
                if *user == BEHIND_BRIDGE {
                    self.awaiting_login.remove(connection);
                } else if holds {
                    self.remember(connection, Some(user));
                }
            }
            _ => {}
        }
    }

    pub(super) fn remember_anonymous(&mut self) {
        for id in std::mem::take(&mut self.awaiting_login) {
            self.remember(&id, None);
        }
    }

    /// An id keeps its first user. When the table is full, the user with the most ids loses its oldest, so that one
    /// user cannot push out the others'.
    pub(super) fn remember(&mut self, id: &SmolStr, user: Option<&SmolStr>) {
        if self.remembered.contains_key(id) {
            return;
        }
        self.remembered.insert(id.clone(), user.cloned());
        self.by_user.entry(user.cloned()).or_default().push_back(id.clone());
        if self.remembered.len() > MAX_REMEMBERED {
            let ids = self.by_user.values_mut().max_by_key(|ids| ids.len()).expect("a user was just added");
            for id in ids.drain(..ids.len().div_ceil(8)) {
                self.remembered.remove(&id);
            }
            self.by_user.retain(|_, ids| !ids.is_empty());
        }
    }
}
