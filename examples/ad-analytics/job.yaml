# Counts the views of each advertising campaign, in windows of ten seconds. With Kafka and Redis:
#
#   cargo run --release -p ad-analytics -- generate localhost:9092 redis://localhost 1000000
#   squall run examples/ad-analytics --var KAFKA=localhost:9092 --var REDIS=redis://localhost --var GROUP=ads
#   cargo run --release -p ad-analytics -- check localhost:9092 redis://localhost
#
# Kafka remembers how far a group has read. To count the same events again, name another.
name: ad-analytics
guarantee: exactly-once

spouts:
  events:
    use: kafka
    with:
      brokers: ${KAFKA}
      topic: ad-events
      group: ${GROUP}
      fields: [ad_id, event_type, event_time]
      follow: false                       # without this, it waits for more events
    event_time: {field: event_time, max_lag: 1s}

bolts:
  views:
    use: filter
    with: {field: event_type, equals: view}
    inputs: [{from: events}]
  campaigns:
    use: redis-lookup
    with: {url: "${REDIS}", key: "ad:{ad_id}", field: campaign, missing: fail}
    inputs: [{from: views}]
  counts:
    use: window
    with: {length: 10s, time: event_time}
    inputs: [{from: campaigns, grouping: fields, by: [campaign]}]
  out:
    use: redis
    with: {url: "${REDIS}", command: [HSET, "views:{campaign}", "{start}", "{count}"]}
    inputs: [{from: counts}]
