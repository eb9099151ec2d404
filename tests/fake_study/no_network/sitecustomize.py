"""On PYTHONPATH, this notes and blocks every connection and name lookup of each Python process."""

import atexit
import os
import sys

EVENTS = ("connect", "sendto", "sendmsg", "getaddrinfo", "gethostbyname", "gethostbyaddr", "getnameinfo")


def note(line):
    with open(os.environ["NETWORK_LOG"], "a") as log:  # noqa: PTH123
        print(line, file=log)


def block(event, arguments):
    if event.startswith("socket.") and event.removeprefix("socket.") in EVENTS:
        note(f"attempt: {event} {arguments}")
        raise OSError("no network in this test")


def note_telemetry():
    """MLflow reports in batches, from a thread, so a short process might end before its first attempt."""
    if telemetry := sys.modules.get("mlflow.telemetry"):
        note(f"telemetry client: {telemetry.get_telemetry_client()}")


sys.addaudithook(block)
atexit.register(note_telemetry)
