//! Lets tests see that the mesh holds on to nothing once traffic has ended.

use super::Mesh;

impl Mesh {
    /// The kinds of state that are left, each with its amount.
    pub(crate) fn leftovers(&self) -> Vec<(&'static str, u64)> {
        let connections = || self.connections.values();
        let counts = [
            ("doubts", self.doubts.len() as u64),
            ("marks of ended connections", self.ended.len() as u64),
            ("notes", self.notes.len() as u64),
            ("traffic", self.traffic.len() as u64),
            ("reserved credit", self.allowance.reserved),
            ("overdrafts", self.allowance.overdrawn.iter().count() as u64),
            ("inflows", connections().map(|link| link.inflows.len() as u64).sum()),
            ("bound transfers", connections().flat_map(|link| &link.lanes).map(|lanes| lanes.bound_count()).sum()),
        ];
        counts.into_iter().filter(|(_, count)| *count > 0).collect()
    }
}
