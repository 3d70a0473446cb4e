//! Sizes, durations and CPU amounts as people write them.

use std::time::Duration;

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidAmount(String);

/// Reads `512MiB` or `2GB` as bytes. A bare number is ambiguous, and refused.
pub fn parse_size(text: &str) -> Result<u64, InvalidAmount> {
    let has_unit = text.trim_end().ends_with(char::is_alphabetic);
    match text.trim().parse::<ByteSize>() {
        Ok(size) if has_unit => Ok(size.as_u64()),
        _ => Err(InvalidAmount(format!(
            "{text:?} is not a size: write a number and a unit, such as 512MiB or 2GB"
        ))),
    }
}

/// Reads `250ms`, `30s`, `5m` or `7d`. A bare number is ambiguous, and refused.
pub fn parse_duration(text: &str) -> Result<Duration, InvalidAmount> {
    text.trim()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| {
            InvalidAmount(format!(
                "{text:?} is not a duration: write a number and a unit, such as 250ms, 30s or 5m"
            ))
        })
}

/// Reads a number of cores, such as `0.5`, as millicores.
pub fn parse_cpu(text: &str) -> Result<u64, InvalidAmount> {
    match text.trim().parse::<f64>() {
        Ok(cores) if (0.0..=1e9).contains(&cores) => Ok((cores * 1000.0).round() as u64),
        _ => Err(InvalidAmount(format!("{text:?} is not a number of cores, such as 0.5 or 8"))),
    }
}

/// Reads a tenant's weight, as thousandths.
pub fn parse_weight(text: &str) -> Result<u32, InvalidAmount> {
    match text.parse::<f64>() {
        Ok(weight) if (0.001..=1e6).contains(&weight) => Ok((weight * 1000.0).round() as u32),
        _ => Err(InvalidAmount(format!(
            "{text:?} is not a weight: write a number from 0.001 to 1000000"
        ))),
    }
}

pub fn format_size(bytes: u64) -> String {
    match bytes {
        u64::MAX => "unlimited".to_owned(),
        _ => ByteSize(bytes).display().iec().to_string().replace(".0 ", "").replace(' ', ""),
    }
}

pub fn format_cpu(millicores: u64) -> String {
    match millicores {
        u64::MAX => "unlimited".to_owned(),
        _ => (millicores as f64 / 1000.0).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_need_their_unit() {
        assert_eq!(parse_size("512MiB"), Ok(512 << 20));
        assert_eq!(parse_size("2GB"), Ok(2_000_000_000));
        assert_eq!(parse_duration("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(parse_duration("7d"), Ok(Duration::from_secs(7 * 86_400)));
        assert!(parse_size("512").is_err());
        assert!(parse_duration("30").is_err());
        assert!(parse_duration("-1s").is_err());
        assert!(parse_cpu("NaN").is_err());
    }

    #[test]
    fn amounts_print_as_they_are_written() {
        assert_eq!(format_size(512 << 20), "512MiB");
        assert_eq!(format_cpu(parse_cpu("0.5").unwrap()), "0.5");
    }
}
