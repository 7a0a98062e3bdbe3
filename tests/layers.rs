//! Dependencies point one way: between the library's modules, and between the parts within the larger ones.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. A module may use those of the layers before its own, and no others.
type Layers = &'static [&'static str];

/// Stands for the items of the parent's `mod.rs`. That file itself may use every part.
const PARENT: &str = "mod.rs";

const LIBRARY: Layers = &[
    "base",
    "env message yaml",
    "selector",
    "operations topology",
    "security",
    "admin import store",
    "context",
    "queues",
    "demand",
    "broker mesh",
    "engine link protocol",
    "replication",
    "node",
    "cli embedded fuzz",
];

const QUEUES: Layers = &[
    "entry names positions taker",
    "bins cursors expiry",
    "backlog",
    "subqueue",
    "destination rotation",
    "registry",
    "capacity offline pager recount repeats",
    "subqueues",
];

const BROKER: Layers = &[
    "api counts",
    "advisories quotas schedule",
    "clients",
    "destinations",
    "bridges fanout",
    "dead_letters dedup",
    "dispatcher",
    "transactions",
    "access needs",
    "cleanup ingress jobs scan",
    "reports",
    PARENT,
    "admin commands publishing review",
];

const MESH: Layers = &[
    "planted wire worklist",
    "peers",
    "routing",
    "fencing",
    "custody",
    "credit",
    "forward",
    PARENT,
    "frames operator",
];

const REPLICATION: Layers = &[
    "batch folder leader_store runtime",
    "changes types",
    "log_format roster state wire",
    "founding log offline peers",
    "storage",
    "snapshots",
    "network",
    "consensus",
    "group mending retention",
    "elections leadership membership report",
    "server supervisor",
    "replica",
];

const JOURNAL: Layers = &["format", "log", "index", "open_journal", "recovery rot", "upkeep", "tools"];

const ENGINE: Layers = &["admin identity", "authorize", PARENT, "requests turn"];

fn layer_of(layers: Layers, module: &str) -> Option<usize> {
    layers.iter().position(|layer| layer.split(' ').any(|name| name == module))
}

/// Without the tests, which may use whatever they need.
fn sources(path: PathBuf) -> Vec<PathBuf> {
    if path.file_stem().is_some_and(|stem| stem == "tests") {
        Vec::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| sources(entry.unwrap().path())).collect()
    } else {
        Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then_some(path))
    }
}

/// The names that follow `root` in the paths of `source`.
fn modules_used<'a>(source: &'a str, root: &str) -> BTreeSet<&'a str> {
    let first_word = |path: &'a str| path.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next();
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut used = BTreeSet::new();
    for path in code.split(root).skip(1) {
        let mut depth = 0;
        used.extend(first_word(path));
        for (offset, sign) in path.char_indices() {
            depth += i32::from(sign == '{') - i32::from(sign == '}');
            match (depth, sign) {
                (0, _) => break,
                (1, '{' | ',') => used.extend(first_word(&path[offset + 1..])),
                _ => {}
            }
        }
    }
    used.remove("");
    used
}

/// Fails if a child of `parent`, which is a folder of `src` or else the library, uses one beside or above it.
#[track_caller]
fn assert_layered(parent: Option<&str>, layers: Layers) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(parent.unwrap_or_default());
    let absolute = parent.map_or("crate::".to_owned(), |parent| format!("crate::{}::", parent.replace('/', "::")));
    let mut faults = Vec::new();
    for file in sources(root.clone()) {
        let shown = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let names: Vec<_> = shown.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
        if matches!(names[0], "lib" | "bin" | "mod") {
            continue;
        }
        let own = layer_of(layers, names[0]).unwrap_or_else(|| panic!("`{}` has no layer", names[0]));
        let source = fs::read_to_string(&file).unwrap();
        let used = &modules_used(&source, &absolute) | &modules_used(&source, &"super::".repeat(names.len()));
        let layer = |name: &str| layer_of(layers, name).or_else(|| layer_of(layers, PARENT));
        let misused = |name: &&str| ![names[0], "super"].contains(name) && layer(name).is_none_or(|it| it >= own);
        faults.extend(used.into_iter().filter(misused).map(|name| format!("{shown} uses `{name}`")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn the_librarys_modules_are_layered() {
    assert_layered(None, LIBRARY);
}

#[test]
fn the_parts_of_the_queues_are_layered() {
    assert_layered(Some("queues"), QUEUES);
}

#[test]
fn the_parts_of_a_replica_are_layered() {
    assert_layered(Some("replication"), REPLICATION);
}

#[test]
fn the_parts_of_the_broker_are_layered() {
    assert_layered(Some("broker"), BROKER);
}

#[test]
fn the_parts_of_the_mesh_are_layered() {
    assert_layered(Some("mesh"), MESH);
}

#[test]
fn the_parts_of_the_engine_are_layered() {
    assert_layered(Some("engine"), ENGINE);
}

#[test]
fn the_parts_of_the_journal_are_layered() {
    assert_layered(Some("store/journal"), JOURNAL);
}

#[test]
fn each_way_to_name_a_module_is_seen() {
    let source =
        "use crate::{a, b::{x, y},\n c::Z,};\nfn f() { crate::d::g(h, i) }\n#[cfg(test)]\nmod tests { crate::e }";
    assert_eq!(modules_used(source, "crate::"), ["a", "b", "c", "d"].into());
}
