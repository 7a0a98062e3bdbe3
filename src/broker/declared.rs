//! The destinations that the topology declares. Every node reads them from its file, so none is stored or advertised.

use super::Broker;
use crate::message::{Kind, Pattern, VirtualQueue};

impl Broker {
    /// Opens what the rules declare now, and stops feeding the virtual topics' queues that only `earlier` rules did.
    pub(super) fn declare(&mut self, earlier: &[Pattern]) {
        for pattern in self.declared() {
            if let Some(name) = pattern.exact() {
                let destination = self.open(&name);
                if name.kind() == Kind::Queue {
                    self.queues.main(destination);
                }
            }
            if let Some(queue) = VirtualQueue::of(&pattern) {
                self.count_virtual_queue(&queue, true);
            }
        }
        for queue in earlier.iter().filter_map(VirtualQueue::of) {
            self.count_virtual_queue(&queue, false);
        }
    }

    pub(super) fn declared(&self) -> Vec<Pattern> {
        self.queues.policies().declared().cloned().collect()
    }
}
