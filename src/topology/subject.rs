//! The subject of a certificate, as `keytool`, `openssl` and ActiveMQ write it.

use std::cmp::Ordering;
use std::fmt;
use std::str::{Chars, FromStr};

/// Each attribute's usual name, its object identifier, and other tools' names for it.
const ATTRIBUTES: [(&str, &str, &[&str]); 16] = [
    ("CN", "2.5.4.3", &["COMMONNAME"]),
    ("SN", "2.5.4.4", &["SURNAME"]),
    ("SERIALNUMBER", "2.5.4.5", &[]),
    ("C", "2.5.4.6", &[]),
    ("L", "2.5.4.7", &[]),
    ("ST", "2.5.4.8", &["S"]),
    ("STREET", "2.5.4.9", &[]),
    ("O", "2.5.4.10", &[]),
    ("OU", "2.5.4.11", &[]),
    ("TITLE", "2.5.4.12", &["T"]),
    ("POSTALCODE", "2.5.4.17", &[]),
    ("GN", "2.5.4.42", &["GIVENNAME"]),
    ("DNQUALIFIER", "2.5.4.46", &["DNQ"]),
    ("UID", "0.9.2342.19200300.100.1.1", &["USERID"]),
    ("DC", "0.9.2342.19200300.100.1.25", &[]),
    ("EMAILADDRESS", "1.2.840.113549.1.9.1", &["E", "EMAIL"]),
];

const EXAMPLE: &str = "a subject is written as in `CN=app, O=Acme`";

/// Attributes and their values. Java lists them backwards and OpenSSL forwards, so either order is the same subject.
#[derive(Clone, Debug)]
pub(crate) struct Subject(Vec<(String, String)>);

impl Subject {
    /// An attribute is given by its name or its object identifier.
    pub(crate) fn new(attributes: impl IntoIterator<Item = (String, String)>) -> Self {
        Self(attributes.into_iter().map(|(name, value)| (usual_name(&name).map_or(name, Into::into), value)).collect())
    }

    fn comparable(&self) -> Vec<&(String, String)> {
        Vec::from_iter(&self.0).min(self.0.iter().rev().collect())
    }
}

fn usual_name(name: &str) -> Option<&'static str> {
    let mut known = ATTRIBUTES.iter();
    known.find(|(usual, id, others)| name == *usual || name == *id || others.contains(&name)).map(|(usual, ..)| *usual)
}

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.len() > 2 && text.starts_with('/') && text.ends_with('/') {
            return Err("a subject cannot be a regular expression; list each subject".into());
        }
        let (separator, mut rest) = text.strip_prefix('/').map_or((',', text), |rest| ('/', rest));
        let mut attributes = Vec::new();
        while !rest.is_empty() || attributes.is_empty() {
            let (name, after) = rest.split_once('=').ok_or(EXAMPLE)?;
            let name = name.trim().to_ascii_uppercase();
            let name = name.strip_prefix("OID.").unwrap_or(&name);
            let is_identifier = name.contains('.') && name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
            if !is_identifier && usual_name(name).is_none() {
                return Err(format!("`{name}` is not an attribute of a subject; {EXAMPLE}"));
            }
            let mut characters = after.trim_start().chars();
            attributes.push((name.to_owned(), value(&mut characters, separator).ok_or(EXAMPLE)?));
            rest = characters.as_str();
        }
        Ok(Self::new(attributes))
    }
}

/// Reads through the next separator. Escapes are those of RFC 4514, and quotes those of RFC 1779.
fn value(characters: &mut Chars<'_>, separator: char) -> Option<String> {
    let (mut bytes, mut quoted, mut end) = (Vec::new(), false, 0);
    while let Some(mut character) = characters.next() {
        let plain = !quoted && character != '\\';
        match character {
            '"' => {
                quoted = !quoted;
                continue;
            }
            '\\' => {
                let pair =
                    characters.as_str().get(..2).filter(|pair| pair.bytes().all(|byte| byte.is_ascii_hexdigit()));
                if let Some(pair) = pair {
                    bytes.push(u8::from_str_radix(pair, 16).ok()?);
                    characters.nth(1);
                    end = bytes.len();
                    continue;
                }
                character = characters.next()?;
            }
            _ if plain && (character == separator || character == '+') => break,
            _ => {}
        }
        bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
        if !plain || character != ' ' {
            end = bytes.len();
        }
    }
    bytes.truncate(end);
    String::from_utf8(bytes).ok().filter(|_| !quoted)
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.0.iter().enumerate() {
            write!(formatter, "{}{name}=", if index > 0 { ", " } else { "" })?;
            for character in value.chars() {
                match character {
                    ',' | '+' | '"' | '\\' => write!(formatter, "\\{character}"),
                    _ if character.is_control() => {
                        character.to_string().bytes().try_for_each(|byte| write!(formatter, "\\{byte:02X}"))
                    }
                    _ => write!(formatter, "{character}"),
                }?;
            }
        }
        Ok(())
    }
}

impl Ord for Subject {
    fn cmp(&self, other: &Self) -> Ordering {
        self.comparable().cmp(&other.comparable())
    }
}

impl PartialOrd for Subject {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Subject {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Subject {}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(text: &str) -> Subject {
        text.parse().unwrap()
    }

    #[test]
    fn each_tools_spelling_is_the_same_subject() {
        let shown = r"EMAILADDRESS=a@b, CN=Jörg, O=Acme\, Inc.";
        for text in [
            r#"EMAILADDRESS=a@b, CN=Jörg, O="Acme, Inc.""#,
            r#"O = "Acme, Inc.", CN = J\C3\B6rg, emailAddress = a@b"#,
            r"1.2.840.113549.1.9.1=a@b,cn=Jörg ,O=Acme\, Inc.",
            "/O=Acme, Inc./CN=Jörg/emailAddress=a@b",
        ] {
            assert_eq!(subject(text), subject(shown), "{text}");
        }
        assert_eq!(subject(shown).to_string(), shown);
    }

    #[test]
    fn a_value_cannot_pass_for_more_attributes() {
        let forged = Subject::new([("2.5.4.3".to_owned(), "app, O=Acme".to_owned())]);
        assert_ne!(forged, subject("CN=app, O=Acme"));
        assert_eq!(subject(&forged.to_string()), forged);
        assert_ne!(subject("CN=app"), subject("CN=App"));
    }

    #[test]
    fn what_is_no_subject_is_refused() {
        for text in ["", "app", "NAME=app", "CN=\"app", "CN=app\\", "CN=a, b", "/CN=.*/"] {
            assert!(text.parse::<Subject>().is_err(), "{text}");
        }
    }
}
