"""Usage: hold.py HOST COUNT

Opens that many HTTPS connections, makes a request on each and prints a line. At the end of its
input it makes another on each, to show that all stayed open.
"""

import http.client
import os
import resource
import ssl
import sys


def ask(connection: http.client.HTTPSConnection) -> None:
    key = os.environ["BENCH_KEY"]
    connection.request("GET", "/keyed/small", headers={"Authorization": f"Bearer {key}"})
    response = connection.getresponse()
    body = response.read()
    if response.status != 200 or response.will_close:
        sys.exit(f"status {response.status}: {body!r}")


most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
context = ssl.create_default_context()
connections = []
for _ in range(int(sys.argv[2])):
    connections.append(http.client.HTTPSConnection(sys.argv[1], timeout=30, context=context))
    ask(connections[-1])
print("open", flush=True)
sys.stdin.read()
for each in connections:
    ask(each)
