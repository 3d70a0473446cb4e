//! Results to stdout, and notes to stderr. Text from jobs and other people passes through here,
//! and must not be able to drive the terminal.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde_json::{Value, json};
pub use squall_console::views::{now, time};

/// Set for a daemon with `--json`, every line of whose stderr is then a JSON object.
pub static JSON_LOG: AtomicBool = AtomicBool::new(false);

/// Controls, and the marks that reorder the text around them.
fn is_dangerous(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The escapes are JSON's, so JSON keeps its meaning.
pub fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_dangerous(c) {
            write!(safe, "\\u{:04x}", c as u32).expect("a string takes any text");
        } else {
            safe.push(c);
        }
    }
    safe
}

pub fn raw(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).context("cannot write the output")
}

pub fn line(text: impl Display) -> Result<()> {
    raw(harmless(&format!("{text}\n")).as_bytes())
}

pub fn note(text: impl Display) {
    report("INFO", text);
}

pub fn error(error: &anyhow::Error) {
    report("ERROR", format_args!("error: {error:#}"));
}

fn report(level: &str, text: impl Display) {
    let mut text = text.to_string();
    if JSON_LOG.load(Relaxed) {
        text = json!({"timestamp": Timestamp::now().to_string(), "level": level, "message": text})
            .to_string();
    }
    // With stderr gone, there is nobody left to tell.
    io::stderr().write_all(harmless(&format!("{text}\n")).as_bytes()).ok();
}

pub fn json(value: &Value) -> Result<()> {
    line(format_args!("{value:#}"))
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    line(tabulate(header, rows))
}

pub fn tabulate<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.map(|cell| harmless(cell.trim_end()).replace(['\n', '\t'], " ")));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Prints `items` as a JSON array or as a table.
pub fn list<T, const N: usize>(
    as_json: bool,
    items: &[T],
    object: impl Fn(&T) -> Value,
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<()> {
    if as_json {
        json(&items.iter().map(object).collect())
    } else {
        table(header, items.iter().map(row))
    }
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_and_not_obeyed() {
        assert_eq!(harmless("\x1b[2J\r词\tb\r\n"), "\\u001b[2J\\u000d词\tb\n");
    }

    #[test]
    fn json_means_the_same_once_harmless() {
        let value = json!({"text": "\u{9b}31m \u{202e} \x7f \x1b \\\r\n"});
        let printed = harmless(&format!("{value:#}"));
        assert!(printed.is_ascii());
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), value);
    }
}
