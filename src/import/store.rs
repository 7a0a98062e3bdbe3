//! Turns a broker's persistence adapter and `systemUsage` into a node's `store` and `limits`.

use std::cmp::Reverse;
use std::path::Path;

use super::draft::{Entry, Map, quoted};
use super::xml::Element;
use crate::message::Pattern;

/// The size of a page of KahaDB's index. Its cache is counted in pages.
const PAGE_BYTES: u64 = 4096;

/// The memory limit of a broker that has no `systemUsage`.
const DEFAULT_MEMORY_BYTES: u64 = 1 << 30;

const NOT_READ: &str = "the messages in it are not read; move them with `ferrymq migrate`";

pub(super) fn read(broker: &Element, node: &str) -> Option<Entry> {
    let data = || folder(broker, "dataDirectory", node, false);
    broker.ignore("dataDirectory");
    if broker.flag("persistent") == Some(false) {
        return Map::default().with("kind", Entry::plain("memory")).some();
    }
    let adapter = broker.within("persistenceAdapter").first().or(broker.within("persistenceFactory").first());
    let Some(adapter) = adapter.map(Element::take) else { return Map::default().with("path", data()).some() };
    let store = match adapter.name.as_str() {
        "memoryPersistenceAdapter" => return Map::default().with("kind", Entry::plain("memory")).some(),
        "kahaDB" => kahadb(adapter, node),
        "mKahaDB" => Map::default()
            .with("path", folder(adapter, "directory", node, true))
            .with("journals", Entry::some(journals(adapter, node))),
        "jdbcPersistenceAdapter" if let Some(store) = database(adapter, node) => return Some(store),
        _ => {
            adapter.leave_out(format_args!("the node gets a journal in its place; {NOT_READ}"));
            return Map::default().with("path", data()).some();
        }
    };
    adapter.origin.check(format_args!("<{}> becomes a journal; {NOT_READ}", adapter.name));
    store.with("path", adapter.peek("directory").is_none().then(data).flatten()).some()
}

/// A new folder `beside` the broker's, or in it, and so on the same disk. None if the file does not say where that is.
fn folder(element: &Element, attribute: &str, name: &str, beside: bool) -> Option<Entry> {
    let attribute = element.get(attribute)?;
    let path = Path::new(attribute.text.trim());
    let path = if beside { path.parent()? } else { path };
    let known = path.is_absolute() && !attribute.guessed;
    if !known {
        let name = &attribute.name;
        attribute.origin.check(format_args!("`{name}` depends on how ActiveMQ is started; set the store's `path`"));
    }
    known.then(|| Entry::text(path.join(format!("ferrymq-{name}")).display()).at(&attribute.origin))
}

fn kahadb(adapter: &Element, node: &str) -> Map {
    let sync = match adapter.text("journalDiskSyncStrategy").map(str::to_ascii_lowercase).as_deref() {
        Some("periodic") => adapter.positive("journalDiskSyncInterval", Entry::millis).or(Some(Entry::millis(1000))),
        Some("never") => Some(Entry::plain("never")),
        Some("always") => None,
        Some(_) => {
            adapter.origin.left_out("`journalDiskSyncStrategy`: expected always, periodic or never");
            None
        }
        None => (adapter.flag("enableJournalDiskSyncs") == Some(false)).then(|| Entry::plain("never")),
    };
    let seconds = |millis: u64| Entry::millis(millis.next_multiple_of(1000));
    let archive = adapter.flag("archiveDataLogs").filter(|&archives| archives).map(|_| {
        let name = format!("{node}-archive");
        folder(adapter, "directoryArchive", &name, true).unwrap_or_else(|| Entry::text(format_args!("data/{name}")))
    });
    Map::default()
        .with("path", folder(adapter, "directory", node, true))
        .with("sync", sync)
        .with("segment_size", adapter.size("journalMaxFileLength"))
        .with("write_batch", adapter.size("journalMaxWriteBatchSize"))
        .with("index_cache", adapter.positive("indexCacheSize", |pages| Entry::size(pages.saturating_mul(PAGE_BYTES))))
        .with("checkpoint_interval", adapter.positive("checkpointInterval", seconds))
        .with("cleanup_interval", adapter.positive("cleanupInterval", seconds))
        .with("archive", archive)
}

/// ActiveMQ takes the closest match, and a node the first, so narrower patterns go first.
fn journals(adapter: &Element, node: &str) -> Vec<Entry> {
    let everything =
        || ["queue://>", "topic://>"].into_iter().filter_map(|text| text.parse::<Pattern>().ok()).collect();
    let mut journals = Vec::new();
    for (number, filtered) in
        (1..).zip(adapter.find("filteredPersistenceAdapters").iter().flat_map(|all| all.all("filteredKahaDB")))
    {
        let (mut patterns, inner) = (filtered.patterns(), filtered.find("persistenceAdapter/kahaDB"));
        let is_default = filtered.peek("queue").or(filtered.peek("topic")).is_none();
        let journal = if filtered.flag("perDestination") == Some(true) {
            patterns = if is_default { everything() } else { patterns };
            Map::default().with("per_destination", Entry::plain(true))
        } else if is_default {
            Map::default()
        } else {
            let path = inner.and_then(|inner| folder(inner, "directory", &format!("{node}-{number}"), true));
            Map::default().with("name", Entry::plain(format_args!("journal-{number}"))).with("path", path)
        };
        for unread in inner.iter().flat_map(|inner| &inner.attributes).filter(|attribute| !attribute.used.replace(true))
        {
            unread.leave_out("the journals of a store share their settings; set them in `store`");
        }
        journals.extend((!patterns.is_empty()).then_some((patterns, journal, &filtered.origin)));
    }
    let all: Vec<Pattern> = journals.iter().flat_map(|(patterns, ..)| patterns.clone()).collect();
    let covered = |pattern: &Pattern| all.iter().filter(|other| other.covers(pattern)).count();
    journals.sort_by_key(|(patterns, ..)| Reverse(patterns.iter().map(covered).max()));
    let entry = |(patterns, keys, origin): (Vec<Pattern>, Map, _)| {
        Map::default().with("match", Entry::texts(patterns)).and(keys).entry().at(origin)
    };
    journals.into_iter().map(entry).collect()
}

/// None unless the data source is one of PostgreSQL, MySQL or MariaDB.
fn database(adapter: &Element, node: &str) -> Option<Entry> {
    let source = adapter.within("dataSource").first()?;
    let named = |names: &[&str]| names.iter().find_map(|name| source.get(name));
    let (product, place, options) = match named(&["url", "jdbcUrl", "URL"]) {
        Some(url) => {
            let (product, rest) = url.text.trim().strip_prefix("jdbc:")?.split_once("://")?;
            let (place, options) = rest.split_once('?').unwrap_or((rest, ""));
            (["postgresql", "mysql", "mariadb"].into_iter().find(|known| *known == product)?, place.to_owned(), options)
        }
        None if source.peek("class")?.text.starts_with("org.postgresql.") => {
            let port = source.number("portNumber").filter(|&port| port > 0).unwrap_or(5432);
            let host = source.text("serverName").unwrap_or("localhost");
            ("postgresql", format!("{host}:{port}/{}", source.text("databaseName")?), "")
        }
        None => return None,
    };
    let (login, others): (Vec<_>, Vec<_>) = options
        .split('&')
        .filter(|option| !option.is_empty())
        .partition(|option| option.starts_with("user=") || option.starts_with("password="));
    for name in others.iter().filter_map(|option| option.split('=').next()) {
        source
            .origin
            .left_out(format_args!("the JDBC option `{name}`; beyond this machine, a node uses TLS by default"));
    }
    let escape = |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") };
    let user = named(&["username", "user"]).map(|user| user.text.bytes().map(escape).collect::<String>() + "@");
    let login = if login.is_empty() { String::new() } else { format!("?{}", login.join("&")) };
    let password = source.peek("password").map(|password| match password.known_secret("set $DATABASE_PASSWORD") {
        Some(password) => Entry::text(password),
        None => Entry::plain(quoted("${DATABASE_PASSWORD:-}")),
    });
    source.take_all();
    source.origin.check(
        "a node keeps its own connections to its database, so of this bean only the address and the login are used",
    );
    adapter.ignore("dataDirectory");
    adapter.origin.check(format_args!("node {node} makes tables of its own in this database; {NOT_READ}"));
    let url = Entry::text(format_args!("{product}://{}{place}{login}", user.unwrap_or_default()));
    let store = Map::default().with("kind", Entry::plain("sql")).with("url", url).with("password", password);
    Some(store.entry().at(&adapter.origin))
}

pub(super) fn limits(broker: &Element) -> Map {
    let Some(usage) = broker.find("systemUsage/systemUsage") else {
        return Map::default().with("memory", Entry::size(DEFAULT_MEMORY_BYTES));
    };
    let limit = |path| {
        let part = usage.find(path)?;
        part.ignore("name");
        part.size("limit")
    };
    Map::default()
        .with("memory", limit("memoryUsage/memoryUsage"))
        .with("store", limit("storeUsage/storeUsage"))
        .with("send_timeout", send_timeout(usage))
}

pub(super) fn send_timeout(element: &Element) -> Option<Entry> {
    let after = element.positive("sendFailIfNoSpaceAfterTimeout", Entry::millis);
    let at_once = element.flag("sendFailIfNoSpace").filter(|&fails| fails);
    at_once.map(|_| Entry::millis(0).at(&element.origin)).or(after)
}
