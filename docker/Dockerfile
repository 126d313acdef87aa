# Two images, built from the repository's root:
#   docker build -f docker/Dockerfile --target worker -t flinkml-opt:0.1.0 .
#   docker build -f docker/Dockerfile --target flink -t flinkml-opt-flink:0.1.0 .

FROM python:3.11.9-slim-bookworm AS package
ENV FLINKML_OPT_CACHE=/opt/flinkml-opt
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless \
    && rm -rf /var/lib/apt/lists/*
COPY docker/constraints.txt pyproject.toml README.md /src/
COPY flinkml_opt /src/flinkml_opt
COPY pipelines /src/pipelines
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[s3,gcs,azure,delta,iceberg]" && rm -rf /src

FROM package AS jars
RUN apt-get update && apt-get install --yes --no-install-recommends openjdk-17-jdk-headless maven
RUN mkdir /flink-lib \
    && flinkml-opt job-server --flink_version 2.1 --flink_lib /flink-lib \
    && rm /opt/flinkml-opt/*/*.jsa

# The JobManager and the TaskManagers. With Beam's jar in lib/, a job uploads only its plan.
FROM flink:2.1.3-java17 AS flink
COPY --from=jars /flink-lib/ /opt/flink/lib/
COPY --chown=flink:flink docker/flink/ /opt/flink/conf/
USER flink
# The image's entry point writes this, and FLINK_PROPERTIES, into the configuration.
ENV JOB_MANAGER_RPC_ADDRESS=jobmanager

# The driver and the worker pools.
FROM package AS worker
COPY --from=jars /opt/flinkml-opt /opt/flinkml-opt
# The class archive fits only the very files that it was made from, so it is made here.
RUN flinkml-opt job-server --flink_version 2.1 \
    && useradd --uid 10001 --create-home trainer \
    && install --directory --owner trainer --group trainer /work
USER 10001
WORKDIR /work
ENTRYPOINT ["flinkml-opt"]
