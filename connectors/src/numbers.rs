//! Numbers that came as text.

use squall_topology::ValueRef;

/// Takes a point for the decimal mark, and no other marks. An integer is never rounded.
#[inline]
pub fn read_number(text: &str) -> Option<ValueRef<'_>> {
    let text = text.trim();
    if let Ok(int) = text.parse() {
        return Some(ValueRef::Int(int));
    }
    let text = text.strip_prefix('+').unwrap_or(text);
    let digits = text.strip_prefix('-').unwrap_or(text);
    if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return digits.starts_with(|first| first != '0').then_some(ValueRef::BigInt(text));
    }
    text.parse().ok().filter(|float: &f64| float.is_finite()).map(ValueRef::Float)
}

/// Whether a float would change this number. An integer never becomes one.
#[inline]
pub fn is_long_decimal(text: &str) -> bool {
    // A float holds any 15 digits.
    text.len() > 16 && loses_digits(text)
}

fn loses_digits(text: &str) -> bool {
    let Some(ValueRef::Float(float)) = read_number(text) else { return false };
    let digits = significant_digits(text);
    if digits.len() <= 15 || digits == significant_digits(&format!("{float:e}")) {
        return false;
    }
    // `%.17g` and `%.18e` print a float with more digits than it needs.
    let may_be_a_float = digits.len() <= 17 || (digits.len() <= 40 && text.contains(['e', 'E']));
    !may_be_a_float || digits != significant_digits(&format!("{float:.0$e}", digits.len() - 1))
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.chars().take_while(|c| !matches!(c, 'e' | 'E'));
    String::from_iter(mantissa.filter(char::is_ascii_digit)).trim_matches('0').to_owned()
}

/// Valid JSON with each [long decimal](is_long_decimal) made text. `None` if it has none.
pub fn quote_long_decimals(json: &str) -> Option<String> {
    let bytes = json.as_bytes();
    // Sixteen digits and a point cover one of these words, wherever they start.
    let is_numeric = |word: &[u8; 8]| word.iter().all(|byte| matches!(byte, b'.' | b'0'..=b'9'));
    if !bytes.as_chunks().0.iter().any(is_numeric) {
        return None;
    }
    let (mut quoted, mut copied, mut at, mut in_text) = (String::new(), 0, 0, false);
    while let Some(byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'"' => in_text = !in_text,
            b'\\' => at += 1,
            b'-' | b'0'..=b'9' if !in_text => {
                at += bytes[at..].iter().take_while(|it| b"0123456789.eE+-".contains(it)).count();
                if is_long_decimal(&json[start..at]) {
                    quoted.extend([&json[copied..start], "\"", &json[start..at], "\""]);
                    copied = at;
                }
            }
            _ => {}
        }
    }
    (copied > 0).then(|| quoted + &json[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_is_long_if_a_float_would_change_it() {
        for long in ["1234567890123456.78", "1234567890123456.75", "-9007199254740993.5"] {
            assert!(is_long_decimal(long), "{long}");
        }
        let floats = ["0.30000000000000004", "0.10000000000000001", "1.000000000000000056e-01"];
        for held in floats.into_iter().chain(["1.50000000000000000000", "123456789012345678901"]) {
            assert!(!is_long_decimal(held), "{held}");
        }
    }
}
