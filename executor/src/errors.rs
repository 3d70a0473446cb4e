//! What `squall errors` shows.

use std::time::SystemTime;

use squall_protocol::job::ErrorReport;

const MAX_KINDS: usize = 50;
const MAX_CAUSE_BYTES: usize = 2000;
const MAX_SAMPLE_BYTES: usize = 1000;
const MAX_BACKTRACE_BYTES: usize = 4000;
/// A cause may bring its own backtrace after this, as a multilang child's and `anyhow`'s do.
const BACKTRACE_HEADING: &str = "\n\nStack backtrace:\n";

/// What is left of a cause without its particulars, so that "line 7" and "line 9" count together.
pub fn error_kind(cause: &str) -> String {
    cause.chars().take_while(|&c| c != '\n').filter(|c| !c.is_ascii_digit()).take(120).collect()
}

/// One or more failures with one cause.
#[derive(Clone, Copy, Default)]
pub struct Occurrence<'a> {
    pub component: &'a str,
    pub cause: &'a str,
    pub count: u64,
    pub sample: Option<&'a str>,
    pub backtrace: Option<&'a str>,
}

#[derive(Default)]
pub struct ErrorLog {
    kinds: Vec<(String, ErrorReport)>,
}

impl ErrorLog {
    /// Keeps the first example of each kind. When full, it forgets the rarest kind of the
    /// component that has most. Returns whether the kind is new and displaced none.
    pub fn record(&mut self, seen: Occurrence) -> bool {
        let kind = error_kind(seen.cause);
        let last_seen = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let same = |(known, report): &&mut (String, ErrorReport)| {
            *known == kind && report.component == seen.component
        };
        let sample = || seen.sample.map(|sample| cut(sample, MAX_SAMPLE_BYTES));
        if let Some((_, report)) = self.kinds.iter_mut().find(same) {
            (report.count, report.last_seen) = (report.count + seen.count, last_seen);
            report.sample = report.sample.take().or_else(sample);
            return false;
        }
        let full = self.kinds.len() == MAX_KINDS;
        if full {
            self.forget_one();
        }
        let backtrace = seen.cause.split_once(BACKTRACE_HEADING).map(|it| it.1).or(seen.backtrace);
        let report = ErrorReport {
            component: seen.component.to_owned(),
            cause: cut_cause(seen.cause),
            count: seen.count,
            last_seen,
            sample: sample(),
            backtrace: backtrace.map(|backtrace| cut(backtrace, MAX_BACKTRACE_BYTES)),
        };
        self.kinds.push((kind, report));
        !full
    }

    pub fn reports(&self) -> Vec<ErrorReport> {
        self.kinds.iter().map(|(_, report)| report.clone()).collect()
    }

    fn forget_one(&mut self) {
        let reports = || self.kinds.iter().map(|(_, report)| report);
        let kinds_of = |name: &str| reports().filter(|report| report.component == name).count();
        let worth = |report: &ErrorReport| (MAX_KINDS - kinds_of(&report.component), report.count);
        if let Some((index, _)) = reports().enumerate().min_by_key(|(_, report)| worth(report)) {
            self.kinds.remove(index);
        }
    }
}

/// Also leaves out its backtrace.
pub fn cut_cause(cause: &str) -> String {
    cut(cause.split_once(BACKTRACE_HEADING).map_or(cause, |it| it.0), MAX_CAUSE_BYTES)
}

fn cut(text: &str, bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(bytes)];
    if kept.len() < text.len() { format!("{kept}…") } else { kept.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_component_with_endless_causes_does_not_push_out_another() {
        let mut log = ErrorLog::default();
        let mut record = |component, cause: &str| {
            log.record(Occurrence { component, cause, count: 1, ..Occurrence::default() });
        };
        record("quiet", "line 7 is bad");
        record("quiet", "line 12 is bad");
        ('a'..'ÿ').for_each(|letter| record("noisy", &letter.to_string()));
        let reports = log.reports();
        assert_eq!(reports.len(), MAX_KINDS);
        assert_eq!((&*reports[0].cause, reports[0].count), ("line 7 is bad", 2));
    }
}
