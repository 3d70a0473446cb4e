import com.fasterxml.jackson.core.JsonFactory;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import redis.clients.jedis.Jedis;

/** The job of {@code examples/ad-analytics}: each campaign's views, in windows of ten seconds. */
public final class AdAnalytics {
  private AdAnalytics() {}

  /** The request: Kafka's address, and Redis's URL. */
  static String run(Configuration config, String[] request) throws Exception {
    var redis = URI.create(request[2]);
    var events =
        KafkaSource.<Event>builder()
            .setBootstrapServers(request[1])
            .setTopics("ad-events")
            .setGroupId("flink")
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setBounded(OffsetsInitializer.latest())
            .setValueOnlyDeserializer(new Parse())
            .setProperty("max.poll.records", "10000")
            .setProperty("receive.buffer.bytes", "-1")
            .setProperty("check.crcs", "false")
            .setProperty("register.consumer.metrics", "false")
            .build();
    var watermarks =
        WatermarkStrategy.<Event>forBoundedOutOfOrderness(Duration.ofSeconds(1))
            .withTimestampAssigner((event, sent) -> event.time);
    Cluster.checkpointEverySecond(config);
    var job = Cluster.environment(config);
    job.fromSource(events, watermarks, "events")
        .filter(event -> event.type.equals("view"))
        .map(new Campaign(redis))
        .keyBy(campaign -> campaign)
        .window(TumblingEventTimeWindows.of(Duration.ofSeconds(10)))
        .aggregate(new Count(), new Label())
        .sinkTo(new Store(redis));
    job.execute();
    return "{}";
  }

  public static final class Event {
    public String ad;
    public String type;
    public long time;
  }

  /** Builds no tree, and no strings for the fields that the job does not use. */
  static final class Parse extends AbstractDeserializationSchema<Event> {
    private static final JsonFactory JSON = new JsonFactory();

    @Override
    public Event deserialize(byte[] message) throws IOException {
      var event = new Event();
      try (var parser = JSON.createParser(message)) {
        parser.nextToken();
        for (String field; (field = parser.nextFieldName()) != null; ) {
          parser.nextToken();
          switch (field) {
            case "ad_id" -> event.ad = parser.getText();
            case "event_type" -> event.type = parser.getText();
            case "event_time" -> event.time = parser.getLongValue();
            default -> parser.skipChildren();
          }
        }
      }
      return event;
    }
  }

  static final class Campaign extends RichMapFunction<Event, String> {
    private final URI url;
    private final Map<String, String> cache = new HashMap<>();
    private transient Jedis redis;

    Campaign(URI url) {
      this.url = url;
    }

    @Override
    public void open(OpenContext context) {
      redis = new Jedis(url);
    }

    @Override
    public String map(Event view) {
      return cache.computeIfAbsent(view.ad, ad -> Objects.requireNonNull(redis.get("ad:" + ad)));
    }

    @Override
    public void close() {
      redis.close();
    }
  }

  static final class Count implements AggregateFunction<String, Long, Long> {
    @Override
    public Long createAccumulator() {
      return 0L;
    }

    @Override
    public Long add(String campaign, Long views) {
      return views + 1;
    }

    @Override
    public Long getResult(Long views) {
      return views;
    }

    @Override
    public Long merge(Long some, Long others) {
      return some + others;
    }
  }

  /** The campaign, the start of the window, and the views. */
  static final class Label
      implements WindowFunction<Long, Tuple3<String, Long, Long>, String, TimeWindow> {
    @Override
    public void apply(
        String campaign,
        TimeWindow window,
        Iterable<Long> views,
        Collector<Tuple3<String, Long, Long>> out) {
      out.collect(Tuple3.of(campaign, window.getStart(), views.iterator().next()));
    }
  }

  /** Pipelines its writes, and waits for them at each checkpoint. */
  record Store(URI url) implements Sink<Tuple3<String, Long, Long>> {
    @Override
    public SinkWriter<Tuple3<String, Long, Long>> createWriter(WriterInitContext context) {
      var redis = new Jedis(url);
      var pipeline = redis.pipelined();
      return new SinkWriter<>() {
        @Override
        public void write(Tuple3<String, Long, Long> views, Context context) {
          pipeline.hset("views:" + views.f0, views.f1.toString(), views.f2.toString());
        }

        @Override
        public void flush(boolean last) {
          pipeline.sync();
        }

        @Override
        public void close() {
          redis.close();
        }
      };
    }
  }
}
