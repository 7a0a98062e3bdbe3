//! A realm is a snapshot of the users, groups and access rules. A reload replaces it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use smol_str::SmolStr;

#[cfg(feature = "ldap")]
use super::directory::Directory;
use super::properties::{Property, read_each};
use crate::base::identity::NodeName;
use crate::base::password::{Password, Secret};
use crate::env::Env;
use crate::security::files::{SecurityError, read_secret};
use crate::security::principal::{ANONYMOUS, Principal, Proof, Rights};
use crate::security::rotation::Source;
use crate::topology::{ClientUrl, Logins, NodeSettings, SecretSource, SecuritySettings, Subject, check_user_name};

#[derive(Clone, Debug, PartialEq)]
pub(in crate::security) struct RealmSettings {
    security: SecuritySettings,
    anonymous: bool,
    failed_logins: u32,
    /// Every name that the topology gives the node's machine.
    host_names: BTreeSet<String>,
    /// Includes the subjects of users that only other nodes accept. In a shared truststore, their certificates must not
    /// count as CAs here.
    all_subjects: Vec<Subject>,
}

pub(crate) struct Realm {
    settings: RealmSettings,
    /// Every locally configured user. The directory is never asked about these.
    passwords: BTreeMap<SmolStr, Option<Arc<Password>>>,
    subjects: BTreeMap<Subject, SmolStr>,
    /// Each user's groups.
    groups: BTreeMap<SmolStr, Arc<BTreeSet<SmolStr>>>,
    #[cfg(feature = "ldap")]
    directory: Option<Arc<Directory>>,
}

impl RealmSettings {
    pub(in crate::security) fn new(security: &SecuritySettings, name: &NodeName, node: &NodeSettings) -> Self {
        let advertised = node.advertise.as_ref().and_then(|url| url.parse::<ClientUrl>().ok());
        let clients = node.listen.iter().chain(&advertised).map(|url| &url.address);
        let hosts = clients.chain(&node.address).chain(&node.admin).map(|address| address.host.as_str());
        Self {
            security: security.on(name),
            all_subjects: security.logins.iter().flat_map(|it| &it.users).filter_map(|it| it.subject.clone()).collect(),
            anonymous: node.anonymous,
            failed_logins: node.limits.clients.failed_logins,
            host_names: hosts.chain([name.as_str(), "localhost"]).map(str::to_ascii_lowercase).collect(),
        }
    }
}

impl Source for RealmSettings {
    type Loaded = Realm;
    const NAME: &'static str = "users and rules";

    fn files(&self) -> Vec<&Path> {
        let Some(Logins { users, users_file, subjects_file, groups_file, ldap }) = &self.security.logins else {
            return Vec::new();
        };
        let bind = ldap.iter().filter_map(|ldap| ldap.bind.as_ref()).map(|(_, password)| password);
        let secrets = users.iter().filter_map(|user| user.password.as_ref()).chain(bind).filter_map(SecretSource::file);
        let lists = [users_file, subjects_file, groups_file].into_iter().chain(ldap.iter().map(|ldap| &ldap.ca));
        lists.filter_map(Option::as_deref).chain(secrets).collect()
    }

    fn load(&self, _: &Env) -> Result<Realm, SecurityError> {
        let mut realm = Realm {
            settings: self.clone(),
            passwords: BTreeMap::new(),
            subjects: BTreeMap::new(),
            groups: BTreeMap::new(),
            #[cfg(feature = "ldap")]
            directory: None,
        };
        self.security.logins.iter().try_for_each(|logins| realm.read(logins))?;
        Ok(realm)
    }
}

impl Realm {
    fn read(&mut self, logins: &Logins) -> Result<(), SecurityError> {
        for user in &logins.users {
            let password = user.password.as_ref().map(read_secret).transpose()?;
            self.add(&user.name, password, user.subject.clone())
                .map_err(|cause| SecurityError::Refused(format!("the user {:?}: {cause}", user.name)))?;
            self.groups.insert(user.name.clone(), Arc::new(user.groups.iter().cloned().collect()));
        }
        read_each(logins.users_file.as_deref(), |Property { key, value, .. }| {
            self.add(&key, Some(Secret::new(value)), None)
        })?;
        read_each(logins.subjects_file.as_deref(), |Property { key, value, .. }| {
            self.add(&key, None, Some(value.parse()?))
        })?;
        read_each(logins.groups_file.as_deref(), |Property { key, value, .. }| {
            for user in value.split(',') {
                Arc::make_mut(self.groups.entry(user.trim().into()).or_default()).insert(key.as_str().into());
            }
            Ok::<_, String>(())
        })?;
        #[cfg(feature = "ldap")]
        {
            self.directory = logins.ldap.as_ref().map(Directory::load).transpose()?.map(Arc::new);
        }
        if logins.ldap.is_some() && !cfg!(feature = "ldap") {
            return Err(SecurityError::Refused("`logins.ldap` needs a build with the feature `ldap`".into()));
        }
        Ok(())
    }

    fn add(&mut self, name: &str, password: Option<Secret>, subject: Option<Subject>) -> Result<(), String> {
        check_user_name(name)?;
        let known = self.passwords.entry(name.into()).or_default();
        if let Some(password) = password
            && known.replace(Arc::new(Password::parse(&password)?)).is_some()
        {
            return Err("this user already has a password in the topology".into());
        }
        match subject.and_then(|subject| self.subjects.insert(subject, name.into())) {
            Some(other) if other != name => Err(format!("the user {other:?} has the same subject")),
            _ => Ok(()),
        }
    }

    /// Whether any logins are configured.
    pub(crate) fn asks_for_logins(&self) -> bool {
        self.settings.security.logins.is_some()
    }

    /// Whether the file says `anonymous: true`.
    pub(crate) fn is_public(&self) -> bool {
        self.settings.anonymous
    }

    /// Whether it is `localhost`, the node's name, or a host in one of the node's addresses.
    pub(crate) fn is_own_host(&self, host: &str) -> bool {
        self.settings.host_names.contains(&host.to_ascii_lowercase())
    }

    pub(in crate::security) fn subjects(&self) -> impl Iterator<Item = &Subject> {
        self.subjects.keys().chain(&self.settings.all_subjects)
    }

    #[cfg(feature = "ldap")]
    pub(super) fn directory(&self) -> Option<&Arc<Directory>> {
        self.directory.as_ref()
    }

    pub(super) fn failed_logins(&self) -> u32 {
        self.settings.failed_logins
    }

    pub(super) fn has_directory(&self) -> bool {
        self.settings.security.logins.as_ref().is_some_and(|logins| logins.ldap.is_some())
    }

    /// Returns `None` if the user is not configured locally, and `Some(None)` if the user has no password.
    pub(super) fn password_of(&self, user: &str) -> Option<Option<&Arc<Password>>> {
        self.passwords.get(user).map(Option::as_ref)
    }

    pub(super) fn principal(&self, name: Option<SmolStr>, proof: Proof) -> Principal {
        let mut groups = match name.as_ref().filter(|_| self.asks_for_logins()) {
            Some(name) => self.groups.get(name).cloned().unwrap_or_default(),
            None => Arc::new([self.settings.security.anonymous_group.clone().unwrap_or(ANONYMOUS.into())].into()),
        };
        if let Proof::Directory(membership) = &proof {
            Arc::make_mut(&mut groups).extend(membership.groups().unwrap_or_default());
        }
        let rights = match &self.settings.security.access {
            Some(rules) => Rights::ByRules(rules.clone(), self.settings.security.virtual_namings.clone()),
            // Without users, a client's certificate is its login.
            None if self.asks_for_logins() || name.is_some() => Rights::ReadAndWrite,
            None => Rights::All,
        };
        Principal { name, proof, groups, rights, trust: None }
    }

    pub(super) fn by_password(&self, user: &SmolStr) -> Principal {
        self.principal(Some(user.clone()), Proof::Password)
    }

    /// Identifies a client that needs no password check. `nameless` says that it gave no user name.
    pub(super) fn without_password(&self, subject: Option<&Subject>, nameless: bool) -> Option<Principal> {
        let certified = subject.and_then(|subject| {
            let name =
                if self.asks_for_logins() { self.subjects.get(subject)?.clone() } else { subject.to_string().into() };
            Some(self.principal(Some(name), Proof::Certificate(subject.clone())))
        });
        let anonymous = !self.asks_for_logins() || (self.is_public() && nameless);
        certified.or_else(|| anonymous.then(|| self.principal(None, Proof::None)))
    }

    /// Re-evaluates an earlier login under this realm. Returns `None` if it is no longer valid. A changed password does
    /// not invalidate it.
    pub(crate) fn review(&self, Principal { name, proof, trust, .. }: &Principal) -> Option<Principal> {
        if trust.as_ref().is_some_and(|trust| trust.is_withdrawn()) {
            return None;
        }
        let known = name.as_ref().and_then(|name| self.password_of(name));
        let unchanged = |stays: bool| stays.then(|| self.principal(name.clone(), proof.clone()));
        let reviewed = match proof {
            Proof::None => self.without_password(None, true),
            Proof::Certificate(subject) => self.without_password(Some(subject), true),
            Proof::Password => unchanged(matches!(known, Some(Some(_)))),
            Proof::Directory(membership) => {
                unchanged(self.has_directory() && known.is_none() && membership.groups().is_some())
            }
        };
        // A connection stamps its messages with its user's name, so it cannot continue under another name.
        reviewed.filter(|reviewed| reviewed.name == *name).map(|same| Principal { trust: trust.clone(), ..same })
    }
}

impl std::fmt::Debug for Realm {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.settings.fmt(formatter)
    }
}
