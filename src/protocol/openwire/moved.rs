//! How `ferrymq migrate` marks its consumers and its messages, for the node to read.

use smol_str::SmolStr;

use super::codec::commands::{BrokerId, ConsumerInfo};
use crate::demand::DurableKey;
use crate::message::{Head, Value};

/// Starts the ids of the command's connections, and fills the broker path of its consumers.
pub(super) const MOVER: &str = "ID:ferrymq-move";

/// Longer than a connector's usual TTL, so that other brokers do not send their messages toward those consumers.
const PATH_LENGTH: usize = 100;

/// The properties that name the one durable subscription that a message is for.
const CLIENT_ID: &str = "ferrymqMovedClientId";
const SUBSCRIPTION: &str = "ferrymqMovedSubscription";

pub(super) fn consumer_path() -> Option<Vec<BrokerId>> {
    Some(vec![BrokerId { value: Some(SmolStr::new_static(MOVER)) }; PATH_LENGTH])
}

pub(super) fn is_movers(info: &ConsumerInfo) -> bool {
    info.broker_path.as_ref().and_then(|path| path.first()).is_some_and(|id| id.value.as_deref() == Some(MOVER))
}

pub(super) fn address_to(key: &DurableKey) -> [(SmolStr, Value); 2] {
    [(CLIENT_ID, &key.client_id), (SUBSCRIPTION, &key.name)]
        .map(|(name, text)| (name.into(), Value::String(text.clone())))
}

/// Removes what [`address_to`] has added.
pub(super) fn take_address(head: &mut Head) -> Option<DurableKey> {
    let (Value::String(client_id), Value::String(name)) = (head.property(CLIENT_ID)?, head.property(SUBSCRIPTION)?)
    else {
        return None;
    };
    let key = DurableKey { client_id: client_id.clone(), name: name.clone() };
    head.properties.retain(|(name, _)| name != CLIENT_ID && name != SUBSCRIPTION);
    Some(key)
}
