<?xml version="1.0" encoding="UTF-8"?>
<!-- docs/peers.md gives the reasons. -->
<configuration>
  <property name="yarn.resourcemanager.hostname" value="localhost"/>
  <property name="yarn.nodemanager.hostname" value="localhost"/>
  <property name="yarn.nodemanager.local-dirs" value="${env.BENCH_HOME}/local"/>
  <property name="yarn.nodemanager.log-dirs" value="${env.BENCH_HOME}/logs"/>
  <property name="yarn.resourcemanager.nodemanagers.heartbeat-interval-ms" value="20"/>
  <property name="yarn.client.application-client-protocol.poll-interval-ms" value="20"/>
  <property name="yarn.client.max-cached-nodemanagers-proxies" value="1"/>
  <property name="yarn.nodemanager.resource.memory-mb" value="1000000"/>
  <property name="yarn.nodemanager.resource.cpu-vcores" value="1000"/>
  <property name="yarn.nodemanager.container-monitor.enabled" value="false"/>
  <property name="yarn.nodemanager.container-metrics.enable" value="false"/>
  <property name="yarn.nodemanager.disk-health-checker.enable" value="false"/>
  <property name="yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage" value="100"/>
  <property name="yarn.nodemanager.log-container-debug-info.enabled" value="false"/>
  <property name="yarn.nodemanager.pmem-check-enabled" value="false"/>
  <property name="yarn.nodemanager.vmem-check-enabled" value="false"/>
  <property name="yarn.scheduler.minimum-allocation-mb" value="64"/>
  <property name="yarn.scheduler.capacity.root.queues" value="default"/>
  <property name="yarn.scheduler.capacity.root.default.capacity" value="100"/>
  <property name="yarn.scheduler.capacity.node-locality-delay" value="-1"/>
  <property name="yarn.scheduler.capacity.per-node-heartbeat.maximum-container-assignments" value="-1"/>
  <property name="yarn.scheduler.capacity.per-node-heartbeat.maximum-offswitch-assignments" value="1000"/>
</configuration>
