//! Judges a run against the guarantees, from what clients and the wire saw.
//!
//! A feature that changes what a message is owed adds its rule to [`fate`]; the other checkers each stand alone.

mod demand;
mod duplicates;
mod expectations;
mod fate;
mod isolation;
mod memory;
mod order;
#[cfg(test)]
mod tests;
mod weather;

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

pub(super) use self::expectations::Checked;
pub(super) use self::fate::{Fate, Outstanding, outstanding};
use self::weather::Weather;
use super::history::{Clock, Event, MessageKey};
use super::ledger::{Journey, Ledger};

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
    #[serde(rename = "limit")]
    Limit,
    #[serde(rename = "expectation")]
    Expectation,
}

#[derive(Clone, Debug)]
pub(super) struct Violation {
    pub(super) rule: Rule,
    pub(super) message: Option<MessageKey>,
    pub(super) detail: String,
}

pub(super) struct Verdict {
    /// The gravest first.
    pub(super) violations: Vec<Violation>,
    /// One for each queue message, and one for each topic message that a subscription was owed and did not get.
    pub(super) fates: Vec<(MessageKey, Fate)>,
    pub(super) expectations: Vec<Checked>,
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
    let fates = fate::check(ledger, &weather, &mut violations);
    duplicates::check(ledger, &mut violations);
    demand::check(ledger, &weather, &mut violations);
    order::check(ledger, &weather, &mut violations);
    isolation::check(ledger, &weather, &mut violations);
    memory::check(ledger, &mut violations);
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
            Self::Limit => "The time limit",
            Self::Expectation => "An expectation",
        })
    }
}
