//! The terms in which the broker and the mesh speak of consumers. Both use this module, and neither uses the other.
//!
//! The broker states its consumers as [`Advert`]s, and the mesh floods them. From other nodes' adverts the mesh makes
//! a [`Plan`] for each destination. The [`OwnershipRule`] then decides between local and remote consumers.

mod advert;
mod arrival;
mod bridge;
mod ownership;
mod plan;
mod views;

pub(crate) use self::advert::{
    Advert, AdvertChanges, AdvertEpoch, Demand, Durable, DurableKey, ExclusiveRank, LocalAdverts, StoredInterest,
    selects,
};
pub(crate) use self::arrival::Arrival;
pub(crate) use self::bridge::{
    BEHIND_BRIDGE, BridgeFact, BridgeName, BrokerConsumer, KeptTopics, is_bridge_selector, shown_selector,
};
pub(crate) use self::ownership::{LocalConsumers, OwnershipRule};
pub(crate) use self::plan::{DemandKind, PatternDemand, Plan, RemoteNode, Route};
pub(crate) use self::views::{LocalDemand, LocalView, RemoteView};
