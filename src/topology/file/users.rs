//! The `users`, `logins` and `access` of a file.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use super::ldap::LdapEntry;
use super::values::{SecretEntry, optional_path, resolve_secret};
use crate::message::Pattern;
use crate::password::Password;
use crate::topology::{AccessRule, Logins, SecuritySettings, Subject, User, check_user_name};
use crate::yaml::{Error, OneOrMany, Parsed, ShortOrLong, Spanned};

type Groups = Option<OneOrMany<Spanned<String>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UserEntry {
    name: Spanned<String>,
    password: Option<SecretEntry>,
    subject: Option<Spanned<Parsed<Subject>>>,
    groups: Groups,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LoginsEntry {
    users_file: Option<Spanned<String>>,
    subjects_file: Option<Spanned<String>>,
    groups_file: Option<Spanned<String>>,
    ldap: Option<Spanned<LdapEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AccessEntry {
    #[serde(rename = "match")]
    pattern: Parsed<Pattern>,
    read: Groups,
    write: Groups,
    admin: Groups,
}

/// A key with nothing under it still counts, so that commenting out the last user or rule opens nothing.
pub(super) fn present<'a, D: Deserializer<'a>, T: Deserialize<'a>>(value: D) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

pub(super) fn resolve(
    users: Option<Vec<UserEntry>>,
    logins: Option<LoginsEntry>,
    access: Option<Vec<AccessEntry>>,
    folder: &Path,
) -> Result<SecuritySettings, Error> {
    let required = users.is_some() || logins.is_some();
    let (users, logins) = (users.unwrap_or_default(), logins.unwrap_or_default());
    let logins = Logins {
        users: resolve_users(&users, folder)?,
        users_file: optional_path(&logins.users_file, folder)?,
        subjects_file: optional_path(&logins.subjects_file, folder)?,
        groups_file: optional_path(&logins.groups_file, folder)?,
        ldap: logins.ldap.map(|ldap| ldap.value.resolve(ldap.place, folder)).transpose()?,
    };
    let access = access.map(|rules| rules.into_iter().map(AccessEntry::resolve).collect()).transpose()?;
    Ok(SecuritySettings { logins: required.then_some(logins), access })
}

fn resolve_users(entries: &[UserEntry], folder: &Path) -> Result<Vec<User>, Error> {
    let (mut names, mut subjects) = (BTreeMap::new(), BTreeMap::new());
    let mut users = Vec::new();
    for UserEntry { name, password, subject, groups } in entries {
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
        });
    }
    Ok(users)
}

impl AccessEntry {
    fn resolve(self) -> Result<AccessRule, Error> {
        Ok(AccessRule {
            pattern: self.pattern.0,
            read: resolve_groups(&self.read)?,
            write: resolve_groups(&self.write)?,
            admin: resolve_groups(&self.admin)?,
        })
    }
}

/// As in ActiveMQ, one text may list several.
fn resolve_groups(groups: &Groups) -> Result<Vec<SmolStr>, Error> {
    let texts = groups.iter().flat_map(|groups| &groups.0);
    let names = texts.flat_map(|text| text.value.split(',').map(move |name| (text, name.trim())));
    names
        .map(|(text, name)| if name.is_empty() { Err(text.error("a group needs a name")) } else { Ok(name.into()) })
        .collect()
}
