//! Text for people: suggesting the word that was meant, and showing users' text harmlessly.

/// The known word that is a slip of the keyboard away from `word`, or else the start or end of it.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let bare = |word: &str| word.chars().filter(|c| !"-_ ".contains(*c)).take(40).collect::<String>().to_lowercase();
    let word = bare(word);
    let slips = (word.len() / 3).clamp(1, 3);
    let rate = |known: &'a str| {
        let other = bare(known);
        let (short, long) = if word.len() < other.len() { (&word, &other) } else { (&other, &word) };
        let distance = (long.len() - short.len() <= slips).then(|| strsim::osa_distance(short, long));
        let is_part = short.len() >= 4 && (long.starts_with(short.as_str()) || long.ends_with(short.as_str()));
        let distance = distance.filter(|distance| *distance <= slips && *distance < long.len());
        Some((distance.or(is_part.then_some(slips + 1))?, known))
    };
    known.into_iter().filter_map(rate).min_by_key(|(distance, _)| *distance).map(|(_, known)| known)
}

/// Whether a character could start a line, drive a terminal or reorder the text on screen.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with each such character written by `escape`.
pub fn escaped(text: &str, escape: impl Fn(char, &mut String)) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut shown, character| {
        if is_active(character) {
            escape(character, &mut shown)
        } else {
            shown.push(character)
        }
        shown
    })
}

/// For a line of the log, a cell or a message that quotes users' text.
pub fn on_one_line(text: &str) -> String {
    escaped(text, |character, shown| shown.extend(character.escape_default()))
}
