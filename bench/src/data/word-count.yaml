name: word-count
spouts:
  lines:
    use: file
    with: {path: "${file}"}
bolts:
  split:
    use: split
    with: {field: line}
    parallelism: 2
    inputs: [{from: lines}]
  count:
    use: count
    with: {by: [word]}
    parallelism: 2
    inputs: [{from: split, grouping: fields, by: [word]}]
  frequent:
    use: filter
    with:
      field: count
      equals: ${at}
    inputs: [{from: count}]
  out:
    use: print
    inputs: [{from: frequent}]
