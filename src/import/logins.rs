//! Authentication and authorization plugins: the topology's `users`, `logins` and `access`. What cannot be read
//! closes the mesh, and never opens it.

use super::Broker;
use super::draft::{Entry, Map};
use super::jaas;
use super::notes::{Origin, Weight};
use super::xml::Element;
use crate::message::Pattern;

/// One broker's.
#[derive(Default)]
pub(super) struct Security {
    /// The plugin that asks for logins, if there is one.
    pub(super) guard: Option<Origin>,
    pub(super) anonymous: bool,
    /// By name.
    users: Map,
    jaas: jaas::Sources,
    access: Option<(Origin, Vec<Entry>)>,
}

impl Security {
    pub(super) fn read(broker: &Broker) -> Self {
        let mut security = Self::default();
        for plugin in broker.element.within("plugins") {
            let class = plugin.peek("class").map_or(&plugin.name, |class| &class.text).to_ascii_lowercase();
            let origin = plugin.origin.clone();
            match plugin.name.as_str() {
                "simpleAuthenticationPlugin" => security.read_users(plugin.take()),
                "jaasAuthenticationPlugin" | "jaasCertificateAuthenticationPlugin" | "jaasDualAuthenticationPlugin" => {
                    jaas::read(plugin.take(), &broker.properties, &mut security.jaas);
                    security.anonymous |= security.jaas.has_guest;
                }
                "authorizationPlugin" => {
                    security.access = Some((origin, access(plugin.take())));
                    continue;
                }
                _ if class.contains("authoriz") => {
                    plugin.leave_out("nobody may do anything until you write `access`");
                    security.access = Some((origin, Vec::new()));
                    continue;
                }
                _ if ["auth", "shiro", "security"].iter().any(|word| class.contains(word)) => {
                    plugin.leave_out("nobody can log in until you write `users` or `logins`");
                }
                _ => continue,
            }
            security.guard = Some(origin);
        }
        security
    }

    fn read_users(&mut self, plugin: &Element) {
        self.anonymous |= plugin.flag("anonymousAccessAllowed") == Some(true);
        plugin.accept("anonymousUser", "anonymous");
        plugin.accept("anonymousGroup", "anonymous");
        for user in plugin.find("users").iter().flat_map(|users| users.all("authenticationUser")) {
            let Some(name) = user.text("username") else {
                user.leave_out("it has no name");
                continue;
            };
            let entry = Map::default()
                .with("name", Entry::text(name))
                .with("password", user.secret("password", &format!("user-{}", super::safe_name(name))))
                .with("groups", groups(user, "groups"));
            self.users.merge("the user", name, entry.entry().at(&user.origin));
        }
    }

    /// Sets the keys of the whole mesh.
    pub(super) fn merge(brokers: &[Self], topology: &mut Map) {
        let (mut users, mut logins, mut rules) = (Map::default(), Map::default(), Vec::new());
        for Self { guard, users: own_users, jaas, access, .. } in brokers {
            own_users.0.iter().for_each(|(name, user)| users.merge("the user", name, user.clone()));
            jaas.logins.0.iter().for_each(|(key, entry)| logins.merge("the source of logins", key, entry.clone()));
            if let Some(origin) = guard.as_ref().filter(|_| brokers.iter().any(|other| other.users != *own_users)) {
                origin.check("the brokers' users differed, and now each can log in on every node");
            }
            let Some((origin, own_rules)) = access else { continue };
            if brokers.iter().any(|other| other.access.as_ref().is_none_or(|(_, rules)| rules != own_rules)) {
                origin.check("the brokers' rights differed, and now all of these rules hold on every node");
            }
            let new: Vec<_> = own_rules.iter().filter(|rule| !rules.contains(*rule)).cloned().collect();
            rules.extend(new);
        }
        if brokers.iter().any(|broker| broker.guard.is_some()) {
            topology.set("users", Entry::list(users.0.into_iter().map(|(_, user)| user)));
            topology.set("logins", logins.some());
        }
        topology.set("access", brokers.iter().any(|broker| broker.access.is_some()).then(|| Entry::list(rules)));
    }
}

fn groups(element: &Element, name: &str) -> Option<Entry> {
    Entry::some(element.get(name)?.parts().map(Entry::text))
}

fn access(plugin: &Element) -> Vec<Entry> {
    let Some(map) = plugin.find("map/authorizationMap") else {
        plugin.leave_out("only an <authorizationMap> can be read, so nobody may do anything until you write `access`");
        return Vec::new();
    };
    let mut rules = Vec::new();
    for entry in map.find("authorizationEntries").iter().flat_map(|entries| entries.all("authorizationEntry")) {
        let (read, write, admin) = (groups(entry, "read"), groups(entry, "write"), groups(entry, "admin"));
        let rule = |pattern: Pattern| {
            // ActiveMQ makes everyone an admin of advisories, only so that they can connect.
            let admin = admin.clone().filter(|_| !pattern.is_advisory());
            if admin.is_some() {
                plugin.origin.check(
                    "`admin` is now the right to delete, purge and move, and opens the console; \
                     making a destination needs only `read` or `write`",
                );
            } else if let Some(dropped) = entry.peek("admin") {
                dropped.origin.note(Weight::Needless, "`admin`: nobody needs it to use advisories");
            }
            let rule = Map::default().with("match", Entry::text(pattern)).with("read", read.clone());
            rule.with("write", write.clone()).with("admin", admin).entry().at(&entry.origin)
        };
        rules.extend(entry.patterns().into_iter().map(rule));
    }
    rules
}
