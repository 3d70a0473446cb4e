// As much of /api/openapi.json as the pages use.

export type Rights = { tenant: string | null; read_only: boolean };
export type Resources = { cpu: number | null; memory: number | null };
export type Manager = { id: number; address: string; leader: boolean; voter: boolean; reachable: boolean };

export type Host = {
  name: string;
  state: string;
  version: string;
  address: string;
  capacity: Resources;
  used: Resources;
  containers: number;
  labels: Record<string, string>;
};

export type Tenant = {
  name: string;
  guarantee: Resources;
  max: Resources;
  used: Resources;
  weight: number;
  storage: number | null;
  storage_used: number;
  jobs: number;
};

export type Job = {
  id: number;
  name: string;
  tenant: string;
  state: string;
  reason: string;
  submitted: string;
  used: Resources;
};

export type Latency = { p50: number; p95: number; p99: number };
export type Load = { emitted: number; acked: number; failed: number; capacity: number; blocked: number };
export type Input = { from: string; stream: string; grouping: string; rate: number };

/** The figures of a job's spouts, taken together. */
export type Flow = { acked: number | null; failed: number | null; latency: Latency | null; lag: number | null };
export type Activity = Job & { flow: Flow; restarts: number; bottleneck: string | null };

export type Component = {
  tasks: number;
  emitted: number;
  acked: number;
  failed: number;
  metrics: Record<string, number | null>;
  inputs: Input[];
  load: Load;
  task_loads: Load[];
  skew: number | null;
  latency: Latency | null;
  lag: number | null;
};

export type Container = {
  role: string;
  slot: number;
  node: string;
  state: string;
  pid: number | null;
  restarts: number;
  reason: string;
  resources: Resources;
};

export type Status = Job & {
  revision: number;
  containers: Container[];
  components: Record<string, Component>;
  flow: Flow;
  bottleneck: string | null;
  checkpoint: { stored: string; took: number; size: number } | null;
  events: { at: string; text: string }[];
};

export type JobError = {
  component: string;
  cause: string;
  count: number;
  last_seen: string;
  sample: string | null;
  backtrace: string | null;
};

export type LogLine = { at: string; role: string; slot: number; stream: string; line: string };

export type Child = Node | string | number | null | undefined | false | Child[];

/** What the router shows. It calls `refresh` at once, and then once in each `period` of ms. */
export type Page = { title: string; root: HTMLElement; period: number; refresh: () => Promise<void> };
export type Visit = { rights: Rights; signal: AbortSignal };
