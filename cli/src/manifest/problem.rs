//! What is wrong with a manifest, and where.

use std::fmt;

use serde::Serialize;

const MAX_SHOWN: usize = 100;
const MAX_QUOTED_LINE_CHARS: usize = 160;

/// Both count from 1. A column is a character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    /// Where the character after `text` stands.
    pub fn after(text: &str) -> Self {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        Self { line: text.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    #[serde(flatten)]
    pub at: Position,
    pub message: String,
    /// The file holds a secret, so none of its lines may be shown.
    #[serde(skip)]
    pub is_exposure: bool,
}

impl Problem {
    pub fn new(at: Position, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), is_exposure: false }
    }
}

/// Every problem of one manifest, in the file's order.
#[derive(Debug)]
pub struct Problems {
    pub file: String,
    pub list: Vec<Problem>,
    text: String,
}

impl Problems {
    pub fn new(file: &str, text: &str, mut list: Vec<Problem>) -> Self {
        // An anchor's problems are found once for each use of it.
        list.sort();
        list.dedup();
        let text = if list.iter().any(|problem| problem.is_exposure) { "" } else { text };
        Self { file: file.to_owned(), list, text: text.to_owned() }
    }
}

impl std::error::Error for Problems {}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, count) = (printable(&self.file), self.list.len());
        write!(f, "{file} has {count} problem{}", if count == 1 { "" } else { "s" })?;
        for Problem { at, message, .. } in self.list.iter().take(MAX_SHOWN) {
            write!(f, "\n{file}:{}:{}: {}", at.line, at.column, printable(message))?;
            let line = self.text.lines().nth(at.line - 1).unwrap_or_default();
            if (1..=MAX_QUOTED_LINE_CHARS).contains(&line.chars().count()) {
                write!(f, "\n    {}\n    {:>2$}", printable(line), '^', at.column)?;
            }
        }
        if count > MAX_SHOWN {
            write!(f, "\nand {} more", count - MAX_SHOWN)?;
        }
        Ok(())
    }
}

/// Keeps a file's control characters from acting on the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The choice that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, choices: &[&'a str]) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(64).collect();
    (choices.iter())
        .map(|&choice| (strsim::jaro_winkler(&word, &choice.to_lowercase()), choice))
        .filter(|(likeness, _)| *likeness >= 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, choice)| choice)
}

/// What to try in place of `word`.
pub fn advice(word: &str, choices: &[&str]) -> String {
    match nearest(word, choices) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None if choices.is_empty() => "there are none".to_owned(),
        None => format!("expected one of {}", choices[..choices.len().min(20)].join(", ")),
    }
}
