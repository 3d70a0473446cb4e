//! Tenants and their secrets.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use squall_protocol::access::Hidden;
use squall_protocol::limits::MAX_SECRET_BYTES;
use squall_protocol::manager::{
    ListSecrets, ListTenants, RemoveSecret, RemoveTenant, SetSecret, SetTenants,
};
use squall_protocol::tenant::{QuotaChange, check_guarantee};
use squall_protocol::units::parse_weight;
use squall_protocol::{Name, TenantName};
use utoipa::ToSchema;

use super::{done, listed};
use crate::extract::{Caller, Input, Path, Query, Scope, whole};
use crate::failure::{Failure, Result};
use crate::views::{Secret, Tenant, UNLIMITED, cpu_limit, size_limit};

/// A tenant as it is listed, or any part of one. An amount may also be written as for the command,
/// such as `"4GiB"` or `"unlimited"`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// If given, it must be the tenant's.
    #[schema(value_type = Option<String>)]
    name: Option<TenantName>,
    #[serde(default)]
    guarantee: Amounts,
    #[serde(default)]
    max: Amounts,
    weight: Option<f64>,
    #[serde(default, deserialize_with = "bytes")]
    storage: Option<u64>,
    max_jobs: Option<u32>,
    request_rate: Option<u32>,
    #[serde(default, deserialize_with = "bytes")]
    max_upload: Option<u64>,
    #[schema(value_type = Option<Vec<String>>)]
    volumes: Option<BTreeSet<Name>>,
    /// Ignored, as are `storage_used` and `jobs`.
    #[serde(rename = "used")]
    #[schema(value_type = Option<Object>)]
    _used: Option<IgnoredAny>,
    #[serde(rename = "storage_used")]
    _storage_used: Option<u64>,
    #[serde(rename = "jobs")]
    _jobs: Option<u32>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Amounts {
    #[serde(default, deserialize_with = "millicores")]
    #[schema(value_type = Option<f64>)]
    cpu: Option<u64>,
    #[serde(default, deserialize_with = "bytes")]
    memory: Option<u64>,
}

fn bytes<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let bytes = match Value::deserialize(from)? {
        Value::Null => UNLIMITED,
        Value::String(text) => size_limit(&text).map_err(D::Error::custom)?,
        other => u64::deserialize(other).map_err(D::Error::custom)?,
    };
    Ok(Some(bytes))
}

fn millicores<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let millicores = match Value::deserialize(from)? {
        Value::Null => Ok(UNLIMITED),
        Value::String(text) => cpu_limit(&text),
        other => cpu_limit(&other.to_string()),
    };
    millicores.map(Some).map_err(D::Error::custom)
}

impl Settings {
    fn change_to(self, tenant: TenantName) -> Result<(TenantName, QuotaChange)> {
        if let Some(name) = self.name.filter(|name| *name != tenant) {
            let text = format!("the settings of {tenant} are named {name}: leave out `name`");
            return Err(Failure::invalid(text));
        }
        check_guarantee([self.guarantee.cpu, self.guarantee.memory])?;
        let weight = self.weight.map(|weight| parse_weight(&weight.to_string()));
        let change = QuotaChange {
            guarantee_millicores: self.guarantee.cpu,
            guarantee_memory_bytes: self.guarantee.memory,
            max_millicores: self.max.cpu,
            max_memory_bytes: self.max.memory,
            weight_milli: weight.transpose().map_err(Failure::invalid)?,
            storage_bytes: self.storage,
            max_jobs: self.max_jobs,
            requests_per_second: self.request_rate,
            max_upload_bytes: self.max_upload,
            volumes: self.volumes,
        };
        Ok((tenant, change))
    }
}

/// List the tenants, with their quotas and use.
#[utoipa::path(get, path = "/api/tenants", responses((status = OK, body = [Tenant])))]
pub async fn list_tenants(Caller(client): Caller) -> Result<Json<Vec<Tenant>>> {
    listed(client.call(ListTenants).await)
}

/// Set every tenant named, all or none. Settings that are left out take their defaults.
#[utoipa::path(
    put, path = "/api/tenants", request_body = BTreeMap<String, Settings>,
    responses((status = NO_CONTENT)),
)]
pub async fn apply_tenants(
    Caller(client): Caller,
    Input(tenants): Input<BTreeMap<TenantName, Settings>>,
) -> Result<StatusCode> {
    let changes =
        tenants.into_iter().map(|(name, it)| it.change_to(name)).collect::<Result<_>>()?;
    done(client.call(SetTenants { changes, reset: true }).await)
}

/// Create a tenant, or change the settings that are given.
#[utoipa::path(
    patch, path = "/api/tenants/{*tenant}", params(("tenant" = String, Path)),
    request_body = Settings, responses((status = NO_CONTENT)),
)]
pub async fn set_tenant(
    Caller(client): Caller,
    Path(tenant): Path<TenantName>,
    Input(settings): Input<Settings>,
) -> Result<StatusCode> {
    done(client.call(SetTenants { changes: vec![settings.change_to(tenant)?], reset: false }).await)
}

/// Remove a tenant.
#[utoipa::path(
    delete, path = "/api/tenants/{*tenant}", params(("tenant" = String, Path)),
    responses((status = NO_CONTENT)),
)]
pub async fn remove_tenant(
    Caller(client): Caller,
    Path(tenant): Path<TenantName>,
) -> Result<StatusCode> {
    done(client.call(RemoveTenant { tenant }).await)
}

/// List the names of a tenant's secrets.
#[utoipa::path(get, path = "/api/secrets", params(Scope), responses((status = OK, body = [Secret])))]
pub async fn list_secrets(
    Caller(client): Caller,
    Query(scope): Query<Scope>,
) -> Result<Json<Vec<Secret>>> {
    listed(client.call(ListSecrets { tenant: scope.tenant }).await)
}

/// Store the body, byte for byte, as a secret.
#[utoipa::path(
    put, path = "/api/secrets/{name}", params(("name" = String, Path), Scope),
    request_body(content_type = "application/octet-stream"), responses((status = NO_CONTENT)),
)]
pub async fn set_secret(
    Caller(client): Caller,
    Path(name): Path<Name>,
    Query(Scope { tenant }): Query<Scope>,
    body: Body,
) -> Result<StatusCode> {
    let value = whole(body, MAX_SECRET_BYTES).await?;
    if value.is_empty() {
        return Err(Failure::invalid("the value is empty: send it as the body"));
    }
    done(client.call(SetSecret { tenant, name, value: Hidden(value) }).await)
}

/// Remove a secret.
#[utoipa::path(
    delete, path = "/api/secrets/{name}", params(("name" = String, Path), Scope),
    responses((status = NO_CONTENT)),
)]
pub async fn remove_secret(
    Caller(client): Caller,
    Path(name): Path<Name>,
    Query(Scope { tenant }): Query<Scope>,
) -> Result<StatusCode> {
    done(client.call(RemoveSecret { tenant, name }).await)
}
