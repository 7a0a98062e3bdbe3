//! A node's `store`.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::load::resolve_path;
use super::nodes::size_within;
use crate::yaml::{Error, Interval, Parsed, Size, Spanned, Unsupported, did_you_mean};

const DEFAULT_SEGMENT_SIZE: u64 = 32 << 20;
const SEGMENT_SIZES: RangeInclusive<u64> = 64 << 10..=1 << 30;
const SYNC_INTERVALS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoreSettings {
    Journal { path: PathBuf, sync: SyncPolicy, segment_size: u64 },
    Memory,
}

/// What a client waits for. Custody between nodes always waits for a sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyncPolicy {
    Always,
    Every(Duration),
    Never,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoreEntry {
    kind: Option<Parsed<StoreKind>>,
    path: Option<Spanned<String>>,
    sync: Option<Spanned<Parsed<SyncPolicy>>>,
    segment_size: Option<Spanned<Size>>,
    #[serde(rename = "url")]
    _url: Unsupported,
}

#[derive(Clone, Copy, PartialEq)]
enum StoreKind {
    Journal,
    Memory,
}

impl StoreEntry {
    pub(super) fn resolve(&self, defaults: &Self, node: &str, folder: &Path) -> Result<StoreSettings, Error> {
        if self.kind.as_ref().or(defaults.kind.as_ref()).is_some_and(|kind| kind.0 == StoreKind::Memory) {
            // A journal's defaults do not concern this node, but keys of its own would be ignored.
            let journal_keys = [
                self.path.as_ref().map(|path| ("path", path.place)),
                self.sync.as_ref().map(|sync| ("sync", sync.place)),
                self.segment_size.as_ref().map(|size| ("segment_size", size.place)),
            ];
            return match journal_keys.into_iter().flatten().next() {
                Some((key, place)) => Err(place.error(format_args!("a `memory` store has no `{key}`"))),
                None => Ok(StoreSettings::Memory),
            };
        }
        let path = self.path.as_ref().or(defaults.path.as_ref());
        let segment_size = self.segment_size.as_ref().or(defaults.segment_size.as_ref());
        Ok(StoreSettings::Journal {
            path: path.map_or_else(|| Ok(folder.join("data").join(node)), |path| resolve_path(path, folder))?,
            sync: self.sync.as_ref().or(defaults.sync.as_ref()).map_or(SyncPolicy::Always, |sync| sync.value.0),
            segment_size: size_within("segment_size", segment_size, SEGMENT_SIZES)?.unwrap_or(DEFAULT_SEGMENT_SIZE),
        })
    }
}

impl FromStr for StoreKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "journal" => Ok(Self::Journal),
            "memory" => Ok(Self::Memory),
            "sql" => Err("the `sql` store is not supported by this version".into()),
            _ => {
                let hint = did_you_mean(text, ["journal", "memory"]);
                Err(format!("a store's `kind` is `journal` or `memory`, not `{text}`{hint}"))
            }
        }
    }
}

impl FromStr for SyncPolicy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.to_ascii_lowercase().as_str(), text.parse()) {
            ("always", _) => Ok(Self::Always),
            ("never", _) => Ok(Self::Never),
            (_, Ok(Interval(interval))) if SYNC_INTERVALS.contains(&interval) => Ok(Self::Every(interval)),
            _ => {
                let hint = did_you_mean(text, ["always", "never"]);
                Err(format!("`sync` is `always`, `never` or a duration from 1ms to 1h, not `{text}`{hint}"))
            }
        }
    }
}
