//! The `users`, `logins` and `access` of a file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use super::ldap::LdapEntry;
use super::values::{SecretEntry, optional_path, resolve_secret};
use crate::base::identity::NodeName;
use crate::base::password::Password;
use crate::message::{Kind, Pattern};
use crate::topology::{AccessRule, Logins, NodeScope, SecuritySettings, Subject, User, check_user_name};
use crate::yaml::{Error, OneOrMany, Parsed, ShortOrLong, Spanned};

type Groups = Option<OneOrMany<Spanned<String>>>;
type Nodes = Option<OneOrMany<Spanned<String>>>;

/// The `match` of a rule for all temporary destinations.
const TEMPORARY: &str = "temporary";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct UserEntry {
    /// The name to log in with.
    name: Spanned<String>,
    /// The password, or its hash from `ferrymq passwd`.
    password: Option<SecretEntry>,
    /// The subject of a client certificate that logs in as this user.
    subject: Option<Spanned<Parsed<Subject>>>,
    /// The user's groups, to which access rules refer.
    groups: Groups,
    /// The nodes on which the user may log in. The default is all.
    #[serde(default, deserialize_with = "present")]
    nodes: Nodes,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LoginsEntry {
    /// A file with lines of USER=PASSWORD, like ActiveMQ's users.properties.
    users_file: Option<Spanned<String>>,
    /// A file with lines of USER=SUBJECT, for client certificates.
    subjects_file: Option<Spanned<String>>,
    /// A file with lines of GROUP=USER,USER, like ActiveMQ's groups.properties.
    groups_file: Option<Spanned<String>>,
    /// A directory of users and groups.
    ldap: Option<Spanned<LdapEntry>>,
    /// The group of clients that give no name. The default is `anonymous`.
    anonymous_group: Option<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct AccessEntry {
    /// The destinations that the rule is for.
    #[serde(rename = "match")]
    #[schemars(schema_with = "pattern_or_temporary")]
    pattern: Spanned<String>,
    /// The groups that may consume and browse.
    read: Groups,
    /// The groups that may send.
    write: Groups,
    /// The groups that may delete, purge and move.
    admin: Groups,
    /// The nodes to whose clients the rule applies. The default is all.
    #[serde(default, deserialize_with = "present")]
    nodes: Nodes,
}

fn pattern_or_temporary(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({ "anyOf": [generator.subschema_for::<Pattern>(), { "const": TEMPORARY }] })
}

/// Reads a key with nothing under it as present and empty. Otherwise, commenting out the last user or rule would turn
/// logins or access control off.
pub(super) fn present<'a, D: Deserializer<'a>, T: Deserialize<'a>>(value: D) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

pub(super) fn resolve(
    users: Option<Vec<UserEntry>>,
    logins: Option<LoginsEntry>,
    access: Option<Vec<AccessEntry>>,
    nodes: &BTreeSet<&str>,
    folder: &Path,
) -> Result<SecuritySettings, Error> {
    let required = users.is_some() || logins.is_some();
    let (users, logins) = (users.unwrap_or_default(), logins.unwrap_or_default());
    let anonymous_group = logins.anonymous_group.map(anonymous_group).transpose()?;
    let logins = Logins {
        users: resolve_users(&users, nodes, folder)?,
        users_file: optional_path(&logins.users_file, folder)?,
        subjects_file: optional_path(&logins.subjects_file, folder)?,
        groups_file: optional_path(&logins.groups_file, folder)?,
        ldap: logins.ldap.map(|ldap| ldap.value.resolve(ldap.place, folder)).transpose()?,
    };
    let access = access.map(|rules| rules.into_iter().map(|rule| rule.resolve(nodes)).collect()).transpose()?;
    Ok(SecuritySettings { logins: required.then_some(logins), access, anonymous_group, ..SecuritySettings::default() })
}

fn anonymous_group(name: Spanned<String>) -> Result<SmolStr, Error> {
    match name.value.trim() {
        group if group.is_empty() || group.contains(',') => Err(name.error("`anonymous_group` names one group")),
        group => Ok(group.into()),
    }
}

fn resolve_nodes(nodes: &Nodes, known: &BTreeSet<&str>) -> Result<NodeScope, Error> {
    let node = |name: &Spanned<String>| match known.contains(name.value.as_str()) {
        true => Ok(NodeName::new(&name.value)),
        false => Err(name.error(format_args!("`{}` is not a node of this topology", name.value))),
    };
    nodes.as_ref().map(|nodes| nodes.0.iter().map(node).collect()).transpose()
}

fn resolve_users(entries: &[UserEntry], known_nodes: &BTreeSet<&str>, folder: &Path) -> Result<Vec<User>, Error> {
    let (mut names, mut subjects) = (BTreeMap::new(), BTreeMap::new());
    let mut users = Vec::new();
    for UserEntry { name, password, subject, groups, nodes } in entries {
        check_user_name(&name.value).map_err(|cause| name.error(cause))?;
        if let Some(line) = names.insert(&name.value, name.place.line) {
            return Err(name.error(format_args!("the user `{}` is also on line {line}", name.value)));
        }
        if let Some(subject) = subject
            && let Some(other) = subjects.insert(&subject.value.0, &name.value)
        {
            return Err(subject.error(format_args!("the user `{other}` has the same subject")));
        }
        if let Some(Spanned { place, value: ShortOrLong::Short(password) }) = password {
            Password::parse(password).map_err(|cause| place.error(cause))?;
        }
        if password.is_none() && subject.is_none() {
            return Err(name.error(format_args!("the user `{}` needs a `password` or a `subject`", name.value)));
        }
        users.push(User {
            name: name.value.as_str().into(),
            password: resolve_secret(password.as_ref(), folder)?,
            subject: subject.as_ref().map(|subject| subject.value.0.clone()),
            groups: resolve_groups(groups)?,
            nodes: resolve_nodes(nodes, known_nodes)?,
        });
    }
    Ok(users)
}

impl AccessEntry {
    fn resolve(self, known_nodes: &BTreeSet<&str>) -> Result<AccessRule, Error> {
        let pattern = match self.pattern.value.trim() {
            TEMPORARY if self.admin.is_some() => {
                return Err(self.pattern.error("a temporary destination has no `admin`: only its owner deletes it"));
            }
            TEMPORARY => Pattern::new(Kind::TempQueue, "any"),
            text => text.parse(),
        };
        Ok(AccessRule {
            pattern: pattern.map_err(|cause| self.pattern.error(cause))?,
            nodes: resolve_nodes(&self.nodes, known_nodes)?,
            read: resolve_groups(&self.read)?,
            write: resolve_groups(&self.write)?,
            admin: resolve_groups(&self.admin)?,
        })
    }
}

/// As in ActiveMQ, one string may list several groups, separated by commas.
fn resolve_groups(groups: &Groups) -> Result<Vec<SmolStr>, Error> {
    let texts = groups.iter().flat_map(|groups| &groups.0);
    let names = texts.flat_map(|text| text.value.split(',').map(move |name| (text, name.trim())));
    names
        .map(|(text, name)| if name.is_empty() { Err(text.error("a group needs a name")) } else { Ok(name.into()) })
        .collect()
}
