//! `${K}`. Values go in after the YAML is parsed, so a value is never read as syntax.

use std::collections::BTreeMap;

use super::problem::nearest;

// Noncharacters, which Unicode sets aside for a program's inner use.
const OPEN: char = '\u{fdd0}';
const CLOSE: char = '\u{fdd1}';

/// Hides the braces of each `${...}`, which YAML would take for a map inside `[ ]` or `{ }`.
/// Every character keeps its line and column.
pub fn mask(text: &str) -> String {
    let mut pieces = text.split("${");
    let mut masked = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}') {
            Some((name, rest)) if is_name(name) => masked += &format!("${OPEN}{name}{CLOSE}{rest}"),
            _ => masked += &format!("${{{piece}"),
        }
    }
    masked
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// Fills in one masked scalar, up to about `max_bytes`. `$${` gives `${`.
pub fn fill(
    masked: &str,
    vars: &BTreeMap<String, String>,
    max_bytes: usize,
) -> Result<String, Vec<String>> {
    let text = masked.replace(OPEN, "{").replace(CLOSE, "}");
    let (mut filled, mut missing) = (String::new(), Vec::new());
    let mut pieces = text.split("${");
    let mut before = pieces.next().unwrap_or_default();
    filled += before;
    for piece in pieces {
        let escaped = before.ends_with('$');
        before = piece;
        match piece.split_once('}') {
            _ if escaped => filled += &format!("{{{piece}"),
            // Squall's own variables are set in the container, for its shell to expand.
            Some((name, rest)) if is_name(name) && !name.starts_with("SQUALL_") => {
                match vars.get(name) {
                    Some(value) => filled += value,
                    None => missing.push(explain_missing(name, vars)),
                }
                filled += rest;
            }
            _ => filled += &format!("${{{piece}"),
        }
        if filled.len() > max_bytes {
            break;
        }
    }
    if missing.is_empty() { Ok(filled) } else { Err(missing) }
}

fn explain_missing(name: &str, vars: &BTreeMap<String, String>) -> String {
    let given: Vec<&str> = vars.keys().map(String::as_str).collect();
    let slip = nearest(name, &given).map(|near| format!(" (`{near}` has one)")).unwrap_or_default();
    format!(
        "the variable `{name}` has no value{slip}: pass --var {name}=VALUE, \
         or write $${{{name}}} to keep the text as it is"
    )
}
