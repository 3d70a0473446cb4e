import java.util.ArrayList;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import org.apache.storm.Config;
import org.apache.storm.daemon.drpc.DRPC;
import org.apache.storm.daemon.drpc.DRPCThrift;
import org.apache.storm.drpc.DRPCSpout;
import org.apache.storm.drpc.ReturnResults;
import org.apache.storm.generated.DistributedRPC;
import org.apache.storm.generated.DistributedRPCInvocations;
import org.apache.storm.metric.StormMetricsRegistry;
import org.apache.storm.security.auth.ThriftConnectionType;
import org.apache.storm.security.auth.ThriftServer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;
import org.apache.storm.utils.DRPCClient;
import org.apache.storm.utils.Utils;

/** Storm's DRPC server, a topology whose function reads a key, and its callers. */
final class Functions {
  private Functions() {}

  static void build(TopologyBuilder builder, Config config) throws InterruptedException {
    var settings = Utils.readStormConfig();
    var service = new DRPCThrift(new DRPC(new StormMetricsRegistry(), settings));
    var calls = new DistributedRPC.Processor<>(service);
    var invocations = new DistributedRPCInvocations.Processor<>(service);
    start(new ThriftServer(settings, calls, ThriftConnectionType.DRPC));
    start(new ThriftServer(settings, invocations, ThriftConnectionType.DRPC_INVOCATIONS));
    Link.serve("caller", request -> call(settings, request));

    config.setNumAckers(0);
    config.put(Config.TOPOLOGY_SPOUT_WAIT_PARK_MICROSEC, 0);
    config.put(Config.TOPOLOGY_BOLT_WAIT_PARK_MICROSEC, 20);
    builder.setSpout("requests", new DRPCSpout("get"));
    builder.setBolt("get", new Get()).fieldsGrouping("requests", new Fields("args"));
    builder.setBolt("answer", new ReturnResults()).shuffleGrouping("get");
  }

  private static void start(ThriftServer server) throws InterruptedException {
    Cluster.start(server::serve);
    while (!server.isServing()) {
      Thread.sleep(10);
    }
  }

  /** The request: how many callers, and how many calls each makes. Only the first is timed. */
  private static String call(Map<String, Object> settings, String[] request) throws Exception {
    int callers = Integer.parseInt(request[0]);
    int calls = Integer.parseInt(request[1]);
    var tally = new Tally();
    var work = new ArrayList<Callable<Void>>();
    var clients = new ArrayList<DRPCClient>();
    for (int caller = 0; caller < callers; caller++) {
      var client = DRPCClient.getConfiguredClient(settings);
      var timed = clients.isEmpty();
      clients.add(client);
      work.add(() -> {
        for (int call = 0; call < calls; call++) {
          long start = System.nanoTime();
          String answer = client.execute("get", "0");
          if (!answer.equals("1")) {
            throw new IllegalStateException("a wrong answer: " + answer);
          } else if (timed) {
            tally.time(start);
          }
        }
        return null;
      });
    }
    var threads = Executors.newFixedThreadPool(callers);
    long start = System.nanoTime();
    for (var caller : threads.invokeAll(work)) {
      caller.get();
    }
    double seconds = (System.nanoTime() - start) / 1e9;
    threads.shutdown();
    clients.forEach(DRPCClient::close);
    return "{\"seconds\":" + seconds + ",\"times\":" + tally.report() + "}";
  }

  static final class Get extends Stage {
    private final Map<Long, Long> counts = Collections.singletonMap(0L, 1L);

    Get() {
      super("result", "return-info");
    }

    @Override
    void open() {
      Link.serve("sink", request -> "{}");
    }

    @Override
    public void execute(Tuple request) {
      long count = counts.getOrDefault(Long.parseLong(request.getString(0)), 0L);
      out.emit(new Values(Long.toString(count), request.getValue(1)));
    }
  }
}
