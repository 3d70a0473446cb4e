# squall run examples/dead-letters
#
# Two of the orders can never be handled. Each is tried three times and then set aside with its
# cause, while the others flow on.
name: orders
python: {requirements: requirements.txt}
config: {review.above: 500}

spouts:
  lines:
    use: file
    with: {path: orders.jsonl}
    on_failure: {attempts: 3, then: dead-letter}

bolts:
  parse:
    use: json
    with: {fields: [id, amount]}
    inputs: [{from: lines}]
  route:
    command: [python3, route.py]
    streams:
      accepted: [id, amount]
      review: [id, why]
    inputs: [{from: parse}]
  out:
    use: print
    inputs:
      - {from: route, stream: accepted}
      - {from: route, stream: review}
      - {from: lines, stream: dead-letter}
