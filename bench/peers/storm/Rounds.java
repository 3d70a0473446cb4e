import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;

/** A spout that emits a round of tuples on request, and times it until the last is acked. */
abstract class Rounds extends BaseRichSpout {
  /** Spreads the cost of the executor's loop. */
  private static final int TUPLES_PER_CALL = 32;

  private static final long STALL_NANOSECONDS = 20_000_000;
  private static final String FILLER = "filler";

  private final String[] fields;
  private transient SpoutOutputCollector out;

  /** Null between rounds. Writing it hands the other fields to the executor's thread. */
  private transient volatile CompletableFuture<Long> ended;

  private long tuples;
  private long mostPending;
  private long emitted;
  private long acked;
  private long fillers;
  private long ackedBefore;
  private long movedAt;

  Rounds(String... fields) {
    this.fields = fields;
  }

  /** The request: how many tuples, how many may be pending, and then what a subclass needs. */
  void begin(String[] request) throws IOException {}

  /** Null if that tuple is not yet due. */
  abstract List<Object> tuple(long number) throws IOException;

  /**
   * A tuple that reaches every task and counts for nothing, or null if batches are off. When
   * Storm's queue takes only a part of a batch, the rest waits until another tuple comes that way.
   */
  List<Object> filler() {
    return null;
  }

  @Override
  public void open(Map<String, Object> config, TopologyContext context, SpoutOutputCollector out) {
    this.out = out;
  }

  @Override
  public void activate() {
    Link.serve("spout", this::run);
  }

  private String run(String[] request) throws Exception {
    tuples = Long.parseLong(request[0]);
    mostPending = Long.parseLong(request[1]);
    emitted = acked = 0;
    begin(request);
    var end = new CompletableFuture<Long>();
    long start = System.nanoTime();
    movedAt = start;
    ended = end;
    return "{\"seconds\":" + (end.get() - start) / 1e9 + "}";
  }

  @Override
  public void nextTuple() {
    if (ended == null) {
      return;
    }
    long limit = Math.min(tuples, Math.min(emitted + TUPLES_PER_CALL, acked + mostPending));
    if (emitted >= limit) {
      pushIfStalled();
    }
    try {
      for (List<Object> tuple; emitted < limit && (tuple = tuple(emitted)) != null; ) {
        out.emit(tuple, emitted++);
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private void pushIfStalled() {
    long now = System.nanoTime();
    if (acked != ackedBefore) {
      ackedBefore = acked;
      movedAt = now;
    } else if (now - movedAt > STALL_NANOSECONDS && filler() instanceof List<Object> filler) {
      out.emit(filler, FILLER);
      fillers++;
      movedAt = now;
    }
  }

  @Override
  public void ack(Object id) {
    if (FILLER.equals(id)) {
      fillers--;
    } else {
      acked++;
    }
    if (acked == tuples && fillers == 0) {
      var end = ended;
      ended = null;
      end.complete(System.nanoTime());
    }
  }

  @Override
  public void fail(Object id) {
    throw new IllegalStateException("tuple " + id + " failed");
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields(fields));
  }
}
