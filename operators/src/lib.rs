//! Windows, joins and the fluent stream API. All are ordinary spouts and bolts, written on
//! the same API as any user's.

pub mod flow;
mod group;
mod window;

pub use flow::Flow;
pub use group::Group;
pub use window::{Aggregate, Join, LATE_STREAM, Measure, Measures, Windowed, Windows};
