//! Turns a broker's `authorizationPlugin` into rules of the topology's `access`.

use super::draft::{Entry, Map};
use super::logins::groups;
use super::notes::{Origin, Severity};
use super::plugins::CLOSED;
use super::xml::Element;
use crate::message::Pattern;

const EVERYTHING: [&str; 2] = ["queue://>", "topic://>"];
const EVERYBODY: &str = "*";
const TEMPORARY: &str = "temporary";

/// What a rule matches, and the groups that may read, write and administer it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Grant(String, [Vec<String>; 3]);

pub(super) type Grants = Vec<(Grant, Origin)>;

impl Grant {
    /// The rule, without the groups that no user can be in. None if it then grants nothing.
    pub(super) fn rule(self, is_possible: impl Fn(&str) -> bool, origin: &Origin) -> Option<Map> {
        let Self(pattern, rights) = self;
        let mut rule = Map::default().with("match", Entry::text(&pattern));
        for (key, groups) in ["read", "write", "admin"].into_iter().zip(rights) {
            let (kept, empty): (Vec<_>, Vec<_>) = groups.iter().partition(|it| *it == EVERYBODY || is_possible(it));
            for group in empty {
                origin.left_out(format_args!("the rights of the group `{group}`: none of the imported users is in it"));
            }
            rule.set(key, Entry::texts(kept));
        }
        (rule.0.len() > 1 || pattern == TEMPORARY).then_some(rule)
    }
}

/// What a broker without the plugin allowed.
pub(super) fn unrestricted(origin: &Origin) -> Grants {
    let everybody = || vec![EVERYBODY.to_owned()];
    EVERYTHING.map(|all| (Grant(all.to_owned(), [everybody(), everybody(), Vec::new()]), origin.clone())).into()
}

/// The grants of a closed node. It needs this rule, because temporary destinations are open to all by default.
pub(super) fn nothing(origin: &Origin) -> Grants {
    vec![(Grant(TEMPORARY.to_owned(), Default::default()), origin.clone())]
}

/// None if the plugin cannot be read.
pub(super) fn read(plugin: &Element) -> Option<Grants> {
    let Some(map) = plugin.find("map/authorizationMap") else {
        plugin.leave_out(format_args!("only an <authorizationMap> can be read, {CLOSED}"));
        return None;
    };
    if !names_groups(map) || map.peek("tempDestinationAuthorizationEntry").is_some() {
        plugin.leave_out(format_args!("its map cannot be read in full, {CLOSED}"));
        return None;
    }
    let (mut grants, mut implied) = (Grants::new(), Grants::new());
    let listed = map.find("authorizationEntries").into_iter().flat_map(|all| all.all("authorizationEntry"));
    let listed = listed.map(|entry| (entry, entry.patterns().iter().map(ToString::to_string).collect()));
    // Unlike the default entry of a policy map, this one adds to every other entry.
    let default =
        map.find("defaultEntry/authorizationEntry").map(|entry| (entry, EVERYTHING.map(String::from).to_vec()));
    for (entry, patterns) in listed.chain(default) {
        if patterns.is_empty() {
            entry.leave_out("it names no queue or topic");
        }
        for pattern in patterns {
            let [read, write, mut admin] = rights(entry);
            // ActiveMQ makes everyone an admin of advisories, only so that they can connect.
            if pattern.starts_with("topic://ActiveMQ.Advisory.") && !std::mem::take(&mut admin).is_empty() {
                entry.origin.note(Severity::Needless, "`admin`: nobody needs it to use advisories");
            } else if !admin.is_empty() {
                plugin.origin.check(
                    "`admin` is now the right to delete, purge and move, and opens the console; \
                     making a destination needs only `read` or `write`",
                );
            }
            if let Some(queues) = virtual_queues_in(&pattern).filter(|_| !read.is_empty()) {
                implied.push((Grant(queues, [read.clone(), Vec::new(), Vec::new()]), entry.origin.clone()));
            }
            grants.push((Grant(pattern, [read, write, admin]), entry.origin.clone()));
        }
    }
    if let Some(wrapper) = map.find("tempDestinationAuthorizationEntry") {
        let entry = wrapper.find("tempDestinationAuthorizationEntry").unwrap_or(wrapper);
        let [read, write, admin] = rights(entry);
        // Only the connection that made a temporary destination reads it, and making one took `admin`.
        let has = |groups: &[String], group: &String| groups.iter().any(|it| it == group || it == EVERYBODY);
        let mut owners: Vec<_> =
            read.iter().chain(&admin).filter(|it| has(&read, it) && has(&admin, it)).cloned().collect();
        owners.sort();
        owners.dedup();
        grants.push((Grant(TEMPORARY.to_owned(), [owners, write, Vec::new()]), entry.origin.clone()));
    }
    grants.append(&mut implied);
    Some(grants)
}

/// The virtual topics' queues that `pattern` covers. ActiveMQ lets anyone who may read a queue read the copies in it,
/// but a node needs a rule that names these queues explicitly.
fn virtual_queues_in(pattern: &str) -> Option<String> {
    let (pattern, all): (Pattern, Pattern) = (pattern.parse().ok()?, "queue://Consumer.*.VirtualTopic.>".parse().ok()?);
    pattern.intersection(&all).filter(|queues| *queues != pattern).map(|queues| queues.to_string())
}

fn rights(entry: &Element) -> [Vec<String>; 3] {
    if !names_groups(entry) {
        entry.leave_out("its `groupClass` makes these the names of something other than groups");
        return Default::default();
    }
    ["read", "write", "admin"].map(|right| groups(entry, right))
}

fn names_groups(element: &Element) -> bool {
    let is_of_groups = |class: &str| class.ends_with(".GroupPrincipal") || class.ends_with(".RolePrincipal");
    !element.has("groupClass") || element.text("groupClass").is_some_and(is_of_groups)
}
