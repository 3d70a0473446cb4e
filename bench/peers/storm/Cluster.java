import java.net.InetSocketAddress;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.daemon.nimbus.Nimbus;
import org.apache.storm.daemon.supervisor.Supervisor;
import org.apache.storm.shade.org.apache.zookeeper.server.NIOServerCnxnFactory;
import org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.utils.NimbusClient;
import org.apache.storm.utils.Utils;

/** ZooKeeper, Nimbus and a supervisor in one process. The supervisor starts real workers. */
public final class Cluster {
  private static final int ZOOKEEPER_PORT = 2181;

  /** A session lasts for at most 20 of these. */
  private static final int TICK_MILLISECONDS = 180_000;

  private static int submitted;

  interface Daemon {
    void run() throws Exception;
  }

  public static void main(String[] args) throws Exception {
    Link.haltIfThisThreadFails();
    // By default, the DRPC server logs three lines for each call.
    System.setProperty("log4j.configurationFile", "conf/worker.xml");
    var data = Link.HOME.resolve("zookeeper").toFile();
    var listener = new NIOServerCnxnFactory();
    listener.configure(new InetSocketAddress("localhost", ZOOKEEPER_PORT), 0);
    listener.startup(new ZooKeeperServer(data, data, TICK_MILLISECONDS));
    start(() -> Nimbus.main(args));
    awaitNimbus(Utils.readStormConfig());
    Supervisor.main(args);
    Link.serve("main", Cluster::submit);
  }

  static void start(Daemon daemon) {
    Runnable run =
        () -> {
          Link.haltIfThisThreadFails();
          try {
            daemon.run();
          } catch (Exception error) {
            throw new IllegalStateException(error);
          }
        };
    new Thread(run).start();
  }

  private static void awaitNimbus(Map<String, Object> settings) throws InterruptedException {
    while (true) {
      try (var leader = NimbusClient.Builder.withConf(settings).build()) {
        return;
      } catch (RuntimeException notYet) {
        Thread.sleep(200);
      }
    }
  }

  /** The request: options for the workers' JVMs, their number, a topology, and its arguments. */
  private static String submit(String[] request) throws Exception {
    var config = new Config();
    var builder = new TopologyBuilder();
    int workers = Integer.parseInt(request[1]);
    config.put(Config.TOPOLOGY_WORKER_CHILDOPTS, request[0]);
    config.setNumWorkers(workers);
    if (request[2].equals("word-count") || request[2].equals("pass-through")) {
      favourThroughput(config, workers);
    }
    switch (request[2]) {
      case "word-count" -> WordCount.build(builder, workers, request[3]);
      case "pass-through" -> Relays.passThrough(builder);
      case "latency" -> Relays.latency(builder);
      case "multilang" -> Relays.multilang(builder, request[3], request[4]);
      case "recovery" -> Recovery.build(builder);
      case "drpc" -> Functions.build(builder, config);
      default -> throw new IllegalArgumentException("no such topology: " + request[2]);
    }
    StormSubmitter.submitTopology("job-" + submitted++, config, builder.createTopology());
    return "{}";
  }

  private static void favourThroughput(Config config, int workers) {
    // The network's thread never flushes such a batch, so the last tuples would not arrive.
    config.put(Config.TOPOLOGY_PRODUCER_BATCH_SIZE, workers == 1 ? 500 : 1);
    config.put(Config.TOPOLOGY_TRANSFER_BATCH_SIZE, 500);
    config.put(Config.TOPOLOGY_SPOUT_WAIT_PARK_MICROSEC, 500);
    config.put(Config.TOPOLOGY_BOLT_WAIT_PARK_MICROSEC, 500);
  }
}
