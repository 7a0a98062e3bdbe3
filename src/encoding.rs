//! postcard, for values that cannot fail to serialize.

use bytes::Bytes;
use serde::Serialize;

pub(crate) fn append<T: Serialize>(value: &T, output: &mut Vec<u8>) {
    postcard::to_io(value, output).expect("plain data serializes into memory");
}

/// A value behind one byte that says which kind and version of value it is.
pub(crate) fn tagged<T: Serialize>(tag: u8, value: &T) -> Bytes {
    let mut output = vec![tag];
    append(value, &mut output);
    output.into()
}
