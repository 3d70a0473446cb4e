//! Tells the server what became of its deliveries, in as few frames as will do.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use lapin::Channel;
use lapin::options::{BasicAckOptions, BasicRejectOptions};
use tokio::sync::mpsc::Receiver;

/// The server delivers a requeued message again at once, so one that always fails would spin.
const REQUEUE_PAUSE: Duration = Duration::from_millis(100);

/// Of the delivery with that tag.
#[derive(Clone, Copy, Debug)]
pub enum Verdict {
    Ack(u64),
    Requeue(u64),
}

/// Runs until the verdicts end, or the channel does.
pub async fn pass_on(mut verdicts: Receiver<Verdict>, channel: Channel) -> lapin::Result<()> {
    let (mut tags, mut batch) = (Tags::default(), Vec::new());
    while verdicts.recv_many(&mut batch, usize::from(u16::MAX)).await > 0 {
        let (mut acked, mut requeued) = (Vec::new(), Vec::new());
        for verdict in batch.drain(..) {
            match verdict {
                Verdict::Ack(tag) => acked.push(tag),
                Verdict::Requeue(tag) => requeued.push(tag),
            }
        }
        if !requeued.is_empty() {
            tokio::time::sleep(REQUEUE_PAUSE).await;
            let requeue = |&tag| channel.basic_reject(tag, BasicRejectOptions { requeue: true });
            try_join_all(requeued.iter().map(requeue)).await?;
            requeued.into_iter().for_each(|tag| tags.settle(tag));
        }
        let ack = |(tag, multiple)| channel.basic_ack(tag, BasicAckOptions { multiple });
        try_join_all(tags.acks(acked).into_iter().map(ack)).await?;
    }
    // The server answers this only after it has read the acks.
    channel.close(200, "done".into()).await
}

/// Which of a channel's deliveries are settled. Their tags count from 1.
#[derive(Default)]
struct Tags {
    highest: u64,
    /// Those below it that are not.
    open: BTreeSet<u64>,
}

impl Tags {
    fn settle(&mut self, tag: u64) {
        if tag > self.highest {
            self.open.extend(self.highest + 1..tag);
            self.highest = tag;
        } else {
            self.open.remove(&tag);
        }
    }

    /// The acks to send for these tags, and whether each stands for all before it too.
    fn acks(&mut self, mut tags: Vec<u64>) -> Vec<(u64, bool)> {
        tags.sort_unstable();
        tags.iter().for_each(|&tag| self.settle(tag));
        let first_open = self.open.first().copied().unwrap_or(u64::MAX);
        let (unbroken, beyond) = tags.split_at(tags.partition_point(|&tag| tag < first_open));
        let together = unbroken.last().map(|&tag| (tag, true));
        together.into_iter().chain(beyond.iter().map(|&tag| (tag, false))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ack_for_many_never_covers_an_open_delivery_nor_names_a_settled_one() {
        let mut tags = Tags::default();
        assert_eq!(tags.acks(vec![2, 1, 3]), [(3, true)]);
        assert_eq!(tags.acks(vec![7, 4, 6]), [(4, true), (6, false), (7, false)]);
        assert_eq!(tags.acks(vec![5]), [(5, true)]);
        tags.settle(9);
        assert_eq!(tags.acks(vec![8, 11]), [(8, true), (11, false)]);
        assert_eq!(tags.open, [10].into());
    }
}
