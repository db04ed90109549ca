//! Bytes to and from text, JSON and numbers.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use bytes::{Buf, Bytes};

use super::{Arguments, Function};
use crate::expr::arithmetic::finite;
use crate::expr::error::{EvalError, Evaluated};
use crate::message::{Data, Format, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    Function("toBase64(bytes)", |it| Ok(STANDARD.encode(it.bytes(0)?).into())),
    Function("fromBase64(text)", from_base64),
    Function("toHex(bytes)", to_hex),
    Function("fromHex(text)", from_hex),
    Function("toJson(value)", to_json),
    Function("fromJson(text)", from_json),
    Function("unpack(bytes, type, offset?)", unpack),
];

fn from_base64(it: &Arguments) -> Evaluated<Value> {
    let bytes = STANDARD_PAD_INDIFFERENT.decode(it.bytes(0)?.trim_ascii()).map_err(|_| it.expected(0, "base64"))?;
    Ok(Bytes::from(bytes).into())
}

fn to_hex(it: &Arguments) -> Evaluated<Value> {
    let nibbles = it.bytes(0)?.iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
    Ok(Value::Text(nibbles.filter_map(|nibble| char::from_digit(nibble.into(), 16)).collect()))
}

fn from_hex(it: &Arguments) -> Evaluated<Value> {
    let digits = it.bytes(0)?.iter().filter(|byte| !byte.is_ascii_whitespace());
    let nibbles: Option<Vec<u8>> = digits.map(|digit| Some(char::from(*digit).to_digit(16)? as u8)).collect();
    match nibbles.as_ref().map(|nibbles| nibbles.as_chunks()) {
        Some((pairs, [])) => Ok(pairs.iter().map(|[high, low]| (high << 4) | low).collect::<Bytes>().into()),
        _ => Err(it.expected(0, "pairs of hexadecimal digits")),
    }
}

fn to_json(it: &Arguments) -> Evaluated<Value> {
    it.budget.spend_on(&it[0])?;
    serde_json::to_string(&it[0]).map(Value::from).map_err(EvalError::new)
}

fn from_json(it: &Arguments) -> Evaluated<Value> {
    let json = Data::raw(Bytes::copy_from_slice(it.bytes(0)?), Format::Json);
    json.value().cloned().map_err(|error| EvalError::new(format_args!("{}: {error}", it.describe(0))))
}

/// How a number lies in bytes, written like `u8`, `i16be` or `f32le`.
#[derive(Clone, Copy)]
pub(super) struct Packing {
    kind: Kind,
    width: usize,
    little_endian: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    Signed,
    Unsigned,
    Float,
}

impl Packing {
    pub const EXPECTED: &str = "a type such as u8, i16be, u32le, f32be or f64le";

    pub fn named(name: &str) -> Option<Self> {
        let (kind, rest) = name.split_at_checked(1)?;
        let (bits, order) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit()).unwrap_or(rest.len()));
        let kind = match (kind, bits) {
            ("i", "8" | "16" | "24" | "32" | "64") => Kind::Signed,
            ("u", "8" | "16" | "24" | "32" | "64") => Kind::Unsigned,
            ("f", "32" | "64") => Kind::Float,
            _ => return None,
        };
        let packing = Self { kind, width: bits.parse::<usize>().ok()? / 8, little_endian: order == "le" };
        matches!((packing.width, order), (1, "") | (_, "be" | "le")).then_some(packing)
    }
}

fn unpack(it: &Arguments) -> Evaluated<Value> {
    let Value::Bytes(bytes) = &it[0] else { return Err(it.expected(0, "bytes")) };
    let Packing { kind, width, little_endian } = it.packing(1)?;
    let offset = it.optional(2, Arguments::count)?.unwrap_or(0);
    let Some(mut field) = bytes.get(offset..).and_then(|rest| rest.get(..width)) else {
        let (name, size) = (it.describe(0), bytes.len());
        return Err(EvalError::new(format_args!(
            "{name} has a size of {size}, too small for {width} at offset {offset}"
        )));
    };
    let word = if little_endian { field.get_uint_le(width) } else { field.get_uint(width) };
    let unused = 64 - 8 * width;
    match (kind, width) {
        (Kind::Unsigned, _) => Ok(word.into()),
        (Kind::Signed, _) => Ok((((word << unused) as i64) >> unused).into()),
        // By way of its shortest decimal, so that a sensor's 21.7 does not become 21.700000762939453.
        (Kind::Float, 4) => it.checked(finite(f32::from_bits(word as u32).to_string().parse().unwrap_or(f64::NAN))),
        (Kind::Float, _) => it.checked(finite(f64::from_bits(word))),
    }
}
