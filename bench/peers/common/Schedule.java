/** When each of 100,000 tuples a second is due, from now on, however late the others are. */
final class Schedule {
  private static final long PER_SECOND = 100_000;

  private final long start = System.nanoTime();

  long due(long number) {
    return start + number * (1_000_000_000 / PER_SECOND);
  }

  /** The first second of each run is warm-up. */
  static boolean counts(long number) {
    return number >= PER_SECOND;
  }
}
