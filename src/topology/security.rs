//! Who may come in, what they may do, and the keys of TLS listeners. Files are only named here, never read.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::{Address, Subject};
use crate::base::identity::NodeName;
use crate::base::password::Secret;
use crate::message::{Pattern, VirtualNaming};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SecuritySettings {
    /// None if the file asks for no login.
    pub(crate) logins: Option<Logins>,
    /// None if everybody may do everything.
    pub(crate) access: Option<Arc<[AccessRule]>>,
    /// The group of clients that give no name, if it is not the usual one.
    pub(crate) anonymous_group: Option<SmolStr>,
    /// A copy of those in the policies, since a virtual topic's queue exposes the topic.
    pub(crate) virtual_namings: Arc<[VirtualNaming]>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Logins {
    pub(crate) users: Vec<User>,
    /// `NAME=PASSWORD`.
    pub(crate) users_file: Option<PathBuf>,
    /// `NAME=SUBJECT`.
    pub(crate) subjects_file: Option<PathBuf>,
    /// `GROUP=NAME,NAME`.
    pub(crate) groups_file: Option<PathBuf>,
    pub(crate) ldap: Option<LdapSettings>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct User {
    pub(crate) name: SmolStr,
    pub(crate) password: Option<SecretSource>,
    pub(crate) subject: Option<Subject>,
    pub(crate) groups: Vec<SmolStr>,
    pub(crate) nodes: NodeScope,
}

/// The groups that have each right on some destinations. `*` stands for everybody.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AccessRule {
    /// A pattern of a temporary kind stands for all temporary destinations.
    pub(crate) pattern: Pattern,
    pub(crate) read: Vec<SmolStr>,
    pub(crate) write: Vec<SmolStr>,
    pub(crate) admin: Vec<SmolStr>,
    pub(crate) nodes: NodeScope,
}

/// The nodes on which a user or a rule counts. None is all.
pub(crate) type NodeScope = Option<Vec<NodeName>>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LdapSettings {
    /// To be tried in turn.
    pub(crate) servers: Vec<LdapServer>,
    /// The system's CAs are used if there is none.
    pub(crate) ca: Option<PathBuf>,
    /// The name and password with which the node searches.
    pub(crate) bind: Option<(String, SecretSource)>,
    pub(crate) users: LdapSearch,
    pub(crate) groups: Option<LdapSearch>,
    /// For one login at one server.
    pub(crate) timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LdapServer {
    pub(crate) address: Address,
    pub(crate) transport: LdapTransport,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LdapTransport {
    Tls,
    StartTls,
    Plain,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LdapSearch {
    pub(crate) base: String,
    /// Whether it goes deeper than the entries right below `base`.
    pub(crate) subtree: bool,
    /// May hold `{user}` and `{dn}`.
    pub(crate) filter: String,
    /// The attribute that holds the name of the user or the group.
    pub(crate) attribute: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TlsSettings {
    pub(crate) keys: KeyFiles,
    /// A client's certificate must be one of these, or be issued by one.
    pub(crate) trust: Option<TrustFiles>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KeyFiles {
    pub(crate) certificate: PathBuf,
    /// For a keystore, this is the same file as `certificate`.
    pub(crate) key: PathBuf,
    pub(crate) password: Option<SecretSource>,
    /// The key's password, if it differs from `password`.
    pub(crate) key_password: Option<SecretSource>,
    pub(crate) alias: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TrustFiles {
    pub(crate) trusted: PathBuf,
    pub(crate) password: Option<SecretSource>,
    pub(crate) revoked: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SecretSource {
    Text(Secret),
    File(PathBuf),
}

/// A name goes into every message that its user sends, and into the audit log.
pub(crate) fn check_user_name(name: &str) -> Result<(), &'static str> {
    let valid = (1..=256).contains(&name.len()) && !name.contains(char::is_control);
    if valid { Ok(()) } else { Err("a user's name has 1 to 256 bytes, and no control character") }
}

impl SecuritySettings {
    /// Without the users and rules that are for other nodes.
    pub(crate) fn on(&self, node: &NodeName) -> Self {
        let counts = |nodes: &NodeScope| nodes.as_ref().is_none_or(|nodes| nodes.contains(node));
        let mut logins = self.logins.clone();
        if let Some(logins) = &mut logins {
            logins.users.retain(|user| counts(&user.nodes));
        }
        let own = |rules: &[AccessRule]| rules.iter().filter(|rule| counts(&rule.nodes)).cloned().collect();
        Self {
            logins,
            access: self.access.as_deref().map(own),
            anonymous_group: self.anonymous_group.clone(),
            virtual_namings: self.virtual_namings.clone(),
        }
    }
}

impl SecretSource {
    pub(crate) fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

impl KeyFiles {
    /// For files that need no password.
    pub(crate) fn new(certificate: PathBuf, key: PathBuf) -> Self {
        Self { certificate, key, password: None, key_password: None, alias: None }
    }
}

impl TrustFiles {
    pub(crate) fn new(trusted: PathBuf) -> Self {
        Self { trusted, password: None, revoked: None }
    }
}

impl fmt::Display for LdapServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.transport == LdapTransport::Tls { "ldaps" } else { "ldap" };
        write!(formatter, "{scheme}://{}", self.address)
    }
}
