//! The table of results, printed as the works end.

use std::error::Error;
use std::thread::available_parallelism;

use crate::works::Work;
use crate::{Options, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    PerSecond,
    Seconds,
    Bytes,
}

impl Unit {
    /// Three significant digits.
    pub fn show(self, value: f64) -> String {
        let scales = match self {
            Self::PerSecond => [(1e6, "M/s"), (1e3, "k/s"), (1.0, "/s")],
            Self::Seconds => [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")],
            Self::Bytes => [(1e9, "GB"), (1e6, "MB"), (1e3, "KB")],
        };
        let (scale, name) = scales.into_iter().find(|&(scale, _)| value >= scale).unwrap_or(scales[2]);
        let value = value / scale;
        let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
        format!("{value:.decimals$} {name}")
    }
}

pub enum Goal {
    /// Millrace is to be so many times better than the peer.
    Times(f64),
    AtMost(f64),
}

pub struct Row {
    /// Empty where the work has only one figure.
    pub measure: &'static str,
    pub value: f64,
    pub unit: Unit,
    /// Seconds for each message, in the server and in the load generator.
    pub cpu: Option<(f64, f64)>,
    pub memory: Option<u64>,
    pub notes: Vec<String>,
}

impl Row {
    pub fn new(measure: &'static str, value: f64, unit: Unit) -> Self {
        Self { measure, value, unit, cpu: None, memory: None, notes: Vec::new() }
    }

    fn print(&self, who: &str, ratio: Option<f64>, goal: Option<Goal>) {
        let who = if self.measure.is_empty() { who.to_owned() } else { format!("{who}, {}", self.measure) };
        let verdict = |met| if met { "met" } else { "SHORT" };
        let goal = match (goal, ratio) {
            (Some(Goal::Times(times)), Some(ratio)) => format!("{times}x {}", verdict(ratio >= times)),
            (Some(Goal::AtMost(most)), _) => format!("{} {}", self.unit.show(most), verdict(self.value <= most)),
            _ => String::new(),
        };
        let ratio = ratio.map(|ratio| format!("{ratio:.2}x")).unwrap_or_default();
        let cpu = self.cpu.map(|(server, load)| [server, load].map(|it| Unit::Seconds.show(it))).unwrap_or_default();
        let memory = self.memory.map(|bytes| Unit::Bytes.show(bytes as f64)).unwrap_or_default();
        line([&who, &self.unit.show(self.value), &ratio, &goal, &cpu[0], &cpu[1], &memory, &self.notes.join(", ")]);
    }
}

/// Of an even number, the lower of the middle two.
pub fn median_by<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> Option<T> {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    let middle = items.len().checked_sub(1)? / 2;
    Some(items.swap_remove(middle))
}

fn line([who, result, ratio, goal, cpu, load_cpu, memory, note]: [&str; 8]) {
    let text = format!("  {who:<33}{result:>9}{ratio:>9}{goal:>15}{cpu:>9}{load_cpu:>10}{memory:>9}  {note}");
    println!("{}", text.trim_end());
}

pub fn head(options: &Options) {
    let cores = available_parallelism().map_or(1, usize::from);
    println!("Median of {} runs; 200-byte JSON on loopback; {cores} cores, shared with the load.", options.runs);
    println!(
        "Ratio: how many times better Millrace is. CPU is per message. Memory is resident, mapped files included."
    );
    println!("Node-RED's figures include its Mosquitto, but for the start-up time.\n");
    line(["", "result", "ratio", "goal", "CPU", "load CPU", "memory", "best setting"]);
}

pub fn title(work: &Work) {
    println!("\n{} {}: {}", work.number, work.name, work.title);
}

pub fn ours(row: &Row, goal: Option<Goal>) {
    row.print("Millrace", None, goal);
}

pub fn peer(label: &str, row: Result<Row>, ours: Option<&Row>, goal: Option<Goal>) {
    match row {
        Ok(row) => {
            let ratio = ours.map(|ours| ours.value / row.value);
            row.print(label, if row.unit == Unit::PerSecond { ratio } else { ratio.map(f64::recip) }, goal);
        }
        Err(error) => no_figure(label, &*error),
    }
}

pub fn no_figure(who: &str, error: &dyn Error) {
    println!("  {who:<33}no figure: {error}");
}
