//! The settings that say how the records in a file or a request are written.

use squall_connectors::file::{Csv, Encoding, Format};

use super::Setting;
use crate::manifest::reader::{Item, Section};

pub const FORMAT: Setting = ("format", "lines, jsonl or csv. Default: lines");
pub const FIELDS: Setting =
    ("fields", "The JSON members or CSV columns to emit. Required for those");
pub const NUMBERS: Setting = ("numbers", "The CSV columns to read as numbers. The rest are text");
pub const SEPARATOR: Setting = ("separator", "Of CSV: a character, or tab. Default: a comma");
pub const HEADER: Setting =
    ("header", "false if the CSV has none: `fields` then names each column");
pub const SKIP_LINES: Setting = ("skip_lines", "Lines above the CSV, such as a title. Default: 0");
pub const ENCODING: Setting = ("encoding", "Such as windows-1252 or utf-16le. Default: utf-8");

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Lines,
    JsonLines,
    Csv,
}

pub fn kind(with: &Section, usual: Kind) -> Option<Kind> {
    let kinds = [("lines", Kind::Lines), ("jsonl", Kind::JsonLines), ("csv", Kind::Csv)];
    let kind = match with.get("format") {
        Some(item) => item.choice(&kinds)?,
        None if with.misspells("format") => return None,
        None => usual,
    };
    for (key, _) in [NUMBERS, SEPARATOR, HEADER, SKIP_LINES].iter().filter(|_| kind != Kind::Csv) {
        with.forbid(key, "this is for `format: csv`");
    }
    Some(kind)
}

pub fn format(with: &Section) -> Option<Format> {
    let fields = || with.require("fields")?.names();
    match kind(with, Kind::Lines)? {
        Kind::Lines => {
            with.forbid("fields", "this is for `format: jsonl` or `format: csv`");
            with.get("fields").is_none().then_some(Format::Lines)
        }
        Kind::JsonLines => Some(Format::json_lines(fields()?)),
        Kind::Csv => {
            let numbers = with.get("numbers").map_or(Some(Vec::new()), Item::names);
            let header = with.flag("header", true);
            let skipped = with.get("skip_lines").map_or(Some(0), |it| it.integer(0..=1_000_000));
            let separator = with.get("separator").map(separator);
            let csv = Csv::new(fields()?).numbers(numbers?).header(header?).skip_lines(skipped?);
            Some(Format::Csv(match separator {
                Some(separator) => csv.separator(separator?),
                None => csv,
            }))
        }
    }
}

pub fn separator(item: Item) -> Option<u8> {
    match item.word()?.as_bytes() {
        b"tab" | br"\t" => Some(b'\t'),
        &[separator] => Some(separator),
        _ => item.expected("one ASCII character in quotes, such as \";\", or tab"),
    }
}

/// The inner `None` is a setting that is not given.
pub fn encoding(with: &Section) -> Option<Option<Encoding>> {
    with.get("encoding").map_or(Some(None), |item| item.parse(str::parse).map(Some))
}
