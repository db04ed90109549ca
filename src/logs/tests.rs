use std::fs;
use std::io;
use std::time::{Duration, Instant};

use chrono::NaiveDate;
use log::{Log, Record};
use proptest::prelude::*;
use tempfile::TempDir;

use super::entry::Line;
use super::throttle::{ALLOWANCE, Suppressed, Throttle, WINDOW};
use super::*;
use crate::settings::{LogLevel, Size, conceal};

/// A log that is not the process's own.
struct Rig {
    logs: Logs,
    logger: env_logger::Logger,
    folder: TempDir,
}

impl Rig {
    fn new(level: LogLevel, console: impl Write + Send + 'static) -> Self {
        let (settings, folder) = (Logging { level, ..Logging::default() }, tempfile::tempdir().unwrap());
        let logs = Logs::open(&settings, folder.path(), console);
        Self { logger: logs.logger(&settings).build(), logs, folder }
    }

    fn log(&self, level: Level, target: &str, text: &str) {
        self.logger.log(&Record::builder().level(level).target(target).args(format_args!("{text}")).build());
    }

    /// The lines in the files, without their times.
    fn lines(&self) -> Vec<String> {
        self.logs.flush();
        let text: String = listing(&self.folder.path().join("logs")).into_iter().map(|(_, text)| text).collect();
        let without_time = |line: &str| {
            let (time, rest) = line.split_once(' ').unwrap();
            assert_eq!(time.parse::<crate::message::Timestamp>().unwrap().to_string(), time);
            rest.to_owned()
        };
        text.lines().map(without_time).collect()
    }

    fn latest(&self) -> Vec<String> {
        self.logs.flush();
        messages(&self.logs.recent(&LogFilter::default()))
    }
}

fn module(key: &str, name: &str) -> Arc<str> {
    target(&"press".parse().unwrap(), Some((&key.parse().unwrap(), name)))
}

fn messages(page: &LogPage) -> Vec<String> {
    page.items.iter().map(|entry| entry.message.clone()).collect()
}

fn listing(folder: &Path) -> Vec<(String, String)> {
    let read =
        |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read_to_string(entry.path()).unwrap());
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(Result::unwrap).map(read).collect();
    files.sort();
    files
}

#[test]
fn a_line_names_its_flow_and_module_and_libraries_stay_at_warn() {
    let rig = Rig::new(LogLevel::Debug, io::sink());
    rig.log(Level::Info, module_path!(), "started");
    rig.log(Level::Debug, &target(&"press".parse().unwrap(), None), "deployed");
    rig.log(Level::Error, &module("cloud", "To the cloud"), "refused");
    rig.log(Level::Trace, &module("cloud", "To the cloud"), "too fine");
    rig.log(Level::Info, "actix_server", "chatter");
    rig.log(Level::Warn, "rustls", "bad record");
    let expected =
        ["INFO  started", "DEBUG [press] deployed", "ERROR [press/To the cloud] refused", "WARN  rustls: bad record"];
    assert_eq!(rig.lines(), expected);
}

#[test]
fn text_cannot_forge_a_line_or_show_a_secret() {
    conceal("two\nline-secret");
    let rig = Rig::new(LogLevel::Info, io::sink());
    rig.log(Level::Info, &module("a", "x\ny"), "é\r\nERROR \x1b[2J\u{2028} two\nline-secret");
    assert_eq!(rig.lines(), [r"INFO  [press/x\ny] é\r\nERROR \u{1b}[2J\u{2028} ***"]);
}

#[test]
fn a_huge_line_is_cut_but_never_through_a_secret() {
    conceal("§cut-in-the-middle");
    let text = format!("{}§cut-in-the-middle{}", "é".repeat((32 << 10) - 5), "x".repeat(1 << 20));
    let message = Line::new(LogLevel::Info, entry::NODE, format_args!("{text}")).into_entry().message;
    let (kept, note) = message.split_once("... (").unwrap();
    assert!(kept.len() > 50_000 && kept.chars().all(|it| it == 'é'));
    assert_eq!(note, format!("{} more bytes)", text.len() - kept.len()));
}

#[test]
fn a_failing_module_is_rationed_without_silencing_anything_else() {
    let rig = Rig::new(LogLevel::Info, io::sink());
    for _ in 0..1000 {
        rig.log(Level::Warn, &module("a", "a"), "failed");
        rig.log(Level::Info, &module("a", "a"), "wanted");
    }
    rig.log(Level::Error, &module("a", "a"), "gave up");
    rig.log(Level::Warn, &module("b", "b"), "slow");
    let lines = rig.lines();
    let count = |text: &str| lines.iter().filter(|line| line.ends_with(text)).count();
    assert_eq!(["failed", "wanted", "gave up", "slow"].map(count), [20, 1000, 1, 1]);
    assert_eq!(lines.last().unwrap(), "WARN  [press/a] 980 more warnings were suppressed in the last minute");
}

#[test]
fn an_allowance_returns_when_its_window_ends() {
    let (mut throttle, start) = (Throttle::default(), Instant::now());
    let admitted = (0..50).filter(|_| throttle.admit("a", LogLevel::Warn, start)).count();
    assert_eq!((admitted as u64, throttle.next_end()), (ALLOWANCE, Some(start + WINDOW)));
    assert_eq!(throttle.expire(start + WINDOW - Duration::from_millis(1)), []);
    assert_eq!(throttle.expire(start + WINDOW), [Suppressed { target: "a".into(), level: LogLevel::Warn, lines: 30 }]);
    assert_eq!(throttle.next_end(), None);
    assert!(throttle.admit("a", LogLevel::Warn, start + WINDOW));
}

#[test]
fn a_blocked_console_never_blocks_the_caller_and_every_line_is_written_or_counted() {
    let (mut terminal, console) = io::pipe().unwrap();
    let rig = Rig::new(LogLevel::Info, console);
    let (offered, text) = (600, "x".repeat(60_000));
    for _ in 0..offered {
        rig.log(Level::Info, entry::NODE, &text);
    }
    rig.log(Level::Error, entry::NODE, "still heard");
    std::thread::spawn(move || io::copy(&mut terminal, &mut io::sink()));

    let deadline = Instant::now() + Duration::from_secs(120);
    while !rig.latest().contains(&"still heard".into()) {
        assert!(Instant::now() < deadline);
    }
    let lines = rig.lines();
    let reported =
        |line: &String| line.strip_prefix("WARN  ")?.split_once(" log lines were dropped")?.0.parse::<usize>().ok();
    let dropped: usize = lines.iter().filter_map(reported).sum();
    assert!(dropped > 0);
    assert_eq!(dropped + lines.iter().filter(|line| line.ends_with(&text)).count(), offered);
}

#[test]
fn files_that_cannot_be_written_are_reported_once_and_taken_up_again() {
    let rig = Rig::new(LogLevel::Info, io::sink());
    let obstacle = rig.folder.path().join("logs");
    fs::write(&obstacle, "").unwrap();
    for text in ["one", "two"] {
        rig.log(Level::Info, entry::NODE, text);
        rig.logs.flush();
    }
    let latest = rig.latest();
    assert!(latest.len() == 3 && latest[1].starts_with("cannot write the log files in"), "{latest:?}");
    fs::remove_file(obstacle).unwrap();
    rig.log(Level::Info, entry::NODE, "three");
    assert_eq!(rig.lines(), ["INFO  three", "WARN  the log files work again, and lack 2 lines"]);
}

/// The panic hook is process-wide, so the test runs itself again in a process of its own.
#[test]
fn a_panic_is_redacted_and_in_the_file_before_the_process_ends() {
    const FOLDER: &str = "PANIC_LOG_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        start(&Settings::default(), Path::new(&folder));
        conceal("panic-secret");
        let _ = std::panic::catch_unwind(|| panic!("holding panic-secret"));
        std::process::exit(3);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let ended = again.arg("a_panic_is_redacted").env(FOLDER, folder.path()).env_remove("RUST_LOG").output().unwrap();
    assert_eq!(ended.status.code(), Some(3));
    let (_, text) = &listing(&folder.path().join("logs"))[0];
    assert!(text.contains("ERROR panic at src/logs/tests.rs") && text.contains("holding ***"), "{text}");
}

#[test]
fn recent_lines_are_filtered_and_paged() {
    let rig = Rig::new(LogLevel::Info, io::sink());
    let start = rig.logs.recent(&LogFilter::default()).next;
    rig.log(Level::Info, entry::NODE, "0");
    rig.log(Level::Info, &module("a", "First"), "1");
    rig.log(Level::Error, &module("b", "b"), "2");
    rig.log(Level::Warn, &module("a", "First"), "3");
    rig.logs.flush();
    let all = LogFilter::default;
    let found = |filter| messages(&rig.logs.recent(&filter)).concat();
    assert_eq!(found(LogFilter { flow: Some("press".into()), ..all() }), "123");
    assert_eq!(found(LogFilter { module: Some("a".into()), ..all() }), "13");
    assert_eq!(found(LogFilter { module: Some("First".into()), level: Some(LogLevel::Warn), ..all() }), "3");
    assert_eq!(found(LogFilter { limit: Some(2), ..all() }), "23");

    let after = |cursor| rig.logs.recent(&LogFilter { after: Some(cursor), limit: Some(3), ..all() });
    let first = after(start);
    let second = after(first.next);
    assert_eq!((messages(&first).concat(), messages(&second).concat(), first.total), ("012".into(), "3".into(), 4));
    assert_eq!(after(second.next).items, []);
    assert_eq!(after(u64::MAX), first);
}

#[test]
fn memory_holds_only_the_latest_lines() {
    let mut recent = Recent::new();
    for number in 0..5000 {
        recent.push(Line::new(LogLevel::Info, entry::NODE, format_args!("{number:01000}")).into_entry());
    }
    let page = recent.page(&LogFilter { limit: Some(usize::MAX), ..LogFilter::default() });
    assert!((1000..recent::ROOM / 1000).contains(&page.total));
    assert!(page.items.last().unwrap().message.ends_with("4999"));
}

fn files(folder: &Path, max_size: u64, max_files: usize) -> Files {
    Files::new(folder.into(), &Logging { max_file_size: Size(max_size), max_files, ..Logging::default() })
}

fn day(number: u32) -> NaiveDate {
    NaiveDate::from_ymd_opt(2027, 1, number).unwrap()
}

#[test]
fn files_roll_by_size_and_day_and_only_the_oldest_logs_are_deleted() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("log20200101_1.log"), "kept").unwrap();
    let mut rolling = files(folder.path(), 6, 3);
    rolling.append(day(1), &mut "old\n").unwrap();
    rolling.append(day(2), &mut "aa\nbb\ncc\n").unwrap();
    let mut restarted = files(folder.path(), 6, 3);
    restarted.append(day(2), &mut "dd\nlonger than a file\n").unwrap();
    let expected = [
        ("log20200101_1.log", "kept"),
        ("log20270102.log", "aa\nbb\n"),
        ("log20270102_001.log", "cc\ndd\n"),
        ("log20270102_002.log", "longer than a file\n"),
    ];
    assert_eq!(listing(folder.path()), expected.map(|(name, text)| (name.into(), text.into())));
}

#[test]
fn a_deleted_file_is_made_again_and_zero_files_means_none() {
    let folder = tempfile::tempdir().unwrap();
    let logs = folder.path().join("logs");
    files(&logs, 100, 0).append(day(2), &mut "a\n").unwrap();
    assert!(!logs.exists());
    let mut rolling = files(&logs, 100, 1);
    rolling.append(day(2), &mut "a\n").unwrap();
    fs::remove_dir_all(&logs).unwrap();
    rolling.append(day(2), &mut "b\n").unwrap();
    assert_eq!(listing(&logs), [("log20270102.log".into(), "b\n".into())]);
}

proptest! {
    #![proptest_config(crate::seeded(32))]

    #[test]
    fn rolling_keeps_every_line_whole_and_in_order(batches in prop::collection::vec("([aé]{0,9}\n){1,6}", 1..8)) {
        let folder = tempfile::tempdir().unwrap();
        let mut rolling = files(folder.path(), 20, 100);
        for batch in &batches {
            rolling.append(day(2), &mut batch.as_str()).unwrap();
        }
        let texts: Vec<_> = listing(folder.path()).into_iter().map(|(_, text)| text).collect();
        prop_assert!(texts.iter().all(|text| text.len() <= 20 && text.ends_with('\n')));
        prop_assert_eq!(texts.concat(), batches.concat());
    }
}
