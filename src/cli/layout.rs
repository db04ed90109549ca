//! Tables, lists of fields and quantities, as people read them.

use std::time::Duration;

use bytesize::ByteSize;
use comfy_table::presets::NOTHING;

use crate::event::Health;
use crate::message::Timestamp;
use crate::wording::on_one_line;

/// Characters in a table's cell. The commands that show one thing give the whole text.
const WIDEST: usize = 72;

/// Aligned columns, or `if_empty` where there are no rows.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>, if_empty: &str) -> String {
    let rows: Vec<_> = rows.map(|row| row.map(|cell| shortened(&cell))).collect();
    if rows.is_empty() { if_empty.into() } else { columns([header.map(Into::into)].into_iter().chain(rows)) }
}

/// A name and a value on each line. Empty values are left out.
pub fn fields<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let filled: Vec<_> = pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let width = filled.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    filled.iter().map(|(name, value)| format!("{name:width$}  {}", on_one_line(value))).collect::<Vec<_>>().join("\n")
}

fn columns<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(NOTHING).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

fn shortened(cell: &str) -> String {
    match cell.char_indices().nth(WIDEST) {
        Some((end, _)) => on_one_line(&cell[..end]) + "...",
        None => on_one_line(cell),
    }
}

/// In its two largest units, as in `3h 20m`.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn age(seconds: Option<f64>) -> String {
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).map(duration).unwrap_or_default()
}

pub fn time(time: Timestamp) -> String {
    time.0.with_timezone(&chrono::Local).format("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// A state or a kind, as the API spells it.
pub fn word(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

/// The status, with its reason if it has one.
pub fn health(health: &Health) -> String {
    health.reason.iter().fold(format!("{:?}", health.status), |status, reason| format!("{status}: {reason}"))
}
