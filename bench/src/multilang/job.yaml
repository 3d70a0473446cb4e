name: multilang
spouts:
  numbers:
    use: generate
    with: {rate: 1000000000, count: "${tuples}", lines: [the quick brown fox]}
bolts:
  relay:
    command: ["${python}", relay.py, "${tuples}", "${task_ids}"]
    streams: {default: [n, line], result: [sum, seconds]}
    inputs: [{from: numbers}]
  sink:
    use: count
    with: {by: [line]}
    inputs: [{from: relay}]
  out:
    use: print
    inputs: [{from: relay, stream: result}]
