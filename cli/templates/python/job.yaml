# yaml-language-server: $schema=job.schema.json
# Counts words. Try it with `squall run .`, and see `squall components` for what `use` can name.
name: "@NAME@"
guarantee: exactly-once
# python: {requirements: requirements.txt}    # for packages, such as pystorm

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
