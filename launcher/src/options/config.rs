//! A file that holds a command line, with a line in place of each colon.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::text;

/// The words of each line, with the line's number. Quotes, `#` and a closing `\` work as in a shell.
pub fn read(path: &Path) -> Result<Vec<(usize, Vec<OsString>)>> {
    let (mut lines, mut unfinished) = (Vec::<(usize, String)>::new(), None);
    for (number, line) in text::lines(path)? {
        if line.trim_start().starts_with('#') {
            unfinished = unfinished.map(|_| number + 1);
            continue;
        }
        let continued = line.trim_end().strip_suffix('\\');
        let content = continued.unwrap_or(&line).replace('\u{a0}', " ");
        match lines.last_mut() {
            Some((_, start)) if unfinished == Some(number) => *start += &format!(" {content}"),
            _ => lines.push((number, content)),
        }
        unfinished = continued.map(|_| number + 1);
    }
    let split = |line: &str| {
        let words = shlex::split(line).context("a quote is not closed")?;
        let damaged = |word: &String| word.contains([char::REPLACEMENT_CHARACTER, '\0']);
        ensure!(!words.iter().any(damaged), "this is not text in UTF-8");
        Ok(words.into_iter().map(OsString::from).collect())
    };
    lines
        .iter()
        .map(|(number, line)| Ok((*number, split(line).with_context(|| text::place(path, *number))?)))
        .collect()
}
