import java.util.Map;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.tuple.Fields;

/** What every bolt here has in common. */
abstract class Stage extends BaseRichBolt {
  private final String[] fields;
  transient OutputCollector out;

  Stage(String... fields) {
    this.fields = fields;
  }

  void open() {}

  @Override
  public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector out) {
    this.out = out;
    open();
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declare(new Fields(fields));
  }
}
