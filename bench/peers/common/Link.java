import java.io.BufferedReader;
import java.io.IOException;
import java.io.Writer;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;

/** A connection to the benchmark, which asks in lines of tab-separated words and reads JSON. */
final class Link {
  /** A directory that lasts as long as the peer. */
  static final Path HOME = Path.of(System.getenv("BENCH_HOME"));

  interface Handler {
    String answer(String[] request) throws Exception;
  }

  private Link() {}

  /** Answers on a thread of its own. A failure ends the process, and so the connection. */
  static void serve(String role, Handler handler) {
    Runnable serve =
        () -> {
          try (var channel = SocketChannel.open(UnixDomainSocketAddress.of(HOME.resolve("link")))) {
            var in = new BufferedReader(Channels.newReader(channel, StandardCharsets.UTF_8));
            var out = Channels.newWriter(channel, StandardCharsets.UTF_8);
            say(out, role);
            for (String line; (line = in.readLine()) != null; ) {
              say(out, handler.answer(line.split("\t")));
            }
          } catch (Throwable error) {
            halt(error);
          }
        };
    new Thread(serve, "link").start();
  }

  /** Otherwise a daemon's threads would keep a process that has failed alive. */
  static void haltIfThisThreadFails() {
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> halt(error));
  }

  private static void halt(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
  }

  private static void say(Writer out, String line) throws IOException {
    out.write(line + "\n");
    out.flush();
  }
}
