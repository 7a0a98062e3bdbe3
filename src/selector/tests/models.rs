//! Seeded property tests, each against a plain model.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{head_with, outcome, text};
use crate::message::Value;
use crate::selector::{Selector, Typing};

/// Kleene's logic as numbers: AND is the least, OR the greatest, and NOT the negative.
fn truth(level: i8) -> Option<bool> {
    (level != 0).then_some(level > 0)
}

/// A condition's text, how tightly its outermost operator binds, and its level of truth.
fn conditions() -> impl Strategy<Value = (String, u8, i8)> {
    fn within(text: String, binding: u8, needed: u8) -> String {
        if binding < needed { format!("({text})") } else { text }
    }
    let leaves = select(vec![("n = 1", 1), ("n > 1", -1), ("x = 1", 0), ("x", 0), ("n BETWEEN 0 AND 2", 1)]);
    leaves.prop_map(|(text, level)| (text.to_owned(), 2, level)).prop_recursive(6, 48, 2, |inner| {
        prop_oneof![
            (inner.clone(), inner.clone()).prop_map(|(a, b)| (format!("{} OR {}", a.0, b.0), 0, a.2.max(b.2))),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| (
                format!("{} AND {}", within(a.0, a.1, 1), within(b.0, b.1, 1)),
                1,
                a.2.min(b.2)
            )),
            inner.prop_map(|(text, binding, level)| (format!("NOT {}", within(text, binding, 2)), 2, -level)),
        ]
    })
}

fn like_by_backtracking(pattern: &[char], text: &[char]) -> bool {
    match pattern {
        [] => text.is_empty(),
        ['!', literal @ ('%' | '_' | '!'), rest @ ..] => {
            text.first() == Some(literal) && like_by_backtracking(rest, &text[1..])
        }
        ['%', rest @ ..] => (0..=text.len()).any(|skipped| like_by_backtracking(rest, &text[skipped..])),
        [slot, rest @ ..] => {
            text.first().is_some_and(|first| *slot == '_' || first == slot) && like_by_backtracking(rest, &text[1..])
        }
    }
}

fn characters(alphabet: &str, most: usize) -> impl Strategy<Value = Vec<char>> + use<> {
    prop::collection::vec(select(alphabet.chars().collect::<Vec<_>>()), 0..=most)
}

fn longs() -> impl Strategy<Value = i64> {
    prop_oneof![-3..4_i64, select(vec![i64::MIN, i64::MAX]), any::<i64>()]
}

fn fragments() -> impl Strategy<Value = String> {
    let known = "n s é 1 0x 1e .5 9223372036854775808 'a%' ' \" ( ) , + - * / % = <> < /* */ -- \n NOT AND OR IS NULL IN \
                 LIKE ESCAPE BETWEEN TRUE hyphenated_props:";
    prop_oneof![
        8 => select(known.split(' ').collect::<Vec<_>>()).prop_map(str::to_owned),
        4 => Just(" ".to_owned()),
        1 => any::<char>().prop_map(String::from),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn conditions_follow_kleenes_logic((condition, _, level) in conditions()) {
        prop_assert_eq!(outcome(&condition, Typing::Strict, &head_with([("n", Value::Int(1))])), truth(level));
    }

    #[test]
    fn like_agrees_with_backtracking(pattern in characters("aaé%%%__!", 7), subject in characters("aaaaéé%_!", 8)) {
        let head = head_with([("s", text(&String::from_iter(&subject)))]);
        let condition = format!("s LIKE '{}' ESCAPE '!'", String::from_iter(&pattern));
        prop_assert_eq!(outcome(&condition, Typing::Strict, &head), Some(like_by_backtracking(&pattern, &subject)));
    }

    #[test]
    fn whole_arithmetic_is_exact_or_unknown(a in longs(), b in longs()) {
        let (x, y) = (i128::from(a), i128::from(b));
        let numbers = head_with([("a", Value::Long(a)), ("b", Value::Long(b))]);
        let strings = head_with([("a", text(&a.to_string())), ("b", text(&b.to_string()))]);
        for (operator, exact) in
            [('+', Some(x + y)), ('-', Some(x - y)), ('*', Some(x * y)), ('/', x.checked_div(y)), ('%', x.checked_rem(y))]
        {
            let result = exact.and_then(|exact| i64::try_from(exact).ok());
            let condition = format!("a {operator} b = {}", result.unwrap_or(0));
            prop_assert_eq!(outcome(&condition, Typing::Strict, &numbers), result.map(|_| true));
            prop_assert_eq!(outcome(&condition, Typing::Lenient, &strings), result.map(|_| true));
        }
    }

    #[test]
    fn any_text_is_evaluated_or_refused_in_one_short_line(parts in prop::collection::vec(fragments(), 0..10)) {
        let source = parts.concat();
        match Selector::parse(&source, Typing::Lenient) {
            Ok(selector) => {
                let head = head_with([("n", Value::Long(i64::MIN)), ("s", text("1"))]);
                let copy: Selector = postcard::from_bytes(&postcard::to_stdvec(&selector).unwrap()).unwrap();
                prop_assert_eq!(copy.matches(&head), selector.matches(&head));
            }
            Err(error) => {
                let line = error.to_string();
                prop_assert!(line.len() < 400 && !line.contains(char::is_control), "{line:?}");
            }
        }
    }
}
