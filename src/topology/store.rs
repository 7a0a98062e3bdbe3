//! A node's `store`.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::journal::{Compression, JournalEntry, JournalOptions};
use crate::yaml::{Error, Interval, Parsed, Size, Spanned, Unsupported, did_you_mean};

const SYNC_INTERVALS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoreSettings {
    Journal { path: PathBuf, sync: SyncPolicy, options: Box<JournalOptions> },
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
    pub(super) path: Option<Spanned<String>>,
    pub(super) sync: Option<Spanned<Parsed<SyncPolicy>>>,
    pub(super) segment_size: Option<Spanned<Size>>,
    pub(super) write_batch: Option<Spanned<Size>>,
    pub(super) index_cache: Option<Spanned<Size>>,
    pub(super) checkpoint_interval: Option<Spanned<Interval>>,
    pub(super) cleanup_interval: Option<Spanned<Interval>>,
    pub(super) compression: Option<Spanned<Parsed<Compression>>>,
    pub(super) archive: Option<Spanned<String>>,
    pub(super) journals: Option<Spanned<Vec<Spanned<JournalEntry>>>>,
    #[serde(rename = "url")]
    _url: Unsupported,
}

#[derive(Clone, Copy, PartialEq)]
enum StoreKind {
    Journal,
    Memory,
}

impl StoreSettings {
    /// The built-in topology's path is empty.
    pub(super) fn note_topology_file(&mut self, file: &Path) {
        if let Self::Journal { options, .. } = self {
            options.topology_file = (!file.as_os_str().is_empty()).then(|| file.to_owned());
        }
    }
}

impl StoreEntry {
    pub(super) fn resolve(
        &self,
        defaults: &Self,
        node: &str,
        folder: &Path,
        memory: u64,
    ) -> Result<StoreSettings, Error> {
        if self.kind.as_ref().or(defaults.kind.as_ref()).is_some_and(|kind| kind.0 == StoreKind::Memory) {
            // A journal's defaults do not concern this node, but keys of its own would be ignored.
            return match self.journal_key() {
                Some((key, place)) => Err(place.error(format_args!("a `memory` store has no `{key}`"))),
                None => Ok(StoreSettings::Memory),
            };
        }
        self.journal(defaults, node, folder, memory)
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
