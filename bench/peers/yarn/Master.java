import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.hadoop.service.Service;
import org.apache.hadoop.yarn.api.records.ContainerLaunchContext;
import org.apache.hadoop.yarn.api.records.FinalApplicationStatus;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.client.api.AMRMClient;
import org.apache.hadoop.yarn.client.api.AMRMClient.ContainerRequest;
import org.apache.hadoop.yarn.client.api.NMClient;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** The least application master: it runs a script in each of so many containers. */
public final class Master {
  private static final int LAUNCHERS = 8;

  /**
   * The arguments: how many tasks, their script, and perhaps "once", to end after starting them.
   */
  public static void main(String[] args) throws Exception {
    var config = new YarnConfiguration();
    AMRMClient<ContainerRequest> manager = AMRMClient.createAMRMClient();
    var nodes = NMClient.createNMClient();
    for (Service client : List.of(manager, nodes)) {
      client.init(config);
      client.start();
    }
    manager.registerApplicationMaster("localhost", 0, "");

    int tasks = Integer.parseInt(args[0]);
    var request = new ContainerRequest(Resource.newInstance(64, 1), null, null, Priority.UNDEFINED);
    for (int task = 0; task < tasks; task++) {
      manager.addContainerRequest(request);
    }
    var launchers = Executors.newFixedThreadPool(LAUNCHERS);
    var launches = new ArrayList<Future<?>>();
    for (; launches.size() < tasks; Thread.sleep(10)) {
      for (var container : manager.allocate(0).getAllocatedContainers()) {
        var environment = Map.of("TASK_INDEX", Integer.toString(launches.size()));
        var command = List.of("/bin/sh " + args[1]);
        var task = ContainerLaunchContext.newInstance(null, environment, command, null, null, null);
        launches.add(launchers.submit(() -> nodes.startContainer(container, task)));
      }
    }
    for (var launch : launches) {
      launch.get();
    }
    if (args.length > 2) {
      manager.unregisterApplicationMaster(FinalApplicationStatus.SUCCEEDED, "", "");
      System.exit(0);
    }
    Thread.currentThread().join();
  }
}
