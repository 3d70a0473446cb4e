//! Ready-made spouts and bolts, written on the same API as any user's.

mod answer;
mod columns;
mod count;
pub mod file;
mod filter;
mod generate;
#[cfg(feature = "http")]
pub mod http;
mod json;
#[cfg(feature = "kafka")]
pub mod kafka;
mod keyed;
mod lanes;
#[cfg(feature = "memcached")]
pub mod memcached;
mod numbers;
#[cfg(any(feature = "kafka", feature = "rabbitmq"))]
mod payload;
#[cfg(feature = "postgres")]
pub mod postgres;
mod print;
mod project;
#[cfg(feature = "rabbitmq")]
pub mod rabbitmq;
mod records;
#[cfg(feature = "redis")]
pub mod redis;
pub mod remote;
mod retries;
pub mod source;
mod split;
mod words;

pub use answer::Answer;
pub use count::Count;
pub use file::FileSpout;
pub use filter::{Filter, Test};
pub use generate::Generate;
pub use json::{Members, ParseJson};
pub use print::Print;
pub use project::Project;
pub use retries::{DEAD_LETTER_STREAM, OnFailure, Retries, Retry};
pub use split::Split;
pub use words::words;
