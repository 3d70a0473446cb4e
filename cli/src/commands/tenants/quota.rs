//! A tenant's settings, as flags and as YAML.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, bail};
use clap::Args;
use squall_console::views::{UNLIMITED, cpu_limit, size_limit};
use squall_protocol::tenant::{QuotaChange, check_guarantee};
use squall_protocol::units::parse_weight;
use squall_protocol::{Name, TenantName};

use crate::manifest::reader::{Item, all};
use crate::manifest::{check_version, read_document};

const KEYS: &[&str] =
    &["guarantee", "max", "weight", "storage", "max_jobs", "request_rate", "max_upload", "volumes"];

#[derive(Args)]
pub struct Settings {
    /// What it can always get back, such as cpu=2,memory=4GiB
    #[arg(long, value_name = "RESOURCES")]
    #[arg(value_parser = |text: &str| Amounts::parse(text)?.as_guarantee())]
    guarantee: Option<Amounts>,
    /// The most it can use, such as cpu=8,memory=16GiB, or unlimited
    #[arg(long, value_name = "RESOURCES", value_parser = Amounts::parse)]
    max: Option<Amounts>,
    /// Its share of idle capacity, beside its siblings'
    #[arg(long, value_parser = parse_weight)]
    weight: Option<u32>,
    /// Room for its artifacts
    #[arg(long, value_name = "SIZE", value_parser = size_limit)]
    storage: Option<u64>,
    /// How many jobs it can have at a time
    #[arg(long, value_name = "N")]
    max_jobs: Option<u32>,
    /// How many requests it can make each second
    #[arg(long, value_name = "N")]
    request_rate: Option<u32>,
    /// The largest artifact it can upload
    #[arg(long, value_name = "SIZE", value_parser = size_limit)]
    max_upload: Option<u64>,
    /// A volume that it may use; repeat it to name them all
    #[arg(long = "volume", value_name = "NAME")]
    volumes: Option<Vec<Name>>,
    /// Take all its volumes away
    #[arg(long, conflicts_with = "volumes")]
    no_volumes: bool,
}

impl From<Settings> for QuotaChange {
    fn from(it: Settings) -> Self {
        let (guarantee, max) = (it.guarantee.unwrap_or_default(), it.max.unwrap_or_default());
        Self {
            guarantee_millicores: guarantee.cpu,
            guarantee_memory_bytes: guarantee.memory,
            max_millicores: max.cpu,
            max_memory_bytes: max.memory,
            weight_milli: it.weight,
            storage_bytes: it.storage,
            max_jobs: it.max_jobs,
            requests_per_second: it.request_rate,
            max_upload_bytes: it.max_upload,
            volumes: it.volumes.or(it.no_volumes.then(Vec::new)).map(FromIterator::from_iter),
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Amounts {
    cpu: Option<u64>,
    memory: Option<u64>,
}

impl Amounts {
    fn parse(text: &str) -> Result<Self> {
        let mut amounts = Self::default();
        for part in text.split(',') {
            match (part.trim(), part.trim().split_once('=')) {
                ("unlimited", _) => {
                    (amounts.cpu, amounts.memory) = (Some(UNLIMITED), Some(UNLIMITED))
                }
                (_, Some(("cpu", text))) => amounts.cpu = Some(cpu_limit(text)?),
                (_, Some(("memory", text))) => amounts.memory = Some(size_limit(text)?),
                _ => bail!("write cpu=CORES, memory=SIZE or both, such as cpu=2,memory=4GiB"),
            }
        }
        Ok(amounts)
    }

    fn read(item: Item) -> Option<Self> {
        if !item.is_map() {
            return item.parse(Self::parse);
        }
        let section = item.section(&["cpu", "memory"])?;
        Some(Self {
            cpu: section.get("cpu").and_then(|it| it.parse(cpu_limit)),
            memory: section.get("memory").and_then(|it| it.parse(size_limit)),
        })
    }

    fn as_guarantee(self) -> Result<Self> {
        check_guarantee([self.cpu, self.memory])?;
        Ok(self)
    }
}

pub fn read_file(path: &Path) -> Result<Vec<(TenantName, QuotaChange)>> {
    read_document(path, |root| {
        check_version(root)?;
        all(root.section(&["version", "tenants"])?.require("tenants")?.entries()?, |tenant| {
            let name = TenantName::from_str(tenant.key)
                .inspect_err(|error| tenant.reader.report(tenant.key_at, error.to_string()));
            let settings = read_settings(tenant);
            Some((name.ok()?, settings?.into()))
        })
    })
}

fn read_settings(tenant: Item) -> Option<Settings> {
    let section = tenant.section(KEYS)?;
    let count = |key| section.get(key).and_then(|it| it.integer(0..=u32::MAX));
    let bytes = |key| section.get(key).and_then(|it| it.parse(size_limit));
    let guarantee =
        |item: Item| Amounts::read(item)?.as_guarantee().map_or_else(|why| item.refuse(why), Some);
    let volumes = |item: Item| all(item.list("[datasets]")?, |name| name.parse(str::parse));
    Some(Settings {
        guarantee: section.get("guarantee").and_then(guarantee),
        max: section.get("max").and_then(Amounts::read),
        weight: section.get("weight").and_then(|it| it.parse(parse_weight)),
        storage: bytes("storage"),
        max_jobs: count("max_jobs"),
        request_rate: count("request_rate"),
        max_upload: bytes("max_upload"),
        volumes: section.get("volumes").and_then(volumes),
        no_volumes: false,
    })
}
