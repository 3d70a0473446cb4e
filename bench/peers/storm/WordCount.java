import java.io.BufferedReader;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Lines, split into anchored words, counted by word. */
final class WordCount {
  /** One for each counter. The corpus has no digits. */
  private static final List<String> FILLER_WORDS = List.of("0", "1");

  private WordCount() {}

  static void build(TopologyBuilder builder, int workers, String file) {
    builder.setSpout("lines", new Lines(file), workers);
    builder.setBolt("split", new Split(), 2).localOrShuffleGrouping("lines");
    builder.setBolt("count", new Count(), 2).fieldsGrouping("split", new Fields("word"));
  }

  /** Reads the file again and again. */
  static final class Lines extends Rounds {
    private final String file;
    private transient BufferedReader reader;

    Lines(String file) {
      super("line");
      this.file = file;
    }

    @Override
    List<Object> tuple(long number) throws IOException {
      String line = reader == null ? null : reader.readLine();
      if (line == null) {
        if (reader != null) {
          reader.close();
        }
        reader = Files.newBufferedReader(Path.of(file));
        line = reader.readLine();
      }
      return new Values(line);
    }

    @Override
    List<Object> filler() {
      return new Values(String.join(" ", FILLER_WORDS));
    }
  }

  static final class Split extends Stage {
    Split() {
      super("word");
    }

    @Override
    public void execute(Tuple line) {
      List<Tuple> anchors = List.of(line);
      Words.split(line.getString(0), word -> out.emit(anchors, new Values(word)));
      out.ack(line);
    }
  }

  static final class Count extends Stage {
    private final Map<String, long[]> counts = new HashMap<>();

    @Override
    void open() {
      Link.serve(
          "sink",
          _ -> {
            FILLER_WORDS.forEach(counts::remove);
            String json = Words.json(counts);
            counts.clear();
            return "{\"counts\":" + json + "}";
          });
    }

    @Override
    public void execute(Tuple word) {
      counts.computeIfAbsent(word.getString(0), _ -> new long[1])[0]++;
      out.ack(word);
    }
  }
}
