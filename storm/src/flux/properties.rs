//! Flux's `${...}`, and the Java properties files that give the values.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

pub type Properties = BTreeMap<String, String>;

const BLANKS: [char; 3] = [' ', '\t', '\u{c}'];
/// Around a placeholder with no value. YAML takes these for ordinary letters.
const MARKS: [char; 2] = ['\u{e000}', '\u{e001}'];

pub fn parse(text: &str) -> Result<Properties> {
    let mut properties = Properties::new();
    let text = text.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)));
    while let Some((number, line)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = line.to_owned();
        while (entry.len() - entry.trim_end_matches('\\').len()) % 2 == 1 {
            entry.pop();
            entry += lines.next().map_or("", |(_, more)| more);
        }
        let (key, value) = split(&entry);
        let pair = unescape(key).zip(unescape(value));
        properties.extend([pair.with_context(|| {
            format!("line {number}: \\u needs four hexadecimal digits; for a backslash, write two")
        })?]);
    }
    Ok(properties)
}

fn split(entry: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = entry.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = entry.split_at(end.unwrap_or(entry.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

fn unescape(text: &str) -> Option<String> {
    let (mut units, mut chars) = (Vec::new(), text.chars());
    while let Some(c) = chars.next() {
        let c = match (c, (c == '\\').then(|| chars.next()).flatten()) {
            (_, Some('u')) => {
                let digits = chars.as_str().get(..4)?;
                units.push(u16::from_str_radix(digits, 16).ok()?);
                chars.nth(3);
                continue;
            }
            (_, Some('t')) => '\t',
            (_, Some('n')) => '\n',
            (_, Some('r')) => '\r',
            (_, Some('f')) => '\u{c}',
            (c, escaped) => escaped.unwrap_or(c),
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

pub struct Filled {
    pub text: String,
    /// The line and name of each placeholder that has no value.
    missing: Vec<(usize, String)>,
}

impl Filled {
    /// The placeholders with no value that reached `parsed`, which those in comments do not.
    pub fn missing_in<'a>(&'a self, parsed: &'a str) -> impl Iterator<Item = &'a (usize, String)> {
        let pieces = parsed.split(MARKS[0]).skip(1);
        pieces.filter_map(|piece| {
            self.missing.get(piece.split_once(MARKS[1])?.0.parse::<usize>().ok()?)
        })
    }
}

/// As in Flux, values go into the text, so one can be a whole list.
pub fn fill(text: &str, properties: &Properties, max_bytes: usize) -> Result<Filled> {
    let mut filled = Filled { text: String::new(), missing: Vec::new() };
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let mut pieces = line.split("${");
        filled.text += pieces.next().unwrap_or_default();
        for piece in pieces {
            let Some((name, rest)) = piece.split_once('}').filter(|(name, _)| is_name(name)) else {
                filled.text += &format!("${{{piece}");
                continue;
            };
            filled.text += &value(name, properties).unwrap_or_else(|| {
                filled.missing.push((number, name.to_owned()));
                format!("{}{}{}", MARKS[0], filled.missing.len() - 1, MARKS[1])
            });
            filled.text += rest;
            anyhow::ensure!(filled.text.len() <= max_bytes, "with its properties it is too large");
        }
    }
    Ok(filled)
}

/// Not so `${K:-x}`, which is for a shell.
fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_.-[]".contains(c))
}

fn value(name: &str, properties: &Properties) -> Option<String> {
    if let Some(value) = properties.get(name) {
        return Some(value.clone());
    }
    if let Some(variable) = name.strip_prefix("ENV-") {
        return std::env::var(variable).ok();
    }
    let (list, index) = name.strip_suffix(']')?.rsplit_once('[')?;
    let items: Vec<String> = serde_saphyr::from_str(properties.get(list)?).ok()?;
    items.into_iter().nth(index.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_writing_a_property_is_read() {
        let text = "# no\r\n  ! nor\r\na=1\r\nb : two words \nc 3\nd\ne\\=f=x\\\n   y\\\\\n\
                    g=\\u00e9\\t\\ud83d\\ude00=é\n";
        let expected = [
            ("a", "1"),
            ("b", "two words "),
            ("c", "3"),
            ("d", ""),
            ("e=f", "xy\\"),
            ("g", "é\t😀=é"),
        ];
        assert_eq!(parse(text).unwrap(), expected.map(|(k, v)| (k.into(), v.into())).into());
    }

    #[test]
    fn a_bad_escape_is_refused_by_its_line() {
        assert!(parse("a=1\nb=C:\\users").unwrap_err().to_string().starts_with("line 2"));
    }
}
