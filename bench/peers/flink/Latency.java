import java.util.concurrent.locks.LockSupport;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.util.Collector;

/** A source and a clock in one task manager, and a relay in another, joined by TCP. */
final class Latency {
  private static final Tally TALLY = new Tally();

  private Latency() {}

  /** The request: how many tuples, and for how many milliseconds a buffer may wait. */
  static String run(Configuration config, String[] request) throws Exception {
    config.setString("minicluster.number-of-taskmanagers", "2");
    config.setString("taskmanager.numberOfTaskSlots", "1");
    var job = Cluster.environment(config).setParallelism(1);
    job.setBufferTimeout(Long.parseLong(request[2]));
    job.fromSequence(0, Long.parseLong(request[1]) - 1)
        .map(new Pace())
        .map(new Relay())
        .slotSharingGroup("other")
        .flatMap(new Clock())
        .slotSharingGroup("default");
    job.execute();
    return TALLY.report();
  }

  static final class Pace implements MapFunction<Long, Tuple2<Long, Long>> {
    private transient Schedule schedule;

    @Override
    public Tuple2<Long, Long> map(Long number) {
      schedule = number == 0 ? new Schedule() : schedule;
      long due = schedule.due(number);
      for (long early; (early = due - System.nanoTime()) > 0; ) {
        LockSupport.parkNanos(early);
      }
      return Tuple2.of(number, due);
    }
  }

  static final class Relay implements MapFunction<Tuple2<Long, Long>, Tuple2<Long, Long>> {
    @Override
    public Tuple2<Long, Long> map(Tuple2<Long, Long> event) {
      return event;
    }
  }

  static final class Clock implements FlatMapFunction<Tuple2<Long, Long>, Void> {
    @Override
    public void flatMap(Tuple2<Long, Long> event, Collector<Void> out) {
      TALLY.add(event.f0);
      if (Schedule.counts(event.f0)) {
        TALLY.time(event.f1);
      }
    }
  }
}
