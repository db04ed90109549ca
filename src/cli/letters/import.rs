//! `millrace deadletters import`.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::mem::take;
use std::path::{Path, PathBuf};

use clap::Args;
use reqwest::Method;
use serde_json::json;

use super::{Scope, done};
use crate::api::{Code, largest_body};
use crate::cli::client::{Client, Tally};
use crate::cli::output::{self, counted};
use crate::cli::{Error, Result};
use crate::settings::{Limits, Size};
use crate::wording::on_one_line;

const BATCH_BYTES: usize = 1 << 20;
/// Bad lines that are named in each file. The rest are counted.
const NAMED: u64 = 100;

#[derive(Args)]
pub struct Import {
    /// Exports or archive files. `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where the letters go, in place of the flow and module that each names
    #[arg(long, value_name = "FLOW[.MODULE]")]
    into: Option<Scope>,
}

impl Import {
    pub async fn run(self, client: &Client, limits: &Limits) -> Result {
        // A misspelt name must not leave half of the files imported.
        self.files.iter().try_for_each(|path| open(path).map(drop))?;
        let (mut imported, mut skipped, mut outcome) = (0, 0, Ok(()));
        for path in &self.files {
            let mut file =
                Importer { client, path, into: self.into.as_ref(), missing: HashMap::new(), imported: 0, skipped: 0 };
            outcome = file.run(largest_body(limits)).await;
            (imported, skipped) = (imported + file.imported, skipped + file.skipped);
            if outcome.is_err() {
                break;
            }
        }
        let printed = client.print(&json!({ "imported": imported, "skipped": skipped }), done("Imported"));
        outcome?;
        if skipped == 0 {
            printed
        } else {
            Err(Error::Listed(format!("{} could not be imported", counted(skipped, "line"))))
        }
    }
}

fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == "-" {
        return Ok(Box::new(io::stdin().lock()));
    } else if path.is_dir() {
        return Err(Error::Usage(format!("name the files in the folder: {}", path.join("*.ndjson").display())));
    }
    let file = File::open(path).map_err(Error::cannot(format_args!("read {}", path.display())))?;
    Ok(Box::new(BufReader::new(file)))
}

/// Empty at the end of the file. A line past `longest` is cut one byte after it.
fn next_line(reader: &mut impl BufRead, longest: Size) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    reader.take(longest.0 + 1).read_until(b'\n', &mut line)?;
    if line.len() > longest.as_usize() && !line.ends_with(b"\n") {
        reader.skip_until(b'\n')?;
    }
    Ok(line)
}

struct Line {
    number: u64,
    text: Vec<u8>,
    goes_to: Scope,
}

/// The import of one file.
struct Importer<'a> {
    client: &'a Client,
    path: &'a Path,
    into: Option<&'a Scope>,
    /// The flows and modules that the node lacks, with its words for that.
    missing: HashMap<Scope, String>,
    imported: u64,
    skipped: u64,
}

impl Importer<'_> {
    async fn run(&mut self, longest: Size) -> Result {
        let (mut reader, mut batch, mut bytes) = (open(self.path)?, Vec::<Line>::new(), 0);
        for number in 1.. {
            let text = match next_line(&mut reader, longest) {
                Ok(text) if text.is_empty() => break,
                Ok(text) => text,
                Err(error) => return Err(self.stopped(batch.first().map_or(number, |line| line.number), error)),
            };
            if text.len() > longest.as_usize() {
                self.skip(number, format!("the line is longer than limits.maxMessageSize allows ({longest})"));
                continue;
            }
            let Some(line) = self.read(number, &text) else { continue };
            let other_flow = batch.last().is_some_and(|last| last.goes_to.flow != line.goes_to.flow);
            if other_flow || bytes + line.text.len() > BATCH_BYTES {
                self.send(take(&mut batch)).await?;
                bytes = 0;
            }
            bytes += line.text.len();
            batch.push(line);
        }
        self.send(batch).await
    }

    /// Reads just enough to know where the line goes. The node judges the rest.
    fn read(&mut self, number: u64, text: &[u8]) -> Option<Line> {
        let json = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
        if json.is_empty() {
            return None;
        }
        let reason = match serde_json::from_slice::<Scope>(json) {
            Ok(own) => {
                let flow = self.into.map_or(own.flow, |into| into.flow.clone());
                let module = self.into.and_then(|into| into.module.clone()).or(own.module);
                return Some(Line { number, text: [json, b"\n"].concat(), goes_to: Scope { flow, module } });
            }
            Err(error) if error.is_eof() => "the line is cut short".into(),
            Err(error) => format!("the line is no dead letter: {error}").replace(" at line 1 column ", " at column "),
        };
        self.skip(number, reason);
        None
    }

    /// The node takes a batch whole or not at all, so one that it refuses is halved until the line to blame stands alone.
    async fn send(&mut self, batch: Vec<Line>) -> Result {
        let mut parts = vec![batch];
        while let Some(mut part) = parts.pop() {
            part.retain(|line| {
                let Some(reason) = self.missing.get(&line.goes_to).cloned() else { return true };
                self.skip(line.number, reason);
                false
            });
            let Some(first) = part.first() else { continue };
            let module = self.into.and_then(|into| into.module.as_ref());
            let request =
                self.client.request(Method::POST, &first.goes_to.path("/import")).query(&[("module", module)]);
            let body = part.iter().map(|line| &line.text[..]).collect::<Vec<_>>().concat();
            let refusal = match self
                .client
                .call::<Tally>(request.header("content-type", "application/x-ndjson").body(body))
                .await
            {
                Ok(tally) => {
                    self.imported += tally.count;
                    continue;
                }
                Err(Error::Refused(refusal)) => refusal,
                Err(other) => return Err(self.stopped(first.number, other)),
            };
            match refusal.code() {
                Some(Code::BadLine | Code::TooLarge | Code::NoSuchFlow | Code::NoSuchModule) if part.len() > 1 => {
                    parts.push(part.split_off(part.len() / 2));
                    parts.push(part);
                }
                Some(Code::BadLine | Code::TooLarge) => self.skip(first.number, refusal.detail),
                Some(Code::NoSuchFlow | Code::NoSuchModule) => {
                    let reason = format!("{}: deploy it, or choose another with --into", refusal.detail);
                    self.skip(first.number, &reason);
                    self.missing.insert(first.goes_to.clone(), reason);
                }
                _ => return Err(self.stopped(first.number, refusal)),
            }
        }
        Ok(())
    }

    fn skip(&mut self, number: u64, reason: impl Display) {
        self.skipped += 1;
        if self.skipped <= NAMED {
            output::warn(on_one_line(&format!("{}:{number}: {reason}", self.path.display())));
        } else if self.skipped == NAMED + 1 {
            output::warn(format_args!("{}: further bad lines are only counted", self.path.display()));
        }
    }

    fn stopped(&self, number: u64, cause: impl Display) -> Error {
        let (file, resume) = (self.path.display(), format!("tail -n +{number} FILE | millrace deadletters import -"));
        Error::Listed(format!("{cause}\nThe import stopped at {file}:{number}. To go on from there: {resume}"))
    }
}
