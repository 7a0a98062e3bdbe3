//! The values that a selector computes with: how they convert, compare and combine.

use std::cmp::Ordering;
use std::ops::{Add, Div, Mul, Rem, Sub};

use serde::{Deserialize, Serialize};

/// A longer string is not read as a number, so that a conversion costs little however often it is made.
const MAX_NUMERIC_BYTES: usize = 128;

/// Whether a string may stand for a number or a boolean. The order of the variants is the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Typing {
    /// As JMS says: `'5'` is not 5.
    Strict,
    /// For STOMP, whose headers are all strings: a string is converted to what its place calls for.
    Lenient,
}

#[derive(Clone, Copy)]
pub(super) enum Operand<'a> {
    /// A missing value, and the unknown of three-valued logic.
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Number {
    Long(i64),
    Float(f32),
    Double(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// Two numbers after Java's binary numeric promotion.
enum Promoted {
    Long(i64, i64),
    Float(f32, f32),
    Double(f64, f64),
}

impl Operand<'_> {
    pub(super) fn number(self, typing: Typing) -> Option<Number> {
        match (self, typing) {
            (Self::Number(number), _) => Some(number),
            (Self::Text(text), Typing::Lenient) => Number::read(text),
            _ => None,
        }
    }

    pub(super) fn boolean(self, typing: Typing) -> Option<bool> {
        match (self, typing) {
            (Self::Bool(value), _) => Some(value),
            // Java's `Boolean.valueOf`, which JMS and ActiveMQ both convert with.
            (Self::Text(text), Typing::Lenient) => Some(text.eq_ignore_ascii_case("true")),
            _ => None,
        }
    }

    /// A string is read at the precision of `other`, or "0.1" would differ from the float 0.1.
    fn number_beside(self, other: Self, typing: Typing) -> Option<Number> {
        let number = self.number(typing)?;
        Some(match (self, other) {
            (Self::Text(_), Self::Number(Number::Float(_))) => Number::Float(number.float()),
            _ => number,
        })
    }
}

impl Number {
    fn read(text: &str) -> Option<Self> {
        if text.len() > MAX_NUMERIC_BYTES {
            return None;
        }
        let text = text.trim_ascii();
        let double = || text.parse().ok().filter(|value: &f64| value.is_finite()).map(Self::Double);
        text.parse().ok().map(Self::Long).or_else(double)
    }

    fn float(self) -> f32 {
        match self {
            Self::Long(value) => value as f32,
            Self::Float(value) => value,
            Self::Double(value) => value as f32,
        }
    }

    pub(super) fn double(self) -> f64 {
        match self {
            Self::Long(value) => value as f64,
            Self::Float(value) => value.into(),
            Self::Double(value) => value,
        }
    }

    fn promote(self, other: Self) -> Promoted {
        match (self, other) {
            (Self::Long(left), Self::Long(right)) => Promoted::Long(left, right),
            (Self::Double(_), _) | (_, Self::Double(_)) => Promoted::Double(self.double(), other.double()),
            _ => Promoted::Float(self.float(), other.float()),
        }
    }

    /// `None` if either is NaN.
    fn order(self, other: Self) -> Option<Ordering> {
        match self.promote(other) {
            Promoted::Long(left, right) => Some(left.cmp(&right)),
            Promoted::Float(left, right) => left.partial_cmp(&right),
            Promoted::Double(left, right) => left.partial_cmp(&right),
        }
    }
}

impl Comparison {
    pub(super) fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    /// Unknown if a side is null. False if the types are unlike, even for `<>` (JMS 1.1, 3.8.1.1).
    pub(super) fn apply(self, left: Operand<'_>, right: Operand<'_>, typing: Typing) -> Option<bool> {
        let holds = match (left, right) {
            (Operand::Null, _) | (_, Operand::Null) => return None,
            (Operand::Text(left), Operand::Text(right)) if self.is_equality() => {
                (left == right) == (self == Self::Equal)
            }
            // JMS does not order strings. ActiveMQ does, by their characters, which puts "10" before "9".
            (Operand::Text(left), Operand::Text(right)) if typing == Typing::Lenient => {
                let numbers = Number::read(left).zip(Number::read(right));
                self.accepts(numbers.map_or_else(|| Some(left.cmp(right)), |(left, right)| left.order(right)))
            }
            (Operand::Bool(_), _) | (_, Operand::Bool(_)) => {
                let both = left.boolean(typing).zip(right.boolean(typing));
                self.is_equality() && both.is_some_and(|(left, right)| self.accepts(Some(left.cmp(&right))))
            }
            _ => {
                let both = left.number_beside(right, typing).zip(right.number_beside(left, typing));
                both.is_some_and(|(left, right)| self.accepts(left.order(right)))
            }
        };
        Some(holds)
    }

    fn accepts(self, order: Option<Ordering>) -> bool {
        let Some(order) = order else { return self == Self::NotEqual };
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}

impl Operator {
    /// `None` if whole numbers overflow or are divided by zero.
    pub(super) fn apply(self, left: Number, right: Number) -> Option<Number> {
        match left.promote(right) {
            Promoted::Long(left, right) => self.exact(left, right).map(Number::Long),
            Promoted::Float(left, right) => Some(Number::Float(self.approximate(left, right))),
            Promoted::Double(left, right) => Some(Number::Double(self.approximate(left, right))),
        }
    }

    fn exact(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide => left.checked_div(right),
            Self::Remainder => (right != 0).then(|| left.wrapping_rem(right)),
        }
    }

    fn approximate<T>(self, left: T, right: T) -> T
    where
        T: Add<Output = T> + Sub<Output = T> + Mul<Output = T> + Div<Output = T> + Rem<Output = T>,
    {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
            Self::Remainder => left % right,
        }
    }
}
