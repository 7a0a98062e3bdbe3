//! The clients that the engine knows: the key of each, and the channel for its outputs.

use rustc_hash::FxHashMap;
use tokio::sync::mpsc;

use crate::base::slab::{IdPool, Slab};
use crate::broker::api::{ClientKey, Output};
use crate::protocol::ClientNumber;

#[derive(Default)]
pub(super) struct ClientTable {
    keys: FxHashMap<ClientNumber, ClientKey>,
    pool: IdPool,
    channels: Slab<ClientKey, mpsc::UnboundedSender<Vec<Output>>>,
}

impl ClientTable {
    pub(super) fn add(&mut self, number: ClientNumber, outputs: mpsc::UnboundedSender<Vec<Output>>) -> ClientKey {
        let key = ClientKey(self.pool.take());
        self.keys.insert(number, key);
        self.channels.insert(key, outputs);
        key
    }

    /// `None` for a client that the node dropped when it stepped down.
    pub(super) fn key(&self, number: ClientNumber) -> Option<ClientKey> {
        self.keys.get(&number).copied()
    }

    pub(super) fn remove(&mut self, number: ClientNumber) -> Option<ClientKey> {
        let key = self.keys.remove(&number)?;
        self.channels.remove(&key);
        self.pool.release(key.0);
        Some(key)
    }

    /// Closes every client's connection, and returns their keys.
    pub(super) fn remove_all(&mut self) -> Vec<ClientKey> {
        let numbers = Vec::from_iter(self.keys.keys().copied());
        let mut keys = Vec::from_iter(numbers.into_iter().filter_map(|number| self.remove(number)));
        keys.sort_unstable();
        keys
    }

    /// Drops the outputs if the client's task has ended. Its closing event is then already queued.
    pub(super) fn send(&self, key: ClientKey, outputs: Vec<Output>) {
        if let Some(channel) = self.channels.get(&key) {
            let _ = channel.send(outputs);
        }
    }
}
