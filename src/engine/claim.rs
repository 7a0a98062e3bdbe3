//! A store belongs to one mesh. Two meshes may each have a node of one name, and must not mix up their messages.

use bytes::Bytes;

use crate::store::{Op, Recovered, StoreError};

/// The key of the record that holds the mesh's name, as text. No table has the number 0.
pub(super) const KEY: Bytes = Bytes::from_static(b"\0mesh");

/// Makes a store this mesh's, whatever it was before.
pub(crate) fn claim_for(mesh: &str) -> Op {
    Op::Put { key: KEY, value: Bytes::copy_from_slice(mesh.as_bytes()) }
}

/// Refuses the store of another mesh. Returns the claim to one that names no mesh yet.
pub(super) fn check(mesh: &str, recovered: &Recovered) -> Result<Option<Op>, StoreError> {
    match recovered.records.get(&KEY) {
        None => Ok(Some(claim_for(mesh))),
        Some(owner) if owner == mesh => Ok(None),
        Some(owner) => Err(StoreError::Fatal(format!(
            "the store belongs to the mesh {:?}, not to {mesh:?}: give this node a store of its own, or run \
             `ferrymq store adopt` if the mesh has been renamed",
            String::from_utf8_lossy(owner)
        ))),
    }
}
