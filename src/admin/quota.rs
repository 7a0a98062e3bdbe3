//! Holds an errand to its limit over the whole mesh. A node knows only its own share, as one of any version does.

use std::time::Duration;

use tokio::time::Instant;

use super::switchboard::{Missing, Poll, Switchboard};
use crate::operations::{Deed, Errand, ErrandReport, Rejection, RejectionKind, Request};

/// No further node is given its turn after this long. With the wait for its answer, that fits an HTTP request.
const TURNS_TIME: Duration = Duration::from_secs(9);

/// The nodes work in turn, each on what the earlier ones have left of the limit. One that has had no turn reports
/// no message, and a `next` to begin at.
pub(super) async fn share_out(mesh: &Switchboard, errand: Errand) -> Result<Poll<ErrandReport>, Rejection> {
    let (began, mut left) = (Instant::now(), errand.limit);
    // A limit of nothing shows which nodes answer, and which have anything to look at. A count would not say that.
    let deed = if errand.deed == Deed::Count { Deed::Show } else { errand.deed.clone() };
    let nothing = Request::Errand(Errand { deed, limit: 0, ..errand.clone() });
    let Poll { answers: idle, mut missing } = mesh.poll::<ErrandReport>(None, nothing).await?;
    let mut answers = Vec::new();
    for (node, idle) in idle {
        if idle.next.is_none() || left == 0 || began.elapsed() >= TURNS_TIME {
            answers.push((node, idle));
            continue;
        }
        match mesh.ask_at::<ErrandReport>(Some(&node), Request::Errand(Errand { limit: left, ..errand.clone() })).await
        {
            Ok(report) => {
                left = left.saturating_sub(report.count);
                answers.push((node, report));
            }
            Err(Rejection { kind, cause }) => {
                // A node that is silent may have used all that was left.
                if kind == RejectionKind::Unavailable {
                    left = 0;
                }
                missing.push(Missing { node, error: cause });
            }
        }
    }
    Ok(Poll { answers, missing })
}
