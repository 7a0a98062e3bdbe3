//! Temporary destinations, which live as long as the connection that they are named after.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::Broker;
use super::api::{Refusal, SessionId};
use super::demand::Advert;
use crate::message::Destination;
use crate::queues::Cause;

/// By connection.
#[derive(Default)]
pub(super) struct Temporaries(BTreeMap<SmolStr, BTreeSet<Destination>>);

impl Temporaries {
    pub(super) fn is_owned_here(&self, name: &Destination) -> bool {
        name.owner().and_then(|owner| self.0.get(owner)).is_some_and(|names| names.contains(name))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Destination> {
        self.0.values().flatten()
    }
}

impl Broker {
    /// Makes the destination if it is this session's to make, and says whether it is.
    pub(super) fn own_temporary(&mut self, session: SessionId, name: &Destination) -> Result<bool, Refusal> {
        let connection = self.sessions[&session].connection.clone();
        let own = name.owner() == Some(&connection);
        if own && !self.temporaries.is_owned_here(name) {
            self.open_for_client(name)?;
            let names = self.temporaries.0.entry(connection.clone()).or_default();
            if names.is_empty() {
                self.adverts.add(Advert::Owner(connection));
            }
            names.insert(name.clone());
            self.advise_of_destination(name, true);
        }
        Ok(own)
    }

    pub(super) fn end_temporaries(&mut self, connection: &SmolStr) {
        let Some(names) = self.temporaries.0.remove(connection) else { return };
        self.adverts.remove(Advert::Owner(connection.clone()));
        for name in names {
            self.queues.find(&name).into_iter().for_each(|id| self.queues.purge_destination(id, Cause::Unwanted));
            self.advise_of_destination(&name, false);
        }
    }
}
