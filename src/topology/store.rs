//! A node's `store`.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::journal::{Compression, JournalEntry, JournalOptions};
use super::sql::{SqlEntry, SqlSettings};
use crate::yaml::{Error, Interval, Parsed, Place, Size, Spanned, did_you_mean};

const SYNC_INTERVALS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoreSettings {
    Journal { path: PathBuf, sync: SyncPolicy, options: Box<JournalOptions> },
    Sql(Box<SqlSettings>),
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
    kind: Option<Spanned<Parsed<StoreKind>>>,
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
    url: Option<Spanned<String>>,
    password: Option<Spanned<String>>,
    table_prefix: Option<Spanned<String>>,
    lock_timeout: Option<Spanned<Interval>>,
    max_outage: Option<Spanned<Interval>>,
}

#[derive(Clone, Copy, PartialEq)]
enum StoreKind {
    Journal,
    Sql,
    Memory,
}

impl StoreSettings {
    /// The built-in topology's path is empty.
    pub(super) fn note_topology_file(&mut self, file: &Path) {
        if let Self::Journal { options, .. } = self {
            options.topology_file = (!file.as_os_str().is_empty()).then(|| file.to_owned());
        }
    }

    /// A journal with every setting at its default.
    pub(crate) fn default_journal(node: &str, memory: u64) -> Self {
        let entry = StoreEntry::default();
        entry.journal(&entry, node, Path::new(""), memory).expect("the defaults are valid")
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
        let refuse = |store: &str, key: Option<(&str, Place)>| {
            key.map_or(Ok(()), |(key, place)| Err(place.error(format_args!("{store} store has no `{key}`"))))
        };
        // Another kind's defaults do not concern this node, but keys of its own would be ignored.
        match self.kind.as_ref().or(defaults.kind.as_ref()).map(|kind| (kind.value.0, kind.place)) {
            Some((StoreKind::Memory, _)) => {
                refuse("a `memory`", self.journal_key().or(self.sql_entry().first_key()))?;
                Ok(StoreSettings::Memory)
            }
            Some((StoreKind::Sql, place)) => {
                refuse("an `sql`", self.journal_key())?;
                let settings = self.sql_entry().or(defaults.sql_entry()).resolve(place, folder)?;
                Ok(StoreSettings::Sql(Box::new(settings)))
            }
            Some((StoreKind::Journal, _)) | None => {
                refuse("a `journal`", self.sql_entry().first_key())?;
                self.journal(defaults, node, folder, memory)
            }
        }
    }

    /// A bad default is an error even while every node overrides it.
    pub(super) fn check_as_defaults(&self, folder: &Path) -> Result<(), Error> {
        match &self.kind {
            // Each node may have a database of its own.
            Some(kind) if kind.value.0 == StoreKind::Sql && self.url.is_none() => Ok(()),
            _ => self.resolve(&Self::default(), "", folder, u64::MAX).map(drop),
        }
    }

    fn sql_entry(&self) -> SqlEntry<'_> {
        SqlEntry {
            url: self.url.as_ref(),
            password: self.password.as_ref(),
            table_prefix: self.table_prefix.as_ref(),
            lock_timeout: self.lock_timeout.as_ref(),
            max_outage: self.max_outage.as_ref(),
        }
    }
}

impl FromStr for StoreKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "journal" => Ok(Self::Journal),
            "memory" => Ok(Self::Memory),
            "sql" => Ok(Self::Sql),
            _ => {
                let hint = did_you_mean(text, ["journal", "sql", "memory"]);
                Err(format!("a store's `kind` is `journal`, `sql` or `memory`, not `{text}`{hint}"))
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
