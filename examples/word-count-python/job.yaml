# squall run examples/word-count-python
name: word-count-python
guarantee: exactly-once
python: {requirements: requirements.txt}

spouts:
  lines:
    use: file
    with: {path: input.txt}

bolts:
  split:
    command: [python3, split.py]
    fields: [word]
    parallelism: 2
    inputs: [{from: lines}]
  count:
    use: count
    with: {by: [word]}
    parallelism: 2
    inputs: [{from: split, grouping: fields, by: [word]}]
  out:
    use: print
    inputs: [{from: count, grouping: global}]
