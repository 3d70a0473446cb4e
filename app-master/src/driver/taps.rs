//! Passes workers' samples on to whoever is tapping a component.

use std::collections::BTreeMap;
use std::sync::Arc;

use squall_protocol::Refusal;
use squall_protocol::master::Sample;
use squall_transport::{Result, Sender};
use tokio::sync::{broadcast, watch};

use super::Events;
use crate::master::Event;

/// A reader that falls further behind than this misses samples.
const SAMPLE_QUEUE: usize = 64;
const MAX_READERS: usize = 64;

#[derive(Clone)]
pub struct Taps {
    components: Arc<[String]>,
    /// How many are reading each component.
    readers: watch::Sender<BTreeMap<String, usize>>,
    samples: broadcast::Sender<Arc<(String, String)>>,
}

/// Counts as a reader of a component until dropped.
struct Reader<'a> {
    taps: &'a Taps,
    component: &'a str,
}

impl<'a> Reader<'a> {
    fn new(taps: &'a Taps, component: &'a str) -> Self {
        taps.readers.send_modify(|readers| *readers.entry(component.to_owned()).or_default() += 1);
        Self { taps, component }
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.taps.readers.send_modify(|readers| {
            readers.retain(|component, count| {
                *count -= usize::from(component == self.component);
                *count > 0
            });
        });
    }
}

impl Taps {
    pub fn new(components: Vec<String>) -> Self {
        Self {
            components: components.into(),
            readers: watch::Sender::default(),
            samples: broadcast::Sender::new(SAMPLE_QUEUE),
        }
    }

    pub fn publish(&self, component: String, json: String) {
        self.samples.send(Arc::new((component, json))).ok();
    }

    /// Tells the master whenever the components being read change.
    pub async fn announce(&self, events: &Events) -> ! {
        let mut readers = self.readers.subscribe();
        loop {
            readers.changed().await.expect("the sender is our own");
            let components = readers.borrow_and_update().keys().cloned().collect();
            events.send((None, Event::Taps(components))).await.ok();
        }
    }

    pub async fn answer(&self, Sample { component }: Sample, mut sender: Sender) -> Result<()> {
        if let Some(refusal) = self.refusal(&component) {
            return sender.refuse(&refusal).await;
        }
        let mut samples = self.samples.subscribe();
        let _reader = Reader::new(self, &component);
        let mut abandoned = std::pin::pin!(sender.abandoned());
        loop {
            let sample = tokio::select! {
                () = &mut abandoned => return Ok(()),
                sample = samples.recv() => sample,
            };
            if let Ok((from, json)) = sample.as_deref()
                && *from == component
            {
                sender.reply::<Sample>(json).await?;
            }
        }
    }

    fn refusal(&self, component: &str) -> Option<Refusal> {
        if self.components.is_empty() {
            return Some(Refusal::Invalid("this job is a plain command, and has no tuples".into()));
        }
        if !self.components.iter().any(|known| known == component) {
            let known = self.components.join(", ");
            return Some(Refusal::NotFound(format!(
                "the job has no component {component:?} that emits tuples; it has {known}"
            )));
        }
        (self.samples.receiver_count() >= MAX_READERS)
            .then(|| Refusal::Limit(format!("a job can have {MAX_READERS} taps open at once")))
    }
}
