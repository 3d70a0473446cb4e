# The settings of every topology. docs/peers.md gives the reasons.
storm.local.hostname: localhost
drpc.servers: [localhost]
drpc.queue.size: 1024
storm.log4j2.conf.dir: conf
storm.metricstore.class: org.apache.storm.metricstore.NoOpMetricStore
storm.daemon.metrics.reporter.plugins: []
worker.metrics: {}

# As prompt as they can be.
nimbus.monitor.freq.secs: 1
supervisor.monitor.frequency.secs: 1
supervisor.worker.shutdown.sleep.secs: 1
storm.nimbus.retry.interval.millis: 100
storm.messaging.netty.min_wait_ms: 10
storm.messaging.netty.max_wait_ms: 100

# The cluster is stopped while other contestants run, and must not take that for a failure.
storm.zookeeper.session.timeout: 3600000
nimbus.task.timeout.secs: 3600
nimbus.task.launch.secs: 3600
nimbus.supervisor.timeout.secs: 3600
supervisor.worker.timeout.secs: 3600
supervisor.worker.start.timeout.secs: 3600
supervisor.worker.heartbeats.max.timeout.secs: 3600
worker.max.timeout.secs: 3600
topology.message.timeout.secs: 3600

worker.childopts: ""
topology.worker.logwriter.childopts: -Xmx16m -XX:+UseSerialGC -XX:TieredStopAtLevel=1
topology.disable.loadaware.messaging: true
topology.stats.sample.rate: 0.0005
topology.executor.receive.buffer.size: 131072
topology.transfer.buffer.size: 131072
topology.shellbolt.max.pending: 1000
topology.spout.wait.strategy: org.apache.storm.policy.WaitStrategyPark
topology.bolt.wait.strategy: org.apache.storm.policy.WaitStrategyPark
topology.backpressure.wait.strategy: org.apache.storm.policy.WaitStrategyPark
