//! Who a client has proved to be, and what the access rules let it do.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, LazyLock};

use smol_str::SmolStr;

use crate::message::{Kind, Pattern, TEMPORARY_ADVISORIES, VirtualQueue};
use crate::topology::{AccessRule, Subject};

/// As a group in a rule.
const EVERYBODY: &str = "*";

/// The name of a client that has not logged in, and its one group, as in ActiveMQ.
pub(super) const ANONYMOUS: &str = "anonymous";

/// Every queue that a virtual topic can feed.
static VIRTUAL_QUEUES: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::new(Kind::Queue, "Consumer.*.VirtualTopic.*.>").expect("a valid pattern"));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Right {
    Read,
    Write,
    /// To delete, purge and move.
    Admin,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Principal {
    /// None if it is anonymous.
    pub(super) name: Option<SmolStr>,
    pub(super) proof: Proof,
    pub(super) groups: Arc<BTreeSet<SmolStr>>,
    /// None if it may do everything.
    pub(super) rules: Option<Arc<[AccessRule]>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Proof {
    None,
    Password,
    Certificate(Subject),
    /// With the groups that the directory gave.
    #[cfg_attr(not(feature = "ldap"), expect(dead_code, reason = "a directory makes it"))]
    Directory(BTreeSet<SmolStr>),
}

/// What a client is told. Only the audit log says whether it was the name or the password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("the user name or password is wrong")]
    Login,
    #[error("too many logins have failed; try again later")]
    Throttled,
    #[error("logins cannot be checked now; try again later")]
    Unavailable,
    #[error("the user of this connection may no longer log in")]
    Revoked,
    #[error("the user {user:?} may not {right} {pattern}")]
    Forbidden { user: SmolStr, right: Right, pattern: Pattern },
    #[error(
        "the user {user:?} may not read {pattern}, which takes in queues of {topics}: that needs `read` on those \
             topics too, or a rule for queue://Consumer.GROUP.VirtualTopic.>"
    )]
    VirtualTopic { user: SmolStr, pattern: Pattern, topics: Pattern },
    #[error("only nodes send to advisory topics")]
    Advisory,
    #[error("this connection id belongs to another user")]
    Taken,
}

impl Principal {
    pub(crate) fn name(&self) -> Option<&SmolStr> {
        self.name.as_ref()
    }

    pub(crate) fn is_restricted(&self) -> bool {
        self.rules.is_some()
    }

    /// Whether it administers any destination, which the admin routes ask of everybody.
    pub(crate) fn is_administrator(&self) -> bool {
        !self.is_restricted() || self.granted(Right::Admin).next().is_some()
    }

    /// One rule must cover all of a wildcard. The broker itself keeps temporary destinations to their owners.
    pub(crate) fn require(&self, right: Right, pattern: &Pattern) -> Result<(), Denial> {
        if !self.is_restricted() || (pattern.kind().is_temporary() && right != Right::Admin) {
            return Ok(());
        }
        let pattern = &pattern.visible();
        let user = || self.name.clone().unwrap_or(SmolStr::new_static(ANONYMOUS));
        let covering = || self.granted(right).filter(|granted| granted.covers(pattern));
        match right {
            Right::Write if pattern.is_advisory() => Err(Denial::Advisory),
            Right::Read if is_needed_to_connect(pattern) => Ok(()),
            _ if covering().next().is_none() => {
                Err(Denial::Forbidden { user: user(), right, pattern: pattern.clone() })
            }
            Right::Read if pattern.overlaps(&VIRTUAL_QUEUES) && !covering().any(names_virtual_topics) => {
                let topics = VirtualQueue::topics_behind(pattern);
                self.require(right, &topics).map_err(|_| Denial::VirtualTopic {
                    user: user(),
                    pattern: pattern.clone(),
                    topics,
                })
            }
            _ => Ok(()),
        }
    }

    fn granted(&self, right: Right) -> impl Iterator<Item = &Pattern> {
        let granting = self.rules.iter().flat_map(|rules| rules.iter()).filter(move |rule| {
            let groups = match right {
                Right::Read => &rule.read,
                Right::Write => &rule.write,
                Right::Admin => &rule.admin,
            };
            groups.iter().any(|group| group == EVERYBODY || self.groups.contains(group))
        });
        granting.map(|rule| &rule.pattern)
    }
}

/// ActiveMQ's Java client subscribes to these as it connects.
fn is_needed_to_connect(pattern: &Pattern) -> bool {
    pattern.is_advisory() && TEMPORARY_ADVISORIES.contains(&pattern.name())
}

/// Whoever wrote such a rule meant to give the topics' messages away.
fn names_virtual_topics(rule: &Pattern) -> bool {
    rule.name().split('.').nth(2) == Some("VirtualTopic")
}

impl fmt::Display for Right {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Read => "read",
            Self::Write => "write to",
            Self::Admin => "administer",
        })
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => formatter.write_str("anonymously"),
            Self::Password => formatter.write_str("by password"),
            Self::Certificate(subject) => write!(formatter, "by the certificate of `{subject}`"),
            Self::Directory(_) => formatter.write_str("by the directory"),
        }
    }
}
