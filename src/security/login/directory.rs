//! Logins from an LDAP directory: find the user's entry, bind as it, and find its groups.

use std::collections::BTreeSet;
use std::sync::Arc;

use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, Scope, SearchEntry, ldap_escape};
use rustls::ClientConfig;
use smol_str::SmolStr;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Rejection;
use crate::panics::contain;
use crate::password::Secret;
use crate::security::files::{SecurityError, read_secret};
use crate::security::principal::Denial;
use crate::security::tls::{client_config, handshake_fault};
use crate::topology::{LdapSearch, LdapServer, LdapSettings, LdapTransport, TrustFiles, check_user_name};

const INVALID_CREDENTIALS: u32 = 49;

/// A user's name as the directory spells it, and the user's groups.
type Found = (SmolStr, BTreeSet<SmolStr>);

pub(super) struct Directory {
    settings: LdapSettings,
    bind: Option<(String, Secret)>,
    tls: Arc<ClientConfig>,
}

enum Failure {
    /// The directory's answer, which another server would give too.
    No(&'static str),
    Broken(String),
}

impl Directory {
    pub(super) fn load(settings: &LdapSettings) -> Result<Self, SecurityError> {
        let bind =
            settings.bind.as_ref().map(|(name, password)| Ok((name.clone(), read_secret(password)?))).transpose()?;
        let tls = Arc::new(client_config(settings.ca.clone().map(TrustFiles::new).as_ref(), None)?);
        Ok(Self { settings: settings.clone(), bind, tls })
    }

    /// Runs on a thread of its own, since ldap3 panics on a malformed answer, and a name can be slow to resolve.
    pub(super) async fn look_up(self: &Arc<Self>, user: &SmolStr, password: &Secret) -> Result<Found, Rejection> {
        let (directory, user, password) = (self.clone(), user.clone(), password.clone());
        let (reply, answer) = oneshot::channel();
        let started = std::thread::Builder::new().name("directory".into()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
            reply.send(contain(|| runtime.block_on(directory.ask_each(&user, &password)))?).ok()
        });
        let unavailable = |cause: String| Rejection(Denial::Unavailable, cause);
        started.map_err(|error| unavailable(format!("cannot ask the directory: {error}")))?;
        answer
            .await
            .unwrap_or_else(|_| Err(unavailable("the directory's answer is not LDAP, or it could not be asked".into())))
    }

    async fn ask_each(&self, user: &str, password: &Secret) -> Result<Found, Rejection> {
        let (limit, mut causes) = (self.settings.timeout, Vec::new());
        for server in &self.settings.servers {
            match timeout(limit, self.ask(server, user, password)).await {
                Ok(Ok(found)) => return Ok(found),
                Ok(Err(Failure::No(cause))) => return Err(Rejection::wrong(cause)),
                Ok(Err(Failure::Broken(cause))) => causes.push(format!("{server}: {cause}")),
                Err(_) => causes.push(format!("{server}: no answer within {limit:?}")),
            }
        }
        Err(Rejection(Denial::Unavailable, format!("the directory cannot be used: {}", causes.join("; "))))
    }

    async fn ask(&self, server: &LdapServer, user: &str, password: &Secret) -> Result<Found, Failure> {
        let start_tls = server.transport == LdapTransport::StartTls;
        let options = LdapConnSettings::new().set_config(self.tls.clone()).set_starttls(start_tls);
        let (connection, mut ldap) = LdapConnAsync::with_settings(options, &server.to_string()).await?;
        tokio::spawn(connection.drive());

        self.bind_as_node(&mut ldap).await?;
        let entry = match <[_; 1]>::try_from(search(&mut ldap, &self.settings.users, user, "").await?) {
            Ok([entry]) => entry,
            Err(entries) if entries.is_empty() => return Err(Failure::No("the directory has no such user")),
            Err(_) => return Err(Failure::No("the directory has several users of this name")),
        };
        match ldap.simple_bind(&entry.dn, password.expose()).await? {
            answer if answer.rc == INVALID_CREDENTIALS => {
                return Err(Failure::No("the directory refuses the password"));
            }
            answer => answer.success()?,
        };
        let names: Vec<_> = values(&entry, &self.settings.users.attribute).collect();
        let name = names.iter().find(|name| name.to_lowercase() == user.trim().to_lowercase()).or(names.first());
        let name = name.map_or(user, |name| name.as_str());
        check_user_name(name).map_err(Failure::No)?;

        let mut groups = BTreeSet::new();
        if let Some(wanted) = &self.settings.groups {
            self.bind_as_node(&mut ldap).await?;
            let entries = search(&mut ldap, wanted, name, &entry.dn).await?;
            groups.extend(entries.iter().flat_map(|group| values(group, &wanted.attribute)).map(SmolStr::from));
        }
        // The answer stands, whatever becomes of the goodbye.
        let _ = ldap.unbind().await;
        Ok((name.into(), groups))
    }

    async fn bind_as_node(&self, ldap: &mut Ldap) -> Result<(), Failure> {
        let Some((name, password)) = &self.bind else { return Ok(()) };
        match ldap.simple_bind(name, password.expose()).await? {
            answer if answer.rc == INVALID_CREDENTIALS => {
                Err(Failure::Broken("it refuses `bind_dn` and `bind_password`".into()))
            }
            answer => Ok(answer.success().map(drop)?),
        }
    }
}

async fn search(ldap: &mut Ldap, wanted: &LdapSearch, user: &str, dn: &str) -> Result<Vec<SearchEntry>, LdapError> {
    let filter = fill(&wanted.filter, user, dn);
    let (entries, _) = ldap.search(&wanted.base, Scope::Subtree, &filter, [&wanted.attribute]).await?.success()?;
    Ok(entries.into_iter().map(SearchEntry::construct).collect())
}

/// In one pass, so that a name cannot bring a blank of its own.
fn fill(filter: &str, user: &str, dn: &str) -> String {
    let parts: Vec<_> = filter.split("{user}").map(|part| part.replace("{dn}", &ldap_escape(dn))).collect();
    parts.join(&ldap_escape(user))
}

fn values<'a>(entry: &'a SearchEntry, attribute: &'a str) -> impl Iterator<Item = &'a String> {
    entry.attrs.iter().filter(move |(name, _)| name.eq_ignore_ascii_case(attribute)).flat_map(|(_, values)| values)
}

impl From<LdapError> for Failure {
    fn from(error: LdapError) -> Self {
        let tls = if let LdapError::Io { source } = &error { handshake_fault(source) } else { None };
        Self::Broken(tls.unwrap_or_else(|| error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_only_ever_a_value_in_a_filter() {
        let filled = fill("(|(member={dn})(memberUid={user}))", "*)(uid={dn}\\", "cn=a (b) {user}");
        assert_eq!(filled, r"(|(member=cn=a \28b\29 {user})(memberUid=\2a\29\28uid={dn}\5c))");
    }
}
