//! What the console needs of whoever can read a job's checkpoints.

use futures::future::BoxFuture;
use squall_client::Client;
use squall_protocol::job::JobRef;
use squall_protocol::master::Record;
use tokio::sync::mpsc::Sender;

pub trait Checkpoints: Send + Sync {
    /// The address of the bucket that holds the record's state, unless the managers hold it.
    fn bucket(&self, record: &Record) -> Option<String>;

    /// Sends what `state export` prints, in pieces. It must reach no bucket: the address is a
    /// tenant's choice, and this process's keys are not the tenant's.
    fn export(
        &self,
        client: Client,
        job: JobRef,
        out: Sender<Vec<u8>>,
    ) -> BoxFuture<'static, anyhow::Result<()>>;
}
