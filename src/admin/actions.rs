//! The routes that settle subscriptions, branches and transfers in doubt, and that drain, forget and reload nodes.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;

use super::handle::AdminHandle;
use super::input::{Body, Caller, NamedNode, NodeFilter, Relayed, Reply, require_mesh_admin};
use super::responses::Reloaded;
use crate::base::identity::NodeName;
use crate::operations::status::Status;
use crate::operations::{Done, DoubtSettled, DrainStarted, Forgotten, RejectionKind, Request, StoreAccepted};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SubscriptionName {
    client_id: String,
    name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BranchDecision {
    node: String,
    xid: String,
    decision: BranchOutcome,
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
enum BranchOutcome {
    Commit,
    Rollback,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DoubtDecision {
    node: String,
    peer: String,
    decision: DoubtOutcome,
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
enum DoubtOutcome {
    Resend,
    Discard,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DrainRequest {
    node: String,
    /// The neighbour that takes over. The default is the nearest.
    heir: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ForgetRequest {
    node: String,
    /// The node that takes over its durable subscriptions. The default is the node that is asked.
    heir: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NamedBroker {
    /// Its name in the topology, or its own.
    broker: String,
}

/// Checks that the caller administers the mesh, and passes the request to `node`, or else to this node.
async fn execute(handle: &AdminHandle, caller: &Caller, node: Option<&str>, request: Request) -> Relayed {
    require_mesh_admin(caller)?;
    handle.ask_at(node, request).await.map(Json)
}

/// Drops a durable subscription, with its messages.
#[utoipa::path(
    post, path = "/subscriptions/drop", operation_id = "dropSubscription", request_body = SubscriptionName,
    responses((status = OK, body = Done))
)]
pub(super) async fn drop_subscription(
    State(handle): State<AdminHandle>,
    caller: Caller,
    Body(body): Body<SubscriptionName>,
) -> Relayed {
    let request = Request::DropSubscription { client_id: body.client_id.into(), name: body.name.into() };
    execute(&handle, &caller, None, request).await
}

/// Commits or rolls back a prepared XA branch.
#[utoipa::path(
    post, path = "/branches/settle", operation_id = "settleBranch", request_body = BranchDecision,
    responses((status = OK, body = Done))
)]
pub(super) async fn settle_branch(
    State(handle): State<AdminHandle>,
    caller: Caller,
    Body(body): Body<BranchDecision>,
) -> Relayed {
    let request = Request::SettleBranch { xid: body.xid, commit: body.decision == BranchOutcome::Commit };
    execute(&handle, &caller, Some(&body.node), request).await
}

/// Resends or discards the transfers in doubt toward a peer that is out of reach.
#[utoipa::path(
    post, path = "/links/settle", operation_id = "settleLink", request_body = DoubtDecision,
    responses((status = OK, body = DoubtSettled))
)]
pub(super) async fn settle_doubt(
    State(handle): State<AdminHandle>,
    caller: Caller,
    Body(body): Body<DoubtDecision>,
) -> Relayed {
    let request =
        Request::SettleDoubt { peer: NodeName::new(&body.peer), resend: body.decision == DoubtOutcome::Resend };
    execute(&handle, &caller, Some(&body.node), request).await
}

/// Starts to drain a node.
#[utoipa::path(post, path = "/nodes/drain", request_body = DrainRequest, responses((status = OK, body = DrainStarted)))]
pub(super) async fn drain(
    State(handle): State<AdminHandle>,
    caller: Caller,
    Body(body): Body<DrainRequest>,
) -> Relayed {
    execute(&handle, &caller, Some(&body.node), Request::Drain(body.heir.as_deref().map(NodeName::new))).await
}

/// Cancels a drain.
#[utoipa::path(post, path = "/nodes/resume", request_body = NamedNode, responses((status = OK, body = Done)))]
pub(super) async fn resume(
    State(handle): State<AdminHandle>,
    caller: Caller,
    Body(NamedNode { node }): Body<NamedNode>,
) -> Relayed {
    execute(&handle, &caller, Some(&node), Request::CancelDrain).await
}

/// Makes the mesh forget a node that is gone for good, and gives its durable subscriptions a new home.
#[utoipa::path(post, path = "/nodes/forget", request_body = ForgetRequest, responses((status = OK, body = Forgotten)))]
pub(super) async fn forget(
    State(handle): State<AdminHandle>,
    caller: Caller,
    Body(ForgetRequest { node, heir }): Body<ForgetRequest>,
) -> Relayed {
    execute(&handle, &caller, heir.as_deref(), Request::Forget(NodeName::new(&node))).await
}

/// Deletes what the nodes keep for an ActiveMQ broker that is gone for good. Fails if a node is out of reach.
#[utoipa::path(
    post, path = "/brokers/forget", operation_id = "forgetBroker", request_body = NamedBroker,
    responses((status = OK, body = Forgotten))
)]
pub(super) async fn forget_broker(
    State(handle): State<AdminHandle>,
    caller: Caller,
    Body(NamedBroker { broker }): Body<NamedBroker>,
) -> Reply<Forgotten> {
    require_mesh_admin(&caller)?;
    let gathered = handle.ask_all::<Forgotten>(None, Request::ForgetBroker(broker.into())).await?;
    if let Some(missing) = gathered.missing.first() {
        let cause = format_args!("node {} has not answered, and may still keep messages for it", missing.node);
        return Err(RejectionKind::Unavailable.because(cause));
    }
    Ok(Json(Forgotten { subscriptions: gathered.answers.iter().map(|(_, it)| it.subscriptions).sum() }))
}

/// Accepts a node's present store as its right one. The node takes up the durable subscriptions of its earlier stores.
#[utoipa::path(
    post, path = "/nodes/accept-store", operation_id = "acceptStore", request_body = NamedNode,
    responses((status = OK, body = StoreAccepted))
)]
pub(super) async fn accept_store(
    State(handle): State<AdminHandle>,
    caller: Caller,
    Body(NamedNode { node }): Body<NamedNode>,
) -> Relayed {
    execute(&handle, &caller, Some(&node), Request::AcceptStore).await
}

/// Has each node read its own topology file again.
#[utoipa::path(post, path = "/nodes/reload", request_body = NodeFilter, responses((status = OK, body = Reloaded)))]
pub(super) async fn reload(
    State(handle): State<AdminHandle>,
    caller: Caller,
    Body(NodeFilter { node }): Body<NodeFilter>,
) -> Reply<Reloaded> {
    require_mesh_admin(&caller)?;
    let mut gathered = handle.ask_all::<()>(node.as_deref(), Request::Reload).await?;
    if !gathered.missing.is_empty() {
        // A node that has left both the mesh and the file does not count as missing.
        let known = handle.ask::<Status>(Request::Summary).await?.nodes;
        let has_left = |name: &str| known.iter().any(|node| node.name == name && node.unlisted && !node.reachable);
        gathered.missing.retain(|missing| !has_left(&missing.node));
    }
    let nodes = gathered.answers.into_iter().map(|(node, ())| node);
    Ok(Json(Reloaded { nodes: nodes.collect(), missing: gathered.missing }))
}
