# squall run examples/batch
#
# Four tasks, each of which counts the primes in a range of its own.
name: primes
kind: batch
command: [python3, primes.py]
count: 4
resources: {cpu: 0.5, memory: 128MiB}
env: {RANGE_SIZE: 10000}
