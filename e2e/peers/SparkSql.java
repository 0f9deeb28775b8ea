import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import org.apache.spark.sql.*;

/**
 * Spark on loopback, with the warehouse in FOLDER as the catalog `lake`. Argument: FOLDER
 *
 * <p>Each line of input is a statement as a JSON string. It is answered by a line with its rows as `ok`, each cell as text, or with `error`.
 */
public class SparkSql {
    static List<Map<String, String>> run(SparkSession spark, String statement) {
        var result = spark.sql(statement);
        var names = result.columns();
        var texts = Arrays.stream(names).map(name -> functions.col("`" + name + "`").cast("string")).toArray(Column[]::new);
        var rows = new ArrayList<Map<String, String>>();
        for (Row row : result.select(texts).collectAsList()) {
            var cells = new TreeMap<String, String>();
            for (int at = 0; at < names.length; at++) {
                if (!row.isNullAt(at)) cells.put(names[at], row.getString(at));
            }
            rows.add(cells);
        }
        return rows;
    }

    public static void main(String[] args) throws Exception {
        var answers = new PrintStream(new FileOutputStream(FileDescriptor.out), true, StandardCharsets.UTF_8);
        System.setOut(System.err);
        var spark = SparkSession.builder()
            .master("local[1]")
            .config("spark.ui.enabled", "false")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.log.level", "WARN")
            .config("spark.sql.shuffle.partitions", "1")
            .config("spark.sql.session.timeZone", "UTC")
            .config("spark.sql.extensions", "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions")
            .config("spark.sql.catalog.lake", "org.apache.iceberg.spark.SparkCatalog")
            .config("spark.sql.catalog.lake.type", "hadoop")
            .config("spark.sql.catalog.lake.cache-enabled", "false")
            .config("spark.sql.catalog.lake.warehouse", "file://" + args[0])
            .getOrCreate();
        var json = new ObjectMapper();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                answers.println(json.writeValueAsString(Map.of("ok", run(spark, json.readValue(line, String.class)))));
            } catch (Exception error) {
                answers.println(json.writeValueAsString(Map.of("error", error + ", caused by " + error.getCause())));
            }
        }
        spark.stop();
    }
}
