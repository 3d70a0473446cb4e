import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Runs a job for each request. All are in this one process, so its compiled code stays warm. */
public final class Cluster {
  public static void main(String[] args) {
    Link.serve("main", Cluster::run);
  }

  private static String run(String[] request) throws Exception {
    var config = GlobalConfiguration.loadConfiguration(Link.HOME.resolve("conf").toString());
    config.setString("io.tmp.dirs", Link.HOME.toString());
    config.setString("taskmanager.memory.network.min", System.getProperty("network.buffers"));
    config.setString("taskmanager.memory.network.max", System.getProperty("network.buffers"));
    return switch (request[0]) {
      case "word-count" -> WordCount.run(config, request);
      case "latency" -> Latency.run(config, request);
      case "ad-analytics" -> AdAnalytics.run(config, request);
      default -> throw new IllegalArgumentException("no such job: " + request[0]);
    };
  }

  static void checkpointEverySecond(Configuration config) {
    config.setString("execution.checkpointing.interval", "1 s");
    config.setString("execution.checkpointing.dir", Link.HOME.resolve("state").toUri().toString());
  }

  static StreamExecutionEnvironment environment(Configuration config) {
    return StreamExecutionEnvironment.getExecutionEnvironment(config);
  }
}
