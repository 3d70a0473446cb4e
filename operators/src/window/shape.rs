//! How a stream is cut into windows.

use std::fmt;
use std::time::Duration;

use anyhow::ensure;
use squall_topology::Result;

/// Windows of time run from their start to just before their end, which is a multiple of the slide
/// since 1970. They follow the host's clock, unless given [`Self::by_event_time`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Windows {
    pub(super) shape: Shape,
    pub(super) time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Fixed { length: i64, slide: i64 },
    Session { gap: i64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Time {
    Processing,
    Event(String),
    /// Each of a key's tuples takes one unit.
    Count,
}

/// Far enough from the ends of an `i64` that no sum of a time and a length overflows.
pub(super) const MAX_TIME: i64 = 1 << 60;

fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(MAX_TIME as u128) as i64
}

impl Windows {
    pub fn tumbling(length: Duration) -> Self {
        Self::sliding(length, length)
    }

    pub fn sliding(length: Duration, slide: Duration) -> Self {
        Self {
            shape: Shape::Fixed { length: millis(length), slide: millis(slide) },
            time: Time::Processing,
        }
    }

    /// A key's window ends once it has had no tuple for `gap`.
    pub fn sessions(gap: Duration) -> Self {
        Self { shape: Shape::Session { gap: millis(gap) }, time: Time::Processing }
    }

    /// Each key's last `length` tuples, after every `slide` of them.
    pub fn counted(length: u32, slide: u32) -> Self {
        Self {
            shape: Shape::Fixed { length: length.into(), slide: slide.into() },
            time: Time::Count,
        }
    }

    /// Takes each tuple's time from this field, and closes windows by the watermark.
    pub fn by_event_time(self, field: impl Into<String>) -> Self {
        assert!(self.time != Time::Count, "windows of a count have no time");
        Self { time: Time::Event(field.into()), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.shape {
            Shape::Fixed { length, slide } => {
                ensure!(
                    slide > 0 && length > 0,
                    "a window's length and slide must be at least 1ms, or 1"
                );
                ensure!(slide <= length, "a slide longer than the window would leave tuples out");
            }
            Shape::Session { gap } => ensure!(gap > 0, "a session's gap must be at least 1ms"),
        }
        Ok(())
    }
}

/// It names the bolt's state, so that windows of another shape are not mistaken for these.
impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = if self.time == Time::Count { " tuples" } else { "ms" };
        match self.shape {
            Shape::Fixed { length, slide } => {
                write!(f, "windows of {length}{unit} every {slide}{unit}")?
            }
            Shape::Session { gap } => write!(f, "sessions with a gap of {gap}{unit}")?,
        }
        match &self.time {
            Time::Event(field) => write!(f, " by {field}"),
            _ => Ok(()),
        }
    }
}
