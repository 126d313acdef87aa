package org.apache.beam.runners.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.lang.management.ManagementFactory;
import java.net.URL;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.util.concurrent.CompletableFuture;
import javax.management.JMException;
import javax.management.ObjectName;
import org.apache.beam.model.pipeline.v1.RunnerApi;
import org.apache.beam.runners.flink.FlinkJobServerDriver.FlinkServerConfiguration;
import org.apache.beam.runners.jobsubmission.JobInvocation;
import org.apache.beam.runners.jobsubmission.JobInvoker;
import org.apache.beam.runners.fnexecution.provisioning.JobInfo;
import org.apache.beam.sdk.io.FileSystems;
import org.apache.beam.sdk.options.PipelineOptionsFactory;
import org.apache.beam.sdk.util.construction.PipelineOptionsTranslation;
import org.apache.beam.vendor.grpc.v1p69p0.com.google.protobuf.Struct;
import org.apache.beam.vendor.guava.v32_1_2_jre.com.google.common.util.concurrent.ListeningExecutorService;
import org.apache.flink.client.program.ClusterClient;
import org.apache.flink.client.program.MiniClusterClient;
import org.apache.flink.client.program.rest.RestClusterClient;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.GlobalConfiguration;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;

/**
 * Beam's job server, tied to one Flink for its whole life and to the process that started it.
 *
 * <p>It takes the arguments of Beam's server. A system property "flink.KEY" is a default for Flink's
 * setting KEY. When standard input closes, it cancels its jobs and exits; given a file name there, it
 * first saves its classes for a quicker next start. It stands in Beam's package because the runner's
 * result class is visible only there.
 */
public class FlinkMLJobServer extends JobInvoker {
  private final FlinkServerConfiguration arguments;
  private final CompletableFuture<ClusterClient<?>> flink;

  private FlinkMLJobServer(FlinkServerConfiguration arguments) {
    super("job-%d");
    this.arguments = arguments;
    this.flink = CompletableFuture.supplyAsync(this::connect);
  }

  public static void main(String[] args) {
    new Thread(() -> serve(args), "start").start();
    try {
      String archive = new BufferedReader(new InputStreamReader(System.in, UTF_8)).readLine();
      FlinkMLJob.cancelAll();
      if (archive != null) {
        saveLoadedClasses(archive);
      }
    } catch (Throwable e) {
      e.printStackTrace();
    }
    // Flink's shutdown hooks only tidy a temporary folder, which is removed whole.
    Runtime.getRuntime().halt(0);
  }

  private static void serve(String[] args) {
    try {
      FlinkServerConfiguration arguments = FlinkJobServerDriver.parseArgs(args);
      FlinkMLJobServer invoker = new FlinkMLJobServer(arguments);
      FileSystems.setDefaultPipelineOptions(PipelineOptionsFactory.as(FlinkPipelineOptions.class));
      String endpoint = FlinkJobServerDriver.fromConfig(arguments, () -> invoker).start();
      System.err.println("JobService started on " + endpoint);
    } catch (Throwable e) {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  private static void saveLoadedClasses(String archive) throws JMException {
    ManagementFactory.getPlatformMBeanServer()
        .invoke(
            new ObjectName("com.sun.management:type=DiagnosticCommand"),
            "vmCds",
            new Object[] {new String[] {"dynamic_dump", archive}},
            new String[] {String[].class.getName()});
  }

  @Override
  protected JobInvocation invokeWithExecutor(
      RunnerApi.Pipeline pipeline, Struct given, String token, ListeningExecutorService executor) {
    FlinkPipelineOptions options = PipelineOptionsTranslation.fromProto(given).as(FlinkPipelineOptions.class);
    // Beam's translation takes no more than HOST:PORT, and connects to nothing.
    options.setFlinkMaster(arguments.getFlinkMaster().replaceFirst("^https?://([^/]*).*", "$1"));
    options.setRunner(null);
    String name = options.getJobName();
    JobInfo info = JobInfo.create(name, name, token, PipelineOptionsTranslation.toProto(options));
    return new JobInvocation(
        info, executor, pipeline, new FlinkMLJob(options, arguments.getFlinkConfDir(), flink));
  }

  private ClusterClient<?> connect() {
    Configuration settings = new Configuration();
    for (String name : System.getProperties().stringPropertyNames()) {
      if (name.startsWith("flink.")) {
        settings.setString(name.substring("flink.".length()), System.getProperty(name));
      }
    }
    if (arguments.getFlinkConfDir() != null) {
      settings.addAll(GlobalConfiguration.loadConfiguration(arguments.getFlinkConfDir()));
    }
    try {
      return arguments.getFlinkMaster().startsWith("[")
          ? embedded(settings)
          : remote(settings, new URL(arguments.getFlinkMaster()));
    } catch (Exception e) {
      throw new IllegalStateException("Flink could not be started or reached", e);
    }
  }

  private static ClusterClient<?> embedded(Configuration settings) throws Exception {
    for (String key : new String[] {"jobmanager.bind-host", "taskmanager.bind-host", "rest.bind-address"}) {
      settings.setString(key, "127.0.0.1");
    }
    settings.setString("rest.bind-port", "0");
    MiniCluster cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setNumSlotsPerTaskManager(Integer.getInteger("flinkml.slots"))
                .build());
    cluster.start();
    return new MiniClusterClient(settings, cluster);
  }

  /** A URL, unlike a URI, may have an underscore in its host's name. */
  private static ClusterClient<?> remote(Configuration settings, URL master) throws Exception {
    // The client connects to the first of these addresses, and names the second in its TLS greeting.
    for (String prefix : new String[] {"rest.", "jobmanager.rpc."}) {
      settings.setString(prefix + "address", master.getHost());
      settings.setString(prefix + "port", Integer.toString(master.getPort()));
    }
    settings.setString("rest.path", master.getPath());
    boolean secure = master.getProtocol().equals("https");
    settings.setString("security.ssl.rest.enabled", Boolean.toString(secure));
    String authorities = System.getenv("SSL_CERT_FILE");
    boolean hasTruststore = settings.keySet().stream().anyMatch(key -> key.endsWith(".truststore"));
    if (secure && authorities != null && !hasTruststore) {
      trust(Path.of(authorities), settings);
    }
    return new RestClusterClient<>(settings, "session");
  }

  /** Trusts the certificates of a PEM file, as the driver does. Flink takes only a key store. */
  private static void trust(Path authorities, Configuration settings) throws Exception {
    KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
    store.load(null, null);
    Path file = Files.createTempFile("truststore", null);
    String password = "certificates-are-public";
    try (InputStream pem = Files.newInputStream(authorities);
        OutputStream out = Files.newOutputStream(file)) {
      for (Certificate each : CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
        store.setCertificateEntry("authority-" + store.size(), each);
      }
      store.store(out, password.toCharArray());
    }
    settings.setString("security.ssl.rest.truststore", file.toString());
    settings.setString("security.ssl.rest.truststore-password", password);
  }
}
