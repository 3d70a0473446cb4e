//! Why a Java class cannot run, and what to use instead.

/// A word in a class's name, and the built-in that does the same job. The first match counts.
const SPOUTS: &[(&str, &str)] = &[
    ("kafka", "kafka"),
    ("redis", "redis"),
    ("rabbit", "rabbitmq"),
    ("amqp", "rabbitmq"),
    ("hdfs", "file"),
    ("file", "file"),
    ("testword", "generate"),
    ("random", "generate"),
];
const BOLTS: &[(&str, &str)] = &[
    ("kafka", "kafka"),
    ("redis", "redis"),
    ("rabbit", "rabbitmq"),
    ("amqp", "rabbitmq"),
    ("jdbc", "postgres"),
    ("hdfs", "file"),
    ("join", "join"),
    ("window", "window"),
    ("count", "count"),
    ("split", "split"),
    ("filter", "filter"),
    ("loginfo", "print"),
    ("print", "print"),
];

pub fn refuse_component(role: &str, name: &str, class: Option<&str>) -> String {
    let simple_name = class.and_then(|class| class.rsplit('.').next()).unwrap_or_default();
    let (simple_name, known) =
        (simple_name.to_lowercase(), if role == "spout" { SPOUTS } else { BOLTS });
    let advice = match known.iter().find(|(word, _)| simple_name.contains(word)) {
        Some((_, builtin)) => format!("the nearest built-in is `use: {builtin}`, in a manifest"),
        None => "write it as a multilang program, or in Rust".to_owned(),
    };
    format!("{role} `{name}` is {}, which Squall cannot run: {advice}", describe(class))
}

pub fn refuse_grouping(bolt: &str, from: &str, class: Option<&str>) -> String {
    let advice = match class {
        Some(class) if class.contains("PartialKey") => "a manifest has `grouping: partial-key`",
        _ => "group by fields, or emit directly",
    };
    let class = describe(class);
    format!("the grouping from `{from}` to `{bolt}` is {class}, which Squall cannot run: {advice}")
}

fn describe(class: Option<&str>) -> String {
    class.map_or("a serialized Java object".to_owned(), |class| format!("the Java class {class}"))
}
