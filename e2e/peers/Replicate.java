import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.StatementSet;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/**
 * Copies sysbench's four tables by Flink CDC, and follows them until it is killed.
 *
 * <p>Arguments: the source's port, the sink's port and schema, the password, and a checkpoint to resume from, if any.
 */
public class Replicate {
    private static final String COLUMNS = "id INT NOT NULL, k INT, c STRING, pad STRING, PRIMARY KEY (id) NOT ENFORCED";

    public static void main(String[] args) {
        String sourcePort = args[0], sinkPort = args[1], schema = args[2];
        String account = "'username' = 'cdc', 'password' = '" + args[3] + "'";
        Configuration settings = settings();
        if (args.length > 4) {
            settings.setString("execution.state-recovery.path", "file://" + args[4]);
        }
        StreamTableEnvironment tables =
            StreamTableEnvironment.create(StreamExecutionEnvironment.createLocalEnvironment(2, settings));
        // One reader of the log for all four tables.
        tables.executeSql("""
            CREATE TABLE source (origin STRING METADATA FROM 'table_name' VIRTUAL, %s) WITH (
              'connector' = 'mysql-cdc', 'hostname' = '127.0.0.1', 'port' = '%s', %s,
              'database-name' = 'sbtest', 'table-name' = 'sbtest[1-4]', 'server-id' = '70000-70009',
              'server-time-zone' = 'UTC', 'scan.incremental.snapshot.chunk.size' = '32768',
              'scan.snapshot.fetch.size' = '8192', 'jdbc.properties.useSSL' = 'false',
              'jdbc.properties.allowPublicKeyRetrieval' = 'true', 'debezium.max.batch.size' = '8192',
              'debezium.max.queue.size' = '32768', 'debezium.poll.interval.ms' = '50')
            """.formatted(COLUMNS, sourcePort, account));
        StatementSet inserts = tables.createStatementSet();
        for (int number = 1; number <= 4; number++) {
            String table = "sbtest" + number;
            tables.executeSql("""
                CREATE TABLE %s (%s) WITH ('connector' = 'jdbc', %s, 'table-name' = '%1$s',
                  'url' = 'jdbc:mysql://127.0.0.1:%s/%s?rewriteBatchedStatements=true&useSSL=false&allowPublicKeyRetrieval=true',
                  'sink.buffer-flush.max-rows' = '5000', 'sink.buffer-flush.interval' = '500 ms')
                """.formatted(table, COLUMNS, account, sinkPort, schema));
            inserts.addInsertSql("INSERT INTO %s SELECT id, k, c, pad FROM source WHERE origin = '%1$s'".formatted(table));
        }
        try {
            inserts.execute().await();
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        System.exit(1);
    }

    private static Configuration settings() {
        String folder = System.getProperty("user.dir");
        Configuration settings = new Configuration();
        for (String key : new String[] {"rest.address", "rest.bind-address", "jobmanager.rpc.address",
                "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host"}) {
            settings.setString(key, "127.0.0.1");
        }
        String[][] options = {
            {"rest.bind-port", "0"},
            {"io.tmp.dirs", folder},
            // A failure must not hide in a timed run.
            {"restart-strategy.type", "none"},
            {"pekko.ask.timeout", "5 min"},
            {"heartbeat.timeout", "300000"},
            {"pipeline.object-reuse", "true"},
            // The log is not read until a checkpoint follows the copy.
            {"execution.checkpointing.interval", "3 s"},
            {"execution.checkpointing.dir", "file://" + folder + "/checkpoints"},
            {"execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION"},
            // The shuffle brings the log's rows to both writers of a table, and keeps each key in order.
            {"table.exec.sink.keyed-shuffle", "FORCE"},
            {"table.exec.sink.upsert-materialize", "NONE"},
            {"table.exec.uid.generation", "ALWAYS"},
            {"table.local-time-zone", "UTC"},
        };
        for (String[] option : options) {
            settings.setString(option[0], option[1]);
        }
        return settings;
    }
}
