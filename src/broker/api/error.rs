//! Why the broker refuses a command, or ends a consumer. Clients are shown these texts.

use smol_str::SmolStr;

use crate::message::Destination;
use crate::security::Denial;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("the access rules have changed: {0}")]
    Withdrawn(Denial),
    #[error("client id {0:?} is in use on another connection")]
    ClientIdInUse(SmolStr),
    #[error("client id {0:?} has a form that is kept for bridges")]
    ReservedClientId(SmolStr),
    #[error("the broker name {0:?} is taken by another broker that is linked to the mesh")]
    NameOfBroker(SmolStr),
    #[error("the broker name {0:?} is taken by a node; to allow it, give it as a `broker_name` under `brokers`")]
    NameOfNode(SmolStr),
    #[error("the topology has been reloaded")]
    Reloaded,
    #[error("the limit of {limit} {what} is reached")]
    Limit { what: &'static str, limit: usize },
    #[error("{0} is full, and no room came within its send_timeout")]
    Full(Destination),
    #[error("{size} bytes do not fit the node's disk, which has room for {room}")]
    DiskFull { size: u64, room: u64 },
    #[error("no such transaction is open")]
    NoSuchTransaction,
    #[error("the transaction was rolled back: a part of it failed, or was lost with a connection")]
    RolledBack,
    #[error("the branch has not been prepared")]
    NotPrepared,
    #[error("{0} has a consumer")]
    InUse(Destination),
    #[error("{0} has been deleted")]
    Deleted(Destination),
    #[error("{0} belongs to another connection")]
    NotOwner(Destination),
    #[error("a durable subscription needs a client id")]
    NoClientId,
    #[error("a durable subscription is to one topic, or one pattern of topics")]
    NotDurable,
    #[error("only a queue can be browsed")]
    NotBrowsable,
    #[error("the durable subscription {0:?} has a consumer already")]
    DurableInUse(SmolStr),
    #[error("there is no durable subscription {0:?}")]
    NoSuchDurable(SmolStr),
    #[error("the durable subscription {0:?} was deleted or changed on another node")]
    DurableGone(SmolStr),
    #[error("the subscriber has fallen too far behind on {0}")]
    TooSlow(Destination),
    #[error("{header}: {cause}")]
    Schedule { header: &'static str, cause: String },
    /// Why a request for statistics, or to the scheduler, has failed.
    #[error("{0}")]
    Service(String),
}
