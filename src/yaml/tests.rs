use std::collections::BTreeMap;
use std::env::VarError;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;

use super::*;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sample {
    name: String,
    count: u8,
    size: Size,
    colour: Option<Colour>,
    children: BTreeMap<String, Sample>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Colour {
    Green,
    Grey(u8),
}

struct Fixed;

impl Variables for Fixed {
    fn get(&self, name: &str) -> Result<String, VarError> {
        match name {
            "SEVEN" => Ok("7".into()),
            "EMPTY" => Ok(String::new()),
            "YAML" => Ok("x\ncount: 9 # ${SEVEN}".into()),
            _ => Err(VarError::NotPresent),
        }
    }
}

fn read(text: &str) -> Result<Sample, String> {
    parse_with(text, &mut Fixed).map_err(|error| error.in_file(Path::new("f")).to_string())
}

#[test]
fn every_common_encoding_and_line_end_reads_alike() {
    let expected = Sample { name: "größe 𝄞".into(), count: 3, ..Sample::default() };
    for mark in ["", "\u{feff}"] {
        for end in ["\n", "\r\n", "\r"] {
            let text = format!("{mark}---{end}name: größe 𝄞{end}count: 3{end}");
            let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.into_bytes(), little, big] {
                assert_eq!(read(&text::decode(&bytes).unwrap()).unwrap(), expected);
            }
        }
    }
    let latin1 = text::decode(b"count: 1\nname: gr\xf6\xdfe").unwrap_err().in_file(Path::new("f")).to_string();
    assert!(latin1.starts_with("f:2:9: this is not UTF-8"), "{latin1}");
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_sources_over_later() {
    let text = "children:\n  a: &a {name: no, count: 1}\n  b: &b {count: 2, size: 2k, name: b}\n  \
                c: {<<: [*a, *b], name: 0123}\n  d: *a\n  e:";
    let children = read(text).unwrap().children;
    assert_eq!(children["c"], Sample { name: "0123".into(), count: 1, size: Size(2048), ..Sample::default() });
    assert_eq!(children["d"].name, "no");
    assert_eq!(children["e"], Sample::default());
}

#[test]
fn variables_fill_values_of_any_type_and_are_never_read_as_yaml() {
    let sample = read("# ${UNSET}\nname: ${YAML}\ncount: ${SEVEN}\nsize: \"${EMPTY:-1}${UNSET:-2}KiB\"").unwrap();
    assert_eq!((sample.name.as_str(), sample.count, sample.size), ("x\ncount: 9 # ${SEVEN}", 7, Size(12 << 10)));
    assert_eq!(read("name: a$b $${UNSET}").unwrap().name, "a$b ${UNSET}");
}

#[test]
fn a_variant_is_a_name_or_a_map_of_one_key() {
    assert_eq!(read("colour: Green").unwrap().colour, Some(Colour::Green));
    assert_eq!(read("colour: {grey: 4}").unwrap().colour, Some(Colour::Grey(4)));
}

#[test]
fn an_error_names_its_place_and_cause_and_quotes_no_secret() {
    for (text, expected) in [
        ("name: secret\ncuont: 1", "f:2:1: unknown key `cuont`; did you mean `count`?"),
        ("zzz: secret", "f:1:1: unknown key `zzz`; expected one of: name, count,"),
        ("{name:secret}", "f:1:2: `name` needs a colon and a space"),
        ("{password: a,secret}", "f:1:12: inside { }, a password or a hash with a comma needs quotes"),
        ("name: *secret", "anchor"),
        ("colour: gren", "f:1:9: unknown value `gren`; did you mean `green`?"),
        ("name: secret\nname: b", "f:2:1: `name` is repeated; it is also on line 1"),
        ("count: 256", "f:1:8: `count`: expected a whole number from 0 to 255, but found `256`"),
        ("count:\n\n\nname: secret", "f:1:1: `count`: expected a whole number from 0 to 255, but found nothing"),
        ("children: secret", "f:1:11: `children`: expected keys and values, but found a single value"),
        ("name: ${UNSET}", "f:1:7: the environment variable UNSET is not set"),
        ("name: ${secret", "f:1:7: a variable is written"),
        ("name: !secret", "starts with `!` needs quotes"),
        ("name: \"secret", "f:1:7: invalid YAML"),
        ("children:\n\ta: {}", "indent with spaces, not tabs"),
        ("name:\u{a0}secret\ncount: 1", "no-break"),
        ("{name: ${SEVEN}}", "needs quotes"),
        ("name: a\n---\nname: secret", "f:3:1: a second YAML document"),
        ("children: &a {b: *a}", "inside its own anchor"),
        ("\"a\\e[2J\": 1", "unknown key `a\\u{1b}[2J`"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(expected), "{text:?} gave {error}");
        assert!(!error.contains("secret"), "{error}");
    }
}

#[test]
fn nesting_and_aliases_are_bounded() {
    assert!(read(&format!("{}{}", "[".repeat(100), "]".repeat(100))).unwrap_err().contains("nested more than"));
    let doubling: String = (1..30).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert!(read(&format!("- &a0 {}\n{doubling}", "x".repeat(10_000))).unwrap_err().contains("aliases expand"));
}

#[test]
fn sizes_and_durations_are_read_as_people_write_them() {
    for text in ["512MiB", "512MB", "512 mb", "512m", "0.5 GiB", "536_870_912"] {
        assert_eq!(text.parse(), Ok(Size(512 << 20)), "{text}");
    }
    for text in ["", "MiB", "-1", "1.5", "1,5GiB", "1.2.3k", "5 Mbit", "1k 2", "99999999999TiB"] {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
    assert_eq!([0, 1023, 1536, 100 << 30].map(|bytes| Size(bytes).to_string()), ["0B", "1023B", "1.5KiB", "100GiB"]);
    for (text, millis) in [("0", 0), ("100ms", 100), ("0.29s", 290), ("2 Minutes", 120_000), ("1m 30s", 90_000)] {
        assert_eq!(text.parse(), Ok(Interval(Duration::from_millis(millis))), "{text}");
    }
    for text in ["", "5", "1m30", "-1s", "s", "1 fortnight", "999999999999d"] {
        assert!(text.parse::<Interval>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_is_read_or_refused_in_one_line_with_a_place(
        text in r##"(name|size|children|colour|<<|: |- |\n|  |&a |\*a|[\[\]{},"'#?|é1]|\$\{|---){0,24}"##
    ) {
        if let Err(error) = read(&text) {
            prop_assert!(error.split(':').nth(1).unwrap().parse::<usize>().is_ok(), "{}", error);
            prop_assert!(!error.contains('\n'));
        }
    }
}
