"""Counts the primes in the range that this task's index picks."""

import math
import os


def is_prime(number: int) -> bool:
    divisors = range(2, math.isqrt(number) + 1)
    return number > 1 and all(number % divisor for divisor in divisors)


def main() -> None:
    size = int(os.environ["RANGE_SIZE"])
    start = int(os.environ["SQUALL_INDEX"]) * size
    count = sum(map(is_prime, range(start, start + size)))
    print(f"{count} primes from {start} to {start + size - 1}")


if __name__ == "__main__":
    main()
