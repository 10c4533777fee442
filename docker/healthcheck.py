"""Succeeds if the service on the given port is ready. The image has no curl."""

import sys
from http.client import HTTPConnection

connection = HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=4)
connection.request("GET", "/ready")
sys.exit(connection.getresponse().status != 200)
