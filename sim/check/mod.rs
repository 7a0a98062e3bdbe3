//! Judges a run against the guarantees, from what clients and the wire saw.
//!
//! [`fate`], [`copies`] and [`durable`] say what a message is owed; the other checkers each stand alone. An excuse
//! must name a cause that touched the message, on its path, at that time: [`routes`] gives the path, [`weather`] its
//! faults, and [`usage`] its limits.

mod browsing;
mod claimant;
mod copies;
mod demand;
mod duplicates;
mod durable;
mod expectations;
mod fate;
mod isolation;
mod knowledge;
mod links;
mod memory;
mod order;
mod ownership;
mod priority;
mod producers;
mod replies;
mod retroactive;
mod routes;
mod tally;
#[cfg(test)]
mod tests;
mod timing;
mod transactions;
mod usage;
mod weather;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

pub(super) use self::expectations::Checked;
pub(super) use self::fate::{Fate, Outstanding};
use self::tally::Findings;
pub(super) use self::tally::{Excuse, Tally};
use self::usage::Usage;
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
    #[serde(rename = "links")]
    Links,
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
    /// One for each queue message. A topic's has one for each durable subscription, and for each other that it did
    /// not reach; if it was confirmed and reached nobody, it has at least one.
    pub(super) fates: Vec<(JourneyKey, Fate)>,
    pub(super) tally: Tally,
    pub(super) expectations: Vec<Checked>,
}

type Checker = fn(&Ledger<'_>, &Weather<'_>, &mut Findings);

const CHECKERS: [Checker; 12] = [
    duplicates::check,
    demand::check,
    order::check,
    memory::check,
    links::check,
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
    let usage = Usage::new(ledger, &weather);
    let are_complete = || copies::are_complete(ledger, &weather, &usage) && replies::are_complete(ledger, &weather);
    if !sweeping && !are_complete() {
        return Outstanding::Owed;
    }
    fate::outstanding(ledger, &weather, sweeping).max(durable::outstanding(ledger, &weather, sweeping))
}

pub(super) fn judge(ledger: &Ledger<'_>) -> Verdict {
    let mut findings = Findings::default();
    for (at, event) in &ledger.history.events {
        match event {
            Event::Broke { cause } => {
                findings.broken(Violation::general(Rule::NoCrash, format!("at {}, {cause}", Clock(*at))));
            }
            Event::NodeUp { .. } => findings.kept(Rule::NoCrash),
            _ => {}
        }
    }
    let mut expectations = Vec::new();
    // A run ends where it breaks, so what was on its way then proves nothing.
    if findings.violations.is_empty() {
        let weather = Weather::new(ledger);
        let usage = Usage::new(ledger, &weather);
        for check in [fate::check, copies::check, durable::check, producers::check, isolation::check] {
            check(ledger, &weather, &usage, &mut findings);
        }
        for check in CHECKERS {
            check(ledger, &weather, &mut findings);
        }
        if findings.violations.iter().all(|violation| violation.rule != Rule::Limit) {
            findings.kept(Rule::Limit);
        }
        account_for_the_rest(ledger, &mut findings);
        expectations = expectations::check(ledger, &mut findings);
    }
    let Findings { mut violations, fates, tally } = findings;
    violations.sort_by_key(|violation| violation.rule);
    Verdict { violations, fates, tally, expectations }
}

/// Gives a fate to each confirmed message of a topic that has none, and that no consumer had.
fn account_for_the_rest(ledger: &Ledger<'_>, findings: &mut Findings) {
    let counted: BTreeSet<_> = findings.fates.iter().map(|(key, _)| *key).collect();
    for journey in ledger.journeys.values().filter(|it| it.confirmed.is_some() && !counted.contains(&it.key)) {
        if journey.deliveries.iter().all(|delivery| delivery.swept) {
            let fate = if journey.is_dead() {
                Fate::DeadLettered
            } else if journey.key.message.attempt > 0 {
                fate::forfeit(Excuse::Resend, findings)
            } else {
                Fate::Unwanted
            };
            findings.fates.push((journey.key, fate));
        }
    }
}

impl Rule {
    /// All but [`Self::Expectation`].
    const GUARANTEES: [Self; 17] = [
        Self::NoCrash,
        Self::NoLoss,
        Self::NoDuplicate,
        Self::NothingStuck,
        Self::OnlyOnDemand,
        Self::Order,
        Self::Isolation,
        Self::BoundedMemory,
        Self::Links,
        Self::Atomicity,
        Self::Timing,
        Self::Priority,
        Self::Ownership,
        Self::History,
        Self::Replies,
        Self::Browsing,
        Self::Limit,
    ];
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
        formatter.pad(match self {
            Self::NoCrash => "No panic or failure",
            Self::NoLoss => "G1, no loss",
            Self::NoDuplicate => "G2, no duplicate",
            Self::NothingStuck => "G3, nothing stuck",
            Self::OnlyOnDemand => "G4, only on demand",
            Self::Order => "G5, order",
            Self::Isolation => "G6, isolation",
            Self::BoundedMemory => "G7, bounded memory",
            Self::Links => "Links",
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
