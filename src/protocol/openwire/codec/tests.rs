//! Seeded property tests. The macros that declare a layout also declare how to draw a value of it.

use std::fmt::Debug;
use std::sync::Arc;

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use smol_str::SmolStr;

use super::cache::{Cacheable, Entry};
use super::cached::InCache;
use super::commands::*;
use super::field::{Array, Nested, Object, Octets, Since, Text, one_of};
use super::format::Result;
use super::reader::Reader;
use super::writer::Writer;
use super::*;
use crate::message::Value;
use crate::protocol::write_buffer::WriteBuffer;

const LIMIT: usize = 1 << 24;

/// Turns proptest's numbers into choices. When they run out, every choice is the plainest.
pub(in crate::protocol::openwire) struct Rng {
    numbers: std::vec::IntoIter<u64>,
    version: i32,
    /// Drawn again now and then, so that the cache has hits.
    generated: Vec<Entry>,
}

impl Rng {
    fn next_number(&mut self) -> u64 {
        self.numbers.next().unwrap_or(0)
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.next_number() as usize % bound
    }

    fn maybe<T>(&mut self, arbitrary: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.below(4) > 0).then(|| arbitrary(self))
    }

    fn bytes(&mut self) -> Vec<u8> {
        let length = [0, 1, 9, 300, 20_000][self.below(5)];
        self.next_number().to_le_bytes().into_iter().cycle().take(length).collect()
    }
}

pub(in crate::protocol::openwire) trait Arbitrary {
    type Generated;

    fn arbitrary(rng: &mut Rng) -> Self::Generated;
}

macro_rules! arbitrary_impls {
    ($([$($generics:tt)*] $layout:ty => $generated:ty: |$rng:ident| $how:expr;)*) => {$(
        impl<$($generics)*> Arbitrary for $layout {
            type Generated = $generated;

            fn arbitrary($rng: &mut Rng) -> $generated {
                $how
            }
        }
    )*};
}

arbitrary_impls! {
    [] bool => bool: |rng| rng.below(2) == 1;
    [] i8 => i8: |rng| rng.next_number() as i8;
    [] i32 => i32: |rng| rng.next_number() as i32;
    [] u64 => u64: |rng| rng.next_number();
    [] i64 => i64: |rng| rng.next_number().unbounded_shr([64, 63, 48, 47, 32, 31, 0][rng.below(7)]) as i64;
    [] Text => Option<SmolStr>: |rng| rng.maybe(|rng| {
        ["", "ID:host-1:1", "a\0b", "größe 🚢"][rng.below(4)].repeat([1, 1, 1, 2, 3000][rng.below(5)]).into()
    });
    [] Octets => Option<Vec<u8>>: |rng| rng.maybe(Rng::bytes);
    [] Content => Option<Content>: |rng| rng.maybe(|rng| Content::Held(rng.bytes().into()));
    [T: Arbitrary] Option<T> => Option<T::Generated>: |rng| rng.maybe(T::arbitrary);
    [T: Arbitrary] Nested<T> => Option<T::Generated>: |rng| rng.maybe(T::arbitrary);
    [T: Arbitrary] Box<T> => Box<T::Generated>: |rng| Box::new(T::arbitrary(rng));
    [T: Arbitrary] Arc<T> => Arc<T::Generated>: |rng| Arc::new(T::arbitrary(rng));
    [T: Arbitrary, const MAX: usize] Array<T, MAX> => Option<Vec<T::Generated>>: |rng| rng.maybe(|rng| {
        (0..[0, 1, 3, 256][rng.below(25).saturating_sub(21)]).map(|_| T::arbitrary(rng)).collect()
    });
    [const VERSION: i32, T: Arbitrary<Generated: Default>] Since<VERSION, T> => T::Generated: |rng| {
        if rng.version >= VERSION { T::arbitrary(rng) } else { T::Generated::default() }
    };
    [T: Cacheable + Arbitrary<Generated = T>] InCache<T> => Option<T>: |rng| rng.maybe(|rng| {
        let skip = rng.below(4);
        let known = rng.generated.iter().rev().filter_map(T::from_entry).take(2).nth(skip);
        let value = known.unwrap_or_else(|| T::arbitrary(rng));
        rng.generated.push(value.to_entry());
        value
    });
}

one_of! {
    /// Whatever either side may send.
    Frame {
        Request(Request), Format(WireFormatInfo), Dispatch(Box<MessageDispatch>), Window(ProducerAck),
        Error(ConnectionError), Exception(ExceptionResponse), Integer(IntegerResponse), Array(DataArrayResponse),
    }
}

fn formats() -> impl Strategy<Value = Format> {
    let cache = prop_oneof![Just(0), 1..4u16, Just(1024)];
    (9..=12, any::<bool>(), cache).prop_map(|(version, tight, cache)| Format { version, tight, cache })
}

fn conversation(format: Format, numbers: Vec<u64>) -> (Vec<Frame>, BytesMut) {
    let mut rng = Rng { numbers: numbers.into_iter(), version: format.version, generated: Vec::new() };
    let frames: Vec<_> = std::iter::from_fn(|| (rng.numbers.len() > 0).then(|| Frame::arbitrary(&mut rng))).collect();
    let bytes = encode(format, &frames);
    (frames, bytes)
}

pub(in crate::protocol::openwire) fn encode(format: Format, frames: &[impl Object]) -> BytesMut {
    let (mut encoder, mut write_buffer) = (Encoder::new(format), WriteBuffer::default());
    for frame in frames {
        encoder.encode(frame, &mut write_buffer);
    }
    write_buffer.take_bytes()
}

pub(in crate::protocol::openwire) fn decode<T: Object + Debug>(format: Format, input: &mut BytesMut) -> Result<Vec<T>> {
    let mut decoder = Decoder::new(format);
    std::iter::from_fn(|| decoder.decode(input, LIMIT).transpose()).collect()
}

fn values() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any::<i8>().prop_map(Value::Byte),
        any::<i16>().prop_map(Value::Short),
        any::<u16>().prop_map(Value::Char),
        any::<i32>().prop_map(Value::Int),
        any::<i64>().prop_map(Value::Long),
        proptest::num::f32::NORMAL.prop_map(Value::Float),
        proptest::num::f64::NORMAL.prop_map(Value::Double),
        (any::<String>(), prop_oneof![Just(1), Just(4000)])
            .prop_map(|(text, times)| Value::String(text.repeat(times).into())),
        Just(Value::Packed([12, 0, 0, 0, 2, 1, 1, 10, 0, 0, 0, 1, 7].into())),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_conversation_is_read_back_however_it_is_cut(
        format in formats(),
        numbers in vec(any::<u64>(), 0..600),
        piece in 100..5000usize,
    ) {
        let (frames, bytes) = conversation(format, numbers);
        let (mut decoder, mut input, mut decoded) = (Decoder::new(format), BytesMut::new(), Vec::<Frame>::new());
        let mut last = None;
        for piece in bytes.chunks(piece) {
            input.extend_from_slice(piece);
            decoded.extend(std::iter::from_fn(|| decoder.decode_over(&mut last, &mut input, LIMIT).unwrap().cloned()));
        }
        prop_assert!(decoded == frames && input.is_empty());
    }

    #[test]
    fn nothing_of_one_message_shows_in_the_next(format in formats(), numbers in vec(any::<u64>(), 0..2000)) {
        let mut rng = Rng { numbers: numbers.into_iter(), version: format.version, generated: Vec::new() };
        let arbitrary = |_| Message { kind: crate::message::BodyKind::Text, fields: MessageFields::arbitrary(&mut rng) };
        let messages: Vec<_> = (0..8).map(arbitrary).collect();
        let (mut decoder, mut input, mut last) = (Decoder::new(format), encode(format, &messages), None::<Message>);
        for message in &messages {
            prop_assert!(decoder.decode_over(&mut last, &mut input, LIMIT).unwrap().is_some_and(|read| read == message));
        }
    }

    #[test]
    fn a_lent_body_is_written_as_one_that_is_held(
        format in formats(),
        numbers in vec(any::<u64>(), 0..200),
        is_text: bool,
    ) {
        let mut rng = Rng { numbers: numbers.into_iter(), version: format.version, generated: Vec::new() };
        let (fields, body) = (MessageFields::arbitrary(&mut rng), rng.bytes());
        let with = |content| {
            let fields = MessageFields { content: Some(content), subject: None, ..fields.clone() };
            Message { kind: crate::message::BodyKind::Text, fields }
        };
        let (length, mut write_buffer) = (body.len() as u32, WriteBuffer::default());
        let held = if is_text { [&length.to_be_bytes(), &body[..]].concat() } else { body.clone() };
        Encoder::new(format).encode_around(&with(Content::Lent { length, is_text }), &body.into(), &mut write_buffer);
        prop_assert!(write_buffer.take_bytes() == encode(format, &[with(Content::Held(held.into()))]));
    }

    #[test]
    fn a_frame_that_is_cut_short_within_is_an_error(
        format in formats(),
        numbers in vec(any::<u64>(), 1..100),
        cut in any::<usize>(),
    ) {
        let (_, mut bytes) = conversation(format, numbers);
        let size = cut % u32::from_be_bytes(*bytes.first_chunk().unwrap()) as usize;
        bytes[..4].copy_from_slice(&(size as u32).to_be_bytes());
        prop_assert_eq!(Decoder::new(format).decode::<Frame>(&mut bytes, LIMIT), Err(Malformed::Truncated));
    }

    #[test]
    fn what_is_read_from_damaged_frames_can_be_written_and_read_again(
        format in formats(),
        numbers in vec(any::<u64>(), 1..100),
        damage in vec((0..200usize, any::<u8>()), 1..4),
    ) {
        let (_, mut bytes) = conversation(format, numbers);
        let length = bytes.len();
        for (place, byte) in damage { bytes[place % length] = byte; }
        if let Ok(frames) = decode::<Frame>(format, &mut bytes) {
            prop_assert_eq!(decode::<Frame>(format, &mut encode(format, &frames)).unwrap().len(), frames.len());
        }
    }

    #[test]
    fn properties_are_read_back(entries in vec((any::<String>().prop_map(SmolStr::from), values()), 0..6)) {
        prop_assert!(values::read_map(&values::write_map(&entries)) == Ok(entries));
    }

    #[test]
    fn any_text_becomes_javas_and_comes_back(text in any::<String>()) {
        let java = text::to_java(text.as_bytes());
        prop_assert!(java.iter().all(|byte| (1..0xF0).contains(byte)));
        prop_assert_eq!(&*text::from_java(&java), text.as_bytes());
    }
}

#[test]
fn half_a_surrogate_pair_is_kept_and_other_bad_bytes_are_replaced() {
    let half = b"a\xED\xA0\xBDb";
    assert_eq!(&*text::to_java(&text::from_java(half)), half);
    assert_eq!(&*text::to_java(b"a\xFFb"), "a\u{FFFD}b".as_bytes());
    assert_eq!(&*text::to_java("\0🚢".as_bytes()), b"\xC0\x80\xED\xA0\xBD\xED\xBA\xA2");
}

#[test]
fn no_count_in_a_property_is_trusted_and_nesting_has_a_limit() {
    let property = |value: &[u8]| values::read_map(&[&[0, 0, 0, 1, 0, 1, b'p'], value].concat());
    assert_eq!(values::read_map(&[0x7F, 0xFF, 0xFF, 0xFF]), Err(Malformed::Truncated));
    for tag in [10, 11, 12, 13] {
        assert_eq!(property(&[tag, 0x7F, 0xFF, 0xFF, 0xFF]), Err(Malformed::Truncated));
    }
    let nested = |levels| [[12, 0, 0, 0, 1].repeat(levels), vec![0]].concat();
    assert!(property(&nested(32)).is_ok());
    assert!(matches!(property(&nested(50_000)), Err(Malformed::Limit { limit: 32, .. })));
}

#[test]
fn a_cache_slot_must_be_in_range_and_hold_the_right_type() {
    let format = Format { version: 12, tight: false, cache: 4 };
    let session = |slot: u8| [0, 0, 0, 9, 4, 0, 0, 0, 1, 0, 0, 0, slot];
    assert_eq!(decode::<Request>(format, &mut session(4)[..].into()), Err(Malformed::Slot(4)));

    let object = Some(Id::Broker(Arc::default()));
    let mut bytes = encode(Format { cache: 1, ..format }, &[RemoveInfo { object, ..RemoveInfo::default() }]);
    bytes.extend_from_slice(&session(0));
    assert_eq!(decode::<Request>(format, &mut bytes), Err(Malformed::Slot(0)));
}

#[test]
fn a_short_id_that_follows_a_long_one_keeps_none_of_its_memory() {
    let format = Format { version: 12, tight: true, cache: 1024 };
    let removal = |length| {
        let id = XaTransactionId { global: Some(vec![1; length]), ..XaTransactionId::default() };
        RemoveInfo { object: Some(Id::Xa(id.into())), ..RemoveInfo::default() }
    };
    let (mut decoder, mut input) = (Decoder::new(format), encode(format, &[removal(100_000), removal(1)]));
    let mut last = None::<RemoveInfo>;
    while decoder.decode_over(&mut last, &mut input, LIMIT).unwrap().is_some() {}
    let Some(Id::Xa(id)) = last.unwrap().object else { panic!("it was written as one") };
    assert!(id.global.as_ref().is_some_and(|global| global.len() == 1 && global.capacity() < 100));
}
