//! An authenticated client, and what the access rules allow it to do.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use smol_str::SmolStr;

use super::client_certificates::Trust;
use crate::base::lock::locked;
use crate::message::{Pattern, TEMPORARY_ADVISORIES, VirtualNaming};
use crate::topology::{AccessRule, Subject};

/// The group name that matches every user.
pub(super) const EVERYBODY: &str = "*";

pub(super) const HOW_TO_GRANT: &str =
    "a rule under `access` must grant administration, such as {match: \"queue://>\", admin: [GROUP]}";

/// The name of a client that has not logged in, and its one group, as in ActiveMQ.
pub(super) const ANONYMOUS: &str = "anonymous";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Right {
    Read,
    Write,
    /// To delete, purge and move.
    Admin,
}

#[derive(Clone, Debug)]
pub(crate) struct Principal {
    /// None if it is anonymous.
    pub(super) name: Option<SmolStr>,
    pub(super) proof: Proof,
    pub(super) groups: Arc<BTreeSet<SmolStr>>,
    pub(super) rights: Rights,
    /// Tracks the certificate that the connection presented, however the client logged in.
    pub(super) trust: Option<Arc<Trust>>,
}

#[derive(Clone, Debug)]
pub(super) enum Rights {
    /// The node has neither logins nor rules.
    All,
    /// The node has logins, and no rules.
    ReadAndWrite,
    /// With the topology's own namings of virtual topics.
    ByRules(Arc<[AccessRule]>, Arc<[VirtualNaming]>),
}

#[derive(Clone, Debug)]
pub(super) enum Proof {
    None,
    Password,
    Certificate(Subject),
    #[cfg_attr(not(feature = "ldap"), expect(dead_code, reason = "a directory makes it"))]
    Directory(Arc<Membership>),
}

/// A user's groups as LDAP last reported them, or `None` if the user no longer exists. All the user's connections share
/// this.
#[derive(Debug)]
pub(super) struct Membership(Mutex<Option<BTreeSet<SmolStr>>>);

impl Membership {
    #[cfg(feature = "ldap")]
    pub(super) fn new(groups: BTreeSet<SmolStr>) -> Self {
        Self(Mutex::new(Some(groups)))
    }

    pub(super) fn groups(&self) -> Option<BTreeSet<SmolStr>> {
        locked(&self.0).clone()
    }

    /// Stores the groups, and returns whether they changed.
    #[cfg(feature = "ldap")]
    pub(super) fn update(&self, groups: Option<BTreeSet<SmolStr>>) -> bool {
        let mut known = locked(&self.0);
        std::mem::replace(&mut *known, groups) != *known
    }
}

/// A refusal as the client sees it. Only the audit log says whether the name or the password was wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Denial {
    #[error("the user name or password is wrong")]
    Login,
    #[error("too many logins have failed; try again later")]
    Throttled,
    #[error("logins cannot be checked now; try again later")]
    Unavailable,
    #[error("the user or the certificate of this connection is no longer accepted")]
    Revoked,
    #[error("the user {user:?} may not {right} {pattern}")]
    Forbidden { user: SmolStr, right: Right, pattern: Pattern },
    #[error(
        "the user {user:?} may not read {pattern}, which takes in queues of {topics}: that needs `read` on those \
             topics too, or a rule that names their queues, such as queue://Consumer.GROUP.VirtualTopic.>"
    )]
    VirtualTopic { user: SmolStr, pattern: Pattern, topics: Pattern },
    #[error("the user {0:?} is no administrator: {HOW_TO_GRANT}")]
    NoAdministrator(SmolStr),
    #[error("only nodes send to advisory topics")]
    Advisory,
    #[error("this connection id belongs to another user")]
    Taken,
}

impl Principal {
    pub(crate) fn name(&self) -> Option<&SmolStr> {
        self.name.as_ref()
    }

    /// Whether rules limit what it reads and writes.
    pub(crate) fn is_restricted(&self) -> bool {
        matches!(self.rights, Rights::ByRules(..))
    }

    fn shown_name(&self) -> SmolStr {
        self.name.clone().unwrap_or(SmolStr::new_static(ANONYMOUS))
    }

    /// Requires the admin right on at least one destination. Every admin route checks this.
    pub(crate) fn require_administrator(&self) -> Result<(), Denial> {
        let is_one = matches!(self.rights, Rights::All) || self.granted(Right::Admin).next().is_some();
        if is_one { Ok(()) } else { Err(Denial::NoAdministrator(self.shown_name())) }
    }

    /// Requires a right on a destination or pattern. A wildcard must be covered by a single rule. The broker itself
    /// restricts temporary destinations to their owners.
    pub(crate) fn require(&self, right: Right, pattern: &Pattern) -> Result<(), Denial> {
        if !self.is_restricted() {
            return if right == Right::Admin { self.require_administrator() } else { Ok(()) };
        } else if pattern.kind().is_temporary() && right != Right::Admin && self.may_use_temporaries(right) {
            return Ok(());
        }
        let pattern = &pattern.visible();
        let user = || self.shown_name();
        let covering = || self.granted(right).filter(|granted| granted.covers(pattern));
        match right {
            Right::Write if pattern.is_advisory() => Err(Denial::Advisory),
            Right::Read if is_needed_to_connect(pattern) => Ok(()),
            _ if covering().next().is_none() => {
                Err(Denial::Forbidden { user: user(), right, pattern: pattern.clone() })
            }
            // A rule that names a virtual topic's queues is meant to expose the topic.
            Right::Read => self.virtual_namings().try_for_each(|naming| {
                let topics = naming.topics_behind(pattern).filter(|_| !covering().any(|rule| naming.is_named_by(rule)));
                match topics.filter(|topics| self.require(right, topics).is_err()) {
                    Some(topics) => Err(Denial::VirtualTopic { user: user(), pattern: pattern.clone(), topics }),
                    None => Ok(()),
                }
            }),
            _ => Ok(()),
        }
    }

    /// Temporary destinations are open to all, unless some rule mentions them.
    fn may_use_temporaries(&self, right: Right) -> bool {
        let is_ruled = self.rules().iter().any(|rule| rule.pattern.kind().is_temporary());
        !is_ruled || self.granted(right).any(|pattern| pattern.kind().is_temporary())
    }

    fn rules(&self) -> &[AccessRule] {
        if let Rights::ByRules(rules, _) = &self.rights { rules } else { &[] }
    }

    fn virtual_namings(&self) -> impl Iterator<Item = &VirtualNaming> {
        let own = if let Rights::ByRules(_, namings) = &self.rights { &namings[..] } else { &[] };
        own.iter().chain([VirtualNaming::usual()])
    }

    fn granted(&self, right: Right) -> impl Iterator<Item = &Pattern> {
        let granting = self.rules().iter().filter(move |rule| {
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
