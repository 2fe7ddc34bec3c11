import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.util.FileUtils;

/** Runs SQL files on a cluster inside this process. A SET also defines ${its.key} from there on. */
public final class Job {
  private static final Pattern SET = Pattern.compile("(?s)SET '(.+?)' = '(.*)'");
  private static final Pattern VARIABLE = Pattern.compile("\\$\\{(.+?)}");

  private Job() {}

  /** Takes the files. Their INSERTs run as one job. */
  public static void main(String[] files) throws Exception {
    Path scratch = Files.createTempDirectory("flink-peer");
    Runtime.getRuntime()
        .addShutdownHook(new Thread(() -> FileUtils.deleteDirectoryQuietly(scratch.toFile())));
    Map<String, String> settings = new HashMap<>();
    settings.put("peer.scratch", scratch.toString());
    settings.put("peer.url", jdbcUrl(URI.create(System.getenv("TALENT_SYNC_DATABASE_URL"))));
    settings.put("peer.brokers", System.getenv("TALENT_SYNC_BROKERS"));
    settings.put("peer.prefix", System.getenv("TALENT_SYNC_TOPIC_PREFIX"));

    List<String> statements = new ArrayList<>();
    for (String file : files) {
      for (String text : Files.readString(Path.of(file)).replaceAll("--.*", "").split(";\\s*\n")) {
        String statement = VARIABLE.matcher(text.strip())
            .replaceAll(name -> Matcher.quoteReplacement(settings.get(name.group(1))));
        Matcher set = SET.matcher(statement);
        if (set.matches()) {
          settings.put(set.group(1), set.group(2).replace("''", "'"));
        } else if (!statement.isEmpty()) {
          statements.add(statement);
        }
      }
    }
    // Flink logs its settings, and ours may hold a password.
    settings.keySet().removeIf(key -> key.startsWith("peer."));

    TableEnvironment tables = TableEnvironment.create(Configuration.fromMap(settings));
    var inserts = tables.createStatementSet();
    for (String statement : statements) {
      if (statement.startsWith("INSERT")) {
        inserts.addInsertSql(statement);
      } else {
        tables.executeSql(statement);
      }
    }
    TableResult job = inserts.execute();
    Newest.OPENED.thenRun(() -> System.out.println("ready"));
    job.await();
  }

  /** JDBC wants the database in the path, and the user and password in the query. */
  private static String jdbcUrl(URI url) {
    String query = url.getRawQuery() == null ? "" : url.getRawQuery();
    Matcher name = Pattern.compile(".*\\bdbname=([^&]*)").matcher(query);
    String path = name.find() ? "/" + name.group(1) : url.getRawPath();
    if (url.getRawUserInfo() != null) {
      query += "&user=" + url.getRawUserInfo().replaceFirst(":", "&password=").replace("+", "%2B");
    }
    String server = url.getRawAuthority().replaceFirst(".*@", "");
    return "jdbc:postgresql://" + server + path + "?" + query;
  }
}
