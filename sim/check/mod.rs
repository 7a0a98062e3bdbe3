//! Judges a run against the guarantees, from what clients and the wire saw.
//!
//! [`fate`], [`copies`] and [`durable`] say what a message is owed; the other checkers each stand alone.

mod browsing;
mod copies;
mod demand;
mod duplicates;
mod durable;
mod expectations;
mod fate;
mod isolation;
mod knowledge;
mod memory;
mod order;
mod ownership;
mod priority;
mod producers;
mod replies;
mod retroactive;
#[cfg(test)]
mod tests;
mod timing;
mod transactions;
mod weather;

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

pub(super) use self::expectations::Checked;
pub(super) use self::fate::{Fate, Outstanding};
use self::weather::Weather;
use super::history::{Clock, Event};
use super::ledger::{Journey, JourneyKey, Ledger};

/// What a run can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) enum Rule {
    #[serde(rename = "crash")]
    NoCrash,
    #[serde(rename = "G1")]
    NoLoss,
    #[serde(rename = "G2")]
    NoDuplicate,
    #[serde(rename = "G3")]
    NothingStuck,
    #[serde(rename = "G4")]
    OnlyOnDemand,
    #[serde(rename = "G5")]
    Order,
    #[serde(rename = "G6")]
    Isolation,
    #[serde(rename = "G7")]
    BoundedMemory,
    #[serde(rename = "transactions")]
    Atomicity,
    #[serde(rename = "timing")]
    Timing,
    #[serde(rename = "priority")]
    Priority,
    #[serde(rename = "ownership")]
    Ownership,
    #[serde(rename = "history")]
    History,
    #[serde(rename = "replies")]
    Replies,
    #[serde(rename = "browsing")]
    Browsing,
    #[serde(rename = "limit")]
    Limit,
    #[serde(rename = "expectation")]
    Expectation,
}

#[derive(Clone, Debug)]
pub(super) struct Violation {
    pub(super) rule: Rule,
    pub(super) message: Option<JourneyKey>,
    pub(super) detail: String,
}

pub(super) struct Verdict {
    /// The gravest first.
    pub(super) violations: Vec<Violation>,
    /// One for each queue message, and one for each topic message that a subscription was owed and did not get.
    pub(super) fates: Vec<(JourneyKey, Fate)>,
    pub(super) expectations: Vec<Checked>,
}

type Checker = fn(&Ledger<'_>, &Weather<'_>, &mut Vec<Violation>);

const CHECKERS: [Checker; 12] = [
    duplicates::check,
    demand::check,
    order::check,
    isolation::check,
    memory::check,
    transactions::check,
    timing::check,
    priority::check,
    ownership::check,
    retroactive::check,
    replies::check,
    browsing::check,
];

/// Why a run should go on. While `sweeping`, every message that is kept anywhere is owed to the sweepers.
pub(super) fn outstanding(ledger: &Ledger<'_>, sweeping: bool) -> Outstanding {
    let weather = Weather::new(ledger);
    let is_complete = || copies::missing(ledger, &weather).is_empty() && replies::missing(ledger, &weather).is_empty();
    if !sweeping && !is_complete() {
        return Outstanding::Owed;
    }
    fate::outstanding(ledger, &weather, sweeping).max(durable::outstanding(ledger, &weather, sweeping))
}

pub(super) fn judge(ledger: &Ledger<'_>) -> Verdict {
    let weather = Weather::new(ledger);
    let mut violations = Vec::new();
    for (at, event) in &ledger.history.events {
        if let Event::Broke { cause } = event {
            violations.push(Violation::general(Rule::NoCrash, format!("at {}, {cause}", Clock(*at))));
        }
    }
    // A run ends where it breaks, so what was on its way then proves nothing.
    if !violations.is_empty() {
        return Verdict { violations, fates: Vec::new(), expectations: Vec::new() };
    }
    let mut fates = fate::check(ledger, &weather, &mut violations);
    fates.extend(copies::check(ledger, &weather, &mut violations));
    fates.extend(durable::check(ledger, &weather, &mut violations));
    producers::check(ledger, &fates, &mut violations);
    CHECKERS.iter().for_each(|check| check(ledger, &weather, &mut violations));
    let expectations = expectations::check(ledger, &fates, &mut violations);
    violations.sort_by_key(|violation| violation.rule);
    Verdict { violations, fates, expectations }
}

impl Verdict {
    pub(super) fn count(&self, fate: Fate) -> usize {
        self.fates.iter().filter(|(_, other)| *other == fate).count()
    }

    pub(super) fn by_rule(&self) -> BTreeMap<Rule, Vec<&Violation>> {
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        self.violations.iter().for_each(|violation| rules.entry(violation.rule).or_default().push(violation));
        rules
    }
}

impl Violation {
    fn general(rule: Rule, detail: String) -> Self {
        Self { rule, message: None, detail }
    }

    fn of(rule: Rule, journey: &Journey<'_>, detail: impl fmt::Display) -> Self {
        Self { rule, message: Some(journey.key), detail: format!("{} {detail}", journey.name()) }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::NoCrash => "No panic or failure",
            Self::NoLoss => "G1, no loss",
            Self::NoDuplicate => "G2, no duplicate",
            Self::NothingStuck => "G3, nothing stuck",
            Self::OnlyOnDemand => "G4, only on demand",
            Self::Order => "G5, order",
            Self::Isolation => "G6, isolation",
            Self::BoundedMemory => "G7, bounded memory",
            Self::Atomicity => "Transactions",
            Self::Timing => "Timing",
            Self::Priority => "Priority",
            Self::Ownership => "Exclusive consumers and groups",
            Self::History => "Retroactive history",
            Self::Replies => "Replies",
            Self::Browsing => "Browsing",
            Self::Limit => "The time limit",
            Self::Expectation => "An expectation",
        })
    }
}
