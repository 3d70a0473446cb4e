use anyhow::{Result, ensure};
use squall_tests::{PostgresServer, Security};
use tokio_postgres::NoTls;

use super::{BATCH, LINE, batches, beside_client, run_bolt, timed};
use crate::Bench;
use crate::report::Row;

const RECORDS: u64 = 1_000_000;
const INSERT: &str = "INSERT INTO lines SELECT * FROM unnest($1::int8[], $2::text[])";
const UPSERT: &str = "INSERT INTO lines SELECT * FROM unnest($1::int8[], $2::text[]) \
    ON CONFLICT (n) DO UPDATE SET line = EXCLUDED.line";
const LOOKUP: &str = "SELECT n, line FROM unnest($1::int8[]) given (n) JOIN lines USING (n)";

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let postgres = PostgresServer::start(Security::Open);
    postgres.ask("CREATE TABLE lines (n int8 PRIMARY KEY, line text)");
    let bolt = |guarantee, count, name, with: &str| {
        let with = format!("url: '{}', table: lines, {with}", postgres.url());
        run_bolt(bench, guarantee, count, (name, &with))
    };
    let filling = |count: u64, fill: &dyn Fn() -> Result<f64>| {
        postgres.ask("TRUNCATE lines; CHECKPOINT");
        let seconds = fill()?;
        ensure!(
            postgres.ask("SELECT count(*) FROM lines") == count.to_string(),
            "rows are missing"
        );
        Ok(seconds)
    };
    let mut rows = Vec::new();
    for (name, guarantee, with, sql) in [
        ("postgres insert", "at-least-once", "columns: [n, line]", INSERT),
        ("postgres upsert", "at-least-once", "columns: [n, line], key: [n]", UPSERT),
        ("postgres insert, exactly once", "exactly-once", "columns: [n, line]", INSERT),
    ] {
        let ours = |count| filling(count, &|| bolt(guarantee, count, "postgres", with));
        let theirs = |count| filling(count, &|| alone(&postgres, sql, count));
        rows.push(beside_client(bench, (name, "tokio-postgres"), RECORDS, ours, theirs)?);
    }
    // No key comes twice, and with `fail`, the job ends only once each has been found.
    postgres.ask("ANALYZE lines");
    let with = "key: [n], fields: {found: line}, cache: false, missing: fail";
    let ours = |count| bolt("at-least-once", count, "postgres-lookup", with);
    let theirs = |count| alone(&postgres, LOOKUP, count);
    let names = ("postgres lookup, uncached", "tokio-postgres");
    rows.push(beside_client(bench, names, RECORDS, ours, theirs)?);
    Ok(rows)
}

/// One prepared statement for each batch, with arrays in the binary format.
fn alone(postgres: &PostgresServer, sql: &str, count: u64) -> Result<f64> {
    let work = async {
        let (client, driver) = tokio_postgres::connect(&postgres.url(), NoTls).await?;
        tokio::spawn(driver);
        let statement = client.prepare(sql).await?;
        for numbers in batches(count, BATCH) {
            let numbers = Vec::from_iter(numbers.map(|n| n as i64));
            if sql == LOOKUP {
                let rows = client.query(&statement, &[&numbers]).await?;
                let found = rows.iter().filter(|row| row.get::<_, &str>(1) == LINE);
                ensure!(found.count() == numbers.len(), "keys were not found");
            } else {
                client.execute(&statement, &[&numbers, &vec![LINE; numbers.len()]]).await?;
            }
        }
        Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(timed(|| runtime.block_on(work))?.1)
}
