"""Start a llama-server, ask it for completions, and end it as a service manager would."""

import json
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request

from programs import Outcome

LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(server, port, request, endpoint):
    """Waits for the server to listen, and to load its model."""
    url, deadline = f"http://127.0.0.1:{port}/{endpoint}", time.monotonic() + 600
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return json.load(LOCAL.open(url, json.dumps(request).encode(), 600))
        except urllib.error.URLError as failure:
            if getattr(failure, "code", 503) != 503:
                raise
            time.sleep(0.2)
    return None


def serve(llama, arguments, sluice, requests, variables=None, endpoint="completion"):
    """Gives the answers, and what the server has said."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*llama.command("llama-server", sluice), *arguments, "--port", str(port)]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, env=llama.environment(variables))
        try:
            answers = [ask(server, port, request, endpoint) for request in requests]
            server.send_signal(signal.SIGTERM)
            server.wait(60)
        finally:
            server.kill()
        log.seek(0)
        outcome = Outcome("", log.read())
    assert None not in answers, outcome.stderr[-4000:]
    assert server.returncode == 0, outcome.stderr[-4000:]
    return answers, outcome
