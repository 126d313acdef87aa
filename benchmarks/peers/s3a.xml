<?xml version="1.0" encoding="UTF-8"?>
<!-- Hadoop's S3 connector, for Spark. Its version is that of the Hadoop in PySpark. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>flinkml-opt</groupId>
  <artifactId>s3a</artifactId>
  <version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-aws</artifactId><version>3.5.0</version></dependency>
  </dependencies>
</project>
