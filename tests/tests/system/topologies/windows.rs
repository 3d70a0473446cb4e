use squall_tests::squall;

#[test]
fn the_example_ranks_the_words_of_each_window() {
    let chat = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/top-words/chat.txt");
    let output = squall!().ok(&["run", env!("CARGO_BIN_EXE_top-words-under-test"), "--", chat]);
    let wanted = [
        r#"{"end":5000,"words":["rain 2","again 1","soon 1"]}"#,
        r#"{"end":10000,"words":["rain 3","wind 2","again 1"]}"#,
        r#"{"end":15000,"words":["wind 2","after 1","and 1"]}"#,
        r#"{"end":20000,"words":["after 1","sun 1","wind 1"]}"#,
    ];
    assert_eq!(Vec::from_iter(output.lines()), wanted);
}

#[test]
fn a_manifest_joins_two_files_and_aggregates_the_matches() {
    let user = squall!();
    let orders = [(1, 10, 100), (2, 5, 900), (3, 7, 1500)];
    let orders =
        orders.map(|(id, price, at)| format!(r#"{{"id":{id},"price":{price},"at":{at}}}"#));
    user.write("job/orders.jsonl", orders.join("\r\n"));
    user.write("job/payments.jsonl", r#"{"order":2,"fee":1,"at":"1970-01-01T00:00:00.95Z"}"#);
    let manifest = "
name: takings
workers: 2
spouts:
  a: {use: file, with: {path: orders.jsonl}}
  b: {use: file, with: {path: payments.jsonl}}
bolts:
  orders: {use: json, with: {fields: [id, price, at]}, event_time: {field: at}, inputs: [{from: a}]}
  payments: {use: json, with: {fields: [order, fee, at]}, event_time: {field: at}, inputs: [{from: b}]}
  paid:
    use: join
    with: {kind: left, length: 1s, time: at, select: [at, orders.price, fee]}
    parallelism: 2
    inputs: [{from: orders, grouping: fields, by: [id]}, {from: payments, grouping: fields, by: [order]}]
  sums:
    use: window
    with: {length: 1s, time: at, aggregate: {n: count, mean: {mean: price}, fees: {sum: fee}}}
    inputs: [{from: paid, grouping: global}]
  out: {use: print, inputs: [{from: sums}]}";
    let output = user.ok(&["run", &user.write("job/job.yaml", manifest)]);
    let wanted = [
        r#"{"start":0,"end":1000,"n":2,"mean":7.5,"fees":1}"#,
        r#"{"start":1000,"end":2000,"n":1,"mean":7.0,"fees":null}"#,
    ];
    assert_eq!(Vec::from_iter(output.lines()), wanted);

    let untimed = manifest.replace("event_time: {field: at}, ", "");
    let error = user.fails(&["check", &user.write("job/job.yaml", untimed)]);
    assert!(error.contains("nothing closes its windows"), "{error}");
}
