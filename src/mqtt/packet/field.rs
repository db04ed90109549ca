//! The protocol's data types. Readers take from the front, and give `None` for anything malformed.

use bytes::{Buf, BufMut};

/// A variable byte integer.
#[inline]
pub fn number(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in [0, 7, 14, 21] {
        let byte = *bytes.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[inline]
pub fn binary<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.try_get_u16().ok()?;
    bytes.split_off(..length.into())
}

pub fn text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    str::from_utf8(binary(bytes)?).ok().filter(|text| !text.contains('\0'))
}

/// The bytes of a list of properties.
#[inline]
pub fn properties<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = number(bytes)?;
    bytes.split_off(..length)
}

#[inline]
pub fn number_size(number: usize) -> usize {
    1 + usize::from(number >= 1 << 7) + usize::from(number >= 1 << 14) + usize::from(number >= 1 << 21)
}

#[inline]
pub fn put_number(out: &mut Vec<u8>, mut number: usize) {
    while number > 0x7f {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u16(bytes.len() as u16);
    out.extend_from_slice(bytes);
}
