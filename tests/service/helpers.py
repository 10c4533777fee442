"""A real service on a free loopback port, and a client for it."""

import json
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from kgdb.service.access import AccessPolicy
from kgdb.service.server import open_service

TOKEN = "a-token-for-the-tests"
# The label of the entity 007.
MARKUP = "<img src=x onerror=alert(1)> & '日'"


class Client:
    """`get` and `post` return the response body, after checking the status."""

    def __init__(self, url):
        self.url = url

    def send(self, method, path, body=None, headers=None):
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            content = response.read().decode()
        finally:
            connection.close()
        is_json = response.headers["content-type"] == "application/json"
        return response.status, json.loads(content) if is_json else content

    def get(self, path, status=200, headers=None, **parameters):
        return self._send_and_check(status, "GET", f"{path}?{urlencode(parameters)}", None, headers)

    def post(self, path, status=200, headers=None, **body):
        headers = {"Content-Type": "application/json"} | (headers or {})
        return self._send_and_check(status, "POST", path, json.dumps(body), headers)

    def _send_and_check(self, expected_status, *request):
        status, document = self.send(*request)
        assert status == expected_status, document
        return document if status == 200 else document["detail"]


@contextmanager
def run_service(model_directory, token=None, **access_options):
    with open_service(
        model_directory, AccessPolicy(token=token, **access_options), port=0
    ) as service:
        thread = threading.Thread(target=service.run)
        thread.start()
        try:
            yield Client(service.url)
        finally:
            service.stop()
            thread.join()


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def select_triple(link):
    return {column: link[column] for column in ("head", "relation", "tail")}
