import java.util.List;
import java.util.Map;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.topology.IRichSpout;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** The topologies that are a source of numbers, a relay and a sink. */
final class Relays {
  private Relays() {}

  static void passThrough(TopologyBuilder builder) {
    chain(builder, new Payloads(), new Relay("n", "payload"), new Sink(false));
  }

  static void latency(TopologyBuilder builder) {
    chain(builder, new Paced(), new Relay("n", "due"), new Sink(true));
  }

  static void multilang(TopologyBuilder builder, String python, String script) {
    chain(builder, new Sentences(), new Pystorm(python, script), new Sink(false));
  }

  /** Tasks are dealt to workers in order of name, so with two, both hops cross between them. */
  private static void chain(
      TopologyBuilder builder, IRichSpout source, IRichBolt relay, Sink sink) {
    builder.setSpout("1-source", source);
    builder.setBolt("2-relay", relay).shuffleGrouping("1-source");
    builder.setBolt("3-sink", sink).shuffleGrouping("2-relay");
  }

  static final class Payloads extends Rounds {
    private byte[] payload;
    private boolean shared;

    Payloads() {
      super("n", "payload");
    }

    @Override
    void begin(String[] request) {
      payload = new byte[Integer.parseInt(request[2])];
      shared = Boolean.parseBoolean(request[3]);
    }

    @Override
    List<Object> tuple(long number) {
      return new Values(number, shared ? payload : payload.clone());
    }

    @Override
    List<Object> filler() {
      return new Values(-1L, new byte[0]);
    }
  }

  static final class Paced extends Rounds {
    private Schedule schedule;

    Paced() {
      super("n", "due");
    }

    @Override
    void begin(String[] request) {
      schedule = new Schedule();
    }

    @Override
    List<Object> tuple(long number) {
      long due = schedule.due(number);
      return due > System.nanoTime() ? null : new Values(number, due);
    }
  }

  static final class Sentences extends Rounds {
    Sentences() {
      super("n", "due", "line");
    }

    @Override
    List<Object> tuple(long number) {
      return new Values(number, 1_800_000_000_000_000L, "the quick brown fox");
    }
  }

  static final class Relay extends Stage {
    Relay(String... fields) {
      super(fields);
    }

    @Override
    public void execute(Tuple tuple) {
      out.emit(tuple, tuple.getValues());
      out.ack(tuple);
    }
  }

  static final class Pystorm extends ShellBolt implements IRichBolt {
    /** The spout times the round, so the script is told of no last tuple. */
    Pystorm(String python, String script) {
      super(python, script, "0", "false");
      changeChildCWD(false);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
      declarer.declare(new Fields("n", "line"));
    }

    @Override
    public Map<String, Object> getComponentConfiguration() {
      return null;
    }
  }

  static final class Sink extends Stage {
    private final boolean timed;
    private transient Tally tally;

    Sink(boolean timed) {
      this.timed = timed;
    }

    @Override
    void open() {
      tally = new Tally();
      Link.serve("sink", _ -> tally.report());
    }

    @Override
    public void execute(Tuple tuple) {
      long number = ((Number) tuple.getValue(0)).longValue();
      if (number >= 0) {
        tally.add(number);
      }
      if (timed && Schedule.counts(number)) {
        tally.time(tuple.getLong(1));
      }
      out.ack(tuple);
    }
  }
}
