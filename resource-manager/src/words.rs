//! Text from jobs, made fit to keep and to show.

use squall_protocol::access::Hidden;
use squall_protocol::limits::MAX_REASON_BYTES;

/// A shorter value would be found all over ordinary text, and give itself away by the gaps.
const SHORTEST_HIDDEN_SECRET: usize = 4;

/// Cuts out the middle, since a failure's cause comes first and its last words at the end.
pub fn clip(text: &mut String, max_bytes: usize) {
    const GAP: &str = " ... ";
    if text.len() > max_bytes {
        let half = max_bytes.saturating_sub(GAP.len()) / 2;
        let middle = text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half);
        text.replace_range(middle, GAP);
        text.shrink_to_fit();
    }
}

pub fn clean(text: &mut String, secrets: &[&Hidden]) {
    hide_secrets(text, secrets);
    clip(text, MAX_REASON_BYTES);
}

/// A job's own errors may quote its secrets.
pub fn hide_secrets(text: &mut String, secrets: &[&Hidden]) {
    for secret in secrets {
        let value = String::from_utf8_lossy(secret.0.trim_ascii());
        if value.len() >= SHORTEST_HIDDEN_SECRET && text.contains(&*value) {
            *text = text.replace(&*value, "<secret>");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_keeps_both_ends_and_whole_characters() {
        let mut text = format!("cause{}end", "界".repeat(100));
        clip(&mut text, 24);
        assert_eq!(text, "cause界 ... 界界end");
    }
}
