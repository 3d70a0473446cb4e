//! Lays out a launch on the host: its directories, environment and mounts.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use squall_os::sandbox;
use squall_protocol::VERSION;
use squall_protocol::container::{
    CACHE_VARIABLE, CONTEXT_VARIABLE, ContainerRole, Context, EnvValue, Executable, Launch,
    NodeGrant,
};

use super::Scratch;
use super::supplies::Supplies;
use crate::artifacts::Lease;
use crate::host::Host;
use crate::shim::{Destination, Spec};
use crate::tenants::Tenant;
use crate::{Mode, files, logs};

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Setup<'a> {
    pub host: &'a Host,
    pub tenant: &'a Tenant,
    pub grant: &'a NodeGrant,
    pub launch: &'a Launch,
    pub supplies: &'a Supplies,
    pub scratch: &'a Scratch,
}

/// Which of the host's paths a container sees, and where.
struct View {
    isolated: bool,
    mounts: Vec<(PathBuf, Option<PathBuf>)>,
}

impl View {
    /// Returns the container's path for it. A relative `place` is in the sandbox's own directory.
    fn show(&mut self, path: PathBuf, place: impl AsRef<Path>) -> PathBuf {
        if !self.isolated {
            return path;
        }
        let place = Path::new(sandbox::ROOT).join(place);
        self.mounts.push((place.clone(), Some(path)));
        place
    }
}

impl Setup<'_> {
    pub fn lay_out(&self) -> Result<Spec> {
        let Self { host, tenant, grant, launch, supplies, scratch } = *self;
        scratch.create(tenant.uid).context("cannot make its directory")?;
        let mut view = View { isolated: host.isolation.is_some(), mounts: Vec::new() };
        let files = supplies.files.as_ref().map(Lease::path);
        if let (Some(files), Mode::Unisolated) = (files, &host.mode) {
            files::copy_into(files, &scratch.work()).context("cannot copy the job's files")?;
        }

        let mut env = Vec::new();
        let (directory, output) = if let Mode::Foreground { directory, .. } = &host.mode {
            env.extend([("PWD".into(), directory.into()), ("TMPDIR".into(), scratch.tmp().into())]);
            (directory.clone(), Destination::Caller { lock: host.data.root().join("output.lock") })
        } else {
            let work = view.show(scratch.work(), "work");
            env.extend(self.clean_environment(&work, view.show(scratch.tmp(), "/tmp")));
            let (directory, name) = (host.data.logs_of(grant.job), scratch.name().to_owned());
            let source =
                logs::Source { directory, launch: name, role: launch.role, slot: grant.slot };
            (work, Destination::Logs(source))
        };
        env.extend(self.job_environment()?);
        env.extend(self.squall_environment(&mut view)?);

        let program = match (&launch.process.executable, &host.mode) {
            (Executable::Command(command), _) => command.into(),
            (Executable::Program, Mode::Foreground { program, .. }) => program.clone(),
            (Executable::Program, _) => {
                let program = supplies.program.as_ref().expect("it was fetched");
                view.show(program.path().into(), "program")
            }
        };
        let mut sandbox = None;
        if let Some((isolation, uid)) = host.isolation.as_ref().zip(tenant.uid) {
            self.name_user(uid, &mut view).context("cannot give its user a name")?;
            let made = isolation.sandbox(scratch, uid, (launch.role, grant.resources), files)?;
            sandbox = Some(sandbox::Sandbox { mounts: view.mounts, ..made });
        }
        Ok(Spec {
            program: Some(program),
            args: launch.process.args.clone(),
            env,
            directory,
            terminate_group: launch.role == ContainerRole::Task,
            dies_with_agent: matches!(host.mode, Mode::Foreground { .. }),
            output,
            lease: grant.leased.then(|| host.data.lease()),
            sandbox,
        })
    }

    /// Programs such as ssh refuse to run as a user that has no name.
    fn name_user(&self, uid: u32, view: &mut View) -> std::io::Result<()> {
        let home = View { isolated: true, mounts: Vec::new() }.show(self.scratch.work(), "work");
        let user = format!("squall:x:{uid}:{uid}::{}:/bin/sh", home.display());
        for (name, entry) in [("passwd", user), ("group", format!("squall:x:{uid}:"))] {
            let (system, own) = (Path::new("/etc").join(name), self.scratch.root().join(name));
            if let Ok(entries) = std::fs::read(&system) {
                std::fs::write(&own, [entry.as_bytes(), b"\n", &entries].concat())?;
                std::fs::set_permissions(&own, PermissionsExt::from_mode(0o444))?;
                view.mounts.push((system, Some(own)));
            }
        }
        Ok(())
    }

    fn clean_environment(&self, work: &Path, tmp: PathBuf) -> Vec<(String, OsString)> {
        // The agent's own PATH may lead where only its user can go.
        let path = std::env::var_os("PATH").filter(|_| self.host.isolation.is_none());
        vec![
            ("PATH".into(), path.unwrap_or(SYSTEM_PATH.into())),
            ("HOME".into(), work.into()),
            ("TMPDIR".into(), tmp.into()),
            ("USER".into(), "squall".into()),
            ("LANG".into(), "C.UTF-8".into()),
        ]
    }

    fn job_environment(&self) -> Result<Vec<(String, OsString)>> {
        let resolve = |value: &EnvValue| match value {
            EnvValue::Text(text) => Ok(text.into()),
            EnvValue::Secret(name) => (self.supplies.provided.secrets.get(name))
                .map(|secret| OsString::from_vec(secret.0.clone()))
                .with_context(|| format!("it has no secret {name}: see `squall secret set`")),
        };
        let variables = self.launch.process.env.iter();
        variables.map(|(name, value)| Ok((name.clone(), resolve(value)?))).collect()
    }

    fn squall_environment(&self, view: &mut View) -> Result<Vec<(String, OsString)>> {
        let Self { host, tenant, grant, launch, .. } = *self;
        let mut env: Vec<(String, OsString)> = vec![
            ("SQUALL_JOB".into(), grant.job_name.as_str().into()),
            ("SQUALL_TENANT".into(), grant.tenant.as_str().into()),
            ("SQUALL_CPU".into(), grant.resources.cores().to_string().into()),
            ("SQUALL_MEMORY".into(), grant.resources.memory_bytes.to_string().into()),
            (CACHE_VARIABLE.into(), view.show(tenant.cache(), "cache").into()),
        ];
        if launch.role != ContainerRole::Task {
            self.write_context().context("cannot write its context")?;
            let context = view.show(self.scratch.context(), "context");
            env.push((CONTEXT_VARIABLE.into(), context.into()));
        }
        for (name, path) in &host.volumes {
            if grant.volumes.contains(name) {
                let name = name.as_str().to_ascii_uppercase().replace(['-', '.'], "_");
                env.push((format!("SQUALL_VOLUME_{name}"), view.show(path.clone(), path).into()));
            } else {
                view.mounts.push((path.clone(), None));
            }
        }
        Ok(env)
    }

    fn write_context(&self) -> Result<()> {
        let Self { host, tenant, grant, launch, supplies, scratch } = *self;
        let context = Context {
            version: VERSION,
            job: grant.job,
            job_name: grant.job_name.clone(),
            tenant: grant.tenant.clone(),
            grant: grant.id,
            slot: grant.slot,
            resources: grant.resources,
            launch: launch.clone(),
            layout: grant.layout.clone(),
            managers: host.client.managers(),
            credentials: supplies.provided.credentials.clone().context("it has no certificate")?,
        };
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(0o400).open(scratch.context())?;
        file.write_all(&postcard::to_stdvec(&context)?)?;
        Ok(fchown(file, tenant.uid, tenant.uid)?)
    }
}
