"""Settings for a JVM and a Flink that live for seconds and move little data."""

# Flink copies a job's plan by recursion, as deep as its chain of stages is long.
STACK_BYTES = 4 << 20

JVM_FLAGS = (
    # The optimising compiler would not earn back its time, and takes it from the workers' cores.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    # The classes come from one pinned build, and checking them again takes a tenth of the start.
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-Xms256m",
    f"-Xss{STACK_BYTES}",
    "-XX:MaxRAMPercentage=40",
    "-XX:MetaspaceSize=256m",
    "-XX:+ExitOnOutOfMemoryError",
    # Its file in /tmp would outlive a kill.
    "-XX:-UsePerfData",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
)

# Every stage is up to five Flink tasks for each slot, each with a thread, and all start at once.
MOST_STAGES = 40
_TASKS_PER_STAGE = 5
_BUFFER_BYTES = 4096


def flink_settings(slots: int) -> dict[str, str]:
    """Defaults for Flink's configuration: of an embedded Flink, or with no slots, of a cluster's client."""
    if not slots:
        return {"rest.retry.max-attempts": "5", "rest.retry.delay": "1s"}
    # A task needs a buffer for each task that it feeds, and a few more. Flink allocates all at its start.
    buffers = MOST_STAGES * _TASKS_PER_STAGE * slots * (slots + 8)
    network = f"{min(max(buffers * _BUFFER_BYTES, 32 << 20), 2 << 30)}b"
    return {
        "taskmanager.memory.segment-size": f"{_BUFFER_BYTES}b",
        "taskmanager.memory.network.min": network,
        "taskmanager.memory.network.max": network,
        "web.submit.enable": "false",
        "classloader.check-leaked-classloader": "false",
        # Nothing in one JVM can go missing, but all of it can be starved by a busy machine.
        "heartbeat.timeout": "1h",
        "pekko.ask.timeout": "10min",
    }
