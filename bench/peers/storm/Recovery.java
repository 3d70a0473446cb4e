import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;

/** A steady trickle through three stages, each with a task in both workers. */
final class Recovery {
  private static final long PACE_NANOSECONDS = 2_000_000;

  private Recovery() {}

  static void build(TopologyBuilder builder) {
    builder.setSpout("numbers", new Trickle(), 2);
    builder.setBolt("relay", new Relays.Relay("n"), 2).shuffleGrouping("numbers");
    builder.setBolt("sink", new Relays.Relay("n"), 2).fieldsGrouping("relay", new Fields("n"));
  }

  /** A tuple's id is the time of its emission. */
  static final class Trickle extends BaseRichSpout {
    private transient SpoutOutputCollector out;
    private long lastEmitted;
    private volatile long lastAcked;

    @Override
    public void open(
        Map<String, Object> config, TopologyContext context, SpoutOutputCollector out) {
      this.out = out;
      Link.serve("spout", request -> awaitFreshAck());
    }

    private String awaitFreshAck() {
      for (long asked = System.nanoTime(); lastAcked < asked; ) {
        LockSupport.parkNanos(PACE_NANOSECONDS);
      }
      return "{}";
    }

    @Override
    public void nextTuple() {
      long now = System.nanoTime();
      if (now - lastEmitted >= PACE_NANOSECONDS) {
        lastEmitted = now;
        out.emit(new Values(now), now);
      }
    }

    @Override
    public void ack(Object id) {
      lastAcked = Math.max(lastAcked, (Long) id);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("n"));
    }
  }
}
