//! A compiled selector and its evaluation, in three-valued logic: `None` is unknown.

use std::ops::Not;

use smol_str::SmolStr;

use super::field::{Field, Fields};
use super::like::LikePattern;
use super::operand::{Comparison, Number, Operand, Operator, Typing};

/// A chain of operators is one node with a list, so that the tree's depth follows the nesting and not the length.
pub(super) enum Expression {
    Null,
    Bool(bool),
    Number(Number),
    Text(SmolStr),
    Field(Field),
    /// Applied from left to right.
    Arithmetic(Box<Self>, Box<[(Operator, Self)]>),
    Compare(Comparison, Box<[Self; 2]>),
    /// The subject and its two bounds.
    Between(Box<[Self; 3]>),
    /// Not the negation of `Between`: for unlike types both are false.
    Outside(Box<[Self; 3]>),
    /// The list is sorted.
    In(Box<Self>, Box<[SmolStr]>),
    Like(Box<Self>, Box<LikePattern>),
    IsNull(Box<Self>),
    Not(Box<Self>),
    And(Box<[Self]>),
    Or(Box<[Self]>),
}

impl Expression {
    pub(super) fn truth(&self, fields: &Fields<'_>, typing: Typing) -> Option<bool> {
        match self.value(fields, typing) {
            Operand::Null => None,
            value => Some(value.boolean(typing) == Some(true)),
        }
    }

    fn value<'a>(&'a self, fields: &'a Fields<'_>, typing: Typing) -> Operand<'a> {
        let value = |expression: &'a Self| expression.value(fields, typing);
        let truth = |expression: &Self| expression.truth(fields, typing);
        let bounded = |[subject, low, high]: &'a [Self; 3], to_low: Comparison, to_high: Comparison| {
            let subject = value(subject);
            [to_low.apply(subject, value(low), typing), to_high.apply(subject, value(high), typing)]
        };
        let outcome = match self {
            Self::Null => return Operand::Null,
            Self::Number(number) => return Operand::Number(*number),
            Self::Text(text) => return Operand::Text(text),
            Self::Field(field) => return fields.get(field),
            Self::Arithmetic(first, rest) => {
                return calculate(first, rest, fields, typing).map_or(Operand::Null, Operand::Number);
            }
            Self::Bool(constant) => Some(*constant),
            Self::Compare(comparison, sides) => comparison.apply(value(&sides[0]), value(&sides[1]), typing),
            Self::Between(parts) => all(bounded(parts, Comparison::GreaterOrEqual, Comparison::LessOrEqual)),
            Self::Outside(parts) => any(bounded(parts, Comparison::Less, Comparison::Greater)),
            Self::In(subject, list) => match value(subject) {
                Operand::Text(text) => Some(list.binary_search_by(|item| item.as_str().cmp(text)).is_ok()),
                Operand::Null => None,
                other => any(list.iter().map(|item| Comparison::Equal.apply(other, Operand::Text(item), typing))),
            },
            Self::Like(subject, pattern) => match value(subject) {
                Operand::Text(text) => Some(pattern.matches(text)),
                Operand::Null => None,
                _ => Some(false),
            },
            Self::IsNull(subject) => Some(matches!(value(subject), Operand::Null)),
            Self::Not(condition) => truth(condition).map(bool::not),
            Self::And(conditions) => all(conditions.iter().map(truth)),
            Self::Or(conditions) => any(conditions.iter().map(truth)),
        };
        outcome.map_or(Operand::Null, Operand::Bool)
    }
}

fn calculate(
    first: &Expression,
    rest: &[(Operator, Expression)],
    fields: &Fields<'_>,
    typing: Typing,
) -> Option<Number> {
    let mut result = first.value(fields, typing).number(typing)?;
    for (operator, operand) in rest {
        result = operator.apply(result, operand.value(fields, typing).number(typing)?)?;
    }
    Some(result)
}

fn all(outcomes: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    decide(outcomes, false)
}

fn any(outcomes: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    decide(outcomes, true)
}

/// One `decisive` outcome settles the result, even after an unknown one.
fn decide(outcomes: impl IntoIterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut result = Some(!decisive);
    for outcome in outcomes {
        match outcome {
            Some(value) if value == decisive => return outcome,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}
