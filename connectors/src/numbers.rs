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
