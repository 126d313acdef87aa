<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds two jars for -Dflink.line=2.1 (or 2.2, 2.0 or 1.20). Beam's release pins Flink's and all others.
     job-server.jar   the job server, with a whole Flink inside
     beam-runner.jar  the part of it that a cluster lacks -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>flinkml-opt</groupId>
  <artifactId>job-server</artifactId>
  <version>1</version>

  <properties>
    <!-- Check the classes here that replace Beam's own whenever this changes. -->
    <beam.version>2.77.0</beam.version>
    <maven.compiler.source>11</maven.compiler.source>
    <maven.compiler.target>11</maven.compiler.target>
    <maven.compiler.proc>none</maven.compiler.proc>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <runner.line>${flink.line}</runner.line>
  </properties>

  <profiles>
    <!-- This Beam has no runner for Flink 2.2, so its runner for 2.1 is joined with Flink 2.2. -->
    <profile>
      <id>flink-2.2</id>
      <activation><property><name>flink.line</name><value>2.2</value></property></activation>
      <properties>
        <runner.line>2.1</runner.line>
        <flink.version>2.2.1</flink.version>
      </properties>
      <dependencyManagement>
        <dependencies>
          <dependency><groupId>org.apache.flink</groupId><artifactId>flink-core-api</artifactId><version>${flink.version}</version></dependency>
          <dependency><groupId>org.apache.flink</groupId><artifactId>flink-clients</artifactId><version>${flink.version}</version></dependency>
          <dependency><groupId>org.apache.flink</groupId><artifactId>flink-streaming-java</artifactId><version>${flink.version}</version></dependency>
          <dependency><groupId>org.apache.flink</groupId><artifactId>flink-core</artifactId><version>${flink.version}</version></dependency>
          <dependency><groupId>org.apache.flink</groupId><artifactId>flink-metrics-core</artifactId><version>${flink.version}</version></dependency>
          <dependency><groupId>org.apache.flink</groupId><artifactId>flink-runtime</artifactId><version>${flink.version}</version></dependency>
        </dependencies>
      </dependencyManagement>
    </profile>
  </profiles>

  <dependencies>
    <dependency>
      <groupId>org.apache.beam</groupId>
      <artifactId>beam-runners-flink-${runner.line}</artifactId>
      <version>${beam.version}</version>
      <exclusions>
        <!-- Python does all the reading and writing, so Java needs no cloud clients. -->
        <exclusion>
          <groupId>org.apache.beam</groupId>
          <artifactId>beam-sdks-java-extensions-google-cloud-platform-core</artifactId>
        </exclusion>
        <exclusion>
          <groupId>org.apache.beam</groupId>
          <artifactId>beam-sdks-java-harness</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-api</artifactId>
      <version>2.0.16</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.16</version>
    </dependency>
  </dependencies>

  <build>
    <sourceDirectory>src</sourceDirectory>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.4.2</version>
      </plugin>
      <plugin>
        <artifactId>maven-shade-plugin</artifactId>
        <version>3.6.0</version>
        <configuration>
          <createDependencyReducedPom>false</createDependencyReducedPom>
          <!-- Under names of their own, these classes and our three replacements serve no other job, even from lib/. -->
          <relocations>
            <relocation><pattern>org.apache.beam.runners</pattern><shadedPattern>flinkmlopt.beam.runners</shadedPattern></relocation>
            <relocation><pattern>org.apache.beam.sdk</pattern><shadedPattern>flinkmlopt.beam.sdk</shadedPattern></relocation>
            <!-- A serializable lambda is recognised by its signature, which is held as text. -->
            <relocation>
              <pattern>Lorg/apache/beam/(runners|sdk)/</pattern>
              <shadedPattern>Lflinkmlopt/beam/$1/</shadedPattern>
              <rawString>true</rawString>
            </relocation>
          </relocations>
          <filters>
            <filter>
              <artifact>org.apache.beam:*</artifact>
              <excludes>
                <exclude>org/apache/beam/runners/core/construction/SerializablePipelineOptions.class</exclude>
                <exclude>org/apache/beam/sdk/fn/IdGenerators.class</exclude>
                <exclude>org/apache/beam/sdk/fn/server/ServerFactory*.class</exclude>
                <!-- Native code would be unpacked and loaded anew by every job on a cluster. -->
                <exclude>META-INF/native/**</exclude>
              </excludes>
            </filter>
            <filter>
              <artifact>*:*</artifact>
              <excludes>
                <exclude>META-INF/*.SF</exclude>
                <exclude>META-INF/*.DSA</exclude>
                <exclude>META-INF/*.RSA</exclude>
                <exclude>META-INF/versions/**</exclude>
                <exclude>module-info.class</exclude>
              </excludes>
            </filter>
          </filters>
        </configuration>
        <executions>
          <execution>
            <id>job-server</id>
            <configuration>
              <outputFile>${output}/job-server.jar</outputFile>
              <transformers>
                <transformer implementation="org.apache.maven.plugins.shade.resource.ServicesResourceTransformer"/>
                <transformer implementation="org.apache.maven.plugins.shade.resource.ManifestResourceTransformer">
                  <mainClass>flinkmlopt.beam.runners.flink.FlinkMLJobServer</mainClass>
                  <manifestEntries>
                    <Add-Opens>java.base/java.lang java.base/java.nio java.base/java.util java.base/sun.nio.ch</Add-Opens>
                  </manifestEntries>
                </transformer>
              </transformers>
            </configuration>
          </execution>
          <execution>
            <id>beam-runner</id>
            <configuration>
              <outputFile>${output}/beam-runner.jar</outputFile>
              <artifactSet>
                <includes>
                  <include>org.apache.beam:*</include>
                  <include>com.fasterxml.jackson.core:*</include>
                  <include>io.github.classgraph:*</include>
                  <include>io.opentelemetry:*</include>
                  <include>joda-time:*</include>
                  <include>net.bytebuddy:*</include>
                </includes>
              </artifactSet>
              <transformers>
                <transformer implementation="org.apache.maven.plugins.shade.resource.ServicesResourceTransformer"/>
              </transformers>
            </configuration>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
