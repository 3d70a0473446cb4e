import java.nio.file.Path;
import java.util.EnumSet;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.service.Service;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.NodeState;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.YarnApplicationState;
import org.apache.hadoop.yarn.client.api.YarnClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;

/** A resource manager, a node manager and a client that is already connected, in one process. */
public final class Cluster {
  private static final Path ARCHIVE = Link.HOME.resolve("master.jsa");
  private static final YarnClient CLIENT = YarnClient.createYarnClient();
  private static ApplicationId running;

  public static void main(String[] args) throws Exception {
    Link.haltIfThisThreadFails();
    DefaultMetricsSystem.setMiniClusterMode(true);
    for (Service service : List.of(new ResourceManager(), new NodeManager(), CLIENT)) {
      service.init(new YarnConfiguration());
      service.start();
    }
    while (CLIENT.getNodeReports(NodeState.RUNNING).isEmpty()) {
      Thread.sleep(50);
    }
    Link.serve("main", Cluster::answer);
  }

  private static String answer(String[] request) throws Exception {
    switch (request[0]) {
      case "rehearse" -> rehearse();
      case "submit" -> submit("-XX:SharedArchiveFile=" + ARCHIVE, request[1] + " " + request[2]);
      case "kill" -> CLIENT.killApplication(running);
      default -> throw new IllegalArgumentException("no such request: " + request[0]);
    }
    return "{}";
  }

  /** Leaves an archive of the master's classes, from which later masters start faster. */
  private static void rehearse() throws Exception {
    submit("-Xlog:disable -XX:ArchiveClassesAtExit=" + ARCHIVE, "1 /dev/null once");
    var ends = EnumSet.of(YarnApplicationState.FINISHED, YarnApplicationState.FAILED);
    while (!ends.contains(CLIENT.getApplicationReport(running).getYarnApplicationState())) {
      Thread.sleep(200);
    }
    // The application is reported finished before its master's JVM has ended.
    for (var master : ProcessHandle.current().children().toList()) {
      master.onExit().get();
    }
    if (!ARCHIVE.toFile().exists()) {
      throw new IllegalStateException(CLIENT.getApplicationReport(running).getDiagnostics());
    }
  }

  private static void submit(String options, String arguments) throws Exception {
    String command =
        "%s/bin/java -Xmx128m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 %s Master %s >>%s/log 2>&1"
            .formatted(System.getProperty("java.home"), options, arguments, Link.HOME);
    var environment = Map.of("CLASSPATH", System.getProperty("java.class.path"));
    var application = CLIENT.createApplication().getApplicationSubmissionContext();
    application.setResource(Resource.newInstance(256, 1));
    application.setMaxAppAttempts(1);
    application.setAMContainerSpec(
        ContainerLaunchContext.newInstance(null, environment, List.of(command), null, null, null));
    running = CLIENT.submitApplication(application);
  }
}
