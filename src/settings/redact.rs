//! Takes secrets out of text that is about to be logged, stored or served.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use parking_lot::RwLock;
use percent_encoding::percent_decode_str;
use url::Url;

use super::secret::HIDDEN;

/// Anything shorter is left alone: hiding every `1` would garble the text, and the gaps would tell the value.
const SHORTEST: usize = 3;
/// Anything shorter is hidden only as a whole word, so that `prod` does not eat into `producer`.
const DISTINCTIVE: usize = 6;
/// A word of this length inside a secret may be the key itself, as in `Bearer KEY` or a webhook's path.
const KEY_LIKE: usize = 12;

/// Process-wide and never emptied, because an error can outlive the module that resolved the secret.
static KNOWN: RwLock<Known> = RwLock::new(Known(BTreeMap::new()));

/// Has [`redact`] hide `secret` from here on.
pub fn conceal(secret: &str) {
    KNOWN.write().add(secret);
}

/// Replaces every concealed value with `***`, whether it is plain, percent-encoded or backslash-escaped.
pub fn redact(text: &str) -> Cow<'_, str> {
    KNOWN.read().redact(text)
}

/// The texts to hide, by their first byte.
#[derive(Default)]
struct Known(BTreeMap<u8, BTreeSet<Box<[u8]>>>);

impl Known {
    fn add(&mut self, secret: &str) {
        self.add_with_words(secret);
        // An error often shows one part of a URL, or the whole in its normal form.
        let Some(url) = Url::parse(secret).ok().filter(Url::has_host) else { return };
        self.add_with_words(url.as_str());
        // A user name with no password is a token.
        self.insert(url.password().unwrap_or(url.username()));
        let domain = url.domain().filter(|name| *name != "localhost" && name.parse::<std::net::IpAddr>().is_err());
        let values =
            url.query().into_iter().flat_map(|query| query.split('&')).filter_map(|pair| Some(pair.split_once('=')?.1));
        for part in [domain, Some(url.path()), url.query()].into_iter().flatten().chain(values) {
            if part.len() >= DISTINCTIVE {
                self.insert(part);
            }
        }
    }

    fn add_with_words(&mut self, secret: &str) {
        self.insert(secret.trim());
        let words = secret.split(|it: char| it.is_whitespace() || "/?&=:@;,\"'".contains(it));
        words.filter(|word| word.len() >= KEY_LIKE).for_each(|word| self.insert(word));
    }

    fn insert(&mut self, text: &str) {
        for form in [text, &percent_decode_str(text).decode_utf8().unwrap_or_default()] {
            if form.len() >= SHORTEST {
                self.0.entry(form.as_bytes()[0]).or_default().insert(form.as_bytes().into());
            }
        }
    }

    fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.0.is_empty() {
            return text.into();
        }
        let mut clean = String::new();
        let mut done = 0;
        // Every position is tried, even inside a match, because two secrets can overlap.
        for (start, _) in text.char_indices() {
            let Some(end) = self.longest_at(text.as_bytes(), start) else { continue };
            if start >= done {
                clean.push_str(&text[done..start]);
                clean.push_str(HIDDEN);
            }
            done = done.max(end);
        }
        if done == 0 { text.into() } else { (clean + &text[done..]).into() }
    }

    /// Where the longest secret that begins at `start` ends.
    fn longest_at(&self, text: &[u8], start: usize) -> Option<usize> {
        let rest = &text[start..];
        let first_bytes = [Some(rest[0]), unescape(rest).map(|(byte, _)| byte)];
        let candidates = first_bytes.into_iter().flatten().filter_map(|byte| self.0.get(&byte)).flatten();
        let ends = candidates.filter_map(|secret| {
            let end = start + spelled_length(secret, rest)?;
            (secret.len() >= DISTINCTIVE || is_whole_word(text, start, end)).then_some(end)
        });
        ends.max()
    }
}

/// The length of `secret` as `text` spells it, if `text` begins with it.
fn spelled_length(secret: &[u8], text: &[u8]) -> Option<usize> {
    if text.starts_with(secret) {
        return Some(secret.len());
    }
    secret.iter().try_fold(0, |at, &wanted| match unescape(&text[at..]) {
        Some((byte, length)) if byte == wanted => Some(at + length),
        _ => (text.get(at) == Some(&wanted)).then_some(at + 1),
    })
}

/// The byte that an escape at the start of `text` stands for, and the escape's length.
fn unescape(text: &[u8]) -> Option<(u8, usize)> {
    match *text {
        [b'%', high, low, ..] => {
            let digit = |byte| char::from(byte).to_digit(16);
            Some(((digit(high)? * 16 + digit(low)?) as u8, 3))
        }
        [b'+', ..] => Some((b' ', 1)),
        [b'\\', b'n', ..] => Some((b'\n', 2)),
        [b'\\', b'r', ..] => Some((b'\r', 2)),
        [b'\\', b't', ..] => Some((b'\t', 2)),
        [b'\\', byte @ (b'\\' | b'"' | b'\'' | b'/'), ..] => Some((byte, 2)),
        _ => None,
    }
}

fn is_whole_word(text: &[u8], start: usize, end: usize) -> bool {
    let after_escape = matches!(text[..start], [.., b'%', _, _] | [.., b'\\', _]);
    let joined = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
    (after_escape || !joined(text[..start].last())) && !joined(text.get(end))
}
