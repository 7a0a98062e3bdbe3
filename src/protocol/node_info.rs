//! What a node's connections need to know of the topology.

use std::sync::{Arc, Mutex, MutexGuard};

use smol_str::{SmolStr, format_smolstr};
use tokio::sync::watch;

use crate::base::identity::NodeName;
use crate::base::lock::locked;
use crate::message::VirtualNaming;
use crate::topology::{BrokerLink, BrokerSettings, NodeSettings, Topology};

/// Starts the broker id of every node.
pub(super) const NODE_ID_PREFIX: &str = "ID:ferrymq:";

/// What a node tells its clients about itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeInfo {
    pub(crate) name: SmolStr,
    /// The URLs that a `failover:` client may reconnect to. Clones share the list.
    urls: Arc<Mutex<Vec<String>>>,
    mesh: watch::Sender<Arc<MeshInfo>>,
}

/// What a bridge needs to know.
#[derive(Debug, Default)]
pub(super) struct MeshInfo {
    pub(super) node: SmolStr,
    mesh: String,
    pub(super) digest: u64,
    /// Those beside the usual one.
    pub(super) virtual_namings: Vec<VirtualNaming>,
    pub(super) broker_links: Vec<(BrokerLink, BrokerSettings)>,
}

impl MeshInfo {
    fn of(topology: &Topology, name: &NodeName) -> Self {
        let links = topology.broker_links_of(name).map(|link| (link.clone(), topology.brokers[&link.broker].clone()));
        Self {
            node: name.as_str().into(),
            mesh: topology.mesh.clone(),
            digest: topology.digest,
            virtual_namings: topology.policies.virtual_namings.to_vec(),
            broker_links: links.collect(),
        }
    }

    /// The broker id of one run of this node.
    pub(super) fn broker_id(&self, nonce: u64) -> SmolStr {
        format_smolstr!("{NODE_ID_PREFIX}{}:{}-{nonce:016x}", self.mesh, self.node)
    }

    /// Whether a broker id is that of a node of this mesh.
    pub(super) fn is_own_id(&self, id: &str) -> bool {
        id.strip_prefix(NODE_ID_PREFIX).and_then(|rest| rest.split_once(':')).is_some_and(|(mesh, _)| mesh == self.mesh)
    }
}

impl NodeInfo {
    pub(crate) fn of(topology: &Topology, name: &NodeName) -> Self {
        let node_info = Self { name: name.as_str().into(), ..Self::default() };
        node_info.update(topology, name);
        node_info
    }

    pub(super) fn urls(&self) -> MutexGuard<'_, Vec<String>> {
        locked(&self.urls)
    }

    pub(super) fn mesh(&self) -> Arc<MeshInfo> {
        self.mesh.borrow().clone()
    }

    pub(super) fn meshes(&self) -> watch::Receiver<Arc<MeshInfo>> {
        self.mesh.subscribe()
    }

    /// Takes up a new topology, for the connections that are made from now on.
    pub(crate) fn update(&self, topology: &Topology, name: &NodeName) {
        self.mesh.send_replace(Arc::new(MeshInfo::of(topology, name)));
        let (own, mut urls) = (&topology.nodes[name], Vec::new());
        // A client that does not choose at random prefers the first.
        let all = [own].into_iter().chain(topology.nodes.values()).flat_map(NodeSettings::advertised);
        for url in all.filter(|_| own.advertise.is_some()) {
            if !urls.contains(url) {
                urls.push(url.clone());
            }
        }
        *self.urls() = urls;
    }
}
