//! The JSON Schema of a topology file, for editors. It knows the keys and their kinds; `check` knows much more.

use serde_json::{Value, json};

use super::sql::WAIVABLE_SETTINGS;

/// A value of any kind may come from the environment.
const VARIABLE: &str = r"\$\{";

pub(crate) fn schema() -> Value {
    let node = json!({ "$ref": "#/definitions/node" });
    let mut schema = object(
        &["nodes"],
        [
            (
                "nodes",
                "The nodes, by name.",
                json!({ "type": "object", "minProperties": 1, "additionalProperties": node }),
            ),
            ("links", "Which nodes connect.", list(link())),
            (
                "destinations",
                "Rules for queues and topics. For each setting, the most specific match wins.",
                list(rule()),
            ),
            ("defaults", "Any key of a node. A node's own value wins.", json!({ "allOf": [node] })),
            ("mesh", "The mesh's name.", text()),
            ("certs", "The folder of the mesh's CA and the nodes' certificates.", text()),
            ("anonymous", "Lets clients in without a login, on every node.", flag()),
            ("users", "Who may log in.", list(user())),
            ("logins", "Further sources of users.", logins()),
            ("access", "Who may do what. With it, what no rule covers is closed.", list(access())),
        ],
    );
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "FerryMQ topology".into();
    schema["definitions"] = json!({ "node": node_keys() });
    schema
}

fn node_keys() -> Value {
    object(
        &[],
        [
            ("address", "HOST:PORT at which other nodes reach it, over UDP. A list is tried in turn.", some(text())),
            ("bind", "Where it listens for other nodes, if not at its address.", text()),
            ("listen", "For clients: tcp://, ssl://, ws:// or wss://HOST:PORT.", some(text())),
            ("advertise", "The URL that failover clients are told for this node.", text()),
            ("admin", "HOST:PORT of the console and the admin API, after https:// for TLS.", text()),
            ("anonymous", "Lets clients in without a login.", flag()),
            ("audit", "The file that the audit log is appended to.", text()),
            ("store", "Where messages are kept.", store()),
            ("limits", "What the node may take.", limits()),
            ("tls", "The keys and trust of its ssl://, wss:// and https:// ports.", tls()),
        ],
    )
}

fn store() -> Value {
    let journal = object(
        &["match"],
        [
            ("match", "The destinations that it holds. The first journal that matches counts.", some(pattern())),
            ("name", "The journal's name.", text()),
            ("path", "Its folder, if not inside the store's.", text()),
            ("per_destination", "Gives each destination a journal of its own.", flag()),
        ],
    );
    object(
        &[],
        [
            ("kind", "The kind of store. The default is a journal.", choice(&["journal", "sql", "memory"])),
            ("path", "The journal's folder. The default is data/NODE.", text()),
            ("sync", "always, never, or a duration such as 100ms.", text()),
            ("segment_size", "The size of a journal file.", size()),
            ("write_batch", "Producers wait while this much is gathered for the next write.", size()),
            ("index_cache", "Memory for the journal's index.", size()),
            ("checkpoint_interval", "How often the journal writes a checkpoint.", duration()),
            ("cleanup_interval", "How often the journal gives dead space back.", duration()),
            ("compression", "Of bodies in the journal.", choice(&["none", "lz4"])),
            ("archive", "The folder that spent journal files are moved to.", text()),
            ("journals", "Further journals, for some destinations.", list(journal)),
            ("url", "The database of an sql store, such as postgres://mq@db/mq.", text()),
            ("password", "The database user's password.", secret()),
            ("table_prefix", "How the names of its tables start.", text()),
            ("lock_timeout", "How long the database keeps the lock of a silent node.", duration()),
            ("max_outage", "How long the node waits for its database before it stops.", duration()),
            (
                "accept_unsafe",
                "The database's settings that its storage makes up for.",
                list(choice(&WAIVABLE_SETTINGS)),
            ),
        ],
    )
}

fn limits() -> Value {
    object(
        &[],
        [
            ("memory", "For messages in memory.", size()),
            ("store", "For messages in the store.", size()),
            ("message_size", "Of one body.", size()),
            ("send_timeout", "How long a producer waits for room before it is refused.", duration()),
            ("resend_window", "How far back resends are recognised.", count()),
            ("connections", "Of all clients.", count()),
            ("connections_per_address", "Of the clients at one address.", count()),
            ("subscriptions", "Of all clients.", count()),
            ("destinations", "That clients may make.", count()),
            ("failed_logins", "At once, for one name from one address.", count()),
            ("buffers", "For what is on its way between sockets and queues.", size()),
        ],
    )
}

fn tls() -> Value {
    object(
        &[],
        [
            ("keystore", "A JKS or PKCS#12 file with the certificate and its key.", text()),
            ("cert", "A PEM file with the certificate and its chain.", text()),
            ("key", "A PEM file with its key.", text()),
            ("alias", "Which entry of the keystore to use.", text()),
            ("password", "Of the keystore, or of an encrypted key.", secret()),
            ("key_password", "Of the key, if it differs from the keystore's.", secret()),
            ("truststore", "The CAs or certificates of the clients to trust.", text()),
            ("ca", "Another name for truststore.", text()),
            ("truststore_password", "If it differs from the keystore's.", secret()),
            ("revoked", "A certificate revocation list.", text()),
        ],
    )
}

fn link() -> Value {
    let pair = json!({ "type": "array", "items": text(), "minItems": 2, "maxItems": 2 });
    object(
        &[],
        [
            ("between", "Two nodes. Messages go both ways, and the first dials.", pair),
            ("from", "Messages go one way, from this node, which dials.", text()),
            ("to", "Messages go one way, to this node.", text()),
            ("cost", "Messages take the route with the least sum. The default is 1.", count()),
            ("dial", "Where the dialler reaches its peer, if not at the peer's address.", some(text())),
            ("include", "Only these destinations cross.", some(pattern())),
            ("exclude", "These destinations never cross.", some(pattern())),
        ],
    )
}

fn rule() -> Value {
    let redelivery = object(
        &[],
        [
            ("max", "How often a refused message comes again before it is dead-lettered.", count()),
            ("delay", "The wait before it first comes again.", duration()),
            ("backoff", "Multiplies the wait each time.", factor()),
        ],
    );
    let target = object(
        &["to"],
        [("to", "A destination.", pattern()), ("selector", "It gets only what this JMS selector matches.", text())],
    );
    let fate = || choice(&["keep", "drop"]);
    let dead_letter = object(
        &[],
        [
            ("queue", "A queue. queue://DLQ.* gives each destination its own.", pattern()),
            ("prefix", "Gives each destination its own queue, with this before its name.", text()),
            ("suffix", "Gives each destination its own queue, with this after its name.", text()),
            ("refused", "Whether a refused message becomes a dead letter. The default is keep.", fate()),
            ("expired", "Whether an expired message does. The default is keep.", fate()),
            ("non_persistent", "Whether a non-persistent message does. The default is drop.", fate()),
            ("expire_after", "How long a dead letter is kept. The default, 0, is for ever.", duration()),
        ],
    );
    let history = object(
        &[],
        [
            ("count", "How many messages to keep.", count()),
            ("size", "How much to keep.", size()),
            ("age", "How long to keep them.", duration()),
            ("nodes", "The nodes that keep them. The default is all.", list(text())),
        ],
    );
    object(
        &["match"],
        [
            ("match", "The destinations that the rule is for.", pattern()),
            ("inherit", "With false, less specific rules add nothing to this one.", flag()),
            ("declare", "The destination exists from the start, and is never removed.", flag()),
            ("memory_limit", "Beyond it, persistent messages page out, and producers of others wait.", size()),
            ("store_limit", "Beyond it, producers wait.", size()),
            ("send_timeout", "How long they wait before they are refused.", duration()),
            ("prioritized", "Dispatches by priority.", flag()),
            ("redelivery", "What becomes of a refused message.", redelivery),
            ("dead_letter", "Where dead letters go, and which are kept.", either(pattern(), dead_letter)),
            ("forward_to", "Destinations that get the message instead.", some(either(pattern(), target))),
            ("keep", "With forward_to: the destination gets the message too.", flag()),
            ("history", "The last messages of a topic, for retroactive subscribers.", either(count(), history)),
            (
                "slow_subscribers",
                "What is done about a topic's slow subscriber.",
                choice(&["wait", "drop", "disconnect"]),
            ),
            ("pending_limit", "How many messages such a subscriber may be behind.", count()),
            ("pending_prefetches", "Adds this many times the subscriber's prefetch to pending_limit.", factor()),
            ("remove_after", "Removes a queue or a durable subscription that has been unused this long.", duration()),
        ],
    )
}

fn user() -> Value {
    object(
        &["name"],
        [
            ("name", "The name to log in with.", text()),
            ("password", "The password, or its hash from `ferrymq passwd`.", secret()),
            ("subject", "The subject of a client certificate that logs in as this user.", text()),
            ("groups", "The groups that access rules know it by.", some(text())),
            ("nodes", "The nodes on which it may log in. The default is all.", some(text())),
        ],
    )
}

fn logins() -> Value {
    let ldap = object(
        &["servers", "user_base"],
        [
            ("servers", "ldaps://HOST or ldap://HOST. A list is tried in turn.", some(text())),
            ("start_tls", "Whether ldap:// is upgraded to TLS. The default is true.", flag()),
            ("ca", "The CAs to trust, in place of the system's.", text()),
            ("bind_dn", "The account that searches.", text()),
            ("bind_password", "Its password.", secret()),
            ("user_base", "Where users are searched for.", text()),
            ("user_scope", "How deep below user_base. The default is subtree.", choice(&["one", "subtree"])),
            ("user_filter", "The default is (uid={user}).", text()),
            ("group_base", "Where groups are searched for.", text()),
            ("group_scope", "How deep below group_base. The default is subtree.", choice(&["one", "subtree"])),
            ("group_filter", "The default is (member={dn}).", text()),
            ("group_attribute", "The attribute that names a group. The default is cn.", text()),
            ("timeout", "For each server.", duration()),
        ],
    );
    object(
        &[],
        [
            ("users_file", "Lines of USER=PASSWORD, as in ActiveMQ's users.properties.", text()),
            ("subjects_file", "Lines of USER=SUBJECT, for client certificates.", text()),
            ("groups_file", "Lines of GROUP=USER,USER, as in ActiveMQ's groups.properties.", text()),
            ("ldap", "A directory of users and groups.", ldap),
            ("anonymous_group", "The group of clients that give no name. The default is anonymous.", text()),
        ],
    )
}

fn access() -> Value {
    object(
        &["match"],
        [
            ("match", "The destinations that the rule is for.", either(pattern(), json!({ "const": "temporary" }))),
            ("nodes", "The nodes whose clients it is for. The default is all.", some(text())),
            ("read", "The groups that may consume and browse.", some(text())),
            ("write", "The groups that may send.", some(text())),
            ("admin", "The groups that may delete, purge and move.", some(text())),
        ],
    )
}

/// A key with nothing under it counts as empty.
fn object<const N: usize>(required: &[&str], keys: [(&str, &str, Value); N]) -> Value {
    let properties = keys.into_iter().map(|(key, description, mut schema)| {
        schema["description"] = description.into();
        (key.to_owned(), schema)
    });
    let properties: serde_json::Map<_, _> = properties.collect();
    let kinds = if required.is_empty() { json!(["object", "null"]) } else { json!("object") };
    json!({ "type": kinds, "properties": properties, "required": required, "additionalProperties": false })
}

fn list(item: Value) -> Value {
    json!({ "type": ["array", "null"], "items": item })
}

/// One, or a list.
fn some(item: Value) -> Value {
    either(item.clone(), list(item))
}

fn either(one: Value, other: Value) -> Value {
    json!({ "anyOf": [one, other] })
}

fn matching(pattern: &str) -> Value {
    json!({ "type": "string", "pattern": pattern })
}

fn or_variable(schema: Value) -> Value {
    either(schema, matching(VARIABLE))
}

/// A node reads a bare number as its text.
fn text() -> Value {
    json!({ "type": ["string", "number"] })
}

fn secret() -> Value {
    either(text(), object(&["file"], [("file", "The file that holds it.", text())]))
}

fn flag() -> Value {
    or_variable(json!({ "type": "boolean" }))
}

fn count() -> Value {
    or_variable(json!({ "type": "integer", "minimum": 0 }))
}

fn factor() -> Value {
    or_variable(json!({ "type": "number", "minimum": 1 }))
}

fn choice(words: &[&str]) -> Value {
    or_variable(json!({ "enum": words }))
}

fn pattern() -> Value {
    or_variable(matching("^(queue|topic)://."))
}

fn size() -> Value {
    either(count(), matching("^[0-9._]+ *([KkMmGgTt][Ii]?[Bb]?|[Bb]|bytes?)?$"))
}

fn duration() -> Value {
    either(or_variable(json!({ "const": 0 })), matching("^([0-9._]+ *[A-Za-zµ]+ *)+$"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use super::*;
    use crate::topology::Topology;

    /// What the parser says of a file that has `value` at `path`, where `[]` stands for an item of a list.
    fn complaint(path: &[&str], value: Value) -> String {
        let file = path
            .iter()
            .rev()
            .fold(value, |inner, &key| if key == "[]" { json!([inner]) } else { json!({ key: inner }) });
        Topology::parse(&file.to_string(), Path::new("")).err().map(|error| error.to_string()).unwrap_or_default()
    }

    /// The parser lists its keys when it meets one that is like none of them.
    fn keys_of_the_parser(path: &[&str]) -> BTreeSet<String> {
        let complaint = complaint(path, json!({ "0000000000": 0 }));
        let keys = complaint.split_once("unknown key `0000000000`; expected one of: ").map(|(_, keys)| keys);
        keys.into_iter().flat_map(|keys| keys.split(", ")).map(str::to_owned).collect()
    }

    fn forms<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
        match (schema["anyOf"].as_array().or(schema["allOf"].as_array()), schema["$ref"].as_str()) {
            (Some(choices), _) => choices.iter().flat_map(|choice| forms(choice, root)).collect(),
            (_, Some(reference)) => vec![root.pointer(&reference[1..]).unwrap()],
            _ => vec![schema],
        }
    }

    /// Returns how many keys it has compared.
    fn compare(schema: &Value, root: &Value, path: &[&str]) -> usize {
        let (mut keys, mut compared) = (BTreeSet::new(), 0);
        for form in forms(schema, root) {
            let properties = form["properties"].as_object().into_iter().flatten();
            keys.extend(properties.clone().map(|(key, _)| key.clone()));
            let others = [("[]", &form["items"]), ("a", &form["additionalProperties"])];
            for (key, inner) in properties.map(|(key, inner)| (key.as_str(), inner)).chain(others) {
                compared += if inner.is_object() { compare(inner, root, &[path, &[key]].concat()) } else { 0 };
            }
            for word in form["enum"].as_array().into_iter().flatten() {
                let complaint = complaint(path, word.clone());
                assert!(!complaint.contains(&format!("not `{}`", word.as_str().unwrap())), "{complaint}");
                assert!(!complaint.contains("unknown value"), "{complaint}");
            }
        }
        assert_eq!(keys, keys_of_the_parser(path), "the schema and the parser differ at {}", path.join("."));
        compared + keys.len()
    }

    #[test]
    fn the_schema_has_exactly_the_keys_that_the_parser_has() {
        let schema = schema();
        assert!(compare(&schema, &schema, &[]) > 150);
    }
}
