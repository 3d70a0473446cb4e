# A Flux file as Storm reads it. It needs Node, and Python with pystorm.
#
#     squall run examples/word-count-flux/topology.yaml
name: words

config:
  topology.workers: 2
  topology.max.spout.pending: 100
  input.file: input.txt

spouts:
  - id: lines
    className: org.apache.storm.flux.wrappers.spouts.FluxShellSpout
    constructorArgs:
      - [node, lines.js]
      - [line]

bolts:
  - id: split
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs:
      - [python3, bolts.py, Split]
    configMethods:
      - name: setNamedStream
        args: [words, [word]]
      - name: addComponentConfig
        args: [ignore.case, true]
  - id: count
    className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
    constructorArgs:
      - [python3, bolts.py, Count]
    parallelism: 2

streams:
  - from: lines
    to: split
    grouping: {type: SHUFFLE}
  - from: split
    to: count
    grouping: {type: FIELDS, streamId: words, args: [word]}
