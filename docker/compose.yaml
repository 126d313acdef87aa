# A Flink session cluster with two TaskManagers, each with its worker pool. See docs/flink.md.
name: flinkml-opt

# One service builds each image. Several builds of one tag at once can fail.
x-flink: &flink
  image: flinkml-opt-flink:0.1.0
  pull_policy: never
  user: flink
  init: true
  restart: unless-stopped

x-python: &python
  image: flinkml-opt:0.1.0
  pull_policy: never
  user: "10001"
  init: true
  volumes:
    - work:/work
    - ${DATA_DIR:-./data}:/data:ro

# A TaskManager and its workers talk over loopback, so they share a network namespace. As in a Kubernetes
# pod, an idle container holds it, and either of the two can restart without leaving the other behind.
x-host: &host
  <<: *flink
  entrypoint: [sleep, infinity]

x-taskmanager: &taskmanager
  <<: *flink
  command: [taskmanager]
  depends_on: [jobmanager]

x-pool: &pool
  <<: *python
  entrypoint: [python, -m, flinkml_opt.dataflow.engines.flink.pool]
  restart: unless-stopped

services:
  jobmanager:
    <<: *flink
    build: {context: .., dockerfile: docker/Dockerfile, target: flink}
    command: [jobmanager]
    ports:
      - 127.0.0.1:8081:8081
    healthcheck:
      # Healthy once both TaskManagers have joined, so that a driver sees all the slots.
      test: [CMD-SHELL, 'wget -qO- http://localhost:8081/overview | grep -q ''"taskmanagers":2''']
      interval: 2s
      retries: 60

  host-1: *host
  taskmanager-1:
    <<: *taskmanager
    network_mode: service:host-1
  pool-1:
    <<: *pool
    build: {context: .., dockerfile: docker/Dockerfile, target: worker}
    network_mode: service:host-1

  host-2: *host
  taskmanager-2:
    <<: *taskmanager
    network_mode: service:host-2
  pool-2:
    <<: *pool
    network_mode: service:host-2

  driver:
    <<: *python
    profiles: [driver]
    depends_on:
      jobmanager: {condition: service_healthy}
      taskmanager-1: {condition: service_started}
      taskmanager-2: {condition: service_started}
      pool-1: {condition: service_started}
      pool-2: {condition: service_started}

volumes:
  work:
