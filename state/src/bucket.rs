//! Segments in S3-compatible storage. Each is named for its checkpoint and its hash, so what can
//! be deleted is known from a listing, with no clock.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::{ClientOptions, Error, ObjectStore, ObjectStoreExt, RetryConfig, path};
use squall_protocol::{Name, TenantName};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use crate::{Checkpoint, Segment, Store, Unavailable, segment};

/// Callers try again themselves, and meanwhile say why.
const RETRIES: usize = 2;
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const PARTS_AT_ONCE: usize = 2;

/// One job's folder.
pub struct Bucket {
    objects: Arc<dyn ObjectStore>,
    folder: path::Path,
    runtime: Handle,
}

impl Bucket {
    /// `url` is `s3://BUCKET/PREFIX`. The endpoint, region and keys are the `AWS_` variables'.
    pub fn open(url: &str, tenant: &TenantName, job: &Name) -> Result<Self> {
        let place = url.strip_prefix("s3://").context("a state store is s3://BUCKET/PREFIX")?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        // Only an endpoint that says `http://` is ever dialled without TLS.
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
        let builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_client_options(options.with_read_timeout(SILENCE_TIMEOUT))
            .with_retry(RetryConfig { max_retries: RETRIES, ..RetryConfig::default() });
        // With no keys it would ask the cloud for the host's own, which are not the tenant's.
        ensure!(
            builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_some(),
            "the state is in {url}, which needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the \
             environment"
        );
        #[expect(deprecated, reason = "the other provider is a large C build")]
        rustls::crypto::ring::default_provider().install_default().ok();
        // No tenant's name has an `@`, so a job's folder is never a tenant's.
        let folder = path::Path::from(format!("{prefix}/{tenant}/@{job}"));
        Ok(Self { objects: Arc::new(builder.build()?), folder, runtime: Handle::current() })
    }

    /// Deletes what this committed checkpoint does not need, and no later one can.
    pub async fn collect(&self, checkpoint: &Checkpoint) -> Result<()> {
        let needed = BTreeSet::from_iter(checkpoint.segments().map(|it| self.place(it)));
        let last = checkpoint.number;
        let is_garbage = move |place: &path::Path| {
            let number = place.filename().and_then(|name| name.split_once('-')?.0.parse().ok());
            number.is_some_and(|number: u64| number <= last) && !needed.contains(place)
        };
        let listed = self.objects.list(Some(&self.folder)).map_ok(|object| object.location);
        let garbage = listed.try_filter(move |place| future::ready(is_garbage(place)));
        let deleted = self.objects.delete_stream(garbage.boxed());
        Ok(deleted.try_for_each(|_| future::ok(())).await?)
    }

    fn place(&self, segment: &Segment) -> path::Path {
        self.folder.clone().join(format!("{}-{}", segment.checkpoint, segment.blob))
    }

    async fn download(&self, segment: &Segment, file: &Path) -> Result<()> {
        let classify = |error: Error| match error {
            Error::Generic { .. } => anyhow::Error::new(error).context(Unavailable),
            final_word => final_word.into(),
        };
        let found = self.objects.get(&self.place(segment)).await.map_err(classify)?;
        let (mut chunks, mut file) = (found.into_stream(), File::create(file).await?);
        while let Some(chunk) = chunks.try_next().await.map_err(classify)? {
            file.write_all(&chunk).await?;
        }
        Ok(file.flush().await?)
    }
}

impl Store for Bucket {
    fn put(&self, segment: &Segment, file: &Path) -> Result<()> {
        self.runtime.block_on(async {
            let mut upload = BufWriter::new(self.objects.clone(), self.place(segment))
                .with_max_concurrency(PARTS_AT_ONCE);
            if let Err(error) = tokio::io::copy(&mut File::open(file).await?, &mut upload).await {
                upload.abort().await.ok();
                return Err(error.into());
            }
            Ok(upload.shutdown().await?)
        })
    }

    fn get(&self, segment: &Segment, file: &Path) -> Result<()> {
        self.runtime.block_on(self.download(segment, file))?;
        ensure!(segment::hash(file)? == segment.blob, "{} is damaged", self.place(segment));
        Ok(())
    }
}
