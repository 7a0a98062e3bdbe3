//! Cuts a selector into tokens.

use smol_str::SmolStr;

use super::error::{Cause, Fault};
use super::operand::{Comparison, Number, Operator};

/// The prefix by which a selector compares strings with numbers.
pub(crate) const CONVERT_STRINGS: &str = "convert_string_expressions:";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    Name(SmolStr),
    Text(SmolStr),
    Number(Number),
    /// 2^63, which is a long only behind a minus sign.
    LongMinMagnitude,
    Comparison(Comparison),
    Operator(Operator),
    Open,
    Close,
    Comma,
    And,
    Between,
    Escape,
    False,
    In,
    Is,
    Like,
    Not,
    Null,
    Or,
    True,
    End,
}

const KEYWORDS: &[(&str, Token)] = &[
    ("AND", Token::And),
    ("BETWEEN", Token::Between),
    ("ESCAPE", Token::Escape),
    ("FALSE", Token::False),
    ("IN", Token::In),
    ("IS", Token::Is),
    ("LIKE", Token::Like),
    ("NOT", Token::Not),
    ("NULL", Token::Null),
    ("OR", Token::Or),
    ("TRUE", Token::True),
];

/// A symbol comes before any that it starts with.
const SYMBOLS: &[(&str, Token)] = &[
    ("<>", Token::Comparison(Comparison::NotEqual)),
    ("<=", Token::Comparison(Comparison::LessOrEqual)),
    (">=", Token::Comparison(Comparison::GreaterOrEqual)),
    ("<", Token::Comparison(Comparison::Less)),
    (">", Token::Comparison(Comparison::Greater)),
    ("=", Token::Comparison(Comparison::Equal)),
    ("+", Token::Operator(Operator::Add)),
    ("-", Token::Operator(Operator::Subtract)),
    ("*", Token::Operator(Operator::Multiply)),
    ("/", Token::Operator(Operator::Divide)),
    ("%", Token::Operator(Operator::Remainder)),
    ("(", Token::Open),
    (")", Token::Close),
    (",", Token::Comma),
];

/// The options that may stand before a selector.
#[derive(Clone, Copy, Default)]
pub(super) struct Prefixes {
    pub(super) convert_strings: bool,
    hyphenated_names: bool,
}

pub(super) struct Lexer<'a> {
    text: &'a str,
    /// The byte offsets of the latest token.
    start: usize,
    end: usize,
    pub(super) prefixes: Prefixes,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut lexer = Self { text, start: 0, end: 0, prefixes: Prefixes::default() };
        loop {
            if lexer.eat(CONVERT_STRINGS) {
                lexer.prefixes.convert_strings = true;
            } else if lexer.eat("hyphenated_props:") {
                lexer.prefixes.hyphenated_names = true;
            } else {
                return lexer;
            }
        }
    }

    /// Call before the first token is read.
    pub(super) fn prefix_length(&self) -> usize {
        self.end
    }

    /// Where the latest token starts.
    pub(super) fn offset(&self) -> usize {
        self.start
    }

    /// The latest token as it was written.
    pub(super) fn lexeme(&self) -> &'a str {
        &self.text[self.start..self.end]
    }

    pub(super) fn next_token(&mut self) -> Result<Token, Fault> {
        self.skip_blanks().and_then(|()| self.token()).map_err(|cause| cause.at(self.start))
    }

    fn skip_blanks(&mut self) -> Result<(), Cause> {
        loop {
            self.eat_while(|character| character.is_ascii_whitespace());
            self.start = self.end;
            if self.eat("/*") {
                self.end += self.rest().find("*/").ok_or(Cause::Unclosed("comment"))? + "*/".len();
            } else if self.rest().starts_with("--")
                // As in ActiveMQ, only a line break makes this a comment. Without one it is two minus signs.
                && let Some(length) = memchr::memchr2(b'\n', b'\r', self.rest().as_bytes())
            {
                self.end += length;
            } else {
                return Ok(());
            }
        }
    }

    fn token(&mut self) -> Result<Token, Cause> {
        let mut ahead = self.rest().chars();
        match (ahead.next(), ahead.next()) {
            (None, _) => Ok(Token::End),
            (Some('\''), _) => self.quoted("'", "string").map(Token::Text),
            (Some('"'), _) => self.quoted("\"", "quoted name").map(Token::Name),
            (Some('0'..='9'), _) | (Some('.'), Some('0'..='9')) => self.number(),
            (Some('!'), Some('=')) => Err(Cause::BangEqual),
            (Some(first), _) if starts_name(first) => Ok(self.word()),
            (Some(first), _) => {
                let symbol = SYMBOLS.iter().find(|(symbol, _)| self.eat(symbol));
                symbol.map(|(_, token)| token.clone()).ok_or(Cause::Character(first))
            }
        }
    }

    /// A doubled quote stands for one.
    fn quoted(&mut self, quote: &str, what: &'static str) -> Result<SmolStr, Cause> {
        let mut content = String::new();
        self.end += quote.len();
        loop {
            let (part, _) = self.rest().split_once(quote).ok_or(Cause::Unclosed(what))?;
            content.push_str(part);
            self.end += part.len() + quote.len();
            if !self.eat(quote) {
                return Ok(content.into());
            }
            content.push_str(quote);
        }
    }

    fn word(&mut self) -> Token {
        let hyphens = self.prefixes.hyphenated_names;
        let word = self.eat_while(|character| continues_name(character) || (hyphens && character == '-'));
        let keyword = KEYWORDS.iter().find(|(keyword, _)| keyword.eq_ignore_ascii_case(word));
        keyword.map_or_else(|| Token::Name(word.into()), |(_, token)| token.clone())
    }

    /// One of Java's literals. The whole word is taken, so that `12ab` is one malformed number.
    fn number(&mut self) -> Result<Token, Cause> {
        let in_number = |character| continues_name(character) || character == '.';
        let word = self.eat_while(in_number).to_ascii_lowercase();
        if let Some(digits) = word.strip_prefix("0x") {
            return whole(digits, 16);
        }
        if !word.contains(['.', 'e', 'f', 'd']) {
            return whole(&word, if word.starts_with('0') { 8 } else { 10 });
        }
        if word.ends_with('e') && (self.eat("+") || self.eat("-")) {
            self.eat_while(in_number);
        }
        approximate(self.lexeme())
    }

    fn rest(&self) -> &'a str {
        &self.text[self.end..]
    }

    fn eat(&mut self, expected: &str) -> bool {
        let found = self.rest().starts_with(expected);
        if found {
            self.end += expected.len();
        }
        found
    }

    fn eat_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let length = rest.find(|character| !wanted(character)).unwrap_or(rest.len());
        self.end += length;
        &rest[..length]
    }
}

fn starts_name(character: char) -> bool {
    character.is_alphabetic() || matches!(character, '_' | '$' | '¢'..='¥' | '\u{20a0}'..='\u{20c0}')
}

fn continues_name(character: char) -> bool {
    starts_name(character) || character.is_numeric()
}

fn whole(literal: &str, radix: u32) -> Result<Token, Cause> {
    let digits = literal.strip_suffix('l').unwrap_or(literal);
    if digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
        return Err(Cause::MalformedNumber);
    }
    // Hexadecimal and octal literals spell out the bits, the sign's included.
    match u64::from_str_radix(digits, radix).map_err(|_| Cause::OutOfRange)?.cast_signed() {
        value if value >= 0 || radix != 10 => Ok(Token::Number(Number::Long(value))),
        i64::MIN => Ok(Token::LongMinMagnitude),
        _ => Err(Cause::OutOfRange),
    }
}

fn approximate(literal: &str) -> Result<Token, Cause> {
    let parsed = match literal.strip_suffix(['f', 'F']) {
        Some(digits) => digits.parse().map(|value: f32| value.is_finite().then_some(Number::Float(value))),
        None => {
            let digits = literal.strip_suffix(['d', 'D']).unwrap_or(literal);
            digits.parse().map(|value: f64| value.is_finite().then_some(Number::Double(value)))
        }
    };
    parsed.map_err(|_| Cause::MalformedNumber)?.map(Token::Number).ok_or(Cause::OutOfRange)
}
