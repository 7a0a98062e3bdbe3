//! The encodings of fields, and the macros that build a structure from a list of fields.
//!
//! Each field names the types that it may hold. Only a message can contain its own type, and the reader limits that.

use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use smol_str::SmolStr;

use super::format::{Malformed, Result};
use super::reader::Reader;
use super::text;
use super::writer::Writer;

/// The most objects in an array from a client. Real arrays list only the few brokers that a command has passed.
const MAX_ARRAY: usize = 256;

/// An advisory may hold the message that it is about, and that may be an advisory too.
const MAX_NESTED_MESSAGES: u8 = 8;

/// The type codes of the six kinds of message.
const MESSAGE_CODES: RangeInclusive<u8> = 23..=28;

/// One way to encode a field.
pub(in crate::protocol::openwire) trait Field {
    type Value: Default;

    /// Overwrites all of `value`, reusing its allocations, since most frames differ little from the previous one.
    fn read(value: &mut Self::Value, reader: &mut Reader<'_>) -> Result<()>;

    fn write(value: &Self::Value, writer: &mut Writer);
}

/// A type with a type code, which can be a whole frame or be nested in one.
pub(in crate::protocol::openwire) trait Object: Sized {
    fn code(&self) -> u8;

    /// An empty object with this type code, if `Self` has that code.
    fn blank(code: u8) -> Option<Self>;

    fn read_fields(&mut self, reader: &mut Reader<'_>) -> Result<()>;

    fn write_fields(&self, writer: &mut Writer);
}

/// Makes `slot` hold an object with this type code, reusing its current one if that has the same code.
pub(super) fn recycle<T: Object>(slot: &mut Option<T>, code: u8) -> Result<&mut T> {
    if slot.as_ref().is_none_or(|object| object.code() != code) {
        *slot = T::blank(code);
    }
    slot.as_mut().ok_or(Malformed::Type(code))
}

/// Declares structures by their type codes and their fields, in the order of the wire.
macro_rules! structures {
    ($($(#[$note:meta])* $name:ident $(= $code:literal)? { $($field:ident: $kind:ty),* $(,)? })*) => {$(
        $(#[$note])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        pub(in crate::protocol::openwire) struct $name {
            $(pub(in crate::protocol::openwire) $field: <$kind as Field>::Value,)*
        }

        impl Field for $name {
            type Value = Self;

            #[inline]
            fn read(value: &mut Self, reader: &mut Reader<'_>) -> Result<()> {
                $(<$kind>::read(&mut value.$field, reader)?;)*
                Ok(())
            }

            #[inline]
            fn write(value: &Self, writer: &mut Writer) {
                $(<$kind>::write(&value.$field, writer);)*
            }
        }

        $(impl Object for $name {
            fn code(&self) -> u8 {
                $code
            }

            fn blank(code: u8) -> Option<Self> {
                (code == $code).then(Self::default)
            }

            fn read_fields(&mut self, reader: &mut Reader<'_>) -> Result<()> {
                Self::read(self, reader)
            }

            fn write_fields(&self, writer: &mut Writer) {
                Self::write(self, writer);
            }
        })?

        #[cfg(test)]
        impl Arbitrary for $name {
            type Generated = Self;

            fn arbitrary(rng: &mut Rng) -> Self {
                Self { $($field: <$kind as Arbitrary>::arbitrary(rng),)* }
            }
        }
    )*};
}

/// Declares an object that is one of several.
macro_rules! one_of {
    ($(#[$note:meta])* $name:ident { $($variant:ident($inner:ty)),* $(,)? }) => {
        $(#[$note])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub(in crate::protocol::openwire) enum $name {
            $($variant($inner),)*
        }

        impl Object for $name {
            fn code(&self) -> u8 {
                match self {
                    $(Self::$variant(inner) => inner.code(),)*
                }
            }

            fn blank(code: u8) -> Option<Self> {
                None$(.or_else(|| <$inner>::blank(code).map(Self::$variant)))*
            }

            fn read_fields(&mut self, reader: &mut Reader<'_>) -> Result<()> {
                match self {
                    $(Self::$variant(inner) => inner.read_fields(reader),)*
                }
            }

            fn write_fields(&self, writer: &mut Writer) {
                match self {
                    $(Self::$variant(inner) => inner.write_fields(writer),)*
                }
            }
        }

        #[cfg(test)]
        impl Arbitrary for $name {
            type Generated = Self;

            fn arbitrary(rng: &mut Rng) -> Self {
                let ways: &[fn(&mut Rng) -> Self] =
                    &[$(|rng| Self::$variant(<$inner as Arbitrary>::arbitrary(rng))),*];
                ways[rng.below(ways.len())](rng)
            }
        }
    };
}

pub(super) use {one_of, structures};

macro_rules! fixed_width {
    ($($number:ty),*) => {$(
        impl Field for $number {
            type Value = Self;

            fn read(value: &mut Self, reader: &mut Reader<'_>) -> Result<()> {
                reader.bytes.array().map(|bytes| *value = Self::from_be_bytes(bytes))
            }

            fn write(value: &Self, writer: &mut Writer) {
                writer.put(&value.to_be_bytes());
            }
        }
    )*};
}

fixed_width!(i8, i32, u64);

impl Field for bool {
    type Value = Self;

    fn read(value: &mut Self, reader: &mut Reader<'_>) -> Result<()> {
        reader.flag().map(|set| *value = set)
    }

    fn write(value: &Self, writer: &mut Writer) {
        writer.flag(*value);
    }
}

/// When tight, two flags say whether it takes 0, 2, 4 or 8 bytes.
impl Field for i64 {
    type Value = Self;

    fn read(value: &mut Self, reader: &mut Reader<'_>) -> Result<()> {
        *value = match if reader.format.tight { (reader.flag()?, reader.flag()?) } else { (true, true) } {
            (false, false) => 0,
            (false, true) => u16::from_be_bytes(reader.bytes.array()?).into(),
            (true, false) => u32::from_be_bytes(reader.bytes.array()?).into(),
            (true, true) => Self::from_be_bytes(reader.bytes.array()?),
        };
        Ok(())
    }

    fn write(value: &Self, writer: &mut Writer) {
        match value {
            _ if !writer.format.tight => writer.put(&value.to_be_bytes()),
            0 => writer.sized([false, false], []),
            1..=0xFFFF => writer.sized([false, true], (*value as u16).to_be_bytes()),
            0x1_0000..=0xFFFF_FFFF => writer.sized([true, false], (*value as u32).to_be_bytes()),
            _ => writer.sized([true, true], value.to_be_bytes()),
        }
    }
}

/// A string, in Java's modified UTF-8.
pub(in crate::protocol::openwire) enum Text {}

impl Field for Text {
    type Value = Option<SmolStr>;

    fn read(value: &mut Self::Value, reader: &mut Reader<'_>) -> Result<()> {
        reader.optional(value, |value, reader| {
            if reader.format.tight {
                // Skip the flag that says whether the text is ASCII. We decode both cases alike.
                reader.flag()?;
            }
            reader.bytes.short_run().map(|java| *value = text::string_from_java(java))
        })
    }

    fn write(value: &Self::Value, writer: &mut Writer) {
        writer.optional(value.as_ref(), |writer, value| {
            if writer.format.tight {
                // The client reads the length of an ASCII string as signed.
                writer.flag(value.len() <= i16::MAX as usize && text::is_plain(value.as_bytes()));
            }
            text::put_short_string(value, &mut writer.bytes);
        });
    }
}

/// A few bytes, copied so that keeping them does not keep their frame.
pub(in crate::protocol::openwire) enum Octets {}

impl Field for Octets {
    type Value = Option<Vec<u8>>;

    fn read(value: &mut Self::Value, reader: &mut Reader<'_>) -> Result<()> {
        reader.optional(value, |value, reader| reader.bytes.long_run().map(|bytes| bytes.clone_into(value)))
    }

    fn write(value: &Self::Value, writer: &mut Writer) {
        writer.optional(value.as_ref(), |writer, bytes| {
            writer.put(&(bytes.len() as u32).to_be_bytes());
            writer.put(bytes);
        });
    }
}

/// A message's body, which is not copied if it is long.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::protocol::openwire) enum Content {
    /// The bytes as they were read. Text has its length in front.
    Held(Bytes),
    /// A placeholder for the body that is passed to `Encoder::encode_around`. It avoids cloning the body's reference.
    Lent { length: u32, is_text: bool },
}

impl Field for Content {
    type Value = Option<Self>;

    fn read(value: &mut Self::Value, reader: &mut Reader<'_>) -> Result<()> {
        *value = if reader.flag()? { Some(Self::Held(reader.body()?)) } else { None };
        Ok(())
    }

    fn write(value: &Self::Value, writer: &mut Writer) {
        writer.flag(value.is_some());
        match *value {
            None => {}
            Some(Self::Held(ref bytes)) => {
                writer.put(&(bytes.len() as u32).to_be_bytes());
                writer.put_body(bytes);
            }
            Some(Self::Lent { length, is_text }) => {
                if is_text {
                    writer.put(&(length + 4).to_be_bytes());
                }
                writer.put(&length.to_be_bytes());
                writer.mark_body();
            }
        }
    }
}

/// A field that may be absent, without a type code.
impl<F: Field> Field for Option<F> {
    type Value = Option<F::Value>;

    fn read(value: &mut Self::Value, reader: &mut Reader<'_>) -> Result<()> {
        reader.optional(value, F::read)
    }

    fn write(value: &Self::Value, writer: &mut Writer) {
        writer.optional(value.as_ref(), |writer, value| F::write(value, writer));
    }
}

/// A field that earlier versions lack.
pub(in crate::protocol::openwire) struct Since<const VERSION: i32, F>(PhantomData<F>);

impl<const VERSION: i32, F: Field> Field for Since<VERSION, F> {
    type Value = F::Value;

    fn read(value: &mut Self::Value, reader: &mut Reader<'_>) -> Result<()> {
        if reader.format.version >= VERSION { F::read(value, reader) } else { Ok(()) }
    }

    fn write(value: &Self::Value, writer: &mut Writer) {
        if writer.format.version >= VERSION {
            F::write(value, writer);
        }
    }
}

pub(in crate::protocol::openwire) struct Nested<T>(PhantomData<T>);

/// In a tight frame, a nested message has an extra flag that says whether it was marshalled separately. No client does
/// that.
fn has_extra_flag(code: u8) -> bool {
    MESSAGE_CODES.contains(&code)
}

impl<T: Object> Field for Nested<T> {
    type Value = Option<T>;

    fn read(value: &mut Self::Value, reader: &mut Reader<'_>) -> Result<()> {
        if reader.is_present(value)? { read_nested(value, reader) } else { Ok(()) }
    }

    fn write(value: &Self::Value, writer: &mut Writer) {
        write_nested(value.as_ref(), writer);
    }
}

fn read_nested<T: Object>(value: &mut Option<T>, reader: &mut Reader<'_>) -> Result<()> {
    let code = reader.bytes.byte()?;
    let object = recycle(value, code)?;
    if has_extra_flag(code) {
        reader.nested_messages += 1;
        if reader.nested_messages > MAX_NESTED_MESSAGES {
            return Err(Malformed::Limit { what: "messages within messages", limit: MAX_NESTED_MESSAGES.into() });
        } else if reader.format.tight && reader.flag()? {
            return Err(Malformed::Premarshalled);
        }
    }
    object.read_fields(reader)
}

pub(super) fn write_nested(value: Option<&impl Object>, writer: &mut Writer) {
    writer.optional(value, |writer, value| {
        writer.put(&[value.code()]);
        if writer.format.tight && has_extra_flag(value.code()) {
            writer.flag(false);
        }
        value.write_fields(writer);
    });
}

/// Nested objects. A null among them is left out.
pub(in crate::protocol::openwire) struct Array<T, const MAX: usize = MAX_ARRAY>(PhantomData<T>);

impl<T: Object, const MAX: usize> Field for Array<T, MAX> {
    type Value = Option<Vec<T>>;

    fn read(value: &mut Self::Value, reader: &mut Reader<'_>) -> Result<()> {
        reader.optional(value, |objects, reader| {
            let count = usize::from(u16::from_be_bytes(reader.bytes.array()?));
            if count > MAX {
                return Err(Malformed::Limit { what: "objects in an array", limit: MAX });
            }
            objects.clear();
            (0..count).try_for_each(|_| {
                let mut object = None;
                Nested::read(&mut object, reader).map(|()| objects.extend(object))
            })
        })
    }

    fn write(value: &Self::Value, writer: &mut Writer) {
        writer.optional(value.as_ref(), |writer, objects| {
            writer.put(&(objects.len() as u16).to_be_bytes());
            for object in objects {
                write_nested(Some(object), writer);
            }
        });
    }
}

macro_rules! behind_pointer {
    ($($pointer:ident: $to_mut:path),*) => {$(
        impl<T: Object + Clone> Object for $pointer<T> {
            fn code(&self) -> u8 {
                T::code(self)
            }

            fn blank(code: u8) -> Option<Self> {
                T::blank(code).map(Self::new)
            }

            fn read_fields(&mut self, reader: &mut Reader<'_>) -> Result<()> {
                T::read_fields($to_mut(self), reader)
            }

            fn write_fields(&self, writer: &mut Writer) {
                T::write_fields(self, writer);
            }
        }
    )*};
}

behind_pointer!(Box: Box::as_mut, Arc: Arc::make_mut);
