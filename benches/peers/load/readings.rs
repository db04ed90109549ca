//! The messages: numbered sensor readings of 200 bytes, each inside a ready-made packet or request.

use serde_json::Value;

const PREFIX: &[u8] = br#"{"seq":"#;
/// Numbers start here, so that each has ten digits and can be written over another.
pub const FIRST: u64 = 1_000_000_000;
const DIGITS: usize = 10;
pub const SIZE: usize = 200;
/// Enough to vary the values, and few enough to stay in the processor's cache.
const VARIANTS: usize = 64;

pub struct Readings {
    head: usize,
    packets: Vec<Vec<u8>>,
}

impl Readings {
    /// `head` goes before each reading.
    pub fn behind(head: &[u8]) -> Self {
        let packets = (0..VARIANTS).map(|n| {
            let reading = format!(
                concat!(
                    r#"{{"seq":{},"device":"press-{:03}","site":"plant-{}","line":"stamping-02","temp_c":{:.2},"#,
                    r#""pressure_kpa":101.325,"vibration":[0.12,0.08,0.31],"status":"running","#,
                    r#""ts":"2027-01-02T10:00:00.000+01:00"}}"#
                ),
                FIRST,
                n,
                n % 5,
                40.0 + n as f64 * 0.73
            );
            assert_eq!(reading.len(), SIZE);
            [head, reading.as_bytes()].concat()
        });
        Self { head: head.len(), packets: packets.collect() }
    }

    /// Appends a packet, and returns its head.
    pub fn write<'a>(&self, mut number: u64, output: &'a mut Vec<u8>) -> &'a mut [u8] {
        let start = output.len();
        output.extend_from_slice(&self.packets[number as usize % VARIANTS]);
        let (head, reading) = output[start..].split_at_mut(self.head);
        for digit in reading[PREFIX.len()..][..DIGITS].iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
        head
    }
}

pub fn number_of(reading: &[u8]) -> Option<u64> {
    let digits = reading.strip_prefix(PREFIX)?.first_chunk::<DIGITS>()?;
    Some(digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit & 0x0F)))
}

/// Whether the flow did its work on a reading.
pub fn is_shaped(reading: &[u8]) -> bool {
    let data: Value = serde_json::from_slice(reading).unwrap_or_default();
    let temperatures = data["temp_c"].as_f64().zip(data["temp_f"].as_f64());
    let converted = temperatures.is_some_and(|(celsius, fahrenheit)| (celsius * 1.8 + 32.0 - fahrenheit).abs() < 1e-9);
    converted && data["device_id"].is_string() && data.get("device").is_none()
}
