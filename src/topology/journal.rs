//! The keys of `store` that tune a journal.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::load::resolve_path;
use super::nodes::{check_name, size_within};
use super::store::{StoreEntry, StoreSettings, SyncPolicy};
use crate::message::{Destination, Pattern};
use crate::yaml::{Error, Interval, OneOrMany, Parsed, Place, Spanned, did_you_mean};

const SEGMENT_SIZES: RangeInclusive<u64> = 64 << 10..=1 << 30;
const WRITE_BATCHES: RangeInclusive<u64> = 4 << 10..=1 << 30;
const MIN_INDEX_CACHE: u64 = 1 << 10;
/// The journal's clock ticks once a second.
const INTERVALS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);

/// Sizes are in bytes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JournalOptions {
    pub(crate) segment_size: u64,
    /// Producers wait while this much is gathered for the next write.
    pub(crate) write_batch: u64,
    pub(crate) index_cache: u64,
    pub(crate) checkpoint_interval: Duration,
    pub(crate) cleanup_interval: Duration,
    pub(crate) compression: Compression,
    pub(crate) archive: Option<PathBuf>,
    /// The first that matches counts.
    pub(crate) journals: Vec<JournalRule>,
    /// For the `repair` command that a report of damage gives.
    pub(crate) topology_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Lz4,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JournalRule {
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) choice: JournalChoice,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum JournalChoice {
    Named { name: String, path: Option<PathBuf> },
    PerDestination,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JournalEntry {
    #[serde(rename = "match")]
    patterns: Spanned<OneOrMany<Parsed<Pattern>>>,
    name: Option<Spanned<String>>,
    path: Option<Spanned<String>>,
    #[serde(default)]
    per_destination: bool,
}

impl Default for JournalOptions {
    fn default() -> Self {
        Self {
            segment_size: 32 << 20,
            write_batch: 8 << 20,
            index_cache: 32 << 20,
            checkpoint_interval: Duration::from_secs(5),
            cleanup_interval: Duration::from_secs(10),
            compression: Compression::None,
            archive: None,
            journals: Vec::new(),
            topology_file: None,
        }
    }
}

impl JournalOptions {
    /// None is the main journal.
    pub(crate) fn journal_for(&self, destination: &Destination) -> Option<&JournalChoice> {
        let applies = |rule: &&JournalRule| rule.patterns.iter().any(|pattern| pattern.matches(destination));
        self.journals.iter().find(applies).map(|rule| &rule.choice)
    }

    pub(crate) fn named_journals(&self) -> impl Iterator<Item = (&str, Option<&Path>)> {
        self.journals.iter().filter_map(|rule| match &rule.choice {
            JournalChoice::Named { name, path } => Some((name.as_str(), path.as_deref())),
            JournalChoice::PerDestination => None,
        })
    }
}

impl StoreEntry {
    /// The first key that only a journal has.
    pub(super) fn journal_key(&self) -> Option<(&'static str, Place)> {
        fn key<T>(name: &'static str, value: &Option<Spanned<T>>) -> Option<(&'static str, Place)> {
            value.as_ref().map(|value| (name, value.place))
        }
        key("path", &self.path)
            .or(key("sync", &self.sync))
            .or(key("segment_size", &self.segment_size))
            .or(key("write_batch", &self.write_batch))
            .or(key("index_cache", &self.index_cache))
            .or(key("checkpoint_interval", &self.checkpoint_interval))
            .or(key("cleanup_interval", &self.cleanup_interval))
            .or(key("compression", &self.compression))
            .or(key("archive", &self.archive))
            .or(key("journals", &self.journals))
    }

    /// `memory` is the node's limit.
    pub(super) fn journal(
        &self,
        defaults: &Self,
        node: &str,
        folder: &Path,
        memory: u64,
    ) -> Result<StoreSettings, Error> {
        macro_rules! given {
            ($key:ident) => {
                self.$key.as_ref().or(defaults.$key.as_ref())
            };
        }
        let built_in = JournalOptions::default();
        let path =
            given!(path).map_or_else(|| Ok(folder.join("data").join(node)), |path| resolve_path(path, folder))?;
        let mut folders = Folders { base: folder, used: vec![std::path::absolute(&path).unwrap_or(path.clone())] };
        let index_caches = MIN_INDEX_CACHE..=(memory / 2).max(MIN_INDEX_CACHE);
        let options = JournalOptions {
            segment_size: size_within("segment_size", given!(segment_size), SEGMENT_SIZES)?
                .unwrap_or(built_in.segment_size),
            write_batch: size_within("write_batch", given!(write_batch), WRITE_BATCHES)?
                .unwrap_or(built_in.write_batch),
            index_cache: size_within("index_cache", given!(index_cache), index_caches)?
                .unwrap_or((memory / 16).clamp(MIN_INDEX_CACHE, built_in.index_cache)),
            checkpoint_interval: interval("checkpoint_interval", given!(checkpoint_interval))?
                .unwrap_or(built_in.checkpoint_interval),
            cleanup_interval: interval("cleanup_interval", given!(cleanup_interval))?
                .unwrap_or(built_in.cleanup_interval),
            compression: given!(compression).map_or(built_in.compression, |compression| compression.value.0),
            archive: given!(archive).map(|archive| folders.claim(archive)).transpose()?,
            journals: rules(given!(journals).map_or(&[], |journals| &journals.value), &mut folders)?,
            topology_file: None,
        };
        let sync = given!(sync).map_or(SyncPolicy::Always, |sync| sync.value.0);
        Ok(StoreSettings::Journal { path, sync, options: Box::new(options) })
    }
}

/// The folders that one store uses.
struct Folders<'a> {
    base: &'a Path,
    used: Vec<PathBuf>,
}

impl Folders<'_> {
    /// Absolute, since the store remembers it.
    fn claim(&mut self, text: &Spanned<String>) -> Result<PathBuf, Error> {
        let path = std::path::absolute(resolve_path(text, self.base)?).map_err(|error| text.error(error))?;
        if self.used.contains(&path) {
            return Err(text.error("the store uses this folder already: each journal, and the archive, needs its own"));
        }
        self.used.push(path.clone());
        Ok(path)
    }
}

fn interval(key: &str, given: Option<&Spanned<Interval>>) -> Result<Option<Duration>, Error> {
    match given {
        Some(given) if !INTERVALS.contains(&given.value.0) || given.value.0.subsec_nanos() > 0 => {
            Err(given.error(format_args!("`{key}` must be whole seconds, from 1s to 1h")))
        }
        given => Ok(given.map(|given| given.value.0)),
    }
}

fn rules(entries: &[Spanned<JournalEntry>], folders: &mut Folders) -> Result<Vec<JournalRule>, Error> {
    let mut rules = Vec::<JournalRule>::new();
    for Spanned { place, value: entry } in entries {
        let choice = match (&entry.name, &entry.path, entry.per_destination) {
            (Some(name), path, false) => {
                check_name("journal", name)?;
                let is_same =
                    |other: &JournalChoice| matches!(other, JournalChoice::Named { name: it, .. } if *it == name.value);
                if rules.iter().any(|rule| is_same(&rule.choice)) {
                    return Err(
                        name.error(format_args!("two journals are named `{}`; `match` takes a list", name.value))
                    );
                }
                let path = path.as_ref().map(|path| folders.claim(path)).transpose()?;
                JournalChoice::Named { name: name.value.clone(), path }
            }
            (None, None, true) => JournalChoice::PerDestination,
            (None, _, false) => return Err(place.error("a journal needs a `name`, or `per_destination: true`")),
            (_, _, true) => return Err(place.error("journals that are `per_destination` have no `name` or `path`")),
        };
        let patterns = Vec::from_iter(entry.patterns.value.0.iter().map(|pattern| pattern.0.clone()));
        let earlier = || rules.iter().flat_map(|rule| &rule.patterns);
        if let Some(hidden) = patterns.iter().find(|pattern| earlier().any(|earlier| earlier.covers(pattern))) {
            let cause =
                format!("an earlier journal takes all of {hidden}: the first match counts, so put this one first");
            return Err(entry.patterns.error(cause));
        }
        if patterns.is_empty() {
            return Err(entry.patterns.error("`match` needs at least one pattern"));
        }
        rules.push(JournalRule { patterns, choice });
    }
    Ok(rules)
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "lz4" => Ok(Self::Lz4),
            _ => Err(format!("`compression` is `none` or `lz4`, not `{text}`{}", did_you_mean(text, ["none", "lz4"]))),
        }
    }
}
