# Alert rules for Prometheus. Every manager reports the whole cluster, so each rule takes the `max`.
groups:
  - name: squall
    rules:
      - alert: SquallUnavailable
        expr: absent(squall_manager_leader == 1)
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No manager answers a scrape. Most managers are down, or the token has expired.
      - alert: SquallManagerUnreachable
        expr: max by (manager) (squall_manager_reachable) == 0
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: Manager {{ $labels.manager }} does not answer the leader.
      - alert: SquallNodeLost
        expr: max by (node) (squall_node_state{state="lost"})
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Node {{ $labels.node }} is lost.
      - alert: SquallStorageNearlyFull
        expr: max by (tenant) (squall_tenant_storage_used_bytes / squall_tenant_storage_max_bytes) > 0.9
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Tenant {{ $labels.tenant }} has used {{ $value | humanizePercentage }} of its storage.
      - alert: SquallJobFailed
        expr: max by (tenant, name) (squall_job_state{state="failed"})
        labels: {severity: page}
        annotations:
          summary: Job {{ $labels.tenant }}/{{ $labels.name }} has failed.
      - alert: SquallJobPending
        expr: max by (tenant, name) (squall_job_state{state="pending"})
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Job {{ $labels.tenant }}/{{ $labels.name }} has not started. `squall status` says why.
      - alert: SquallJobRestarting
        expr: max by (tenant, name) (delta(squall_job_restarts[10m])) > 5
        labels: {severity: ticket}
        annotations:
          summary: The containers of {{ $labels.tenant }}/{{ $labels.name }} keep restarting.
      - alert: SquallTuplesFailing
        expr: |
          max by (tenant, name, component) (
            rate(squall_component_failed_total[5m])
            / (rate(squall_component_failed_total[5m]) + rate(squall_component_acked_total[5m]))
          ) > 0.05
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.component }} of {{ $labels.tenant }}/{{ $labels.name }} fails {{ $value | humanizePercentage }} of its tuples."
      - alert: SquallComponentSaturated
        expr: max by (tenant, name, component) (avg_over_time(squall_component_capacity_ratio[5m])) > 0.9
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.component }} holds {{ $labels.tenant }}/{{ $labels.name }} back."
      - alert: SquallLagGrowing
        expr: |
          max by (tenant, name, component) (
            squall_component_lag_messages > 10000 and deriv(squall_component_lag_messages[10m]) > 0
          )
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.name }} is falling behind its input."
      # An idle job takes no checkpoints, so only one that emits counts.
      - alert: SquallCheckpointOverdue
        expr: |
          time() - max by (tenant, name) (squall_job_checkpoint_timestamp_seconds) > 300
          and max by (tenant, name) (rate(squall_component_emitted_total[5m])) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.tenant }}/{{ $labels.name }} has stored no checkpoint for {{ $value | humanizeDuration }}."
