//! Deletes old segments from the bucket of a job that has one. The managers delete their own.

use std::time::Duration;

use anyhow::Result;
use squall_protocol::container::Context;
use squall_state::{Bucket, Checkpoint};
use tokio::sync::watch;
use tokio::time::sleep;

/// Each round lists the job's folder, and a listing costs money.
const ROUND_INTERVAL: Duration = Duration::from_secs(5);

/// `stored` has the bucket's address, and the last checkpoint that committed.
pub async fn collect(context: &Context, mut stored: watch::Receiver<(String, Checkpoint)>) -> ! {
    let mut opened = None;
    loop {
        stored.changed().await.expect("the driver outlives its tasks");
        let (url, checkpoint) = stored.borrow_and_update().clone();
        let round: Result<()> = async {
            let bucket = match &mut opened {
                Some(bucket) => bucket,
                none => none.insert(Bucket::open(&url, &context.tenant, &context.job_name)?),
            };
            bucket.collect(&checkpoint).await
        }
        .await;
        if let Err(error) = round {
            eprintln!("cannot delete old state from {url}: {error:#}");
        }
        sleep(ROUND_INTERVAL).await;
    }
}
