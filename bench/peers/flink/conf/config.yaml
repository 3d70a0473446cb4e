# The settings of every job. docs/peers.md gives the reasons.
parallelism.default: 2
pipeline.object-reuse: true
pipeline.generic-types: false
state.backend.type: hashmap
restart-strategy.type: none
