//! Logs and samples, as one JSON object a line.

use std::collections::VecDeque;

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures::stream::try_unfold;
use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use squall_client::{LogFilter, LogReader};
use squall_protocol::job::{LogChunk, LogQuery};
use squall_protocol::manager::Tap;
use utoipa::{IntoParams, ToSchema};

use crate::extract::{Caller, Named, Query, Scope, Written};
use crate::failure::{Failure, Result};
use crate::views::{Containers, LogLine, ago};

const MAX_TAIL_BYTES: usize = 4 << 20;

fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a view is plain data") + "\n"
}

/// The status has been sent by the time that a stream fails, so its last line is the failure.
pub fn respond<T: Into<Bytes>>(lines: impl Stream<Item = Result<T>> + Send + 'static) -> Response {
    let lines =
        lines.map(|text| Ok::<_, !>(text.map_or_else(|it| Bytes::from(line(&it)), T::into)));
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}

#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Only {
    Stdout,
    Stderr,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Selection {
    /// Go on until the job ends.
    follow: Option<bool>,
    /// Only lines newer than this, such as `10m`.
    #[param(value_type = Option<String>)]
    since: Option<Written>,
    /// Of what is already written, only this many of the last lines.
    tail: Option<usize>,
    /// Only what this spout or bolt logged.
    component: Option<String>,
    /// Only one container, such as `worker-1`, or those of one role, such as `worker`.
    #[param(value_type = Option<String>)]
    container: Option<Containers>,
    #[param(inline)]
    only: Option<Only>,
}

/// Read what a job's containers wrote, oldest first.
#[utoipa::path(
    get, path = "/api/jobs/{name}/logs", params(("name" = String, Path), Scope, Selection),
    responses((status = OK, body = LogLine, content_type = "application/x-ndjson")),
)]
pub async fn logs(
    Caller(client): Caller,
    Named(job): Named,
    Query(Selection { follow, since, tail, component, container, only }): Query<Selection>,
) -> Result<Response> {
    let query = LogQuery { follow: follow.unwrap_or_default(), since: since.map(|it| ago(it.0)) };
    let filter = LogFilter { component, stderr: only.map(|only| only == Only::Stderr) };
    let reader = client.logs(job, query, filter).await?;
    Ok(respond(try_unfold((reader, tail), move |(mut reader, tail)| async move {
        let text = match tail {
            Some(count) => Some(last_written(&mut reader, container, count).await?),
            None => reader.next().await?.map(|chunks| lines_of(&chunks, container).collect()),
        };
        Ok(text.map(|text| (text, (reader, None))))
    })))
}

fn lines_of(chunks: &[LogChunk], container: Option<Containers>) -> impl Iterator<Item = String> {
    let chosen = chunks.iter().filter(move |chunk| container.is_none_or(|it| it.wrote(chunk)));
    chosen.flat_map(LogLine::all_in).map(|it| line(&it))
}

async fn last_written(
    reader: &mut LogReader,
    container: Option<Containers>,
    count: usize,
) -> Result<String> {
    let (mut lines, mut bytes) = (VecDeque::new(), 0);
    while let Some(chunks) = reader.next().await?.filter(|chunks| !chunks.is_empty()) {
        for text in lines_of(&chunks, container) {
            bytes += text.len();
            lines.push_back(text);
            while lines.len() > count || bytes > MAX_TAIL_BYTES {
                bytes -= lines.pop_front().map_or(0, |oldest| oldest.len());
            }
        }
    }
    Ok(lines.into_iter().collect())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Sampling {
    /// The spout or bolt.
    component: String,
    /// Stop after this many tuples.
    count: Option<usize>,
}

/// Sample the tuples that a component emits.
#[utoipa::path(
    get, path = "/api/jobs/{name}/tap", params(("name" = String, Path), Scope, Sampling),
    responses((status = OK, body = Object, content_type = "application/x-ndjson")),
)]
pub async fn tap(
    Caller(client): Caller,
    Named(job): Named,
    Query(Sampling { component, count }): Query<Sampling>,
) -> Result<Response> {
    let session = client.open(Tap { job, component }).await?;
    let samples = try_unfold((client, session), |(client, mut session)| async move {
        let sample = session.replies.next().await?;
        Ok::<_, Failure>(sample.map(|sample| (sample + "\n", (client, session))))
    });
    Ok(respond(samples.take(count.unwrap_or(usize::MAX))))
}
