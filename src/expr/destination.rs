//! Where a template's text goes, and how a value stays a value there.

use std::path::Path;

use percent_encoding::utf8_percent_encode;

use crate::settings::{Access, AccessError, Secret, URL_VALUE, Unresolved};

/// A refusal says what is wrong without quoting the text, which may hold a secret.
type Checked = Result<(), &'static str>;

pub trait Destination: Send + Sync + 'static {
    /// What the text is, in errors.
    const NAME: &'static str;
    /// Whether null, a list or an object may be put in, as JSON.
    const TAKES_JSON: bool = false;

    /// Adds a value that stands beside literal text.
    fn push(out: &mut String, value: &str) -> Checked {
        out.push_str(value);
        Ok(())
    }

    /// Fills in the variables and files of literal text.
    fn resolve(text: &Unresolved, access: &Access) -> Result<Secret, AccessError> {
        access.resolve(text)
    }

    /// Judges the finished text.
    fn check(_text: &str) -> Checked {
        Ok(())
    }

    /// Judges a value that is the whole text.
    fn check_whole(text: &str) -> Checked {
        Self::check(text)
    }

    /// Judges the literal text before the first value.
    fn check_start(_start: &str) -> Checked {
        Ok(())
    }

    /// Counts the steps of a path that lead nowhere or upwards. Values may not add to them.
    fn odd_segments(_text: &str) -> usize {
        0
    }
}

fn refuse_if(wrong: bool, reason: &'static str) -> Checked {
    if wrong { Err(reason) } else { Ok(()) }
}

fn count_odd(path: &str) -> usize {
    path.split('/').filter(|segment| matches!(*segment, "" | "." | "..")).count()
}

/// Text for people: values go in as they are.
pub enum Plain {}

impl Destination for Plain {
    const NAME: &'static str = "text";
    const TAKES_JSON: bool = true;
}

/// An HTTP or HTTPS URL: values are percent-encoded, and come after the host.
pub enum Url {}

impl Destination for Url {
    const NAME: &'static str = "URL";

    fn resolve(text: &Unresolved, access: &Access) -> Result<Secret, AccessError> {
        access.resolve_in_url(text)
    }

    fn push(out: &mut String, value: &str) -> Checked {
        out.extend(utf8_percent_encode(value, URL_VALUE));
        Ok(())
    }

    fn check(text: &str) -> Checked {
        let valid = url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        refuse_if(!valid, "write http:// or https://, a host and then any path")
    }

    fn check_whole(text: &str) -> Checked {
        // The URL parser would silently drop tabs and line breaks.
        Header::check(text).and(refuse_if(text.contains('\t'), "it holds a control character")).and(Self::check(text))
    }

    fn check_start(start: &str) -> Checked {
        let origin = |value: &str| url::Url::parse(&format!("{start}{value}")).ok().map(|url| url.origin());
        let fixed = origin("a").is_some() && origin("a") == origin("b");
        refuse_if(!fixed, "a value cannot choose the host; put a / before it, or make the whole URL one expression")
    }

    fn odd_segments(text: &str) -> usize {
        count_odd(text.split(['?', '#']).next().unwrap_or(text))
    }
}

/// The value of an HTTP header.
pub enum Header {}

impl Destination for Header {
    const NAME: &'static str = "header";

    fn check(text: &str) -> Checked {
        refuse_if(text.contains(|it: char| it.is_control() && it != '\t'), "it holds a control character")
    }
}

/// An MQTT topic name: a value stays within one level.
pub enum Topic {}

impl Destination for Topic {
    const NAME: &'static str = "topic";

    fn push(out: &mut String, value: &str) -> Checked {
        refuse_if(value.contains(['/', '+', '#']), "it holds /, + or #")?;
        refuse_if(out.is_empty() && value.starts_with('$'), "a $ at the start marks the broker's own topics")?;
        Plain::push(out, value)
    }

    fn check(text: &str) -> Checked {
        // MQTT lets a broker close the connection on these, and then the message could never leave.
        let barred = |it: char| it.is_control() || matches!(it as u32, 0xFDD0..=0xFDEF) || it as u32 & 0xFFFE == 0xFFFE;
        refuse_if(text.is_empty(), "it is empty")?;
        refuse_if(text.len() > usize::from(u16::MAX), "it passes MQTT's limit of 65535 bytes")?;
        refuse_if(text.contains(['+', '#']), "+ and # are for subscribing only")?;
        refuse_if(text.contains(barred), "it holds a control character")
    }
}

/// The path of a file: a value stays within one name.
pub enum FilePath {}

impl Destination for FilePath {
    const NAME: &'static str = "path";

    fn push(out: &mut String, value: &str) -> Checked {
        refuse_if(value.contains(['/', '\\']), "it holds / or \\")?;
        Plain::push(out, value)
    }

    fn check(text: &str) -> Checked {
        refuse_if(text.contains(char::is_control), "it holds a control character")?;
        refuse_if(count_odd(text.rsplit('/').next().unwrap_or(text)) > 0, "it does not end in a file's name")
    }

    fn check_whole(text: &str) -> Checked {
        let escapes = Path::new(text).has_root() || text.split(['/', '\\']).any(|name| name == "..");
        refuse_if(escapes, "a path taken from a message must be relative, with no ..").and(Self::check(text))
    }

    fn odd_segments(text: &str) -> usize {
        count_odd(text)
    }
}
