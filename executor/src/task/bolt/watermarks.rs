//! A bolt's event time: the watermark that its channels bring, and the one that it sends on.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use squall_topology::engine::Watermark;
use squall_topology::plan::{ChannelId, Plan};
use squall_topology::{END_OF_TIME, EventTime, Output, TaskId};

use crate::task::pace::{WatermarkPace, lagging};

pub struct Watermarks {
    sources: HashMap<ChannelId, Source>,
    /// A marker has come since `input` was worked out.
    outdated: bool,
    input: Watermark,
    /// Set if the bolt's output has a time of its own.
    own: Option<EventTime>,
    /// Waits for this many of the first kept tuples, whose results may be older.
    candidate: Option<(Watermark, u64)>,
    pace: WatermarkPace,
}

struct Source {
    marked: Watermark,
    /// Whether the bolt's input waits for it. Reference data with no event time holds nothing up.
    counts: bool,
    /// The latest event time that the bolt has made of its tuples.
    latest: i64,
    heard: Instant,
}

impl Watermarks {
    pub fn new(plan: &Plan, task: TaskId, restored: Option<i64>, now: Instant) -> Self {
        let is_timed = |channel: &ChannelId| plan.component_of(channel.from).timed;
        let any_timed = plan.channels_into(task).any(|channel| is_timed(&channel));
        let sources = plan.channels_into(task).map(|channel| {
            let counts = is_timed(&channel) || !any_timed;
            (channel, Source { marked: Watermark::UNKNOWN, counts, latest: i64::MIN, heard: now })
        });
        Self {
            sources: sources.collect(),
            outdated: false,
            input: Watermark { time: restored.unwrap_or(i64::MIN), idle: false },
            own: plan.component_of(task).event_time.clone(),
            candidate: None,
            pace: WatermarkPace::default(),
        }
    }

    pub fn handle_marker(&mut self, channel: ChannelId, watermark: Watermark) {
        self.sources.entry(channel).and_modify(|source| source.marked = watermark);
        self.outdated = true;
    }

    pub fn handle_tuples(&mut self, channel: ChannelId, now: Instant) {
        self.sources.entry(channel).and_modify(|source| {
            self.outdated |= std::mem::take(&mut source.marked.idle);
            source.heard = now;
        });
    }

    /// The bolt has emitted a tuple of that time, which came of that channel's.
    pub fn handle_emitted(&mut self, channel: ChannelId, time: i64) {
        self.sources.entry(channel).and_modify(|source| source.latest = source.latest.max(time));
    }

    /// Silence says nothing of a source while the job is paused, or the bolt is behind.
    pub fn excuse_silence(&mut self, now: Instant) {
        if self.own.is_some() {
            self.sources.values_mut().for_each(|source| source.heard = now);
        }
    }

    /// It never falls.
    pub fn input(&mut self) -> i64 {
        if std::mem::take(&mut self.outdated) {
            let counted = self.sources.values().filter(|source| source.counts);
            let slowest = slowest(counted.map(|source| source.marked));
            self.input = Watermark { time: slowest.time.max(self.input.time), ..slowest };
        }
        self.input.time
    }

    /// The watermark to send after all that has been emitted, if one is due.
    pub fn output(&mut self, out: &Output, now: Instant, urgent: bool) -> Option<Watermark> {
        if self.candidate.is_none_or(|(_, kept)| kept == out.kept_so_far()) {
            self.candidate = Some((self.present(out.watermark(), now), out.kept_so_far()));
        }
        let (watermark, kept) = self.candidate?;
        if !self.pace.is_news(watermark) {
            self.candidate = None;
        } else if self.pace.allows(watermark, now, urgent) && !out.keeps_any_of_first(kept) {
            self.candidate = None;
            return Some(self.pace.send(watermark, now));
        }
        None
    }

    /// When [`Self::output`] may have something, with no further input.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let idle_after = self.own.as_ref().map_or(Duration::MAX, |own| own.idle_after);
        let silent = self.sources.values().take_while(|_| self.own.is_some());
        let idle = silent.filter_map(|source| source.heard.checked_add(idle_after));
        idle.chain(self.pace.next_turn()).filter(|&due| due > now).min()
    }

    fn present(&self, input: i64, now: Instant) -> Watermark {
        let Some(own) = &self.own else { return Watermark { time: input, ..self.input } };
        slowest(self.sources.values().map(|source| match source.marked.time {
            END_OF_TIME => source.marked,
            _ => Watermark {
                time: lagging(source.latest, own),
                idle: now - source.heard >= own.idle_after,
            },
        }))
    }
}

/// Sources that have ended are not waited for, nor are idle ones unless all the rest are idle.
fn slowest(marks: impl Iterator<Item = Watermark> + Clone) -> Watermark {
    let open = marks.filter(|mark| mark.time < END_OF_TIME);
    let active = open.clone().filter(|mark| !mark.idle).min_by_key(|mark| mark.time);
    let ended = Watermark { time: END_OF_TIME, idle: false };
    active.or_else(|| open.max_by_key(|mark| mark.time)).unwrap_or(ended)
}
