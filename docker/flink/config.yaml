# Flink's configuration, for the Compose cluster and for scripts/flink_cluster.py alike.
# The script overrides only addresses, ports and folders.

jobmanager.rpc.address: jobmanager
jobmanager.rpc.port: 6123
jobmanager.bind-host: 0.0.0.0
blob.server.port: 6124
rest.address: jobmanager
rest.port: 8081
rest.bind-address: 0.0.0.0
taskmanager.bind-host: 0.0.0.0
taskmanager.numberOfTaskSlots: 1
web.submit.enable: false

# The data and the arithmetic are in the Python workers. Flink moves only sums and weights.
jobmanager.memory.process.size: 1g
taskmanager.memory.process.size: 1536m
taskmanager.memory.managed.size: 0
taskmanager.memory.task.off-heap.size: 256m

# Every stage of a job holds a few buffers, and few of them are ever full.
taskmanager.memory.segment-size: 8kb

# Notice a dead TaskManager within seconds, so that a retry does not wait for it.
heartbeat.interval: 1s
heartbeat.timeout: 30s

# A busy TaskManager can take longer than the default 10 s to start the tasks of 40 stages.
pekko.ask.timeout: 60s

# A TaskManager that starts before the JobManager would wait ten seconds to try again.
cluster.registration.error-delay: 500ms

# Or the JobManager keeps the plan of every job of the last hour on its disk.
jobstore.max-capacity: 10
# And a TaskManager keeps every uploaded jar for two hours. In seconds.
blob.service.cleanup.interval: 30

# Jobs last seconds, too short for the optimising compiler to earn back its time. The
# JobManager reads a job's plan by recursion, and one of 40 stages overflows the default stack.
env.java.opts.all: >-
  -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xss4m
  --add-exports=java.base/sun.net.util=ALL-UNNAMED
  --add-exports=java.rmi/sun.rmi.registry=ALL-UNNAMED
  --add-exports=java.security.jgss/sun.security.krb5=ALL-UNNAMED
  --add-opens=java.base/java.io=ALL-UNNAMED
  --add-opens=java.base/java.lang=ALL-UNNAMED
  --add-opens=java.base/java.net=ALL-UNNAMED
  --add-opens=java.base/java.nio=ALL-UNNAMED
  --add-opens=java.base/java.time=ALL-UNNAMED
  --add-opens=java.base/java.util=ALL-UNNAMED
  --add-opens=java.base/java.util.concurrent=ALL-UNNAMED
  --add-opens=java.base/sun.nio.ch=ALL-UNNAMED
