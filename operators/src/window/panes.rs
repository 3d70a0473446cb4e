//! One key's open windows. A tuple is added to one pane, and a window is a run of panes, so the
//! cost of a tuple does not depend on how many windows hold it.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use squall_topology::Result;

use super::shape::Shape;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Panes<V> {
    /// In order, and apart.
    panes: VecDeque<(Range<i64>, V)>,
    /// The end of the last window that was emitted.
    closed_to: Option<i64>,
    /// The key's tuples so far, for windows of a count.
    pub seen: i64,
}

impl<V> Default for Panes<V> {
    fn default() -> Self {
        Self { panes: VecDeque::new(), closed_to: None, seen: 0 }
    }
}

impl Shape {
    /// The end of the first window that holds this time.
    pub(super) fn first_end(self, time: i64) -> i64 {
        match self {
            Self::Fixed { slide, .. } => time - time.rem_euclid(slide) + slide,
            Self::Session { gap } => time + gap,
        }
    }

    /// Whether a window that would hold this time may have been emitted already.
    pub(super) fn is_late(self, time: i64, watermark: i64) -> bool {
        time < watermark
            && (matches!(self, Self::Session { .. }) || self.first_end(time) <= watermark)
    }

    fn pane(self, time: i64) -> Range<i64> {
        let Self::Fixed { length, slide } = self else { return time..self.first_end(time) };
        let (mut width, mut rest) = (length, slide);
        while rest > 0 {
            (width, rest) = (rest, width % rest);
        }
        let start = time - time.rem_euclid(width);
        start..start + width
    }
}

impl<V: Default + Clone> Panes<V> {
    pub fn is_empty(&self) -> bool {
        self.panes.is_empty()
    }

    /// The value of the pane that holds this time already, if adding to it changes no bounds.
    #[inline]
    pub fn latest_at(&mut self, shape: Shape, time: i64) -> Option<&mut V> {
        let (span, value) = self.panes.back_mut()?;
        (matches!(shape, Shape::Fixed { .. }) && span.contains(&time)).then_some(value)
    }

    /// Adds the value of one tuple. Returns whether the first window now ends sooner.
    pub fn add(
        &mut self,
        shape: Shape,
        time: i64,
        value: V,
        mut merge: impl FnMut(&mut V, &V),
    ) -> bool {
        let span = shape.pane(time);
        let at = self.panes.partition_point(|(pane, _)| pane.end <= span.start);
        if self.panes.get(at).is_none_or(|(pane, _)| pane.start >= span.end) {
            self.panes.insert(at, (span, value));
            return at == 0;
        }
        // A tuple can bridge two sessions.
        let bridged = self.panes.get(at + 1).is_some_and(|(next, _)| next.start < span.end);
        let next = bridged.then(|| self.panes.remove(at + 1)).flatten();
        let (pane, sum) = &mut self.panes[at];
        for (span, value) in [(span, value)].into_iter().chain(next) {
            *pane = pane.start.min(span.start)..pane.end.max(span.end);
            merge(sum, &value);
        }
        false
    }

    /// When the first window that has anything in it ends.
    pub fn next_end(&self, shape: Shape) -> Option<i64> {
        let (first, _) = self.panes.front()?;
        Some(match shape {
            Shape::Fixed { .. } => {
                shape.first_end(first.start.max(self.closed_to.unwrap_or(i64::MIN)))
            }
            Shape::Session { .. } => first.end,
        })
    }

    /// Emits the windows that end by that time, in order, and forgets what no later one holds.
    pub fn close(
        &mut self,
        shape: Shape,
        time: i64,
        mut each: impl FnMut(Range<i64>, &mut dyn Iterator<Item = &V>) -> Result<()>,
    ) -> Result<()> {
        while let Some(end) = self.next_end(shape).filter(|&end| end <= time) {
            let (start, kept_from) = match shape {
                Shape::Fixed { length, slide } => (end - length, end - length + slide),
                Shape::Session { .. } => (self.panes[0].0.start, end),
            };
            let mut held =
                self.panes.iter().take_while(|(pane, _)| pane.end <= end).map(|it| &it.1);
            each(start..end, &mut held)?;
            self.closed_to = Some(end);
            while self.panes.pop_front_if(|(pane, _)| pane.end <= kept_from).is_some() {}
        }
        Ok(())
    }
}
