import java.util.Collections;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.util.Collector;

/** Lines, split into words, counted in keyed state. Timed from the first line to the last word. */
final class WordCount {
  private static final AtomicLong START = new AtomicLong();
  private static final AtomicLong END = new AtomicLong();
  private static final Map<String, long[]> COUNTS = new ConcurrentHashMap<>();

  private WordCount() {}

  /** The request: a file, how often each of two readers reads it, and whether to checkpoint. */
  static String run(Configuration config, String[] request) throws Exception {
    if (Boolean.parseBoolean(request[3])) {
      Cluster.checkpointEverySecond(config);
    }
    var files = Collections.nCopies(2 * Integer.parseInt(request[2]), new Path(request[1]));
    var lines =
        FileSource.forRecordStreamFormat(new TextLineInputFormat(), files.toArray(Path[]::new));
    var job = Cluster.environment(config);
    job.fromSource(lines.build(), WatermarkStrategy.noWatermarks(), "lines")
        .flatMap(new Split())
        .keyBy(word -> word, Types.STRING)
        .transform("count", Types.VOID, new Count());
    START.set(0);
    COUNTS.clear();
    job.execute();
    double seconds = (END.get() - START.get()) / 1e9;
    return "{\"seconds\":" + seconds + ",\"counts\":" + Words.json(COUNTS) + "}";
  }

  static final class Split implements FlatMapFunction<String, String> {
    private boolean started;

    @Override
    public void flatMap(String line, Collector<String> out) {
      if (!started) {
        started = true;
        START.compareAndSet(0, System.nanoTime());
      }
      Words.split(line, out::collect);
    }
  }

  static final class Count extends AbstractStreamOperator<Void>
      implements OneInputStreamOperator<String, Void>, BoundedOneInput {
    private final ValueStateDescriptor<long[]> counts =
        new ValueStateDescriptor<>("counts", long[].class);
    private transient ValueState<long[]> state;

    @Override
    public void open() throws Exception {
      state = getPartitionedState(counts);
    }

    /** The heap backend copies what a checkpoint still holds, so a count can change in place. */
    @Override
    public void processElement(StreamRecord<String> word) throws Exception {
      long[] count = state.value();
      if (count == null) {
        state.update(new long[] {1});
      } else {
        count[0]++;
      }
    }

    @Override
    public void endInput() throws Exception {
      END.accumulateAndGet(System.nanoTime(), Math::max);
      this.<String>getKeyedStateBackend()
          .applyToAllKeys(
              VoidNamespace.INSTANCE,
              VoidNamespaceSerializer.INSTANCE,
              counts,
              (word, count) -> COUNTS.put(word, count.value()));
    }
  }
}
