//! Says in words, with the numbers, why a job waits or could never run.

use squall_protocol::job::JobSpec;
use squall_protocol::units::{format_cpu, format_size};
use squall_protocol::{JobId, Resources, TenantName};

use super::Scheduler;
use super::claims::Purpose;
use super::job::{Siting, Step};
use super::nodes::{Node, Selector};
use super::tenants::{Queue, QueueId};

#[derive(Clone, Copy)]
enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    /// The first of which `room` has too little.
    fn lacking(needed: Resources, room: Resources) -> Option<Self> {
        if needed.millicores > room.millicores {
            return Some(Self::Cpu);
        }
        (needed.memory_bytes > room.memory_bytes).then_some(Self::Memory)
    }

    fn of(self, amount: Resources) -> String {
        match self {
            Self::Cpu => format!("cpu={}", format_cpu(amount.millicores)),
            Self::Memory => format!("memory={}", format_size(amount.memory_bytes)),
        }
    }
}

/// As in "its master (cpu=0.1) and 2 containers of cpu=1".
fn describe(step: Step, amount: impl Fn(Resources) -> String) -> String {
    let containers = match step.count {
        1 => format!("a container of {}", amount(step.each)),
        count => format!("{count} containers of {} together", amount(step.each)),
    };
    match step.master {
        Some(master) if step.count == 0 => format!("its master ({})", amount(master)),
        Some(master) => format!("its master ({}) and {containers}", amount(master)),
        None => containers,
    }
}

fn exceeds_maximum(step: Step, queue: &Queue) -> Option<String> {
    let resource = Resource::lacking(step.total(), queue.max)?;
    Some(format!(
        "the job needs {} for {}, but the maximum of tenant {} is {}; ask for less, or have the \
         maximum raised",
        resource.of(step.total()),
        describe(step, |amount| resource.of(amount)),
        queue.name,
        resource.of(queue.max),
    ))
}

fn most(nodes: &[&Node], amount: impl Fn(&Node) -> Resources) -> Resources {
    nodes.iter().fold(Resources::ZERO, |most, node| most.zip(amount(node), u64::max))
}

impl Scheduler {
    /// Says so if a job's master and smallest unit exceed the maximum of its tenant or an ancestor.
    pub fn why_never_fits(&self, tenant: &TenantName, spec: &JobSpec) -> Option<String> {
        let mut path = self.tenants.path(self.tenants.find(tenant)?);
        path.find_map(|id| exceeds_maximum(Step::first(spec), &self.tenants[id]))
    }

    /// Says so if the nodes could not run a job as `spec` describes it, even if they were empty.
    pub fn why_nodes_cannot_run(&self, id: JobId, spec: &JobSpec) -> Option<String> {
        let job = &self.jobs[&id];
        let for_others = Siting::new(&job.platform, &spec.smallest_unit.placement).selector;
        self.unfit_even_if_empty(
            job.leaf,
            Step::first(spec),
            &job.master_siting.selector,
            &for_others,
        )
    }

    /// `None` if the job waits for nothing.
    pub fn why_waiting(&self, id: JobId) -> Option<String> {
        let job = self.jobs.get(&id)?;
        let step = job.step()?;
        let needs = describe(step, |amount| amount.to_string());
        match self.claims.get(&id).map(|claim| claim.purpose) {
            Some(Purpose::Start) => return None,
            Some(Purpose::Reclaim(_)) => {
                return Some(format!("waiting for borrowed room to be given back for {needs}"));
            }
            Some(Purpose::Reserve(_) | Purpose::Revise) | None => {}
        }
        let mut path = self.tenants.path(job.leaf);
        if let Some(reason) = path.find_map(|id| exceeds_maximum(step, &self.tenants[id])) {
            return Some(reason);
        }
        let (for_master, for_others) = (&job.siting(true).selector, &job.siting(false).selector);
        if let Some(reason) = self.unfit_even_if_empty(job.leaf, step, for_master, for_others) {
            return Some(reason);
        }

        let (own, reserved) = match self.claims.get(&id) {
            Some(claim) => (claim.total(), "; room is being kept for it as other containers end"),
            None => (Resources::ZERO, ""),
        };
        for queue in self.tenants.path(job.leaf).map(|id| &self.tenants[id]) {
            let taken = queue.tally.used + queue.tally.held - own;
            if let Some(resource) = Resource::lacking(step.total(), queue.max - taken) {
                return Some(format!(
                    "waiting for quota: tenant {} has taken {} of its maximum of {}, and the job \
                     needs {}{reserved}",
                    queue.name,
                    resource.of(taken),
                    resource.of(queue.max),
                    describe(step, |amount| resource.of(amount)),
                ));
            }
        }

        let selector = if step.count == 0 { for_master } else { for_others };
        let nodes = self.suitable_nodes(job.leaf, selector).ok()?;
        let unused = |node: &Node| node.spec.capacity - node.used;
        let (most, all) = (most(&nodes, unused), nodes.iter().map(|node| unused(node)).sum());
        let shortage = if let Some(resource) = Resource::lacking(step.size().largest, most) {
            format!("no node has more than {} free", resource.of(most))
        } else if let Some(resource) = Resource::lacking(step.total(), all) {
            format!("only {} is free in all", resource.of(all))
        } else if let Some(node) = nodes.iter().find(|node| node.expected) {
            return Some(format!("waiting for the agent of node {} to connect", node.spec.name));
        } else {
            format!("the {all} that is free is split among nodes or kept for other jobs")
        };
        Some(format!("waiting for room: the job needs {needs}, and {shortage}{reserved}"))
    }

    fn unfit_even_if_empty(
        &self,
        leaf: QueueId,
        step: Step,
        for_master: &Selector,
        for_others: &Selector,
    ) -> Option<String> {
        let others = (step.count > 0).then_some((step.each, step.count, for_others));
        let master = step.master.map(|size| (size, 1, for_master));
        others.into_iter().chain(master).find_map(|(size, count, selector)| {
            let nodes = match self.suitable_nodes(leaf, selector) {
                Ok(nodes) => nodes,
                Err(reason) => return Some(reason),
            };
            let largest = most(&nodes, |node| node.spec.capacity);
            if let Some(resource) = Resource::lacking(size, largest) {
                return Some(format!(
                    "no node is large enough: a container needs {}, and the largest node has {}",
                    resource.of(size),
                    resource.of(largest),
                ));
            }
            let copies = nodes.iter().map(|node| size.copies_in(node.spec.capacity));
            let copies = copies.fold(0, u64::saturating_add);
            (copies < count.into()).then(|| {
                format!(
                    "the nodes are too small: the job needs {count} of {size} at once, and even \
                     empty they hold {copies}"
                )
            })
        })
    }

    /// The nodes that a container could go to if they had room, or why there are none.
    fn suitable_nodes(&self, leaf: QueueId, selector: &Selector) -> Result<Vec<&Node>, String> {
        let mut nodes: Vec<_> = self.nodes.in_service().collect();
        if nodes.is_empty() {
            return Err("no node is ready; start an agent, or undrain a node".to_owned());
        }
        let platform = selector.platform.as_deref().unwrap_or_default();
        nodes.retain(|node| node.spec.platform == platform);
        if nodes.is_empty() {
            return Err(format!("no node runs {platform}, which the job was built for"));
        }
        nodes.retain(|node| selector.matches(&node.spec));
        if nodes.is_empty() {
            let labels = selector.labels.iter().map(|(key, value)| format!("{key}={value}"));
            return Err(format!("no node has the labels {}", labels.collect::<Vec<_>>().join(",")));
        }
        nodes.retain(|node| node.admits(leaf));
        if nodes.is_empty() {
            return Err("every node that suits the job runs without isolation, and already \
                        serves another tenant"
                .to_owned());
        }
        Ok(nodes)
    }
}
