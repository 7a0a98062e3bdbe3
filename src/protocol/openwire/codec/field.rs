//! The ways in which a field is encoded, and the macros that make a structure of a list of fields.
//!
//! A field names the types that it may hold, and none of those can hold itself. So no frame can nest deeply.

use std::hash::Hash;
use std::marker::PhantomData;

use bytes::Bytes;
use smol_str::SmolStr;

use super::commands::Id;
use super::reader::Reader;
use super::writer::Encoder;
use super::{Malformed, Result, text};

/// The objects in one array from a client. Real ones hold the few brokers that a command has passed.
const MAX_ARRAY: usize = 256;

/// One way to encode a field.
pub(in crate::protocol::openwire) trait Field {
    type Value;

    fn read(reader: &mut Reader<'_>) -> Result<Self::Value>;

    fn write(value: &Self::Value, encoder: &mut Encoder);
}

/// What has a type code, and so can be a frame or be nested in one.
pub(in crate::protocol::openwire) trait Object: Sized {
    fn has_code(code: u8) -> bool;

    fn code(&self) -> u8;

    fn read_as(code: u8, reader: &mut Reader<'_>) -> Result<Self>;

    fn write_fields(&self, encoder: &mut Encoder);
}

pub(in crate::protocol::openwire) trait Cacheable:
    Object + Clone + Eq + Hash + Into<Id>
{
    fn within(id: &Id) -> Option<&Self>;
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

            fn read(reader: &mut Reader<'_>) -> Result<Self> {
                Ok(Self { $($field: <$kind>::read(reader)?,)* })
            }

            fn write(value: &Self, encoder: &mut Encoder) {
                $(<$kind>::write(&value.$field, encoder);)*
            }
        }

        $(impl Object for $name {
            fn has_code(code: u8) -> bool {
                code == $code
            }

            fn code(&self) -> u8 {
                $code
            }

            fn read_as(_: u8, reader: &mut Reader<'_>) -> Result<Self> {
                Self::read(reader)
            }

            fn write_fields(&self, encoder: &mut Encoder) {
                Self::write(self, encoder);
            }
        })?

        #[cfg(test)]
        impl Draw for $name {
            type Drawn = Self;

            fn draw(dice: &mut Dice) -> Self {
                Self { $($field: <$kind as Draw>::draw(dice),)* }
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
            fn has_code(code: u8) -> bool {
                $(<$inner>::has_code(code))||*
            }

            fn code(&self) -> u8 {
                match self {
                    $(Self::$variant(inner) => inner.code(),)*
                }
            }

            fn read_as(code: u8, reader: &mut Reader<'_>) -> Result<Self> {
                $(if <$inner>::has_code(code) {
                    return <$inner>::read_as(code, reader).map(Self::$variant);
                })*
                Err(Malformed::Type(code))
            }

            fn write_fields(&self, encoder: &mut Encoder) {
                match self {
                    $(Self::$variant(inner) => inner.write_fields(encoder),)*
                }
            }
        }

        #[cfg(test)]
        impl Draw for $name {
            type Drawn = Self;

            fn draw(dice: &mut Dice) -> Self {
                let ways: &[fn(&mut Dice) -> Self] =
                    &[$(|dice| Self::$variant(<$inner as Draw>::draw(dice))),*];
                ways[dice.below(ways.len())](dice)
            }
        }
    };
}

pub(super) use {one_of, structures};

macro_rules! fixed_width {
    ($($number:ty),*) => {$(
        impl Field for $number {
            type Value = Self;

            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self> {
                reader.bytes.array().map(Self::from_be_bytes)
            }

            #[inline]
            fn write(value: &Self, encoder: &mut Encoder) {
                encoder.put(&value.to_be_bytes());
            }
        }
    )*};
}

fixed_width!(i8, i32, u64);

impl Field for bool {
    type Value = Self;

    #[inline]
    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.flag()
    }

    #[inline]
    fn write(value: &Self, encoder: &mut Encoder) {
        encoder.flag(*value);
    }
}

/// When tight, two flags say whether it takes 0, 2, 4 or 8 bytes.
impl Field for i64 {
    type Value = Self;

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(match if reader.format.tight { (reader.flag()?, reader.flag()?) } else { (true, true) } {
            (false, false) => 0,
            (false, true) => u16::from_be_bytes(reader.bytes.array()?).into(),
            (true, false) => u32::from_be_bytes(reader.bytes.array()?).into(),
            (true, true) => Self::from_be_bytes(reader.bytes.array()?),
        })
    }

    fn write(value: &Self, encoder: &mut Encoder) {
        let mut width = 8;
        if encoder.format.tight {
            width = match value {
                0 => 0,
                1..=0xFFFF => 2,
                0x1_0000..=0xFFFF_FFFF => 4,
                _ => 8,
            };
            encoder.flag(width >= 4);
            encoder.flag(width == 2 || width == 8);
        }
        encoder.put(&value.to_be_bytes()[8 - width..]);
    }
}

/// A string, in Java's modified UTF-8.
pub(in crate::protocol::openwire) enum Text {}

impl Field for Text {
    type Value = Option<SmolStr>;

    fn read(reader: &mut Reader<'_>) -> Result<Self::Value> {
        reader.optional(|reader| {
            if reader.format.tight {
                // Whether it is ASCII, which needs no other decoding.
                reader.flag()?;
            }
            reader.bytes.short_run().map(text::string_from_java)
        })
    }

    fn write(value: &Self::Value, encoder: &mut Encoder) {
        encoder.optional(value.as_ref(), |encoder, value| {
            if encoder.format.tight {
                // The client reads the length of an ASCII string as signed.
                encoder.flag(value.len() <= i16::MAX as usize && text::is_plain(value.as_bytes()));
            }
            text::put_short_string(value, &mut encoder.bytes);
        });
    }
}

/// A few bytes, copied so that keeping them does not keep their frame.
pub(in crate::protocol::openwire) enum Octets {}

impl Field for Octets {
    type Value = Option<Vec<u8>>;

    fn read(reader: &mut Reader<'_>) -> Result<Self::Value> {
        reader.optional(|reader| reader.bytes.long_run().map(<[u8]>::to_vec))
    }

    fn write(value: &Self::Value, encoder: &mut Encoder) {
        encoder.optional(value.as_ref(), |encoder, bytes| {
            encoder.put(&(bytes.len() as u32).to_be_bytes());
            encoder.put(bytes);
        });
    }
}

/// A message's body, which is not copied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::protocol::openwire) struct Content {
    /// It is to be written behind its own length, as a text is. What was read has that length among its `bytes`.
    pub(in crate::protocol::openwire) counted: bool,
    pub(in crate::protocol::openwire) bytes: Bytes,
}

impl Field for Content {
    type Value = Option<Self>;

    fn read(reader: &mut Reader<'_>) -> Result<Self::Value> {
        reader.optional(|reader| Ok(Self { counted: false, bytes: reader.shared_run()? }))
    }

    fn write(value: &Self::Value, encoder: &mut Encoder) {
        encoder.optional(value.as_ref(), |encoder, Self { counted, bytes }| {
            let length = bytes.len() as u32;
            if *counted {
                encoder.put(&(length + 4).to_be_bytes());
            }
            encoder.put(&length.to_be_bytes());
            encoder.put_body(bytes);
        });
    }
}

/// A field that may be absent, without a type code.
impl<F: Field> Field for Option<F> {
    type Value = Option<F::Value>;

    fn read(reader: &mut Reader<'_>) -> Result<Self::Value> {
        reader.optional(F::read)
    }

    fn write(value: &Self::Value, encoder: &mut Encoder) {
        encoder.optional(value.as_ref(), |encoder, value| F::write(value, encoder));
    }
}

/// A field that earlier versions lack.
pub(in crate::protocol::openwire) struct Since<const VERSION: i32, F>(PhantomData<F>);

impl<const VERSION: i32, F: Field<Value: Default>> Field for Since<VERSION, F> {
    type Value = F::Value;

    fn read(reader: &mut Reader<'_>) -> Result<Self::Value> {
        if reader.format.version >= VERSION { F::read(reader) } else { Ok(F::Value::default()) }
    }

    fn write(value: &Self::Value, encoder: &mut Encoder) {
        if encoder.format.version >= VERSION {
            F::write(value, encoder);
        }
    }
}

pub(in crate::protocol::openwire) struct Nested<T>(PhantomData<T>);

/// A tight frame has a flag for whether a nested message was marshalled apart, which no client does.
fn has_extra_flag(code: u8) -> bool {
    super::commands::Message::has_code(code)
}

impl<T: Object> Field for Nested<T> {
    type Value = Option<T>;

    fn read(reader: &mut Reader<'_>) -> Result<Self::Value> {
        reader.optional(|reader| match reader.bytes.byte()? {
            code if !T::has_code(code) => Err(Malformed::Type(code)),
            code if reader.format.tight && has_extra_flag(code) && reader.flag()? => Err(Malformed::Premarshalled),
            code => T::read_as(code, reader),
        })
    }

    fn write(value: &Self::Value, encoder: &mut Encoder) {
        write_nested(value.as_ref(), encoder);
    }
}

pub(super) fn write_nested(value: Option<&impl Object>, encoder: &mut Encoder) {
    encoder.optional(value, |encoder, value| {
        encoder.put(&[value.code()]);
        if encoder.format.tight && has_extra_flag(value.code()) {
            encoder.flag(false);
        }
        value.write_fields(encoder);
    });
}

/// A nested object that goes through the marshal cache, if there is one.
pub(in crate::protocol::openwire) struct Cached<T>(PhantomData<T>);

impl<T: Cacheable> Field for Cached<T> {
    type Value = Option<T>;

    fn read(reader: &mut Reader<'_>) -> Result<Self::Value> {
        if reader.format.cache > 0 { reader.cached() } else { Nested::read(reader) }
    }

    fn write(value: &Self::Value, encoder: &mut Encoder) {
        if encoder.format.cache > 0 { encoder.cached(value.as_ref()) } else { write_nested(value.as_ref(), encoder) }
    }
}

/// Up to 32,767 nested objects. A null among them is left out.
pub(in crate::protocol::openwire) struct Array<T>(PhantomData<T>);

impl<T: Object> Field for Array<T> {
    type Value = Option<Vec<T>>;

    fn read(reader: &mut Reader<'_>) -> Result<Self::Value> {
        reader.optional(|reader| match usize::from(u16::from_be_bytes(reader.bytes.array()?)) {
            count @ ..=MAX_ARRAY => (0..count).filter_map(|_| Nested::read(reader).transpose()).collect(),
            _ => Err(Malformed::Limit { what: "objects in an array", limit: MAX_ARRAY }),
        })
    }

    fn write(value: &Self::Value, encoder: &mut Encoder) {
        encoder.optional(value.as_ref(), |encoder, objects| {
            encoder.put(&(objects.len() as u16).to_be_bytes());
            objects.iter().for_each(|object| write_nested(Some(object), encoder));
        });
    }
}

impl<T: Object> Object for Box<T> {
    fn has_code(code: u8) -> bool {
        T::has_code(code)
    }

    fn code(&self) -> u8 {
        T::code(self)
    }

    fn read_as(code: u8, reader: &mut Reader<'_>) -> Result<Self> {
        T::read_as(code, reader).map(Self::new)
    }

    fn write_fields(&self, encoder: &mut Encoder) {
        T::write_fields(self, encoder);
    }
}
