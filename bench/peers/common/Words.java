import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Collectors;

/** What the word counts share. */
final class Words {
  private Words() {}

  /** Cheaper than {@code String.split}, which builds a list and an array. */
  static void split(String line, Consumer<String> each) {
    for (int start = 0, end; start < line.length(); start = end + 1) {
      end = line.indexOf(' ', start);
      end = end < 0 ? line.length() : end;
      each.accept(line.substring(start, end));
    }
  }

  /** The corpus has only letters, so nothing needs escaping. */
  static String json(Map<String, long[]> counts) {
    return counts.entrySet().stream()
        .map(count -> "\"" + count.getKey() + "\":" + count.getValue()[0])
        .collect(Collectors.joining(",", "{", "}"));
  }
}
