import java.util.Arrays;

/** What the last stage has received: how many numbers, their sum, and how late each was. */
final class Tally {
  private long tuples;
  private long sum;
  private int timed;
  private int[] micros = new int[1 << 20];

  void add(long number) {
    tuples++;
    sum += number;
  }

  /** On Linux, every process has the same {@code nanoTime}. */
  void time(long since) {
    if (timed == micros.length) {
      micros = Arrays.copyOf(micros, 2 * timed);
    }
    micros[timed++] = (int) ((System.nanoTime() - since) / 1000);
  }

  /** Also starts afresh. */
  String report() {
    Arrays.sort(micros, 0, timed);
    String json =
        "{\"tuples\":%d,\"sum\":%d,\"p50\":%d,\"p99\":%d}"
            .formatted(tuples, sum, micros[timed / 2], micros[(int) (timed * 0.99)]);
    tuples = sum = timed = 0;
    return json;
  }
}
