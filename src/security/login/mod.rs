//! Checks logins: against the users that the node knows itself, and then against a directory.

#[cfg(feature = "ldap")]
mod directory;
pub(crate) mod properties;
mod realm;
mod throttle;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

pub(crate) use self::realm::Realm;
pub(super) use self::realm::RealmSettings;
use self::throttle::Throttle;
use super::principal::{Denial, Principal};
use crate::env::Env;
use crate::password::{MAX_PASSWORD_BYTES, Secret};
use crate::topology::{Subject, check_user_name};

/// No refusal comes sooner, so that its timing does not tell a wrong name from a wrong password.
const REFUSAL_DELAY: Duration = Duration::from_millis(250);

/// A login that has waited this long for its turn, and for its answer, is refused.
const TIME_LIMIT: Duration = Duration::from_secs(25);

/// Each takes a core and about 19 MiB.
const PARALLEL_HASHES: usize = 2;
const PARALLEL_LOOKUPS: usize = 16;

/// The other end of a connection, before any login.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub(crate) address: SocketAddr,
    /// Of a certificate that has been checked.
    pub(crate) subject: Option<Subject>,
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        Self { address, subject: None }
    }
}

/// A name and a password as a client gave them. Either may be empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Login {
    pub(crate) user: SmolStr,
    pub(crate) password: Secret,
    /// Tried next, if the protocol leaves open how they are to be read.
    pub(crate) otherwise: Option<Box<Login>>,
}

impl Login {
    pub(crate) fn new(user: &str, password: &str) -> Self {
        Self { user: user.into(), password: Secret::new(password), otherwise: None }
    }
}

/// What the client is told, and what the operator is.
pub(super) struct Rejection(pub(super) Denial, pub(super) String);

impl Rejection {
    fn wrong(cause: impl ToString) -> Self {
        Self(Denial::Login, cause.to_string())
    }
}

pub(super) struct Checker {
    env: Env,
    throttle: Throttle,
    hashes: Semaphore,
    lookups: Semaphore,
}

impl Checker {
    pub(super) fn new(env: Env) -> Self {
        let (hashes, lookups) = (Semaphore::new(PARALLEL_HASHES), Semaphore::new(PARALLEL_LOOKUPS));
        Self { env, throttle: Throttle::default(), hashes, lookups }
    }

    pub(super) async fn check(&self, realm: &Realm, peer: &Peer, login: &Login) -> Result<Principal, Rejection> {
        if let Some(principal) = realm.without_password(peer.subject.as_ref(), login.user.is_empty()) {
            return Ok(principal);
        }
        let start = Instant::now();
        let readings = async {
            match (self.check_reading(realm, peer, login).await, &login.otherwise) {
                (Err(Rejection(Denial::Login, _)), Some(other)) => self.check_reading(realm, peer, other).await,
                (outcome, _) => outcome,
            }
        };
        let late = || Rejection(Denial::Unavailable, "too many logins are waiting to be checked".into());
        let outcome = timeout(TIME_LIMIT, readings).await.unwrap_or_else(|_| Err(late()));
        if outcome.is_err() {
            sleep_until(start + REFUSAL_DELAY).await;
        }
        outcome
    }

    async fn check_reading(&self, realm: &Realm, peer: &Peer, login: &Login) -> Result<Principal, Rejection> {
        let Login { user, password, .. } = login;
        match &peer.subject {
            Some(subject) if user.is_empty() => {
                return Err(Rejection::wrong(format_args!("no user has the subject `{subject}`")));
            }
            None if user.is_empty() => return Err(Rejection::wrong("no user name was given")),
            _ => check_user_name(user).map_err(Rejection::wrong)?,
        }
        // A directory would take an empty one for an anonymous bind, and say yes.
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.expose().len()) {
            return Err(Rejection::wrong("the password is empty, or far too long"));
        }

        let known = realm.password_of(user);
        let queue = match known {
            Some(known) => known.filter(|known| known.check_quickly(password).is_none()).map(|_| &self.hashes),
            None => realm.has_directory().then_some(&self.lookups),
        };
        let _turn = match queue {
            Some(queue) => queue.acquire().await.ok(),
            None => None,
        };
        // Only now, or any number of guesses could pass before the first has failed.
        let attempt = self.throttle.admit(peer.address.ip(), user, realm.failed_logins());
        let attempt = attempt.ok_or_else(|| Rejection(Denial::Throttled, "too many logins have failed".into()))?;
        let outcome = match known {
            None => realm.look_up(user, password).await,
            Some(None) => Err(Rejection::wrong("the user logs in only by certificate")),
            Some(Some(known)) => {
                let right = match known.check_quickly(password) {
                    Some(right) => right,
                    None => {
                        let (known, password) = (Arc::clone(known), password.clone());
                        self.env.blocking(move || known.check_slowly(&password)).await
                    }
                };
                right.then(|| realm.by_password(user)).ok_or_else(|| Rejection::wrong("the password is wrong"))
            }
        };
        match &outcome {
            Ok(_) => self.throttle.succeeded(attempt),
            Err(Rejection(Denial::Login, _)) => self.throttle.failed(attempt),
            Err(_) => {}
        }
        outcome
    }
}
