//! The driver's side of stepping down: it tells the node's other tasks, and knows when they have followed.

use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use crate::store::Standing;

pub(super) struct Presence {
    standing: watch::Sender<Standing>,
    /// Gets a message each time that the links' tasks have been ended.
    links_ended: mpsc::Receiver<()>,
}

/// The ends that the node's other tasks hold.
pub(super) struct Followers {
    pub(super) standing: watch::Receiver<Standing>,
    pub(super) links_ended: mpsc::Sender<()>,
}

impl Presence {
    pub(super) fn new() -> (Self, Followers) {
        let ((standing, followed), (ended, links_ended)) = (watch::channel(Standing::Master), mpsc::channel(1));
        (Self { standing, links_ended }, Followers { standing: followed, links_ended: ended })
    }

    pub(super) fn standing(&self) -> Standing {
        *self.standing.borrow()
    }

    /// Follows the lease, and returns the standing if it has changed. `has_link_events` says whether any are waiting.
    pub(super) fn follow(&mut self, by_lease: Standing, has_link_events: bool) -> Option<Standing> {
        match (self.standing(), by_lease) {
            (Standing::Master, Standing::Master) => return None,
            // A link whose task was ended sends no `Down`, so its `Up` must not reach the engine.
            (_, Standing::Master) if has_link_events || self.links_ended.try_recv().is_err() => return None,
            (_, Standing::Master) => info!("the lock is proved again: opening the ports and links"),
            (Standing::Master, Standing::Suspended) => {
                warn!("the lock cannot be proved: closing the client ports and links; connected clients wait");
            }
            (Standing::Master | Standing::Suspended, Standing::SteppedDown) => {
                warn!("stepping down, since the lock cannot be proved: closing every port, link and client");
            }
            (Standing::Suspended | Standing::SteppedDown, _) => return None,
        }
        self.standing.send_replace(by_lease);
        Some(by_lease)
    }
}
