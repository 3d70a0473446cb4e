import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.attribute.PosixFilePermissions;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

/** Maven has no native library for Hadoop, which would otherwise fork a chmod for every file. */
public final class LocalFiles extends DelegateToFileSystem {
  public LocalFiles(URI uri, Configuration config) throws IOException, URISyntaxException {
    super(uri, new WithoutForks(), config, "file", false);
  }

  @Override
  public int getUriDefaultPort() {
    return -1;
  }

  static final class WithoutForks extends RawLocalFileSystem {
    @Override
    public void setPermission(Path path, FsPermission permission) throws IOException {
      var mode = PosixFilePermissions.fromString(permission.toString());
      Files.setPosixFilePermissions(pathToFile(path).toPath(), mode);
    }
  }
}
